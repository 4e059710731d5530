"""From a Keras model to a `Mixture`."""

import math
from typing import Any

import keras
import numpy as np

from kdensity.prediction.model_outputs import find_heads, listed_as_array, read_outputs

# Input values in a batch: beyond this, the overhead of a call no longer matters.
_BATCH_VALUES = 2**16
_BATCH_RANGE = (32, 4096)  # from Keras's own default to a size that any small model can take


def predict_keras(model: keras.Model, x: Any, centers: Any, batch_size: int | None) -> Any:
    """`predict_distribution` for a Keras model."""
    find_heads(model)
    x = listed_as_array(x)
    leaves = keras.tree.flatten(x)
    if not all(hasattr(leaf, "shape") for leaf in leaves):  # a stream, already in batches
        outputs = model.predict(x, verbose=0)
    elif leaves[0].shape[0] == 0:  # which `predict` fails on
        blank = keras.tree.map_structure(lambda a: np.zeros((1, *a.shape[1:]), "float32"), x)
        outputs = keras.tree.map_structure(lambda a: a[:0], model.predict(blank, verbose=0))
    else:
        outputs = model.predict(x, batch_size or fitting_batch_size(x), verbose=0)
    return keras.tree.pack_sequence_as(outputs, read_outputs(model, outputs, centers))


def fitting_batch_size(x: Any) -> int:
    """Thousands of rows of a table, but only a few images or long sequences."""
    width = sum(math.prod(leaf.shape[1:]) for leaf in keras.tree.flatten(x))
    return int(np.clip(_BATCH_VALUES // max(width, 1), *_BATCH_RANGE))
