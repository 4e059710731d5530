"""Rows in any structure that Keras takes, as NumPy arrays."""

from typing import Any

import keras
import numpy as np
from scipy import sparse

from kdensity.arrays import Array
from kdensity.prediction.model_outputs import listed_as_array

type Data = tuple[Any, ...]  # x, y and sample_weight


def to_numpy(values: Any) -> np.ndarray:
    """From a tensor of any back end, or anything else like an array."""
    if keras.ops.is_tensor(values):
        return keras.ops.convert_to_numpy(values)
    return np.asarray(values)


def as_arrays(data: Any) -> Data:
    """With leaves that can be sliced by row."""

    def convert(leaf: Any) -> Any:
        if leaf is None:
            return None
        return leaf.tocsr() if sparse.issparse(leaf) else to_numpy(leaf)

    parts = map(listed_as_array, keras.utils.unpack_x_y_sample_weight(tuple(data)))
    return tuple(keras.tree.map_structure(convert, part) for part in parts)


def count_rows(data: Data) -> int:
    """Those of its first leaf."""
    return keras.tree.flatten(data)[0].shape[0]


def take_rows(data: Data, rows: Array) -> Data:
    """These rows, and dense."""

    def take(leaf: Any) -> Any:
        if leaf is None:
            return None
        return leaf[rows].toarray() if sparse.issparse(leaf) else leaf[rows]

    return keras.tree.map_structure(take, data)


def sample_rows(data: Data, most: int) -> Data:
    """At most this many, in a fixed random order."""
    order = np.random.default_rng(0).permutation(count_rows(data))
    return take_rows(data, order[:most])
