"""What `inspect` reports, and how it finds that in files."""

import argparse
from collections.abc import Hashable, Set
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from msgspec import Struct

from stream_app.adapters.files import Field, Kind, Table
from stream_app.cli import own_model, reading
from stream_app.engine import columns
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.checks import check_rows
from stream_app.engine.data.rows import Rows
from stream_app.engine.errors import InputError

_EXAMPLE_LENGTH = 40


class ColumnFacts(Struct):
    name: str
    use: str
    type: str
    missing: int = 0
    distinct: int = 0
    example: str = ""


class Failure(Struct):
    """The first failure of one kind, and how many there were."""

    first: str
    count: int = 1


class Source(Struct):
    name: str
    rows: int
    columns: list[ColumnFacts]
    failures: list[Failure]
    notes: list[str]


class Join(Struct):
    model: str | None
    rows: int
    """Rows that have features."""
    joined: int
    rate: float | None
    labels_alone: int


def describe(name: str, use: str, field: Field) -> ColumnFacts:
    """Sum up one column."""
    present = field.values[~columns.missing(field.values)]
    example = next(iter(columns.as_levels(present[:1])), None) or ""
    if field.kind is Kind.TIME and present.size:
        with suppress(OverflowError, ValueError, OSError):
            example = datetime.fromtimestamp(present[0], UTC).isoformat()
    distinct = len(set(present.tolist()) if present.dtype == object else np.unique(present))
    absent = len(field.values) - len(present)
    return ColumnFacts(name, use, field.kind, absent, distinct, example[:_EXAMPLE_LENGTH])


def join(model: str | None, with_features: Set[Hashable], labelled: Set[Hashable]) -> Join:
    """Count the rows whose features and label meet."""
    joined = len(with_features & labelled)
    rate = joined / len(with_features) if with_features else None
    return Join(model, len(with_features), joined, rate, len(labelled) - joined)


def survey_files(args: argparse.Namespace) -> tuple[list[Source], list[Join]]:
    """Read every column, and go on past those that cannot be read."""
    table = reading.open_table(args.file, args)
    roles = ("id", "time") if args.labels else ("target", "id", "time")
    found = reading.find_roles(table, args, *roles)
    settings = own_model.find_settings(table, args, found.get("target"))
    reading.find_vectors(table, args)
    source, read = _survey(table, args, found, settings, args.ignore, args.categorical)
    sources, labels = [source], read
    if args.labels:
        other = reading.open_table(args.labels, args)
        found = reading.find_roles(other, args, "target", "id")
        source, labels = _survey(
            other, args, found, SelectorSettings(family=settings.family), [], []
        )
        sources.append(source)
    if "target" not in labels or (args.id and not ("id" in read and "id" in labels)):
        return sources, []
    rows = np.arange(len(table))
    labelled = labels.get("id", rows)[~columns.missing(labels["target"])]
    return sources, [join(None, set(read.get("id", rows).tolist()), set(labelled.tolist()))]


def _survey(
    table: Table,
    args: argparse.Namespace,
    roles: dict[str, str],
    settings: SelectorSettings,
    ignore: list[str],
    categorical: list[str],
) -> tuple[Source, dict[str, columns.Column]]:
    """Describe a table. Also give the values of the columns that have a role."""
    source = Source(table.name, len(table), [], [], table.notes)
    ignored, declared = (reading.find_columns(table, given) for given in (ignore, categorical))
    ignored |= set(table.names).difference(table.without_index([*ignored, *roles.values()]))
    read = {}
    for name in table.names:
        uses = [role for role, column in roles.items() if column == name]
        uses += filter(None, [own_model.use_of(name, settings)])
        for use in uses or ["ignored" if name in ignored else "feature"]:
            try:
                field = _read(table, name, use, args.positive, settings, name in declared)
            except InputError as error:
                source.columns.append(ColumnFacts(name, use, "unreadable"))
                source.failures += [Failure(str(error))] * (use != "ignored")
            else:
                source.columns.append(describe(name, use, field))
                read[use] = field.values
    return source, read


def _read(
    table: Table,
    name: str,
    use: str,
    positive: str | None,
    settings: SelectorSettings,
    categorical: bool,
) -> Field:
    match use:
        case "target":
            labels = table.target(name, positive, settings.family)
            with own_model.placed_errors(table, name):
                check_rows(Rows(labels), settings)
            return Field(Kind.CATEGORY if labels.dtype == object else Kind.NUMBER, labels)
        case "id":
            return Field(Kind.CATEGORY, np.array(table.ids(name), dtype=object))
        case "time":
            return Field(Kind.TIME, table.times(name))
    field = own_model.read_field(table, name, settings, categorical=categorical)
    labels = np.full(len(table), np.nan)
    with own_model.placed_errors(table, None):
        check_rows(Rows(labels, {name: field.values}), settings)
    return field
