"""Alpha-investing as a scikit-learn selector and a transformer. It needs the `sklearn` extra."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from narwhals.stable.v2 import DataFrame, new_series

try:
    from sklearn import get_config
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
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
from stream_app.engine.data.frames import (
    check_paired,
    named_columns,
    time_index,
    to_frame,
    to_series,
    typed_classes,
)
from stream_app.engine.data.reading import read_labels, tidied
from stream_app.engine.errors import InputError, quoted
from stream_app.engine.explore import explore

__all__ = ["AlphaInvestingSelector", "FeatureExplorer"]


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
        X, target, options = _prepared(self, X, y)
        self.selection_ = select(target, X, times=times, sample_weight=sample_weight, **options)
        names = options["names"]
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
        output = _output_of(self)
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


@dataclass(eq=False, repr=False, match_args=False, kw_only=True)
class FeatureExplorer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Add invented features to X: those that `explore` finds, with a bound on false discoveries.

    `transform` gives X's columns unchanged, but for `time` and `label_time`, and then the invented
    ones. Their aggregates see the rows of `fit`, and those rows of X that are later than all of
    them. Nothing is remembered from one call to the next. X's rows have no labels unless `y` is
    passed too, so an aggregate of labels is missing once its span has left the rows of `fit`.

    Parameters
    ----------
    time : name or position
        The column with each row's time, which aggregates need. A pandas index of times serves too.
    label_time, label_delay
        The column that says when a label was known, or how long after its row, such as "2h".
        Without either, no aggregate reads labels.
    time_limit : seconds
        When to stop searching. With a limit, the result depends on the machine's speed.
    categorical, allow_leaks, order, test, max_features, family, baseline, baseline_inputs, groups,
    shape, min_gain
        As for `AlphaInvestingSelector`.

    Attributes
    ----------
    expressions_ : dict
        Each invented column's expression, by name.
    exploration_ : Exploration
        A verdict on each column and each invention, and the fit.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(1, 9, size=(2_000, 3))
    >>> FeatureExplorer().fit(X[:, :2], X[:, 0] / X[:, 1] + X[:, 2] / 5).expressions_
    {'x0_per_x1': 'x0 / x1'}
    """

    time: str | int | None = None
    label_time: str | int | None = None
    label_delay: float | str | None = None
    time_limit: float | None = None
    categorical: Sequence[str | int] | None = ()
    allow_leaks: bool = False
    order: str = "auto"
    test: str = SelectorSettings.test
    max_features: int = SelectorSettings.max_features
    family: str = SelectorSettings.family
    baseline: str | int | None = None
    baseline_inputs: Sequence[str | int] = ()
    groups: Sequence[str | int] = ()
    shape: str | None = SelectorSettings.shape
    min_gain: float = SelectorSettings.min_gain

    def fit(self, X: Any, y: Any) -> Self:
        X, target, options = _prepared(self, X, y)
        self._names, self._time = options.pop("names"), options.pop("time")
        left_out = self._time, options["label_time"]
        self._kept = [at for at, name in enumerate(self._names) if name not in left_out]
        features, times = self._parted(X)
        found = self.exploration_ = explore(target, features, times=times, **options)
        self.expressions_ = {name: found.expressions[name] for name in found.invented}
        for message in found.warnings:
            warnings.warn(message, UserWarning, stacklevel=2)
        return self

    def transform(self, X: Any, y: Any = None) -> Any:
        """A frame gives a frame after `set_output`, with its columns' types."""
        check_is_fitted(self, "expressions_")
        X = (
            validate_data(self, X, skip_check_array=True, reset=False)
            if _is_frame(X)
            else validate_data(self, X, reset=False, ensure_all_finite="allow-nan")
        )
        invented = self.exploration_.values(*self._parted(X), y)
        if (frame := to_frame(X)) is None:
            return np.column_stack([X[:, self._kept], *invented.values()])
        backend = frame.implementation
        added = (new_series(name, each, backend=backend) for name, each in invented.items())
        whole = frame[:, self._kept].with_columns(*added)
        if (output := _output_of(self)) == "default":
            return _to_array(whole)
        return whole.to_pandas() if output == "pandas" else whole.to_polars()

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self, "expressions_")
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array([*names[self._kept], *self.expressions_], dtype=object)

    def _parted(self, X: Any) -> tuple[dict[str, Any], Any]:
        """Give the columns by name, and the times."""
        named = {name: each[1] for name, each in zip(self._names, named_columns(X), strict=True)}
        return named, time_index(X) if self._time is None else named.pop(self._time)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags


def _prepared(estimator: Any, X: Any, y: Any) -> tuple[Any, Column, dict[str, Any]]:
    """Check X and y, and give the estimator's parameters with each column as its name."""
    check_paired(X=X, y=y)
    X, y = validate_data(estimator, X, y, skip_check_array=True)
    if not _is_frame(X):
        sparse = estimator.__sklearn_tags__().input_tags.sparse and "csc"
        X = validate_data(estimator, X, accept_sparse=sparse, ensure_all_finite="allow-nan")
    if hasattr(estimator, "feature_names_in_"):
        names = estimator.feature_names_in_.tolist()
    else:
        names = [f"x{position}" for position in range(estimator.n_features_in_)]
    options = estimator.get_params() | {"names": names}
    for setting in ("categorical", "baseline_inputs", "groups"):
        options[setting] = _names_of(options[setting], names, setting)
    for setting in ("baseline", "time", "label_time"):
        if options.get(setting) is not None:
            (options[setting],) = _names_of([options[setting]], names, setting)
    if options.get("time") not in (None, *names):
        raise InputError(f"time: there is no column {quoted(options['time'])}")
    algorithm = options.get("algorithm", SelectorSettings.algorithm)
    settings = SelectorSettings(algorithm=algorithm, family=estimator.family)
    if settings.family == "gaussian" and settings.switches.reads_text and typed_classes(y) > 2:
        settings = replace(settings, family="multinomial")
    return X, _to_target(y, settings), options | {"family": settings.family}


def _is_frame(X: Any) -> bool:
    return to_frame(X) is not None


def _output_of(estimator: Any) -> Any:
    chosen = getattr(estimator, "_sklearn_output_config", {})
    return chosen.get("transform", get_config()["transform_output"])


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
