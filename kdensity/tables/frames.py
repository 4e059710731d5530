"""From any kind of table to a pandas DataFrame with plain dtypes."""

from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from kdensity.checks import as_count, require_memory
from kdensity.limits import LIMITS

# Tables are array-like too.
type TableLike = ArrayLike | sparse.sparray | sparse.spmatrix


def has_names(X: Any) -> bool:
    """Whether this is a table whose columns are known by name."""
    return isinstance(_as_narwhals(X), nw.DataFrame)


def as_frame(X: Any) -> pd.DataFrame:
    """The columns of an array are numbered."""
    if isinstance(X, pd.DataFrame):
        for name in X.columns[X.columns.duplicated()]:
            raise ValueError(f"X has two columns named {name!r}. Rename one.")
        is_arrow = any(isinstance(kind, pd.ArrowDtype) for kind in X.dtypes)
        frame = _to_pandas(X) if is_arrow else X
    else:
        frame = _to_pandas(X) if has_names(X) else pd.DataFrame(_as_matrix(X))
    if frame.empty:
        raise ValueError(
            f"X needs rows and columns, but has {frame.shape[1]} feature(s) "
            f"(shape={frame.shape}) while a minimum of 1 is required."
        )
    return frame


def _as_narwhals(X: Any) -> Any:
    if type(X).__name__ == "RecordBatch":  # which narwhals takes only as a stream
        return nw.from_arrow(X, backend="pyarrow")
    return nw.from_native(X, eager_only=True, pass_through=True)


def _to_pandas(X: Any) -> pd.DataFrame:
    """By way of NumPy and lists, since Polars would need pyarrow for it."""
    columns = {}
    for column in _as_narwhals(X).iter_columns():
        kind = "category" if column.dtype in (nw.Categorical, nw.Enum) else None
        cells = (
            column.cast(nw.Float64).to_numpy()
            if column.dtype.is_numeric()
            else column.to_list()
        )
        columns[column.name] = pd.Series(cells, dtype=kind)
    return pd.DataFrame(columns)


def _as_matrix(X: Any) -> np.ndarray:
    if sparse.issparse(X):
        as_count(X.shape[-1], "The number of features", 0, LIMITS.features)
        require_memory(X.shape, "X as a dense matrix")
        X = X.toarray()
    # Listed rows of numbers and strings keep their types, and a masked array its mask.
    matrix = (
        np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asanyarray(X)
    )
    if matrix.ndim != 2:
        raise ValueError(
            f"X must be a table or a 2D array, but has shape {matrix.shape}. Reshape "
            "your data: X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for "
            "one row. Collect a lazy table first."
        )
    return matrix
