"""Alpha-investing as a scikit-learn feature selector. It needs the `sklearn` extra."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from narwhals.stable.v2 import DataFrame

try:
    from sklearn import get_config
    from sklearn.base import BaseEstimator
    from sklearn.feature_selection import SelectorMixin
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        "stream_app.sklearn needs scikit-learn 1.6 or later: pip install 'stream-app[sklearn]'"
    ) from error

from stream_app.engine import columns
from stream_app.engine.batch import select
from stream_app.engine.columns import Column, Mask
from stream_app.engine.config import SelectorSettings
from stream_app.engine.data.frames import check_paired, to_frame, to_series, typed_classes
from stream_app.engine.data.reading import read_labels, tidied
from stream_app.engine.errors import InputError, quoted

__all__ = ["AlphaInvestingSelector"]


@dataclass(eq=False, repr=False, match_args=False)
class AlphaInvestingSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Keep the columns that improve a model, with a bound on false discoveries.

    X may be sparse or have missing values, and a pandas or polars DataFrame may have columns of any
    type. `transform` gives the kept columns unchanged. y is a number, or has two classes, or more
    with the multinomial family or a type for categories. Suspected leaks, suppressor pairs and what
    was assumed of the rows' order are reported as warnings.

    Parameters
    ----------
    method : "revisit", "stream" or "stepwise"
        Passes in which strong features enter first, one pass in column order, or forward stepwise,
        which has no bound on false discoveries.
    categorical : names or positions
        Columns that are categories although they hold numbers.
    allow_leaks : bool
        Whether to keep a column with which the model explains nearly all of the target.
    order : "auto", "time" or "none"
        Whether the rows are in time order. By default they are, unless y is sorted.
    rule, test, initial_wealth, payout, max_bid, leak_r2, max_features, max_levels, algorithm
        As for `stream_app.Selector`. Only "stream" uses `rule`.
    family, baseline, baseline_inputs, groups, shape, min_gain
        As for `stream_app.Selector`, with columns given by name or position. Those columns are no
        candidates, and `transform` does not keep them.

    Attributes
    ----------
    support_ : array of bool
        Marks the kept columns.
    selection_ : Selection
        The order of entry, a verdict with a reason for each column, and the fit.
    n_features_in_, feature_names_in_
        As for any scikit-learn estimator.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 5))
    >>> AlphaInvestingSelector().fit(X[:, 1:], X[:, 0] + X[:, 2]).get_support().tolist()
    [False, True, False, False]
    """

    method: str = "revisit"
    _: KW_ONLY
    categorical: Sequence[str | int] | None = ()
    allow_leaks: bool = False
    rule: str = SelectorSettings.rule
    test: str = SelectorSettings.test
    initial_wealth: float = SelectorSettings.initial_wealth
    payout: float = SelectorSettings.payout
    max_bid: float = SelectorSettings.max_bid
    leak_r2: float | None = SelectorSettings.leak_r2
    max_features: int = SelectorSettings.max_features
    max_levels: int = SelectorSettings.max_levels
    algorithm: int = SelectorSettings.algorithm
    family: str = SelectorSettings.family
    baseline: str | int | None = None
    baseline_inputs: Sequence[str | int] = ()
    groups: Sequence[str | int] = ()
    shape: str | None = SelectorSettings.shape
    min_gain: float = SelectorSettings.min_gain
    order: str = "auto"

    def fit(self, X: Any, y: Any, times: Any = None, sample_weight: Any = None) -> Self:
        """Select among X's columns. `times` gives each row's time, if they are not in order.

        A row's `sample_weight` is how many rows it stands for. It is still one row of evidence.
        """
        check_paired(X=X, y=y)
        X, y = validate_data(self, X, y, skip_check_array=True)
        if to_frame(X) is None:
            X = validate_data(self, X, accept_sparse="csc", ensure_all_finite="allow-nan")
        if hasattr(self, "feature_names_in_"):
            names = self.feature_names_in_.tolist()
        else:
            names = [f"x{position}" for position in range(self.n_features_in_)]
        options = self.get_params() | {"names": names, "times": times}
        for setting in ("categorical", "baseline_inputs", "groups"):
            options[setting] = _names_of(options[setting], names, setting)
        if self.baseline is not None:
            (options["baseline"],) = _names_of([self.baseline], names, "baseline")
        settings = SelectorSettings(algorithm=self.algorithm, family=self.family)
        if self.family == "gaussian" and settings.switches.reads_text and typed_classes(y) > 2:
            settings = replace(settings, family="multinomial")
        target, options["family"] = _to_target(y, settings), settings.family
        self.selection_ = select(target, X, sample_weight=sample_weight, **options)
        kept = set(self.selection_.selected)
        self.support_: Mask = np.array([name in kept for name in names])
        for message in self.selection_.warnings:
            warnings.warn(message, UserWarning, stacklevel=2)
        return self

    def transform(self, X: Any) -> Any:
        """Give the kept columns. A frame gives a frame after `set_output`, with their types."""
        if (frame := to_frame(X)) is None:
            return super().transform(X)
        # scikit-learn would pass all columns through NumPy, which has no type that holds them all.
        kept = self.get_support(indices=True).tolist()
        validate_data(self, X, skip_check_array=True, reset=False)
        if not kept:
            warnings.warn("No features were selected.", UserWarning, stacklevel=2)
        chosen = getattr(self, "_sklearn_output_config", {})
        output = chosen.get("transform", get_config()["transform_output"])
        if output == "pandas" and frame.implementation.is_pandas():
            return X.iloc[:, kept]
        if not kept:
            return np.empty((len(frame), 0))
        some = frame[:, kept]
        if output == "default":
            return _to_array(some)
        return some.to_pandas() if output == "pandas" else some.to_polars()

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _to_array(frame: DataFrame[Any]) -> Any:
    """Give numbers where all columns hold them, with NaN for null, and else objects."""
    arrays = [np.asarray(series.to_native()) for series in frame.iter_columns()]
    numeric = all(each.dtype.kind in "biuf" for each in arrays)
    return np.column_stack(
        arrays
        if numeric
        else [np.fromiter(each.to_list(), object) for each in frame.iter_columns()]
    )


