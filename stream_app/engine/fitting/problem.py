"""What a fit is asked on some rows, where that is more than plain least squares.

That is the target in its family's form, the weights, the entities, and what the deployed model
knew. The last becomes the *controls*: terms that enter every fit before any feature.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stream_app.engine.columns import Column, Floats, Integers, Mask, as_numbers, missing
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.classes import Classes
from stream_app.engine.data.families import FAMILIES, Family
from stream_app.engine.data.window import Window
from stream_app.engine.fitting.deployed import Deployed


@dataclass(frozen=True, eq=False)
class Problem:
    family: Family
    classes: Classes
    targets: Floats
    """A row for each modelled class, or else one."""
    weights: Floats
    """Their mean is 1."""
    is_least_squares: bool
    entities: tuple[Column, ...]
    deployed: Deployed

    @classmethod
    def of(
        cls,
        window: Window,
        settings: SelectorSettings,
        classes: Classes,
        positions: Integers,
        time_order: Integers | None = None,
    ) -> "Problem":
        """Read the rows at these positions, which `usable` must have passed."""
        family, targets = FAMILIES[settings.family], classes.targets(window.y[positions])
        weights = row_weights(window, settings, positions)
        scores = [as_numbers(window.column(name)[positions]) for name in classes.scores]
        inputs = {
            name: window.values(name, window.width(name), positions)
            for name in settings.baseline_inputs
        }
        deployed = Deployed(
            family,
            np.array(scores).reshape(len(scores), len(positions)),
            inputs,
            window.categorical.union(settings.categorical),
            settings.max_levels,
            targets,
            time_order,
        )
        return cls(
            family,
            classes,
            targets,
            weights / weights.mean() if len(weights) else weights,
            settings.family == "gaussian" and settings.weight is None,
            tuple(window.column(name)[positions] for name in settings.groups),
            deployed,
        )

    def with_entities(self, more: Iterable[Column]) -> "Problem":
        return replace(self, entities=(*self.entities, *more))

    def take(self, kept: Mask) -> "Problem":
        """Keep some of the rows, which must be in time order."""
        return replace(
            self,
            targets=self.targets[:, kept],
            weights=self.weights[kept] / self.weights[kept].mean(),
            entities=tuple(column[kept] for column in self.entities),
            deployed=self.deployed.take(kept),
        )

    @cached_property
    def groups(self) -> tuple[Integers, ...]:
        """For each field in `groups`, the number of each row's entity."""
        return tuple(map(group_numbers, self.entities))

    def errors(self, means: Floats) -> Floats:
        """Give each row's distance from its prediction, so that their mean square is weighted."""
        errors: Floats = np.sqrt(self.weights * np.square(self.targets - means).sum(axis=0))
        return errors


def usable(
    window: Window, settings: SelectorSettings, classes: Classes, positions: Integers
) -> Mask:
    """Mark the rows that count: they have a known class, a baseline and some weight."""
    kept: Mask = row_weights(window, settings, positions) > 0
    kept &= ~np.isnan(classes.targets(window.y[positions])[0])
    for name in classes.scores:
        kept &= ~missing(window.column(name)[positions])
    return kept


def group_numbers(column: Column) -> Integers:
    """Number the distinct values in the order in which they come. A missing one stands alone."""
    if column.dtype == object:
        seen: dict[object, int] = {}
        cells = enumerate(column.tolist())
        firsts = np.array([seen.setdefault(cell, at) for at, cell in cells], dtype=np.int64)
    else:
        _, starts, distinct = np.unique(column, return_index=True, return_inverse=True)
        firsts = starts[distinct]
    positions = np.arange(len(column))
    firsts = np.where(missing(column), positions, firsts)
    numbers: Integers = (np.cumsum(firsts == positions) - 1)[firsts]
    return numbers


def row_weights(window: Window, settings: SelectorSettings, positions: Integers) -> Floats:
    """A row with no weight stands for itself alone."""
    if settings.weight is None:
        return np.ones(len(positions))
    return np.nan_to_num(as_numbers(window.column(settings.weight)[positions]), nan=1.0)
