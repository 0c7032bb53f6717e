"""The classes of a binomial or multinomial target, as a window shows them.

Nothing is stored: the classes are the window's most frequent labels. A few stray labels, such as a
misspelling, only leave their rows out. Many are an error, since the family must then be wrong.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from stream_app.engine.columns import (
    Column,
    Floats,
    Integers,
    as_levels,
    as_numbers,
    is_numeric,
    to_class,
)
from stream_app.engine.config import MAX_CLASSES, SelectorSettings
from stream_app.engine.data.checks import row_name
from stream_app.engine.data.families import FAMILIES
from stream_app.engine.data.features import distinct_levels
from stream_app.engine.data.window import Window
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.spelling import truth

_STRAY_SHARE = 0.01


@dataclass(frozen=True)
class Classes:
    labels: tuple[str, ...] = ()
    """None for a target of numbers. A binomial's second is the one that its mean is about."""
    modelled: tuple[str, ...] = ("",)
    """A name for each row of the targets, which is empty where there is only one."""
    scores: tuple[str, ...] = ()
    """The field with the baseline for each of those rows."""

    def index(self, label: str) -> int:
        """Find a class's row of the targets. One that is gone gives the first."""
        return self.modelled.index(label) if label in self.modelled else 0

    def targets(self, y: Column) -> Floats:
        """Give a row for each modelled class. A label that is none of the classes gives NaN."""
        if not self.labels:
            return as_numbers(y)[None]
        seen, indices = distinct_levels(y)
        labels = self.labels
        if len(labels) == 2 and list(map(_truth, labels)) in (["0", "1"], ["1", "0"]):
            seen, labels = list(map(_truth, seen)), tuple(map(_truth, labels))
        marks = np.array([[level == label for level in seen] for label in labels], np.float64)
        marks[:, ~marks.any(axis=0)] = np.nan
        return np.ascontiguousarray(marks[-len(self.modelled) :, indices])


class SeenLabels:
    """Often shows that `check_classes` would pass, from the rows that are new since it last did."""

    def __init__(self) -> None:
        self._labels: set[object] = set()  # all that are in the window, and some that have left
        self._end = 0

    def forget(self, number: int) -> None:
        """Note that rows have changed, and none before this one."""
        self._end = min(self._end, number)

    def suit(self, window: Window, settings: SelectorSettings) -> bool:
        most = FAMILIES[settings.family].most_classes
        if most <= 2 and not window.y.dtype.hasobject:
            return True
        self._labels.update(window.y[max(self._end - window.first, 0) :].tolist())
        self._end = window.end
        if len(self._labels) > most:
            self._labels, self._end = set(), 0
            return False
        return most == 2 or settings.baseline is None


def classes_of(window: Window, settings: SelectorSettings) -> Classes:
    most, y = FAMILIES[settings.family].most_classes, window.y
    scores: tuple[str, ...] = () if settings.baseline is None else (settings.baseline,)
    if not most or not len(y) or (most == 2 and is_numeric(y)):
        return Classes(scores=scores)
    seen, indices = distinct_levels(y)
    sizes = Counter(dict(sorted(zip(seen, np.bincount(indices).tolist(), strict=True))))
    labels = sorted((label for label, _ in sizes.most_common(most)), key=_in_order)
    if most == 2:
        # Yes, yes and true are one class, which takes its most frequent spelling.
        spellings = {_truth(label): label for label, _ in reversed(sizes.most_common())}
        if {_truth(label) for label in labels} <= {"0", "1"} <= spellings.keys():
            labels = [spellings["0"], spellings["1"]]
        classes = Classes(tuple(labels), scores=scores)
        if scores and _disagree(classes.targets(y)[0], as_numbers(window.column(scores[0]))):
            return Classes(tuple(labels[::-1]), scores=scores)
        return classes
    if scores:
        fields = {label: f"{scores[0]}.{label}" for label in labels}
        if window.width(scores[0]) == len(labels):
            fields = {label: f"{scores[0]}.{index}" for index, label in enumerate(labels)}
        carried = set(window.names)
        labels = [label for label in labels if fields[label] in carried] or labels
        scores = tuple(fields[label] for label in labels)
    return Classes(tuple(labels), tuple(labels), scores)


def check_classes(
    window: Window, settings: SelectorSettings, classes: Classes, places: Integers | None = None
) -> None:
    """Refuse to test while more than a few labels are none of the classes, or lack a baseline.

    `places` gives each row's index in the user's table, where that is not its position.
    """
    if not classes.labels:
        return
    stray = np.isnan(classes.targets(window.y)[0])
    unscored = not set(classes.scores).issubset(window.names)
    if stray.mean() <= _STRAY_SHARE and not unscored:
        return
    index = int(stray.argmax())
    (label,) = as_levels(window.y[index : index + 1])
    if settings.family == "binomial":
        known = " and ".join(map(quoted, classes.labels))
        problem = f"is a third class, beside {known}; use the family multinomial"
    elif len(classes.labels) == MAX_CLASSES:
        problem = (
            f"is not among the {MAX_CLASSES} classes that a model can have; pool the rare ones"
        )
    else:
        problem = f"has no baseline: no row has the field {quoted(f'{settings.baseline}.{label}')}"
    place = row_name(index, window.ids) if places is None else row_name(int(places[index]), None)
    raise InputError(f"'y' at {place}: {quoted(label)} {problem}")


def _truth(label: str) -> str:
    return {0.0: "0", 1.0: "1"}.get(truth(label), label)


def _in_order(label: str) -> tuple[bool, float | str]:
    value = to_class(label)
    return (False, value) if isinstance(value, float) else (True, label)


def _disagree(targets: Floats, scores: Floats) -> bool:
    """Tell whether the baseline is higher for the first class, and so is its probability."""
    known = ~np.isnan(targets + scores)
    return bool(known.any() and (targets[known] - targets[known].mean()) @ scores[known] < 0)
