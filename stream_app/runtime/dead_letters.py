"""Dead letters. Each depends only on its input, so that a resend has the same id and bytes."""

from typing import NamedTuple

import msgspec

from stream_app.engine.errors import InputError
from stream_app.runtime.ports import Message
from stream_app.wire import limits
from stream_app.wire.events_out import DeadLetter, envelope
from stream_app.wire.journal import Origin
from stream_app.wire.state import Output

_CAUSE_LENGTH = 2000
_LATEST_TIME = 253_402_300_799  # the end of the year 9999


class Unreadable(NamedTuple):
    """Takes the place of a message that was not unpacked. It is empty, but no tombstone."""

    offset: int
    timestamp: int | None
    error: InputError
    key: None = None
    value: bytes = b""
    size: int = 0


def refusal(origin: Origin, message: Message, reason: str, cause: str, model: str | None) -> bytes:
    """Report a message that intake refused, with the model that it was for, if that is known."""
    time = (message.timestamp or 0) / 1000
    event_id = origin.position(message.offset)
    original = None if isinstance(message, Unreadable) else message.value or b""
    return _letter(event_id, origin, message.offset, reason, cause, original, time, model)


def gap_letter(origin: Origin, start: int, end: int) -> bytes:
    """Report messages that their topic dropped before intake read them."""
    cause = f"The topic dropped offsets {start} to {end - 1} before the service confirmed them."
    return _letter(
        f"{origin.position(start)}-{end}", origin, start, "expired", cause, None, 0, None
    )


def late_letter(
    model: str,
    origin: Origin,
    offset: int,
    reason: str,
    cause: str,
    time: float,
    original: bytes | None = None,
    suffix: str = "",
) -> Output:
    """Report input that passed intake. With no `original`, its bytes are only in its topic."""
    event_id = f"{origin.position(offset)}{suffix}/{reason}/{model}"
    value = _letter(event_id, origin, offset, reason, cause, original, time, model)
    return Output("dead_letters", model, event_id, value)


def reason_of(letter: bytes) -> str:
    return str(msgspec.json.decode(letter)["data"]["reason"])


def _letter(
    event_id: str,
    origin: Origin,
    offset: int,
    reason: str,
    cause: str,
    original: bytes | None,
    time: float,
    model: str | None,
) -> bytes:
    kept = (original or b"")[: limits.DEAD_LETTER_ORIGINAL_BYTES]
    letter = DeadLetter(
        reason=reason,
        cause=cause[:_CAUSE_LENGTH].encode(errors="backslashreplace").decode(),
        topic=origin.topic,
        partition=origin.partition,
        offset=offset,
        original=kept,
        truncated=kept != original,
    )
    return msgspec.json.encode(envelope(letter, event_id, min(max(time, 0), _LATEST_TIME), model))
