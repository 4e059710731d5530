"""From any kind of table to a pandas DataFrame with plain dtypes."""

from typing import Any, Protocol

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from kdensity.core.checks import as_count, require_memory
from kdensity.core.limits import LIMITS


class Frame(Protocol):
    """A pandas, Polars or Arrow table, or a sparse matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...


type TableLike = Frame | ArrayLike


def has_names(X: Any) -> bool:
    """Whether this is a table whose columns are known by name."""
    return isinstance(nw.from_native(X, eager_only=True, pass_through=True), nw.DataFrame)


def as_frame(X: Any) -> pd.DataFrame:
    """The columns of an array are numbered."""
    if isinstance(X, pd.DataFrame) and X.columns.has_duplicates:
        name = X.columns[X.columns.duplicated()][0]
        raise ValueError(f"X has two columns named {name!r}. Rename one.")
    if isinstance(X, pd.DataFrame):
        frame = X
        if any(isinstance(dtype, pd.ArrowDtype) for dtype in X.dtypes):
            frame = pd.DataFrame({name: _without_arrow(column) for name, column in X.items()})
    elif has_names(X):
        table = nw.from_native(X, eager_only=True)
        frame = pd.DataFrame({name: _to_pandas(table[name]) for name in table.columns})
    else:
        frame = pd.DataFrame(_as_matrix(X))
    if frame.empty:
        raise ValueError(
            f"X needs rows and columns, but has {frame.shape[1]} feature(s) (shape={frame.shape}) "
            "while a minimum of 1 is required."
        )
    return frame


def _without_arrow(column: pd.Series) -> pd.Series:
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    return _to_pandas(nw.from_native(column, series_only=True)).set_axis(column.index)


def _to_pandas(column: nw.Series) -> pd.Series:
    if column.dtype.is_numeric():
        return pd.Series(column.cast(nw.Float64).to_numpy())
    values = pd.Series(column.to_list(), dtype=object)
    values = values.mask(values.isna(), None).infer_objects()
    return values.astype("category") if column.dtype in (nw.Categorical, nw.Enum) else values


def _as_matrix(X: Any) -> np.ndarray:
    if sparse.issparse(X):
        as_count(X.shape[-1], "The number of features", 0, LIMITS.features)
        require_memory(X.shape, "X as a dense matrix")
        X = X.toarray()
    # Listed rows of numbers and strings keep their types.
    matrix = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asarray(X)
    if matrix.ndim != 2:
        raise ValueError(
            f"X must be a table or a 2D array, but has shape {matrix.shape}. Reshape your data: "
            "X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row. Collect a lazy "
            "table first."
        )
    return matrix
