"""The flags that describe the user's own model, and the columns of a file that they name."""

import argparse
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stream_app.adapters.files import Field, Kind, Table
from stream_app.cli import reading
from stream_app.cli.terminal import listing
from stream_app.engine.columns import Column, missing
from stream_app.engine.config import FAMILY_NAMES, OWN_MODEL_SETTINGS, SHAPES, SelectorSettings
from stream_app.engine.errors import InputError, quoted

_PLACED = re.compile(r"(.+?) at index (\d+)(?: \(row .*?\))?: (.+)")
_ID_LIKE = re.compile(r"(?i:(^|[\W_])(id|user|customer|account|shop|device))$|[a-z]I[dD]$")
# So many entities, with so many rows each, make a column look like a group.
_MANY_IDS, _MANY_LEVELS, _ROWS_EACH = 20, 100, 3


def add_options(parser: argparse.ArgumentParser, noun: str, *, tests: bool = True) -> None:
    """Add a flag for each setting, or without `tests` for those that say what rows hold."""
    add = parser.add_argument_group("your own model").add_argument
    add("--family", choices=FAMILY_NAMES, help="the kind of target (default: gaussian)")
    add("--baseline", metavar=noun, help="the deployed model's logged prediction")
    for option, text in (
        ("--baseline-inputs", "what the deployed model already uses, with commas between"),
        ("--groups", "what names entities, such as users or shops, with commas between"),
    ):
        add(option, action="append", metavar=f"{noun}S", help=text)
    add("--weight", metavar=noun, help="each row's sampling weight")
    if tests:
        add("--shape", choices=SHAPES, help="auto finds curves too (default: auto with a baseline)")
        add("--min-gain", type=_share, metavar="SHARE", help="the least share of the loss to save")


def _share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError("give a share, such as 0.01 or 1%") from None


def given(args: argparse.Namespace) -> dict[str, Any]:
    """Give the settings that have a flag on this command line, as they were typed."""
    return {n: value for n in OWN_MODEL_SETTINGS if (value := getattr(args, n, None)) is not None}


def described(settings: Mapping[str, Any]) -> dict[str, str]:
    """Give each of these settings that is not at its default, as text."""
    chosen = {n: v for n in OWN_MODEL_SETTINGS if (v := settings.get(n)) and v != "gaussian"}
    return {n: listing(v) if isinstance(v, list | tuple) else str(v) for n, v in chosen.items()}


def find_settings(table: Table, args: argparse.Namespace, target: str | None) -> SelectorSettings:
    """Give the flags as settings, with each column as the file spells it."""
    chosen = given(args)
    if "baseline" in chosen:
        chosen["baseline"] = table.find(args.baseline, stems=args.family == "multinomial")
    if "weight" in chosen:
        chosen["weight"] = table.find(args.weight)
    for name, stems in (("baseline_inputs", True), ("groups", False)):
        if name in chosen:
            chosen[name] = reading.find_columns(table, chosen[name], stems=stems)
    if target is not None and has_classes(table, args, target):
        chosen["family"] = "multinomial"
    settings = SelectorSettings(**chosen)
    if target in settings.fields:
        flag = settings.fields[target].replace("_", "-")
        raise InputError(f"{quoted(target)} cannot be both --target and --{flag}")
    return settings


def has_classes(table: Table, args: argparse.Namespace, target: str) -> bool:
    """Tell whether the file types the target as several classes, and no flag says what it is."""
    return args.family is None and args.positive is None and table.has_classes(target)


def use_of(name: str, settings: SelectorSettings) -> str | None:
    """Name the setting that takes this column, if one does."""
    if not settings.reserves(name):
        return None
    uses = settings.fields
    return uses.get(name) or uses.get(name.rpartition(".")[0], "baseline")


def read_field(table: Table, name: str, settings: SelectorSettings, *, categorical: bool) -> Field:
    """Read a column, as ids if all that it does is to name entities."""
    if name in settings.groups and name not in settings.baseline_inputs:
        return table.entities(name)
    return table.field(name, categorical=categorical)


def read_fields(
    table: Table, args: argparse.Namespace, settings: SelectorSettings
) -> dict[str, Field]:
    """Read the columns that settings name."""
    declared = reading.find_columns(table, args.categorical)
    names = filter(settings.reserves, table.names) if settings.fields else ()
    return {n: read_field(table, n, settings, categorical=n in declared) for n in names}


@contextmanager
def placed_errors(table: Table, target: str | None) -> Iterator[None]:
    """Give the engine's refusal of a row the file's own line, and the target its own name."""
    try:
        yield
    except InputError as error:
        if not (found := _PLACED.fullmatch(str(error))):
            raise
        name, row, cause = found[1], int(found[2]), found[3]
        if name == quoted("y") and target is not None:
            name = quoted(target)
        table.refuse(f"column {name}: {cause}", row)


def hints(labels: Column, features: Mapping[str, Field], args: argparse.Namespace) -> Iterator[str]:
    """Point out a setting that the data seems to call for."""
    if args.family is None and _is_binary(labels[~missing(labels)]):
        yield "the target has two classes; --family binomial judges by their log loss"
    if args.groups is None:
        for name in (name for name, field in features.items() if _names_entities(name, field)):
            yield f"{quoted(name)} looks like ids that repeat; if it names entities, see --groups"
            return


def _is_binary(labels: Column) -> bool:
    ones = labels == 1
    return bool(ones.any() and not ones.all() and (ones | (labels == 0)).all())


def _names_entities(name: str, field: Field) -> bool:
    named = field.kind is not Kind.VECTOR and bool(_ID_LIKE.search(name))
    if not named and field.kind is not Kind.CATEGORY:
        return False
    present = field.values[~missing(field.values)].tolist()
    return (_MANY_IDS if named else _MANY_LEVELS) < len(set(present)) <= len(present) / _ROWS_EACH
