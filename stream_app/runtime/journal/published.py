"""What a partition published beyond its stored state, so that a replay cannot contradict it.

That is little after a restart, and everything after Redis was wiped. Events are matched by model
and sequence number, which must never have two contents, whichever life of the model they are from.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, TypeAlias

import msgspec

from stream_app.runtime.ports import Log, Place
from stream_app.settings import Settings
from stream_app.wire.state import Output, OutputKind

_EVENT_ID = re.compile(r"(?:decisions|retrain)/(.+)-\d+-(\d+)(?:\.\d+)?/(\d+)")


class Contradiction(Exception):
    """A replay gave an event that differs from the one published under its number."""


class Birth(NamedTuple):
    """The journal record with which one life of a model began. Event ids carry it."""

    journal: str
    offset: int

    @classmethod
    def at(cls, journal_id: str, offset: int) -> "Birth":
        return cls(journal_id[:8], offset)

    def name(self, partition: int) -> str:
        return f"{self.journal}-{partition}-{self.offset}"


class Number(NamedTuple):
    kind: OutputKind
    model: str
    sequence: int


class Brief(NamedTuple):
    """A decision or a retrain event, in brief."""

    number: Number
    birth: Birth
    digest: bytes


_Lives: TypeAlias = dict[tuple[OutputKind, str], dict[Birth, range]]


class _Identified(msgspec.Struct):
    id: str


_identify = msgspec.json.Decoder(_Identified).decode


def numbered_places(settings: Settings, partition: int) -> dict[OutputKind, Place]:
    """Give the places of a journal partition's numbered output."""
    topics = settings.own_topics
    return {
        "decisions": Place(topics.decisions, partition),
        "retrain": Place(topics.retrain, partition),
    }


def to_event(output: Output) -> Brief | None:
    """Give None for what has no number of its own: a dead letter or a resend."""
    found = None if output.kind == "dead_letters" else _EVENT_ID.fullmatch(output.id)
    if found is None:
        return None
    number = Number(output.kind, output.model, int(found[3]))
    return Brief(number, Birth(found[1], int(found[2])), hashlib.sha256(output.value).digest()[:16])


def read_events(log: Log, kind: OutputKind, place: Place, start: int, end: int) -> Iterator[Brief]:
    for message in log.read(place, start, end):
        value, model = message.value or b"", (message.key or b"").decode(errors="replace")
        try:
            event = to_event(Output(kind, model, _identify(value).id, value))
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue  # Somebody else's message.
        if event is not None:
            yield event


class Published:
    def __init__(
        self, log: Log, places: Mapping[OutputKind, Place], since: Mapping[OutputKind, int]
    ) -> None:
        self._log, self._places = log, places
        self._digests: dict[Number, bytes] = {}
        self.journals: set[str] = set()
        """The journals from which the events since `since` follow."""
        self.ends: dict[OutputKind, int] = {}
        """In each topic, the offset after the last event known here."""
        for kind, place in places.items():
            first, end = log.bounds(place)
            known = since.get(kind, 0)
            start = known if first <= known <= end else first
            for event in read_events(log, kind, place, start, end):
                self._digests.setdefault(event.number, event.digest)
                self.journals.add(event.birth.journal)
            self.ends[kind] = end

    def __contains__(self, output: Output) -> bool:
        event = to_event(output) if self._digests else None
        return event is not None and self._digests.get(event.number) == event.digest

    def check(self, output: Output) -> None:
        event = to_event(output) if self._digests else None
        if event is not None and self._digests.get(event.number, event.digest) != event.digest:
            raise Contradiction(
                f"a replay of the journal differs from number {event.number.sequence} of the "
                f"model's published {output.kind} events, which stands"
            )

    def sent(self, output: Output, offset: int) -> None:
        self.ends[output.kind] = offset + 1
        if "_lives" in self.__dict__ and (event := to_event(output)):
            _note(self._lives, event)

    def forget(self) -> None:
        self._digests.clear()

    def models(self) -> set[str]:
        """Name every model that the output topics still know."""
        return {model for _, model in self._lives}

    def sequence_before(self, kind: OutputKind, model: str, birth: Birth, stored: int) -> int:
        """Give the number that a new life goes on from. The `stored` one may be lost or behind."""
        lives = self._lives.get((kind, model), {})
        since = (b for b in lives if b.journal == birth.journal and b.offset >= birth.offset)
        if firsts := [lives[each].start for each in since]:  # This is a replay.
            return min(firsts) - 1
        return max([stored, *(numbers[-1] for numbers in lives.values())])

    @cached_property
    def _lives(self) -> _Lives:
        """Each life's numbers. This reads the whole topics, which only a recovery needs."""
        lives: _Lives = defaultdict(dict)
        for kind, place in self._places.items():
            for event in read_events(self._log, kind, place, *self._log.bounds(place)):
                _note(lives, event)
        return lives


def _note(lives: _Lives, event: Brief) -> None:
    kind, model, sequence = event.number
    known = lives[kind, model].get(event.birth, range(sequence, sequence + 1))
    lives[kind, model][event.birth] = range(
        min(known.start, sequence), max(known.stop, sequence + 1)
    )
