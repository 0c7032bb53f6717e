"""What can be read of a selector. Nothing here changes it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from stream_app.engine.columns import Column, Mask
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.features import Feature
from stream_app.engine.data.window import Window
from stream_app.engine.definitions import FeatureDefinition, define
from stream_app.engine.errors import InputError
from stream_app.engine.fitting.fitted_window import FittedWindow
from stream_app.engine.investing.proposals import Proposals
from stream_app.engine.investing.request import Held
from stream_app.engine.investing.wealth import AccountSummary, Totals, total_wealth
from stream_app.engine.lifecycle import Stage
from stream_app.engine.record import Happening, PastVerdicts
from stream_app.engine.upkeep.keeper import Keeper

if TYPE_CHECKING:
    import pyarrow as pa


class SelectorSummary:
    _fitted: FittedWindow
    _proposals: Proposals
    _verdicts: PastVerdicts
    _summarise: Callable[..., Totals]
    upkeep: Keeper
    """Each feature's standing, the changes of status, and the prediction error."""

    def values(self, name: str) -> Column:
        """Give a field's values, or a selected expression's, oldest first."""
        return self._fitted.values(name)

    def dataset(self) -> "pa.Table":
        """Copy the window as training data: id, time, target, and each feature under its name.

        The schema's metadata describes the columns, as JSON under the key `stream_app`.
        """
        from stream_app.engine.dataset import to_dataset  # Arrow is slow to import.

        return to_dataset(self._fitted, self.definitions)

    def stage(self, name: str) -> Stage:
        """Say where a name is in a feature's life."""
        if name in self._fitted.features:
            return self.upkeep.stage(name)
        waiting = self.waiting(name)
        return Stage.FREE if waiting is None else waiting.stage

    def waiting(self, name: str) -> Held | None:
        """Give what is held under this name, or has passed a check under it."""
        return self._proposals.names.aside.get(name)

    def why(self, name: str) -> list[Happening]:
        """Give what has happened to a name since this selector was made, oldest first.

        A rejection is kept for 250,000 more candidates, and of all else the latest 10,000.
        """
        return self._verdicts.of(name)

    @property
    def settings(self) -> SelectorSettings:
        return self._proposals.settings

    @property
    def window(self) -> Window:
        """For reading and storing. Write to it only through the selector."""
        return self._fitted.window

    @property
    def rows(self) -> int:
        return len(self.window)

    @property
    def nbytes(self) -> int:
        """About how much memory the rows and the fit hold."""
        return self._fitted.nbytes

    @property
    def selected(self) -> list[str]:
        """The accepted features that have not been retired, in order of entry.

        One that has since been named among the baseline's inputs is only in `shipped`.
        """
        reserved = self.settings.fields
        return [name for name in self._fitted.features if name not in reserved]

    @property
    def features(self) -> list[Feature]:
        """How each selected feature enters the fit."""
        return list(self._fitted.features.values())

    @property
    def definitions(self) -> list[FeatureDefinition]:
        """How to compute and encode each selected or shipped feature, in order of entry."""
        names, kept = self._proposals.names, {*self.selected, *self.shipped}
        return [
            define(
                each,
                self.stage(name).value,
                names.owners.get(name),
                names.backfilled,
                names.joined.join_of(name),
            )
            for name, each in self._fitted.features.items()
            if name in kept
        ]

    @property
    def confirmed(self) -> list[str]:
        """The features that rows from after their proposal have confirmed, and the shipped."""
        return self.upkeep.confirmed

    @property
    def shipped(self) -> list[str]:
        """The features that the deployed model has taken in. They are never retired."""
        return [name for name, each in self.upkeep.standings.items() if each.shipped]

    @property
    def problem(self) -> str | None:
        """Why nothing can be tested, if the rows lack what the settings ask of them."""
        try:
            self._fitted.check()
        except InputError as error:
            return str(error)
        return None

    @property
    def usable(self) -> Mask:
        """Marks the rows that a fit can use: they have a baseline, a known class and a weight."""
        plain, positions = self.settings.is_plain, np.arange(self.rows)
        return np.ones(self.rows, dtype=bool) if plain else self._fitted.counts(positions)

    @property
    def held(self) -> list[str]:
        """The suspected leaks that wait for `release`."""
        return self._proposals.names.held

    @property
    def passed(self) -> list[str]:
        """What has passed a check, and waits for `adopt`."""
        return [name for name, each in self._proposals.names.aside.items() if each.passed]

    @property
    def coverage(self) -> dict[str, float]:
        """For each selected feature, the share of the window's rows with a value that it uses."""
        rows, gaps = self.rows, self._fitted.gaps.counts()
        shares = dict.fromkeys(self._fitted.features, float(rows > 0))
        return shares | {name: (rows - count) / rows for name, count in gaps.items()}

    @property
    def observed(self) -> set[str]:
        """The fields that came with rows, which a backfill of the same name cannot change."""
        return self._proposals.names.observed

    @property
    def coefficients(self) -> dict[str, float]:
        """By name. A category has "name=level", against its most frequent level, and "name is
        other". Where being missing counts, there is also "name is missing". A curve has "name from
        a to b", for the slope that is added there. They are on the link's scale, and a multinomial
        fit has "term [class]" and "intercept [class]"."""
        values = self._fitted.solve().coefficients.tolist()
        return dict(zip(self._fitted.coefficient_names, values, strict=True))

    @property
    def intercept(self) -> float:
        return self._fitted.solve().intercept

    @property
    def r_squared(self) -> float:
        return self._fitted.solve().r_squared

    @property
    def wealth(self) -> float:
        """The total over all accounts."""
        return float(total_wealth(self._proposals.books.accounts))

    @property
    def withheld(self) -> int:
        """How many of the coming acceptances earn no payout, one for each retirement by order."""
        return self._proposals.books.withheld

    @property
    def tested(self) -> int:
        return sum(account.tested for account in self._proposals.books.accounts.values())

    @property
    def accepted(self) -> int:
        return sum(account.accepted for account in self._proposals.books.accounts.values())

    @property
    def accounts(self) -> dict[str, AccountSummary]:
        """By source, with "shared" for unlisted sources and "revisit" for the model itself."""
        return dict(self.totals.accounts)

    @property
    def next_bid(self) -> float:
        """The shared account's, or the highest if named sources have all the wealth."""
        return self.totals.next_bid

    @property
    def starved(self) -> bool:
        """Whether some account's bids have become too small to find anything but huge effects."""
        return self.totals.starved

    @property
    def totals(self) -> Totals:
        """The accounts with their wealth, bid and counts. Asking again costs next to nothing."""
        accounts = tuple(self._proposals.books.accounts.items())
        return self._summarise(accounts, self._proposals.settings, len(self._fitted.window))
