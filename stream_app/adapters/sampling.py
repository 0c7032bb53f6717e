"""A look at a topic that joins no group, commits nothing and spends nothing."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from stream_app.adapters.avro import avro_reader
from stream_app.adapters.kafka_log import KafkaLog
from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.intake import read_mapped
from stream_app.runtime.ports import Place
from stream_app.settings import Settings
from stream_app.wire.sources import Fields

_REGISTRY_SECONDS = 30


class Sampled(NamedTuple):
    """One message: its flat fields, or why it could not be read. A deletion has neither."""

    partition: int
    offset: int
    key: bytes | None
    fields: Fields | None
    error: InputError | None


def sample_topic(
    settings: Settings,
    topic: str,
    limit: int = 10_000,
    note: Callable[[str], object] = lambda _: None,
) -> Iterator[Sampled]:
    """Read about `limit` of a topic's newest messages, evenly from its partitions.

    The topic is read as Avro if the settings map it so, and otherwise as JSON. To see the row
    that a message would give, pass its fields to `wire.sources.map_record`. Like a worker, it
    reads nothing behind a transaction that is still open, and tells `note` so.
    """
    is_avro = any(each.topic == topic and each.format == "avro" for each in settings.topics)
    avro = avro_reader(settings, _REGISTRY_SECONDS) if is_avro else None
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
                where = (place.partition, message.offset, message.key)
                try:
                    yield Sampled(*where, read_mapped(message.value, avro), None)
                except InputError as error:
                    yield Sampled(*where, None, error)
