"""What a partition published beyond its stored state, so that a replay cannot contradict it.

That is little after a restart, and everything after Redis was wiped. Events are matched by model
and sequence number, which must never have two contents, whichever life of the model they are from.

A replay must give the same facts. Its sentences may differ, as may the last digits of its figures
on another kind of CPU. The published event then takes the place of the replay's.
"""

import hashlib
import math
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import astuple

from stream_app.runtime.ports import Log, Message, Place
from stream_app.settings import Settings
from stream_app.wire.events_out import PROSE, Decision, Retrain, read_event
from stream_app.wire.parts import Joiner, heading_of
from stream_app.wire.state import Output, OutputKind

_EVENT_ID = re.compile(r"(?:decisions|retrain)/(.+)-\d+-(\d+)(?:\.\d+)?/(\d+)")
_READ_AHEAD_BYTES = 1 << 22
# The share by which a figure may differ. Money is only multiplied; a rejected candidate's p-value
# and gain may come from single precision.
_TOLERANCES, _TOLERANCE = {"bid": 1e-11, "wealth": 1e-11, "p_value": 1e-3, "gain": 1e-3}, 1e-6
# A gain is a difference, so near zero it has no digits of its own.
_NEGLIGIBLE = {"gain": 1e-6, "gain_interval": 1e-9}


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


@dataclass(frozen=True)
class Brief:
    """A decision or a retrain event, in brief."""

    number: Number
    birth: Birth
    digest: bytes
    offset: int = field(default=-1, compare=False)


_Lives: TypeAlias = dict[tuple[OutputKind, str], dict[Birth, range]]


def numbered_places(settings: Settings, partition: int) -> dict[OutputKind, Place]:
    """Give the places of a journal partition's numbered output."""
    topics = settings.own_topics
    return {
        "decisions": Place(topics.decisions, partition),
        "retrain": Place(topics.retrain, partition),
    }


def to_event(output: Output, offset: int = -1) -> Brief | None:
    """Give None for what has no number of its own: a dead letter or a resend."""
    found = None if output.kind == "dead_letters" else _EVENT_ID.fullmatch(output.id)
    if found is None:
        return None
    number = Number(output.kind, output.model, int(found[3]))
    digest = hashlib.sha256(output.value).digest()[:16]
    return Brief(number, Birth(found[1], int(found[2])), digest, offset)


def read_events(log: Log, kind: OutputKind, place: Place, start: int, end: int) -> Iterator[Brief]:
    """An event of which some parts are missing has not been published."""
    for offset, key, value in _wholes(log.read(place, start, end)):
        if event := _brief(kind, key, value, offset):
            yield event


def _wholes(messages: Iterable[Message]) -> Iterator[tuple[int, bytes | None, bytes]]:
    joiner = Joiner()
    for message in messages:
        if whole := joiner.add(message.offset, message.value or b""):
            yield whole[0], message.key, whole[1]


def _brief(kind: OutputKind, key: bytes | None, value: bytes, offset: int) -> Brief | None:
    heading, model = heading_of(value), (key or b"").decode(errors="replace")
    return to_event(Output(kind, model, heading.whole_id, value), offset) if heading else None


