"""What a partition published beyond its stored state, so that a replay cannot contradict it.

That is little after a restart, and everything after Redis was wiped.
"""

import hashlib
from collections.abc import Mapping

import msgspec

from stream_app.runtime.ports import Log, Place
from stream_app.wire.state import Output, OutputKind


class Contradiction(Exception):
    """A replay gave an event that differs from the one published under its id."""


class _Identified(msgspec.Struct):
    id: str


_identify = msgspec.json.Decoder(_Identified).decode


class Published:
    def __init__(
        self, log: Log, places: Mapping[OutputKind, Place], since: Mapping[OutputKind, int]
    ) -> None:
        self._digests: dict[str, bytes] = {}
        self.ends: dict[OutputKind, int] = {}
        """In each topic, the offset after the last event known here."""
        for kind in ("decisions", "retrain"):
            first, end = log.bounds(places[kind])
            known = since.get(kind, 0)
            for message in log.read(places[kind], known if first <= known <= end else first, end):
                try:
                    event_id = _identify(message.value or b"").id
                except (msgspec.DecodeError, UnicodeDecodeError):
                    continue
                self._digests.setdefault(event_id, _digest(message.value or b""))
            self.ends[kind] = end

    def __contains__(self, output: Output) -> bool:
        return output.id in self._digests

    def check(self, output: Output) -> None:
        if output in self and self._digests[output.id] != _digest(output.value):
            raise Contradiction(
                f"a replay of the journal differs from published event {output.id}, which stands"
            )

    def forget(self) -> None:
        self._digests.clear()


def _digest(value: bytes) -> bytes:
    return hashlib.sha256(value).digest()[:16]
