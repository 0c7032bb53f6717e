"""What `inspect` finds in samples of topics, read by the code that the worker uses."""

import argparse
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import date

import numpy as np
from msgspec import field
from msgspec.structs import replace

from stream_app.adapters.files import Field, Kind
from stream_app.adapters.sampling import Recogniser, Sampled, sample_topic
from stream_app.cli.reading import split_names
from stream_app.cli.suggested_mapping import Findings, suggest
from stream_app.cli.survey import Failure, Join, Source, describe, join
from stream_app.cli.terminal import say
from stream_app.engine import columns
from stream_app.engine.columns import Cell, to_time
from stream_app.engine.errors import InputError, quoted
from stream_app.runtime.ports import Outage
from stream_app.settings import Settings
from stream_app.wire.envelopes import Contents, Fields
from stream_app.wire.formats import MissingExtra
from stream_app.wire.keys import KEY_FIELD
from stream_app.wire.sources import SHARED_SETTINGS, TopicMapping, TopicReader


class TopicSource(Source):
    format: str | None = None
    """As the sample shows it, which need not be as the settings say. So is `key_format`."""
    key_format: str | None = None
    envelopes: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    mapping: str = ""
    """The `[[topics]]` tables to use."""


_Rows = dict[str, set[Hashable]]


def survey_topics(args: argparse.Namespace, settings: Settings) -> tuple[list[Source], list[Join]]:
    """Sample the topic, and those that feed the same models."""
    mappings = _from_options(args) or _from_settings(args.topic, settings)
    with_features: _Rows = defaultdict(set)
    labelled: _Rows = defaultdict(set)
    recogniser = Recogniser(settings.schema_registry_url)
    sources: list[Source] = []
    for topic in dict.fromkeys([args.topic, *(mapping.topic for mapping in mappings)]):
        notes: list[str] = []
        sample = list(sample_topic(settings, topic, args.limit, notes.append))
        source = TopicSource(topic, len(sample), [], [], notes)
        own = [mapping for mapping in mappings if mapping.topic == topic]
        try:
            reader = _reader(source, sample, own, settings, recogniser)
            records, carried = _read(source, sample, reader, bool(own), with_features, labelled)
        except (InputError, MissingExtra) as error:
            raise InputError(f"the topic {quoted(topic)}: {error}") from None
        own = list(reader.mappings) if own else []
        _describe_fields(source, [each.fields for each in records], own, carried)
        _note_envelopes(source, records)
        found = Findings(source.format, source.key_format, sample, records)
        named = (replace(each, model=each.model or args.topic) for each in reader.mappings)
        source.mapping = "\n\n".join(suggest(each, found, chosen=bool(own)) for each in named)
        if len(sample) >= args.limit and len(mappings) > 1:
            source.notes.append("older messages were not read, so the true join rate may differ")
        sources.append(source)
    models = dict.fromkeys(mapping.model for mapping in mappings)
    return sources, [join(name or None, with_features[name], labelled[name]) for name in models]


def say_topic(source: Source) -> None:
    """Print what a topic has that a file has not."""
    assert isinstance(source, TopicSource)
    say(f"Values: {source.format or 'unknown'}. Keys: {source.key_format or 'unknown or none'}.")
    for title, counts in (("Envelopes", source.envelopes), ("Skipped", source.skipped)):
        if counts:
            say(f"{title}: {', '.join(f'{name} {count:,}' for name, count in counts.items())}")
    for line in ["The mapping to use:", "", *source.mapping.split("\n")]:
        say(line)


def _reader(
    source: TopicSource,
    sample: Sequence[Sampled],
    own: Sequence[TopicMapping],
    settings: Settings,
    recogniser: Recogniser,
) -> TopicReader:
    """Read as the settings say, and where they say nothing, as the sample seems to be written."""
    source.format = format = recogniser.value_format(sample)
    key_format = None
    try:
        source.key_format = key_format = recogniser.key_format(sample)
    except (InputError, MissingExtra, Outage) as error:
        source.notes.append(f"the keys were not read: {error}")
    own = own or [TopicMapping(topic=source.name, model="", id=KEY_FIELD)]
    if not own[0].model:
        like = next((each for each in settings.topics if each.topic == source.name), own[0])
        shared = {name: getattr(like, name) for name in SHARED_SETTINGS}
        shared |= {"format": format or like.format, "key_format": key_format or like.key_format}
        own = [replace(each, **shared) for each in own]
    if format and format != own[0].format:
        source.notes.append(f"`format` is {own[0].format}, but the values look like {format}")
    for each in own:
        if each.uses_key and key_format and key_format != each.key_format:
            problem = f"`key_format` is {each.key_format}, but the keys look like {key_format}"
            source.notes.append(problem)
    needed = bool(settings.schema_registry_url) and any(each.registry_formats for each in own)
    return TopicReader(own, recogniser.registry if needed else None)


def _read(
    source: TopicSource,
    sample: Sequence[Sampled],
    reader: TopicReader,
    mapped: bool,
    with_features: _Rows,
    labelled: _Rows,
) -> tuple[list[Contents], set[str]]:
    """Give the records, and the names of the fields that their rows carry."""
    failures: dict[str, Failure] = {}
    skipped: Counter[str] = Counter()
    records, carried = [], set[str]()
    for message in sample:
        try:
            contents = reader.read(message.value)
        except InputError as error:
            _count(failures, message, error)
            continue
        if isinstance(contents, str):
            skipped[contents] += 1
            continue
        records.append(contents)
        for mapping in reader.mappings if mapped else ():
            try:
                row = reader.row(mapping, contents, message.key)
            except InputError as error:
                _count(failures, message, error)
                continue
            key = row.id or (source.name, message.partition, message.offset)
            carried.update(row.cells)
            if row.cells:
                with_features[mapping.model].add(key)
            if isinstance(row.y, str) or not math.isnan(row.y):
                labelled[mapping.model].add(key)
    source.failures, source.skipped = list(failures.values()), dict(skipped)
    return records, carried


def _note_envelopes(source: TopicSource, records: Sequence[Contents]) -> None:
    counts = {
        "connect": sum(each.connect for each in records),
        "debezium": sum(each.change == "table" for each in records),
        "debezium_mongodb": sum(each.change == "document" for each in records),
    }
    source.envelopes = {name: count for name, count in counts.items() if count}
    if partial := sum(each.partial for each in records):
        source.notes.append(f"updates that leave some fields as they were: {partial:,}")
    if counts["debezium"] and not counts["connect"] and source.format in ("json", "protobuf"):
        source.notes.append(
            "these change events do not name Debezium's types, so dates and times stay in its "
            "units" + ", and decimals in base64 stay text" * (source.format == "json")
        )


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
    source: Source, records: Sequence[Fields], mappings: Sequence[TopicMapping], carried: set[str]
) -> None:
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
            dated = any(isinstance(record.get(name), date) for record in records)
            kind = Kind.TIME if use == "time" or dated else Kind.NUMBER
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