def _to_target(y: Any, settings: SelectorSettings) -> Column:
    column = columns.to_column(y if to_series(y) is not None else column_or_1d(y, warn=True), "y")
    family, read = settings.family, read_labels(column, settings)
    column = read if columns.is_numeric(read) else tidied(column)
    if (absent := columns.missing(column)).any():
        raise InputError(f"y is missing (NaN) at index {absent.argmax()}; leave such rows out")
    if family == "binomial" and columns.is_numeric(column):
        classes, codes = np.unique(columns.as_numbers(column), return_inverse=True)
        return codes.astype(np.float64) if len(classes) == 2 else column
    if family != "gaussian" or columns.is_numeric(column):
        return column
    classes, codes = np.unique(np.array(columns.as_levels(column)), return_inverse=True)
    if len(classes) > 2:
        raise InputError(
            f"y has {len(classes):,} classes, but must be a number or have two; "
            'use family="multinomial"'
        )
    return codes.astype(np.float64)


def _names_of(wanted: Any, names: list[str], setting: str) -> list[str]:
    found, wanted = [], () if wanted is None else wanted
    for column in [wanted] if isinstance(wanted, str | Integral) else wanted:
        if isinstance(column, str):
            found.append(column)
        elif (
            isinstance(column, Integral)
            and not isinstance(column, bool)
            and int(column) in range(-len(names), len(names))
        ):
            found.append(names[int(column)])
        else:
            raise InputError(
                f"{setting}: {quoted(column)} is neither a name nor the position of one of the "
                f"{len(names):,} columns"
            )
    return found
