"""Send a signed proposal or order, and pick its answer out of the model's decisions."""

import uuid
from collections.abc import Iterator
from typing import Any

import msgspec

from stream_app.client import messages, proposing
from stream_app.client.call import ClientCall
from stream_app.client.connection import Connection
from stream_app.client.errors import Refused
from stream_app.client.following import Awaited
from stream_app.client.proposing import HERE, CandidateEvents, signature
from stream_app.settings import Settings
from stream_app.wire import parse
from stream_app.wire.events_out import Answer, Decision


class Requests:
    def __init__(
        self, connection: Connection, settings: Settings, by: str | None, ref: str | None
    ) -> None:
        self._connection, self._topics = connection, settings.own_topics
        self._defaults = signature(by, ref)

    def begin(
        self,
        model: str,
        event_id: str | None,
        timeout: float | None,
        source: str | None,
        leak: bool,
        *,
        check: bool = False,
        replace: bool = False,
        by: str | None = None,
        ref: str | None = None,
    ) -> tuple[ClientCall, dict[str, Any]]:
        """Start a proposal's time, and give the fields that all its events share."""
        options = {"check": check, "replace": replace} | self._signed(by, ref)
        header = proposing.header(model, event_id, source, leak, **options)
        return ClientCall(model, timeout, header["id"]), header

    def ask(
        self, call: ClientCall, events: CandidateEvents | None, wait_pending: bool
    ) -> list[Answer]:
        if events is None:
            return []
        awaited = Awaited()

        def expected(room: messages.Room) -> Iterator[list[bytes]]:
            for index, event in enumerate(events(room)):
                if not index:
                    parse.parse_candidate(event.messages[0], HERE, 0)
                awaited.expect(event.id, event.names)
                yield event.messages

        def hear(decisions: list[Decision]) -> bool:
            for decision in decisions:
                awaited.hear(decision)
            answers = awaited.answers or ()
            waiting = wait_pending and any(answer.status == "pending" for answer in answers)
            return bool(answers) and not waiting

        self._connection.ask(call, self._topics.candidates, expected, hear)
        if (answers := awaited.answers) is None:
            raise call.no_answer()
        return list(answers)

    def order(
        self,
        model: str,
        fields: dict[str, Any],
        *,
        id: str | None = None,
        timeout: float | None = 60,
        by: str | None = None,
        ref: str | None = None,
    ) -> Decision:
        event_id = str(id or uuid.uuid4().hex)
        call = ClientCall(model, timeout, event_id)
        event = {"model": model, "id": event_id} | self._signed(by, ref) | fields
        message = msgspec.json.encode(event)
        parse.parse_control(message, HERE, 0)
        heard: list[Decision] = []

        def hear(decisions: list[Decision]) -> bool:
            heard.extend(d for d in decisions if (d.cause, d.candidate_id) == ("control", event_id))
            return bool(heard)

        self._connection.ask(call, self._topics.control, lambda _: [[message]], hear)
        if not heard:
            raise call.no_answer()
        if heard[0].refused:
            note = (heard[0].note or "").rstrip(".")
            raise Refused(f"{note}. It was not applied; to try again, do not reuse its id.")
        return heard[0]

    def _signed(self, by: str | None, ref: str | None) -> dict[str, str]:
        known = self._defaults
        return signature(
            known.get("by") if by is None else by, known.get("ref") if ref is None else ref
        )
