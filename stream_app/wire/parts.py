"""A published event that is too large for its topic, cut into parts and joined again.

Each part is a valid event of the same type, with `part` and `parts` in its envelope. The lists and
objects of `data`, and a dead letter's `original`, are shared out in order. All else is repeated.
The cut depends on the event alone, so a resend has the same parts. Joining gives the same bytes.
"""

from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder, encode

_PART_BYTES = 200_000
# Only a writer that died leaves an event unfinished, and its successor sends all parts again.
_MOST_UNFINISHED = 1024

_fields = Decoder(dict[str, Raw]).decode
_elements = Decoder(list[Raw]).decode


class Heading(Struct):
    """What tells one message of an output topic from another."""

    id: str
    part: int = 0
    parts: int | None = None

    @property
    def whole_id(self) -> str:
        return self.id if self.parts is None else self.id.rpartition("#")[0]


_heading = Decoder(Heading).decode


def heading_of(value: bytes) -> Heading | None:
    """Give None for somebody else's message."""
    try:
        return _heading(value)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def split_event(value: bytes) -> list[bytes]:
    envelope = _fields(value)
    data = _fields(envelope["data"])
    shared = [name for name, raw in data.items() if _is_shared(name, raw)]
    shares: list[dict[str, list[bytes]]] = [{}]
    size = 0
    for name in shared:
        for item in _items(bytes(data[name])):
            if size and size + len(item) > _PART_BYTES:
                shares, size = [*shares, {}], 0
            shares[-1].setdefault(name, []).append(item)
            size += len(item) + 1
    whole_id, parts = _heading(value).id, []
    for part, share in enumerate(shares):
        own = data | {name: _enclose(data[name], share.get(name, [])) for name in shared}
        numbers = {"id": f"{whole_id}#{part}", "part": part, "parts": len(shares)}
        parts.append(encode({**envelope, **numbers, "data": own}))
    return parts


class Joiner:
    """Takes a topic's messages, whose parts may repeat and mingle, and gives whole events."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[str, int], dict[int, tuple[int, bytes]]] = {}

    def add(self, offset: int, value: bytes) -> tuple[int, bytes] | None:
        """Give the event that this completes, with the offset from which its parts can be read."""
        heading = heading_of(value)
        if heading is None or heading.parts is None or not 0 <= heading.part < heading.parts:
            return offset, value
        key = heading.whole_id, heading.parts
        held = self._unfinished.setdefault(key, {})
        held[heading.part] = offset, value
        if len(held) < heading.parts:
            if len(self._unfinished) > _MOST_UNFINISHED:
                del self._unfinished[next(iter(self._unfinished))]
            return None
        del self._unfinished[key]
        offsets, values = zip(*(held[part] for part in sorted(held)), strict=True)
        try:
            return min(offsets), _join(heading.whole_id, values)
        except (msgspec.DecodeError, KeyError):  # Somebody else's.
            return offset, value


def _join(whole_id: str, parts: tuple[bytes, ...]) -> bytes:
    envelope = {k: v for k, v in _fields(parts[0]).items() if k not in ("part", "parts")}
    first, *_ = shares = [_fields(_fields(part)["data"]) for part in parts]
    data = first | {
        name: _enclose(raw, [inner for each in shares if (inner := bytes(each[name])[1:-1])])
        for name, raw in first.items()
        if _is_shared(name, raw)
    }
    return encode({**envelope, "id": whole_id, "data": data})


def _is_shared(name: str, raw: Raw) -> bool:
    return name == "original" or memoryview(raw)[0] in b"[{"


def _items(raw: bytes) -> Iterator[bytes]:
    """Give the JSON of a list's elements or an object's members, or stretches of base64."""
    if raw.startswith(b"["):
        return map(bytes, _elements(raw))
    if raw.startswith(b"{"):
        return (encode({key: value})[1:-1] for key, value in _fields(raw).items())
    text, step = raw[1:-1], _PART_BYTES // 4 * 4
    return (text[start : start + step] for start in range(0, len(text), step))


def _enclose(like: Raw, items: list[bytes]) -> Raw:
    whole = memoryview(like)
    comma = b"" if whole[0] == ord('"') else b","
    return Raw(b"".join((whole[:1], comma.join(items), whole[-1:])))
