"""A window as an Arrow table to train on. docs/retraining.md gives its columns and its metadata.

A feature or a field always keeps its name, so that a list of features picks the right columns. The
id, the time and the target give way: one whose name is taken, in any case, gets underscores first.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from stream_app.engine.columns import Column, Floats, as_numbers, is_numeric, is_whole, missing
from stream_app.engine.data.candidates import Candidates
from stream_app.engine.data.families import FAMILIES
from stream_app.engine.data.features import distinct_levels
from stream_app.engine.data.rows import time_or_sent
from stream_app.engine.data.window import Window
from stream_app.engine.definitions import FeatureDefinition
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.fitting.problem import row_weights

_METADATA_KEY = b"stream_app"
_MICROSECONDS = 1e6


def to_dataset(fitted: FittedWindow, definitions: Sequence[FeatureDefinition]) -> pa.Table:
    """Give the rows in time order. The table shares no memory with the window."""
    window, settings = fitted.window, fitted.settings
    fields: dict[str, pa.Array] = {}
    for name, array in _fields(fitted, [each.name for each in definitions]):
        fields.setdefault(name, array)
    own = {
        "id": pa.array(window.ids, pa.string()),
        "time": _timestamps(window),
        "target": _target(fitted),
    }
    names, taken = {role: role for role in own}, set(map(str.casefold, fields))
    for role in own:
        while names[role] in taken:
            names[role] = f"_{names[role]}"
    table = pa.table({names[role]: array for role, array in own.items()} | fields)
    order = window.time_order()
    return with_facts(
        table.take(pa.array(np.arange(len(window)) if order is None else order)),
        **names,
        features=[each.name for each in definitions],
        definitions=list(map(asdict, definitions)),
        family=settings.family,
        classes=fitted.classes.labels,
        weight=settings.weight,
        groups=settings.groups,
        baseline=fitted.classes.scores,
        baseline_inputs=settings.baseline_inputs,
    )


def facts_of(table: pa.Table) -> dict[str, Any]:
    """Read what a dataset says of itself."""
    return dict(json.loads((table.schema.metadata or {}).get(_METADATA_KEY, "{}")))


def with_facts(table: pa.Table, **facts: object) -> pa.Table:
    return table.replace_schema_metadata({_METADATA_KEY: json.dumps(facts_of(table) | facts)})


def _fields(fitted: FittedWindow, features: Sequence[str]) -> Iterator[tuple[str, pa.Array]]:
    """Give the features, then the fields that settings name. A name's first use counts."""
    window, settings = fitted.window, fitted.settings
    for name in features:
        levels, values = fitted.features[name].levels, fitted.usable(name)
        yield name, _category(values, levels) if levels else _numbers(values)
    categorical = window.categorical.union(settings.categorical)
    for name in settings.baseline_inputs:
        values = window.values(name, window.width(name))
        read = Candidates.of_columns([name], [values], categorical, reads_text=True)
        yield name, _category(values) if read.categories else _numbers(read.column(0))
    for name in fitted.classes.scores:
        yield name, _numbers(window.column(name))
    if settings.weight is not None:
        yield settings.weight, _numbers(row_weights(window, settings, np.arange(len(window))))
    for name in settings.groups:
        yield name, _category(window.column(name))


def _target(fitted: FittedWindow) -> pa.Array:
    y = fitted.window.y
    if not is_numeric(y):
        if fitted.settings.family == "binomial" and len(labels := fitted.classes.labels) == 2:
            second = fitted.classes.targets(y)[0]  # Yes and yes are one class.
            y = np.where(np.isnan(second), y, np.array(labels, object)[(second == 1).astype(int)])
        return _category(y, fitted.classes.labels)
    numbers = as_numbers(y)
    has_classes = FAMILIES[fitted.settings.family].most_classes
    if has_classes and all(map(is_whole, np.unique(numbers).tolist())):
        return pa.array(numbers.astype(np.int64))
    return pa.array(numbers)


def _timestamps(window: Window) -> pa.Array:
    ticks = np.rint(time_or_sent(window.times, window.sent) * _MICROSECONDS)
    unknown = ~(np.abs(ticks) < 2.0**63)
    whole = np.where(unknown, 0, ticks).astype(np.int64)
    return pa.array(whole, pa.timestamp("us", "UTC"), mask=unknown)


def _numbers(values: Column) -> pa.Array:
    numbers: Floats = as_numbers(values)
    absent = missing(numbers)
    if numbers.ndim == 1:
        return pa.array(numbers, mask=absent)
    offsets = np.concatenate(([0], np.cumsum(~absent))) * numbers.shape[1]
    items = pa.array(numbers[~absent].ravel())
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=pa.array(absent))


def _category(values: Column, first: Sequence[str] = ()) -> pa.Array:
    """The levels in `first` have the same codes in every dataset. The others follow, sorted."""
    absent = missing(values)
    seen, indices = distinct_levels(values[~absent])
    code_of = {level: code for code, level in enumerate(dict.fromkeys([*first, *sorted(seen)]))}
    codes = np.zeros(len(values), np.int32)
    codes[~absent] = np.array([code_of[level] for level in seen], np.int32)[indices]
    levels = pa.array(list(code_of), pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=absent), levels)
