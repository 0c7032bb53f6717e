"""Fixed bounds on input and state, and the checks that enforce them.

They are constants, not settings, because a replay must refuse exactly what the first run refused.
"""

from collections.abc import Iterable

from stream_app.engine.config import MAX_SOURCES
from stream_app.engine.errors import InputError, quoted

MIB = 1024 * 1024

EVENT_BYTES = 8 * MIB
# Above EVENT_BYTES, so that an oversized event reaches intake and gets a dead letter.
INPUT_MESSAGE_BYTES = 16 * MIB
# JSON spends as little as 2 bytes on a number that the journal stores in 8.
RECORD_BYTES = 40 * MIB
# The service works with any topic whose `max.message.bytes` is this or more.
LEAST_MESSAGE_BYTES = 256 * 1024
# Where Kafka does not tell a topic's limit. No hosted service is known to allow less.
ASSUMED_MESSAGE_BYTES = 1_000_000
SNAPSHOT_MESSAGE_BYTES = MIB
DEAD_LETTER_ORIGINAL_BYTES = INPUT_MESSAGE_BYTES
# What one fetch hands over, once decompressed. Its last message may go beyond.
FETCH_BYTES = 32 * MIB
# A compressed block that cannot be read as a stream.
BLOCK_BYTES = 64 * MIB
ARROW_BYTES = 16 * MIB
# An event's values or the paths of its nested fields, with every repeat written in full.
SPELLED_OUT_BYTES = 128 * MIB
# Of one record in any format, counting those that its mapping ignores.
NESTED_VALUES = 500_000

EVENT_ROWS = 1_000_000
EVENT_CELLS = 2_000_000
EVENT_CANDIDATES = 10_000
EVENT_PARTS = 256
NESTING = 16
NAME_LENGTH = 200
ID_LENGTH = 256
REFERENCE_LENGTH = 500
TEXT_LENGTH = 10_000
COLUMNS = 2_000
VECTOR_WIDTH = 1_000
# Each is a metric label.
SOURCES = MAX_SOURCES

WINDOW = 10_000_000
DEFAULT_CELLS, FEWEST_CELLS, MOST_CELLS = 40_000_000, 100_000, 1_000_000_000
DECLARED_CATEGORIES = 10_000
PENDING_EVENTS = 1_000
PENDING_BYTES = 256 * MIB
REMEMBERED_IDS = 100_000
REMEMBERED_ANSWER_BYTES = 4096
MODELS_PER_PARTITION = 5_000


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} are more than the limit of {limit:,}", "too_large")


def check_names(names: Iterable[str], what: str, longest: int = NAME_LENGTH) -> None:
    for name in names:
        if not name:
            raise InputError(f"{what} is empty")
        if len(name) > longest:
            raise InputError(
                f"{what} {quoted(name)} has {len(name):,} characters; the limit is {longest:,}",
                "too_large",
            )
