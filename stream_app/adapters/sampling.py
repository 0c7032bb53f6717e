"""A look at a topic that joins no group, commits nothing and spends nothing."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from stream_app.adapters.kafka_log import KafkaLog
from stream_app.adapters.registry import SchemaRegistry, is_framed
from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.ports import Outage, Place
from stream_app.settings import Settings
from stream_app.wire.formats import KeyFormat, RegistryFormat, ValueFormat
from stream_app.wire.keys import KEY_WIDTHS, read_key

_REGISTRY_SECONDS = 30
# Of the keys or values that a format is judged by. Each could name another schema to ask for.
_JUDGED = 100


class Sampled(NamedTuple):
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


def sample_topic(
    settings: Settings,
    topic: str,
    limit: int = 10_000,
    note: Callable[[str], object] = lambda _: None,
) -> Iterator[Sampled]:
    """Read about `limit` of a topic's newest messages, evenly from its partitions.

    Like a worker, it reads nothing behind a transaction that is still open, and tells `note` so.
    """
    with closing(KafkaLog(settings)) as log:
        facts = log.describe([topic]).get(topic)
        if facts is None:
            raise InputError(f"Kafka at {settings.brokers} has no topic {quoted(topic)}")
        places = [Place(topic, number) for number in range(facts.partitions)]
        bounds, held_back = {}, 0
        for place in places:
            first, end = log.bounds(place)
            stable = max(first, min(end, log.stable_end(place)))
            bounds[place], held_back = (first, stable), held_back + end - stable
        if held_back:
            note(f"an open transaction holds back the newest offsets ({held_back:,} of them)")
        total = max(1, sum(end - first for first, end in bounds.values()))
        for place, (first, end) in bounds.items():
            share = -(-limit * (end - first) // total)
            for message in log.read(place, max(first, end - share), end):
                yield Sampled(place.partition, message.offset, message.key, message.value)


class Recogniser:
    """Tells how the keys and the values of a sample were written."""

    def __init__(self, url: str | None) -> None:
        self._url = url
        self._registry: SchemaRegistry | None = None

    @property
    def registry(self) -> SchemaRegistry:
        """Made at first use, so that plain JSON needs no extra."""
        if not self._url:
            raise InputError("its messages begin with a schema's id: set `schema_registry_url`")
        self._registry = self._registry or SchemaRegistry(self._url, (), _REGISTRY_SECONDS)
        return self._registry

    def value_format(self, sample: Sequence[Sampled]) -> ValueFormat | None:
        """Give the format of most values. None if there are none, or no registry has theirs."""
        values = _spread([each.value for each in sample if each.value is not None])
        framed = list(filter(is_framed, values))
        if 2 * len(framed) <= len(values):
            return "json" if values else None
        return self._registry_format(framed)

    def key_format(self, sample: Sequence[Sampled]) -> KeyFormat | None:
        """Give a format that suits all the keys. None if there are none, or none suits them."""
        if not (keys := _spread(list(dict.fromkeys(each.key for each in sample if each.key)))):
            return None
        if all(map(_is_text, keys)):
            if all(key.startswith((b"{", b'"')) for key in keys) and _reads(keys, "json"):
                return "json"
            return "struct" if _reads(keys, "struct") else "string"
        number = next((format for format in KEY_WIDTHS if _reads(keys, format)), None)
        if not all(is_framed(key) and any(key[1:5]) for key in keys):
            return number
        if number is None:
            return self._registry_format(keys)
        # A long can look like a schema's id and three bytes, and the reverse.
        with suppress(InputError, Outage):
            format = self.registry.format_of(keys[0])
            cut_short = (_reads([key[:-1]], format, self.registry) for key in keys)
            if _reads(keys, format, self.registry) and not (format == "avro" and any(cut_short)):
                return format
        return number

    def _registry_format(self, framed: Sequence[bytes]) -> RegistryFormat | None:
        registry, formats = self.registry, Counter[RegistryFormat]()
        for message in framed:
            with suppress(InputError):
                formats[registry.format_of(message)] += 1
        return max(formats, key=formats.__getitem__, default=None)


def _spread(messages: list[bytes]) -> list[bytes]:
    return messages[:: -(-len(messages) // _JUDGED) or 1]


def _is_text(key: bytes) -> bool:
    try:
        return "".join(key.decode().split()).isprintable()
    except UnicodeDecodeError:
        return False


def _reads(keys: list[bytes], format: KeyFormat, registry: SchemaRegistry | None = None) -> bool:
    try:
        for key in keys:
            read_key(key, format, registry)
    except InputError:
        return False
    return True
