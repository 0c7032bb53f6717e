"""The door for pandas, polars and Arrow objects: narwhals tells what they are, and their types.

Columns leave as they came, to be read by NumPy's `asarray` as any other array is. Narwhals'
`to_numpy` would round times with a zone differently.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import Series
from narwhals.exceptions import DuplicateError

from stream_app.engine.columns import Column, to_column
from stream_app.engine.errors import InputError, quoted

INDEX_NAMES = frozenset({"", "Unnamed: 0", "Unnamed: 0.1", "__index_level_0__"})
"""What libraries call the unnamed index that a frame was saved with."""

# Asking narwhals costs more than converting a short column does.
_PLAIN = (np.ndarray, list, dict, tuple, range)


def to_frame(table: Any) -> nw.DataFrame[Any] | None:
    """Wrap a DataFrame, or an Arrow table or record batch. Anything else gives None."""
    if isinstance(table, _PLAIN):
        return None
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(table, arrow.RecordBatch):
        table = arrow.Table.from_batches([table])
    try:
        frame = nw.from_native(table, eager_only=True, pass_through=True)
    except DuplicateError:
        names = table.column_names if nw.dependencies.is_pyarrow_table(table) else table.columns
        name = str(Counter(names).most_common(1)[0][0])
        raise InputError(f"two columns are named {quoted(name)}") from None
    return frame if isinstance(frame, nw.DataFrame) else None


def to_series(values: Any) -> nw.Series[Any] | None:
    """Wrap a Series, a pandas index or array, or an Arrow array. Anything else gives None."""
    if isinstance(values, _PLAIN):
        return None
    arrow, pandas = nw.dependencies.get_pyarrow(), nw.dependencies.get_pandas()
    if arrow and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    elif pandas and isinstance(values, pandas.Index | pandas.api.extensions.ExtensionArray):
        values = pandas.Series(values.to_flat_index() if hasattr(values, "levels") else values)
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def named_columns(table: Any) -> Iterable[tuple[object, Any, bool]]:
    """Give each column's name, its values, and whether it has a type for categories."""
    if (frame := to_frame(table)) is not None:
        if frame.implementation.is_pyarrow():
            # Workers read these from topics, and wrapping each column would triple the cost.
            typed = map(nw.dependencies.get_pyarrow().types.is_dictionary, table.schema.types)
            return zip(frame.columns, table.columns, typed, strict=True)
        pairs = zip(frame.columns, frame.iter_columns(), strict=True)
        return [(name, series.to_native(), is_category(series)) for name, series in pairs]
    if is_sparse(table):
        names = [f"x{j}" for j in range(table.shape[1])]
        read = sparse_reader(table, names)
        return ((name, read(j), False) for j, name in enumerate(names))
    if nw.dependencies.is_polars_lazyframe(table):
        raise InputError("a LazyFrame has no rows yet; call its collect()", "wrong_type")
    if hasattr(table, "items"):
        return [(name, values, is_category(to_series(values))) for name, values in table.items()]
    if isinstance(table, np.ndarray) and table.dtype.names:
        return [(name, table[name], False) for name in table.dtype.names]
    if isinstance(table, np.ndarray) and table.ndim == 2:
        return [(f"x{j}", column, False) for j, column in enumerate(table.T)]
    raise InputError(
        "features must be a mapping of name to column, a DataFrame or a 2-D array, "
        f"not a {type(table).__name__}",
        "wrong_type",
    )


def is_matrix(table: Any) -> bool:
    return is_sparse(table) or (isinstance(table, np.ndarray) and table.ndim == 2)


def is_sparse(table: Any) -> bool:
    """Tell whether it is one of SciPy's sparse matrices."""
    return hasattr(table, "tocsc") and table.ndim == 2


def sparse_reader(matrix: Any, names: Sequence[str]) -> Callable[[int], Column]:
    """Give a function that spells out one column. What the matrix does not store is 0."""
    stored = matrix.tocsc(copy=True)
    stored.sum_duplicates()

    def read(index: int) -> Column:
        column, part = np.zeros(stored.shape[0]), slice(*stored.indptr[index : index + 2])
        column[stored.indices[part]] = stored.data[part]
        return to_column(column, names[index])

    return read


def index_of(values: Any) -> Any:
    """Give a pandas object's index, or None."""
    is_pandas = nw.dependencies.is_pandas_series, nw.dependencies.is_pandas_dataframe
    return (
        None
        if isinstance(values, _PLAIN) or not any(f(values) for f in is_pandas)
        else values.index
    )


def time_index(table: Any) -> Any:
    """Give a pandas frame's index if it holds times, or else None."""
    index = index_of(table)
    return index if type(index).__name__ in ("DatetimeIndex", "PeriodIndex") else None


def typed_classes(y: Any) -> int:
    """Count the classes of a target that has its library's type for categories."""
    series = to_series(y)
    return (
        len(set(series.drop_nulls().to_list())) if series is not None and is_category(series) else 0
    )


def check_paired(**given: Any) -> None:
    """Refuse pandas objects with the same rows in different orders, as rows pair by position.

    Aligning them would be a guess: one of the indexes may have been reset.
    """
    if nw.dependencies.get_pandas() is None:
        return
    indexes = {}
    for name, values in given.items():
        parts = values.items() if isinstance(values, dict) else [(None, values)]
        for key, part in parts:
            if (index := index_of(part)) is not None:
                indexes[name if key is None else f"the column {quoted(key)}"] = index
    for (first, ours), (name, theirs) in pairwise(indexes.items()):
        comparable = len(ours) == len(theirs) and not ours.equals(theirs)
        if comparable and ours.nlevels == theirs.nlevels and ours.isin(theirs).all():
            raise InputError(
                f"{first} and {name} have the same index in different orders; align them with "
                ".loc or .reindex, or pass .to_numpy() to pair them by position",
                "length_mismatch",
            )


def is_category(series: Series[Any] | None) -> bool:
    """Tell whether a column has its library's type for categories."""
    try:
        return series is not None and isinstance(series.dtype, nw.Categorical | nw.Enum)
    except ValueError:
        return False  # Narwhals has no type for some of Arrow's decimals.


def is_float_matrix(frame: nw.DataFrame[Any]) -> bool:
    """Tell whether a frame can be read as one matrix. Arrow's and nullable columns cannot."""
    library = frame.implementation
    # Narwhals' schema does not tell pandas' nullable floats from NumPy's.
    floats = {"Float32", "Float64"} if library.is_polars() else {"float32", "float64"}
    return not library.is_pyarrow() and set(map(str, set(frame.to_native().dtypes))) <= floats
