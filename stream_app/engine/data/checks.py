"""Whether rows suit a model's settings. Each refusal names the field and the row."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stream_app.engine.columns import Column, Mask, as_levels, as_numbers, missing
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.families import FAMILIES
from stream_app.engine.data.frames import typed_classes
from stream_app.engine.data.reading import read_labels, tidied
from stream_app.engine.data.rows import Rows
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError, quoted


class Refusal(NamedTuple):
    """The rows that break one rule, and the error for the first of them."""

    rows: Mask
    error: InputError


def refusals(rows: Rows, settings: SelectorSettings) -> Iterator[Refusal]:
    """Find the labels, baseline scores and weights that cannot be used."""
    if settings.is_plain and rows.y.dtype != object:
        return
    y = read_labels(rows.y, settings)
    family, labels = FAMILIES[settings.family], as_numbers(y)
    named = np.isnan(labels) & bool(family.most_classes)
    rules = [("y", y, family.allows_labels(labels) | named, family.label)]
    for name in rows.features:
        if settings.is_score(name):
            column = tidied(rows.features[name])
            rules.append((name, column, family.allows(as_numbers(column)), family.prediction))
        elif name == settings.weight:
            allowed = as_numbers(column := tidied(rows.features[name])) >= 0
            rules.append((name, column, allowed, "a weight must be a number of at least 0"))
    for name, column, allowed, rule in rules:
        if (broken := ~allowed & ~missing(column)).any():
            yield Refusal(broken, _error(name, column, rows, int(broken.argmax()), rule))


def check_rows(rows: Rows, settings: SelectorSettings) -> None:
    for refusal in refusals(rows, settings):
        raise refusal.error


def check_family(y: object, settings: SelectorSettings) -> None:
    """Refuse to take classes for quantities. With two, it makes no difference."""
    count = typed_classes(y) if settings.family == "gaussian" else 0
    if count > 2 and settings.switches.reads_text:
        raise InputError(
            f"y is a category with {count:,} classes; use the family multinomial, or convert it "
            "to numbers",
            "wrong_type",
        )


def check_window(window: Window, settings: SelectorSettings) -> None:
    """Check the rows that are there already against new settings."""
    checked = {settings.weight, *filter(settings.is_score, window.fields)}
    fields = {name: window.column(name) for name in window.names if name in checked}
    try:
        check_rows(Rows(window.y, fields, window.ids), settings)
    except InputError as error:
        raise InputError(f"in the window, {error}", error.code) from None


def check_carried(window: Window, settings: SelectorSettings, others: Iterable[str] = ()) -> None:
    """Refuse to test while a setting names a field that no row has. It may be among `others`."""
    for name, setting in settings.fields.items() if len(window) else ():
        names = window.fields
        if setting == "baseline":
            carried = any(map(settings.is_score, names))
        else:
            carried = name in names or (setting == "baseline_inputs" and window.width(name) > 0)
        if not carried:
            wanted = name if setting != "baseline" or settings.is_score(name) else f"{name}.CLASS"
            near = _near(name, frozenset((*names, *others)))
            hint = f"; did you mean {quoted(near[0])}?" if near else "."
            raise InputError(
                f"`{setting}` needs the field {quoted(wanted)}, and none of the {len(window):,} "
                f"rows has it{hint}",
                "missing_field",
            )


@lru_cache(maxsize=16)
def _near(name: str, known: frozenset[str]) -> tuple[str, ...]:
    """A served model asks at every commit, and comparing with every field is slow."""
    return tuple(each for each in get_close_matches(name, known, 2) if each != name)


def row_name(index: int, ids: list[str | None] | None) -> str:
    row_id = ids[index] if ids else None
    return f"index {index}" + ("" if row_id is None else f" (row {quoted(row_id)})")


def _error(name: str, column: Column, rows: Rows, index: int, rule: str) -> InputError:
    cell = column[index : index + 1]
    is_text = bool(np.isnan(as_numbers(cell))[0])
    (value,) = as_levels(cell)
    problem = f"{rule}, not {quoted(value) if is_text else value}"
    if is_text and name == "y":
        problem += "; classes need the family binomial or multinomial"
    code = "wrong_type" if is_text else "out_of_range"
    return InputError(f"{quoted(name)} at {row_name(index, rows.ids)}: {problem}", code)