class Published:
    """Jobs in any thread may ask it. Only the worker's loop tells it anything."""

    def __init__(self, log: Log, places: Mapping[OutputKind, Place]) -> None:
        self._log, self._places = log, places
        self.events: dict[Number, Brief] = {}
        self.clashing: set[Brief] = set()
        """Events whose number an earlier one has, with other contents."""
        self._values: dict[tuple[OutputKind, int], bytes] = {}
        self._lives: _Lives = defaultdict(dict)
        self._lives_end: dict[OutputKind, int] = {}
        self._values_lock, self._lives_lock = threading.Lock(), threading.Lock()
        self.journals: set[str] = set()
        """The journals from which the recalled events follow."""
        self.ends: dict[OutputKind, int] = {}
        """In each topic, the offset after the last event known here."""

    def recall(self, since: Mapping[OutputKind, int]) -> None:
        """Read the events from these offsets on."""
        log = self._log
        for kind, place in self._places.items():
            first, end = log.bounds(place)
            known = since.get(kind, 0)
            start = known if first <= known <= end else first
            for event in read_events(log, kind, place, start, end):
                if self.events.setdefault(event.number, event) != event:
                    self.clashing.add(event)
                self.journals.add(event.birth.journal)
            self.ends[kind] = end

    def __contains__(self, output: Output) -> bool:
        event = to_event(output) if self.events else None
        return event is not None and self.events.get(event.number) == event

    def standing(self, output: Output) -> Output:
        """Give the event that was published under this one's number, if it has the same facts."""
        if published := self._other_than(output):
            with self._values_lock:
                value = self._value_at(output.kind, published.offset)
            kind: Any = Decision if output.kind == "decisions" else Retrain
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                if _same_facts(read_event(output.value, kind), read_event(value, kind)):
                    return msgspec.structs.replace(output, value=value)
        return output

    def check(self, output: Output) -> None:
        if event := self._other_than(output):
            raise Contradiction(
                f"a replay of the journal differs from number {event.number.sequence} of the "
                f"model's published {output.kind} events, which stands"
            )

    def sent(self, output: Output, offset: int) -> None:
        self.ends[output.kind] = offset + 1

    def forget(self) -> None:
        self.events.clear()
        self._values.clear()

    def models(self) -> set[str]:
        """Name every model that the output topics still know."""
        return {model for _, model in self._read_lives()}

    def first_birth(self, model: str) -> Birth | None:
        """Give the record that created a model, if its first decision is still there to tell."""
        lives = self._read_lives().get(("decisions", model), {})
        return next((birth for birth, numbers in lives.items() if numbers.start == 1), None)

    def sequence_before(self, kind: OutputKind, model: str, birth: Birth, stored: int) -> int:
        """Give the number that a new life goes on from. The `stored` one may be lost or behind."""
        lives = self._read_lives().get((kind, model), {})
        since = (b for b in lives if b.journal == birth.journal and b.offset >= birth.offset)
        if firsts := [lives[each].start for each in since]:  # This is a replay.
            return min(firsts) - 1
        return max([stored, *(numbers[-1] for numbers in lives.values())])

    def _other_than(self, output: Output) -> Brief | None:
        """Find another event that was published under this one's number."""
        event = to_event(output) if self.events else None
        published = event and self.events.get(event.number)
        return None if published == event else published

    def _value_at(self, kind: OutputKind, offset: int) -> bytes:
        """Read ahead, since a replay asks for events in much the order of the topic."""
        if (kind, offset) not in self._values:
            if sum(map(len, self._values.values())) > 3 * _READ_AHEAD_BYTES:
                self._values.clear()
            size = 0
            for at, _, value in _wholes(
                self._log.read(self._places[kind], offset, self.ends[kind])
            ):
                self._values[kind, at] = value
                size += len(value)
                if size > _READ_AHEAD_BYTES and (kind, offset) in self._values:
                    break
        return self._values.get((kind, offset), b"")

    def _read_lives(self) -> _Lives:
        """Give each life's numbers. This reads the whole topics, which only a recovery needs."""
        with self._lives_lock:
            for kind, place in self._places.items():
                known = self._lives_end.get(kind)
                if known is None or known < self.ends.get(kind, 0):
                    first, end = self._log.bounds(place)
                    # Even one part of an event has used up its number.
                    for each in self._log.read(place, max(first, known or 0), end):
                        if event := _brief(kind, each.key, each.value or b"", each.offset):
                            _note(self._lives, event)
                    self._lives_end[kind] = end
        return self._lives


def _same_facts(one: Any, other: Any, name: str = "") -> bool:
    """`other` is the published one. If it is from release 1, it has no definitions."""
    if one == other or name in PROSE or (name == "definitions" and not other):
        return True
    if is_dataclass(one):
        return all(_same_facts(value, vars(other)[key], key) for key, value in vars(one).items())
    if isinstance(one, float) and isinstance(other, float):
        share, amount = _TOLERANCES.get(name, _TOLERANCE), _NEGLIGIBLE.get(name, 0)
        return math.isclose(one, other, rel_tol=share, abs_tol=amount)
    if isinstance(one, list | tuple) and other is not None and len(one) == len(other):
        return all(map(_same_facts, one, other, repeat(name)))
    if isinstance(one, msgspec.Struct) and other is not None:
        return all(map(_same_facts, astuple(one), astuple(other), one.__struct_fields__))
    return False


def _note(lives: _Lives, event: Brief) -> None:
    kind, model, sequence = event.number
    known = lives[kind, model].get(event.birth, range(sequence, sequence + 1))
    numbers = range(min(known.start, sequence), max(known.stop, sequence + 1))
    # A new mapping, since another thread may be going through the old one.
    lives[kind, model] = lives[kind, model] | {event.birth: numbers}
