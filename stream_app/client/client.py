"""Send rows and candidates, await verdicts, and follow what the service publishes."""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeAlias

import msgspec

from stream_app.client import messages
from stream_app.client.call import ClientCall
from stream_app.client.connection import Connection
from stream_app.client.errors import Refused
from stream_app.client.following import Awaited, Events
from stream_app.engine.columns import to_values
from stream_app.engine.config import name_set
from stream_app.engine.data.candidates import check_categorical, to_candidates, to_names
from stream_app.engine.data.rows import common_length, to_ids, to_rows
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.query import Metric
from stream_app.settings import Settings, load_settings
from stream_app.wire import limits, parse
from stream_app.wire.events_in import Action
from stream_app.wire.events_out import Answer, DeadLetter, Decision, Evaluation, Retrain
from stream_app.wire.journal import Origin
from stream_app.wire.observations import check_block, check_text
from stream_app.wire.packing import widths_of

_HERE = Origin("client", "", 0)
_Events: TypeAlias = Callable[[messages.Room], Iterable[messages.CandidateEvent]]


class Client:
    """A connection to the service through Kafka, which any number of threads may share.

    With no arguments it takes the STREAM_APP_* variables. Bad input raises InputError before
    anything is sent, and each call returns only once Kafka has confirmed its messages.

    A `timeout` is in seconds, and covers connecting, sending and waiting. None sets no limit, and
    waits even for a Kafka that is away. A ClientError says whether the event may have been applied.
    """

    def __init__(self, brokers: str | None = None, *, settings: Settings | None = None) -> None:
        settings = settings or load_settings()
        settings = msgspec.structs.replace(settings, brokers=brokers or settings.brokers)
        self._topics = settings.own_topics
        self._connection = Connection(settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def observe(
        self,
        model: str,
        y: Any = None,
        features: Any = None,
        *,
        ids: Any = None,
        times: Any = None,
        categorical: Iterable[str] = (),
        timeout: float | None = math.inf,
    ) -> None:
        """Send rows. With `ids`, features and labels may go in separate calls, in either order.

        Labels may be the names of classes. A matrix `emb` becomes the fields `emb.0`, `emb.1`, ...
        By default it takes as long as the rows need, and fails if Kafka is silent for 45 s.
        """
        call = ClientCall(model, timeout)
        limits.check_names([model], "the model's name")
        if y is None and ids is None:
            raise InputError("rows need `y`, or `ids` for labels to join later", "no_label")
        rows = to_rows(y, features, ids=ids, times=times)
        rows = replace(rows, categorical=rows.categorical | name_set(categorical, "categorical"))
        check_block(rows)
        call.repeatable = rows.ids is not None and all(rows.ids)
        values = partial(messages.observation_messages, model, rows)
        self._connection.send(call, self._topics.observations, values)

    def propose(
        self,
        model: str,
        name: str,
        values: Any = None,
        *,
        ids: Any = None,
        expression: str | None = None,
        source: str | None = None,
        categorical: bool = False,
        allow_leak: bool = False,
        id: str | None = None,
        timeout: float | None = 60,
        wait_pending: bool = True,
    ) -> Answer:
        """Propose a field that rows carry, `values` for the rows `ids`, or an `expression`.

        Waits for the verdict. The answer is `pending` if the candidate still lacks rows after
        `timeout` seconds, or at once without `wait_pending`. Proposing again with the same `id`
        spends nothing, and gives the same answer.
        """
        if expression is None:
            return self.propose_many(
                model,
                values,
                [name],
                ids=ids,
                source=source,
                categorical=[name] * categorical,
                allow_leak=allow_leak,
                id=id,
                timeout=timeout,
                wait_pending=wait_pending,
            )[0]
        if values is not None or ids is not None:
            raise InputError("an expression takes neither `values` nor `ids`")
        header = _header(model, id, source, allow_leak)
        call = ClientCall(model, timeout, header["id"])
        event = _one_event(
            header, [name], name=name, expression=expression, categorical=categorical
        )
        return self._ask(call, event, wait_pending)[0]

    def propose_vector(
        self,
        model: str,
        name: str,
        values: Any = None,
        *,
        ids: Any = None,
        source: str | None = None,
        allow_leak: bool = False,
        id: str | None = None,
        timeout: float | None = 60,
        wait_pending: bool = True,
    ) -> Answer:
        """Propose a matrix with a row for each of `ids`, such as an embedding, as one candidate.

        With no values, the fields `name.0`, `name.1` and so on that rows carry are tested.
        """
        header = _header(model, id, source, allow_leak)
        call = ClientCall(model, timeout, header["id"])
        if values is None and ids is None:
            events = _one_event(header, [name], name=name, vector=True)
            return self._ask(call, events, wait_pending)[0]
        vector = None if values is None else {name: to_values(values, name)}
        if vector is not None and vector[name].ndim == 1:
            raise InputError(f"the vector {quoted(name)} needs a list for each row", "wrong_type")
        return self._ask(call, _backfills(header, vector, None, ids), wait_pending)[0]

    def propose_many(
        self,
        model: str,
        X: Any = None,
        names: Any = None,
        *,
        ids: Any = None,
        source: str | None = None,
        categorical: Iterable[str] = (),
        allow_leak: bool = False,
        id: str | None = None,
        timeout: float | None = 60,
        wait_pending: bool = True,
    ) -> list[Answer]:
        """Propose the columns of X, which has a row for each of `ids`; or without X, fields.

        A matrix among the values of a mapping is one candidate, as in `propose_vector`.
        """
        header = _header(model, id, source, allow_leak)
        call = ClientCall(model, timeout, header["id"])
        declared = name_set(categorical, "categorical")
        if X is None and ids is None:
            fields = to_names(names)
            whole = header | {"names": fields, "categorical": sorted(declared)}
            parse.parse_candidate(msgspec.json.encode(whole), _HERE, 0)
            return self._ask(call, partial(messages.field_events, whole), wait_pending)
        return self._ask(call, _backfills(header, X, names, ids, declared), wait_pending)

    def configure(
        self, model: str, /, *, id: str | None = None, timeout: float | None = 60, **settings: Any
    ) -> Decision:
        """Change a model's settings, or create the model with them."""
        return self.control(model, "configure", settings=settings, id=id, timeout=timeout)

    def release(
        self, model: str, name: str, *, id: str | None = None, timeout: float | None = 60
    ) -> Answer:
        """Say that a held candidate is no leak, and give its new verdict."""
        return self.control(model, "release", name=name, id=id, timeout=timeout).candidates[0]

    def evaluate(
        self,
        model: str,
        features: Any = None,
        *,
        metric: Metric = "r2",
        plot: bool = False,
        id: str | None = None,
        timeout: float | None = 60,
    ) -> Evaluation:
        """Ask the model's holdout how well these features, or else the selected ones, predict.

        `plot` adds the held-out residuals, for 50 of the budget. Raises Refused if the budget is
        too small. Asking again with the same `id` spends nothing, and gives the same answer.
        """
        names = None if features is None else to_names(features)
        order = {"action": "evaluate", "features": names, "metric": metric, "plot": plot}
        evaluation = self._order(model, order, id, timeout).evaluation
        assert evaluation is not None
        return evaluation

    def control(
        self,
        model: str,
        action: Action,
        *,
        name: str | None = None,
        settings: Mapping[str, Any] | None = None,
        id: str | None = None,
        timeout: float | None = 60,
    ) -> Decision:
        """Send any control event and give its answer. Raises Refused if the service refuses it."""
        order = {"action": action, "name": name, "settings": settings or {}}
        return self._order(model, order, id, timeout)

    def decisions(
        self, model: str | None = None, *, from_start: bool = False, timeout: float | None = None
    ) -> Events[Decision]:
        """Follow decisions from now on, until none has come for `timeout` seconds."""
        return self._connection.follow(self._topics.decisions, Decision, model, from_start, timeout)

    def retrains(
        self, model: str | None = None, *, from_start: bool = False, timeout: float | None = None
    ) -> Events[Retrain]:
        """Follow retrain events, as `decisions` does."""
        return self._connection.follow(self._topics.retrain, Retrain, model, from_start, timeout)

    def dead_letters(
        self, *, from_start: bool = False, timeout: float | None = None
    ) -> Events[DeadLetter]:
        """Follow dead letters, as `decisions` does."""
        return self._connection.follow(
            self._topics.dead_letters, DeadLetter, None, from_start, timeout
        )

    def _order(
        self, model: str, order: dict[str, Any], event_id: str | None, timeout: float | None
    ) -> Decision:
        event_id = str(event_id or uuid.uuid4().hex)
        call = ClientCall(model, timeout, event_id)
        message = msgspec.json.encode({"model": model, "id": event_id} | order)
        parse.parse_control(message, _HERE, 0)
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

    def _ask(self, call: ClientCall, events: _Events | None, wait_pending: bool) -> list[Answer]:
        if events is None:
            return []
        awaited = Awaited()

        def expected(room: messages.Room) -> Iterator[list[bytes]]:
            for index, event in enumerate(events(room)):
                if not index:
                    parse.parse_candidate(event.messages[0], _HERE, 0)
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


def _header(model: str, event_id: str | None, source: str | None, leak: bool) -> dict[str, Any]:
    chosen = uuid.uuid4().hex if event_id is None else str(event_id)
    # This leaves room for the suffix that a block gets when it is cut into several events.
    limits.check_names([chosen], "the id", limits.NAME_LENGTH)
    return {"model": model, "id": chosen, "source": source, "allow_leak": leak}


def _one_event(header: dict[str, Any], awaited: list[str], **fields: Any) -> _Events:
    event = messages.CandidateEvent(header["id"], awaited, [msgspec.json.encode(header | fields)])
    return lambda _: [event]


def _backfills(
    header: dict[str, Any], X: Any, names: Any, ids: Any, declared: frozenset[str] = frozenset()
) -> _Events | None:
    """Check all the candidates, before the first of their events is made."""
    if X is None or ids is None:
        raise InputError("a backfill needs both its values and the `ids` of their rows")
    candidates, row_ids = to_candidates(X, names, declared), _backfill_ids(ids)
    check_categorical(declared, candidates.names)
    if not len(candidates):
        return None
    common_length([("ids", len(row_ids)), ("each candidate", candidates.rows)])
    limits.check_names(candidates.names, "the name")
    candidates.refuse_infinite(0, len(candidates))
    wide = {candidates.names[index]: candidates.column(index) for index in candidates.wide}
    for name, column in wide.items():
        check_text(column, name)
    parse.check_fields(candidates.names, widths_of(list(wide), list(wide.values())), declared)
    return partial(messages.backfill_events, header, candidates, row_ids)


def _backfill_ids(ids: Any) -> list[str]:
    row_ids = [each or "" for each in to_ids(ids)]
    if not row_ids:
        raise InputError("a backfill needs at least one row")
    limits.check_names(row_ids, "a row id", limits.ID_LENGTH)
    parse.refuse_repeats(row_ids, "row id")
    return row_ids
