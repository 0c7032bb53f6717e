"""What `inspect` finds in samples of topics, read by the code that the worker uses."""

import argparse
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from stream_app.adapters.files import Field, Kind
from stream_app.adapters.sampling import Sampled, sample_topic
from stream_app.cli.reading import split_names
from stream_app.cli.survey import Failure, Join, Source, describe, join
from stream_app.cli.terminal import counted
from stream_app.engine import columns
from stream_app.engine.columns import Cell, to_time
from stream_app.engine.errors import InputError, quoted
from stream_app.settings import Settings
from stream_app.wire.sources import TopicMapping, map_record


def survey_topics(args: argparse.Namespace, settings: Settings) -> tuple[list[Source], list[Join]]:
    """Sample the topic, and those that feed the same models."""
    mappings = _from_options(args) or _from_settings(args.topic, settings)
    with_features: dict[str, set[Hashable]] = defaultdict(set)
    labelled: dict[str, set[Hashable]] = defaultdict(set)
    sources = []
    for topic in dict.fromkeys([args.topic, *(mapping.topic for mapping in mappings)]):
        notes: list[str] = []
        sample = list(sample_topic(settings, topic, args.limit, notes.append))
        own = [mapping for mapping in mappings if mapping.topic == topic]
        failures: dict[str, Failure] = {}
        carried: set[str] = set()
        for message in sample:
            if message.error:
                _count(failures, message, message.error)
            for mapping in own if message.fields is not None else ():
                try:
                    row = map_record(mapping, message.fields or {}, message.key)
                except InputError as error:
                    _count(failures, message, error)
                    continue
                key = row.id or (topic, message.partition, message.offset)
                carried.update(row.cells)
                if row.cells:
                    with_features[mapping.model].add(key)
                if isinstance(row.y, str) or not math.isnan(row.y):
                    labelled[mapping.model].add(key)
        source = Source(topic, len(sample), [], list(failures.values()), notes)
        _describe_fields(source, sample, own, carried)
        if len(sample) >= args.limit and len(mappings) > 1:
            source.notes.append("older messages were not read, so the true join rate may differ")
        sources.append(source)
    models = dict.fromkeys(mapping.model for mapping in mappings)
    return sources, [join(name or None, with_features[name], labelled[name]) for name in models]


def _from_options(args: argparse.Namespace) -> list[TopicMapping]:
    if args.id is None and args.target is None:
        return []
    main = TopicMapping(
        topic=args.topic,
        model="",
        id=args.id,
        time=args.time,
        target=None if args.labels else args.target,
        ignore=tuple(split_names(args.ignore, [])),
        categorical=tuple(split_names(args.categorical, [])),
    )
    if not args.labels:
        return [main]
    return [
        main,
        TopicMapping(topic=args.labels, model="", id=args.id, target=args.target, features=()),
    ]


def _from_settings(topic: str, settings: Settings) -> list[TopicMapping]:
    models = {mapping.model for mapping in settings.topics if mapping.topic == topic}
    return [mapping for mapping in settings.topics if mapping.model in models]


def _count(failures: dict[str, Failure], message: Sampled, error: InputError) -> None:
    first = f"{error.code} at partition {message.partition}, offset {message.offset}: {error}"
    failures.setdefault(error.code, Failure(first, 0)).count += 1


def _describe_fields(
    source: Source, sample: Sequence[Sampled], mappings: Sequence[TopicMapping], carried: set[str]
) -> None:
    records = [message.fields for message in sample if message.fields is not None]
    if deletions := sum(m.fields is None and m.error is None for m in sample):
        source.notes.append(f"{counted(deletions, 'deletion')}, which the service passes over")
    uses: dict[str | None, str] = {}
    for mapping in mappings:
        uses |= {mapping.time: "time", mapping.target: "target"}
        uses |= dict.fromkeys(mapping.id_fields, "id")
    for name in dict.fromkeys(name for record in records for name in record):
        use = uses.get(
            name, "ignored" if mappings and carried and name not in carried else "feature"
        )
        values = columns.from_cells([_cell(record.get(name), use) for record in records])
        word = columns.first_word(values)
        declared = use == "id" or any(name in mapping.categorical for mapping in mappings)
        if columns.missing(values).all():
            kind = Kind.EMPTY
        elif declared or word is not None:
            kind = Kind.CATEGORY
        else:
            kind = Kind.TIME if use == "time" else Kind.NUMBER
            values = columns.as_numbers(values)
        source.columns.append(describe(name, use, Field(kind, values)))
        numbers = np.count_nonzero(~np.isnan(columns.as_numbers(values)))
        if word is not None and not declared and numbers > len(values) / 2:
            source.notes.append(f"{quoted(name)} is mostly numbers, but also holds {quoted(word)}")


def _cell(value: object, use: str) -> Cell:
    """Convert a value, or failing that show it as text. Mapping the record reports the failure."""
    with suppress(InputError):
        return columns.to_cell(to_time(value) if use == "time" and value is not None else value)
    return ascii(value)
