"""A model's output: numbered decisions, debounced retrain events, and answers to repeats."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from stream_app.engine.selector import Selector
from stream_app.runtime.model.disclosure import to_answer, withheld
from stream_app.runtime.model.history import History
from stream_app.runtime.model.ledger import Ledger
from stream_app.runtime.model.triggers import DRIFT, Triggers
from stream_app.runtime.storage.tables import AgeingTable
from stream_app.wire import limits
from stream_app.wire.events_out import Answer, Cause, Data, Decision, envelope, read_event
from stream_app.wire.journal import Order, Proposed
from stream_app.wire.state import ModelState, Output, OutputKind, Remembered

RESEND = ""
"""In place of an id in the outbox: the event was published before, and goes out again."""


class Outbox(list[Output]):
    """Events that await a commit. `standing` gives one as it was published, if it has been."""

    def __init__(self, standing: Callable[[Output], Output] = lambda output: output) -> None:
        self.standing = standing


@dataclass
class Announcer:
    _model: str
    _state: ModelState
    _remembered: AgeingTable[Remembered]
    _history: History
    _ledger: Ledger
    _outbox: Outbox
    _wealth: Callable[[], float]

    def __post_init__(self) -> None:
        self._triggers = Triggers(self._model, self._state)

    def decide(
        self,
        cause: Cause,
        event_id: str | None,
        answers: Sequence[Answer] = (),
        remember: bool = True,
        request: Proposed | Order | None = None,
        **details: Any,
    ) -> None:
        """Publish the next decision, which `request` led to. `details` are its optional fields."""
        outputs, counts = self._state.outputs, self._state.counts.candidates
        outputs.decisions += 1
        statuses = Counter(answer.status for answer in answers)
        for status, count in statuses.items():
            counts[status] = counts.get(status, 0) + count
        decision = Decision(
            model=self._model,
            sequence=outputs.decisions,
            cause=cause,
            candidate_id=event_id,
            candidates=list(answers),
            wealth=self._wealth(),
            **details,
        )
        output, decision = self._publish("decisions", decision)
        self._history.note_decision(decision, statuses)
        self._ledger.note(decision, request, statuses)
        for answer in decision.candidates if statuses["accepted"] or statuses["retired"] else ():
            if answer.status == "retired":
                self._state.gains.pop(answer.name, None)
                self._triggers.note_retired(answer)
            elif answer.status == "accepted" and (interval := withheld(answer).gain_interval):
                self._state.gains[answer.name] = interval
        if remember and event_id is not None:
            self._keep_answer(f"{cause}:{event_id}", output, decision.merged_into)

    def recall(self, cause: Cause, event_id: str) -> Remembered | None:
        """Look up an event's id among those seen within the horizon."""
        state = self._state
        self._remembered.expire(state.clock - state.service.remember_seconds, limits.REMEMBERED_IDS)
        key = f"{cause}:{event_id}"
        found = self._remembered.get([key]).get(key)
        return None if found is None else found.value

    def remember(self, cause: Cause, event_id: str, digest: int) -> None:
        key = f"{cause}:{event_id}"
        earlier = self._remembered.get([key]).get(key)
        known = Remembered() if earlier is None else earlier.value
        value = msgspec.structs.replace(known, digests=[*known.digests, digest])
        self._remembered.put(key, value, earlier, self._state.clock)

    def resend(self, known: Remembered) -> bool:
        """Publish an event's decisions again, byte for byte, if they were kept."""
        for answer in known.answers or ():
            self._outbox.append(Output("decisions", self._model, RESEND, zlib.decompress(answer)))
        return known.answers is not None

    def tell_changes(self, selector: Selector, request: Proposed | Order | None = None) -> None:
        """Publish each change of a feature's status, and each drift."""
        upkeep = selector.upkeep
        for each in upkeep.take_changes():
            cause = request if each.code == "replaced" else None
            self.decide("review", None, [to_answer(each, selector.wealth)], request=cause)
        for _ in range(upkeep.take_drifts()):
            self._state.counts.drifts += 1
            self.decide("drift", None, note=DRIFT)
            self._triggers.note_drift()

    def follow_features(self, selector: Selector) -> None:
        """Send a retrain event, if one is due."""
        if (retrain := self._triggers.follow(selector)) is not None:
            self._publish("retrain", retrain)

    @property
    def due(self) -> float | None:
        return self._triggers.due

    def _publish(self, kind: OutputKind, data: Data) -> tuple[Output, Data]:
        """Give the event that stands. In a replay it has the published words, not today's."""
        event_id = f"{kind}/{self._state.outputs.birth}/{data.sequence}"  # type: ignore[attr-defined]
        event = envelope(data, event_id, self._state.clock, self._model)
        own = Output(kind, self._model, event_id, msgspec.json.encode(event))
        self._outbox.append(output := self._outbox.standing(own))
        return output, data if output is own else read_event(output.value, type(data)).data

    def _keep_answer(self, key: str, output: Output, merged_into: str | None) -> None:
        earlier = self._remembered.get([key]).get(key)
        if earlier is None:
            return
        digests, answers = earlier.value.digests, earlier.value.answers
        # Compressing what could never fit would only cost time.
        if answers is not None and len(output.value) <= 16 * limits.REMEMBERED_ANSWER_BYTES:
            answers = [*answers, zlib.compress(output.value, 1)]
            answers = answers if sum(map(len, answers)) <= limits.REMEMBERED_ANSWER_BYTES else None
        else:
            answers = None
        value = Remembered(digests, answers, self._state.outputs.decisions, merged_into)
        self._remembered.put(key, value, earlier, self._state.clock)
