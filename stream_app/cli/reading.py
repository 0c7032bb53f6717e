"""The options of the commands that read a file, and the roles that they give its columns."""

import argparse
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from fnmatch import fnmatchcase
from functools import partial

from stream_app.adapters.files import Field, Kind, ReadOptions, Table, read_table
from stream_app.cli.terminal import counted, listing, progress, say, warn
from stream_app.engine.data.order import ORDERS
from stream_app.engine.errors import InputError, quoted

FILE_HELP = "CSV, TSV, JSON Lines, Parquet or xlsx, compressed or not; - for standard input"


def add_role_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how columns are used."""
    parser.add_argument("--time", metavar="COLUMN", help="event times, which order the rows")
    parser.add_argument(
        "--positive", metavar="LEVEL", help="predict whether the target is this level"
    )
    add_column_options(parser)


def add_order_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--order",
        choices=ORDERS,
        default="auto",
        help="without --time: whether the rows are in time order, or in none (default: in time "
        "order, unless they are sorted by the target)",
    )


def add_column_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that pick features and their types."""
    for option, text in (
        ("--ignore", "columns to leave out: names or patterns such as 'id_*', with commas between"),
        ("--categorical", "columns that are categories, though they look like numbers"),
        ("--vector", "take the columns NAME.0, NAME.1, ..., or a column of lists, as one"),
    ):
        names = "NAME" if option == "--vector" else "COLUMNS"
        parser.add_argument(option, action="append", default=[], metavar=names, help=text)


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each field of `ReadOptions`."""
    add = parser.add_argument_group("where the file leaves doubt").add_argument
    add("--delimiter", type=_delimiter, metavar="CHAR", help="what separates fields, or 'tab'")
    add("--decimal", choices=["point", "comma"], help="the decimal mark")
    add("--dates", choices=["day-first", "month-first"], help="how to read 01/02/2024")
    add("--encoding", metavar="NAME", help="the encoding of text, such as cp1251")
    add("--sheet", metavar="NAME", help="the sheet of a workbook (default: the largest)")
    add("--header-line", type=int, metavar="N", help="the line of column names; 0 if there is none")
    repeatable = partial(add, action="append", default=[])
    repeatable("--skip-line", type=int, metavar="N", help="a line to leave out; may be repeated")
    repeatable("--missing", metavar="VALUE", help="a value that means missing; may be repeated")


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or text in '"\r\n\0':
        raise argparse.ArgumentTypeError("give one character other than a quote, or 'tab'")
    return text


def open_table(path: str, args: argparse.Namespace) -> Table:
    """Read a file as the command line says."""
    options = ReadOptions(**{each.name: getattr(args, each.name) for each in fields(ReadOptions)})
    with progress() as report:
        report(f"reading {path}")
        return read_table(path, options)


def find_roles(table: Table, args: argparse.Namespace, *roles: str) -> dict[str, str]:
    """Find the column that each of these options names, where it is given."""
    found: dict[str, str] = {}
    for role in roles:
        if (wanted := getattr(args, role)) is not None:
            found[role] = table.find(wanted)
    for role, name in found.items():
        if role != "target" and name == found.get("target"):
            raise InputError(
                f"{quoted(name)} cannot be both --target and --{role.replace('_', '-')}"
            )
    return found


def find_columns(table: Table, given: Iterable[str], *, stems: bool = False) -> set[str]:
    """Find the columns that an option such as --ignore names."""
    found = set()
    for part in split_names(given, table.names):
        matching = [name for name in table.names if fnmatchcase(name, part)]
        is_pattern = matching and part not in table.names
        found.update(matching if is_pattern else [table.find(part, stems=stems)])
    return found


def find_vectors(table: Table, args: argparse.Namespace) -> dict[str, list[str]]:
    """Find the columns of each vector that --vector names."""
    stems = {name.rpartition(".")[0] for name in table.names}
    return dict(map(table.find_vector, split_names(args.vector, stems)))


def split_names(given: Iterable[str], known: Collection[str]) -> list[str]:
    """Split an option's values at commas, but for a comma that is part of a known name."""
    parts = (part for text in given for part in ([text] if text in known else text.split(",")))
    return [part.strip() for part in parts if part.strip()]


def read_features(
    table: Table, args: argparse.Namespace, names: Sequence[str], used: Iterable[str]
) -> dict[str, Field]:
    """Read the named columns, or else all, but for those that are ignored or have another use.

    A vector stands where its first column does.
    """
    left_out = find_columns(table, args.ignore).union(used)
    categorical = find_columns(table, args.categorical)
    names = names or table.without_index(left_out)
    vectors = find_vectors(table, args)
    vector_of = {part: name for name, parts in vectors.items() for part in parts}
    features: dict[str, Field] = {}
    with progress() as report:
        for name in names:
            if name in left_out or (vector := vector_of.get(name)) in features:
                continue
            report(f"reading column {len(features) + 1:,} of {len(table.names):,}")
            if vector is None:
                features[name] = table.field(name, categorical=name in categorical)
            else:
                features[vector] = table.vector(vectors[vector])
    return features


def categories(features: Mapping[str, Field]) -> list[str]:
    """Name the features that are categories."""
    return [name for name, field in features.items() if field.kind is Kind.CATEGORY]


def say_types(table: Table, roles: Mapping[str, str], features: Mapping[str, Field]) -> None:
    """Print how each column was read."""
    groups = defaultdict(list)
    for name, field in features.items():
        groups[field.kind].append(name)
    say(f"{table.name}: {counted(len(table), 'row')}, {counted(len(table.names), 'column')}")
    lines = {f"--{role.replace('_', '-')}": name for role, name in roles.items()}
    lines |= {kind: listing(names) for kind, names in groups.items()}
    width = max(9, *map(len, lines))
    for heading, text in lines.items():
        say(f"  {heading:<{width}} {text}")


def say_notes(table: Table) -> None:
    """Print what the reader decided or left out."""
    for note in table.notes:
        warn(f"note: {note}")
