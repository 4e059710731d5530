"""From a Keras model to a `Mixture`."""

import math
from typing import Any

import keras
import numpy as np

from kdensity.layers import keras_compat
from kdensity.prediction.model_outputs import find_heads, listed_as_array, read_outputs

# Input values in a batch: beyond this, the overhead of a call no longer matters.
_BATCH_VALUES = 2**16
# From Keras's own default to a size that any small model can take.
_BATCH_RANGE = (32, 4096)


def predict_keras(
    model: keras.Model,
    x: Any,
    centers: Any,
    batch_size: int | None,
) -> Any:
    """`predict_distribution` for a Keras model."""
    find_heads(model)
    x = listed_as_array(x)
    leaves = keras.tree.flatten(x)
    # A stream, already in batches.
    if not all(hasattr(leaf, "shape") for leaf in leaves):
        outputs = model.predict(x, verbose=0)
    elif leaves[0].shape[0] == 0:  # which `predict` fails on
        rows = [np.zeros((1, *leaf.shape[1:]), "float32") for leaf in leaves]
        outputs = model.predict(keras.tree.pack_sequence_as(x, rows), verbose=0)
        outputs = keras.tree.map_structure(lambda output: output[:0], outputs)
    else:
        size = batch_size or fitting_batch_size(model, x)
        if recurrent_states(model) and leaves[0].shape[0] % size:
            raise ValueError(
                f"A stateful model takes whole batches of {size} rows, but x has "
                f"{leaves[0].shape[0]}. Pass a multiple of {size}."
            )
        outputs = model.predict(x, size, verbose=0)
    return keras.tree.pack_sequence_as(outputs, read_outputs(model, outputs, centers))


def recurrent_states(model: keras.Model) -> list[keras.Variable]:
    """What its stateful layers carry from one batch to the next."""
    layers = keras_compat.all_layers(model)
    stateful = [layer for layer in layers if getattr(layer, "stateful", False)]
    states = keras.tree.flatten([getattr(layer, "states", None) for layer in stateful])
    return [state for state in states if state is not None]


def fitting_batch_size(model: keras.Model, x: Any) -> int:
    """Thousands of rows of a table, or a few images; or what a stateful model needs."""
    if states := recurrent_states(model):
        return states[0].shape[0]
    width = sum(math.prod(leaf.shape[1:]) for leaf in keras.tree.flatten(x))
    return int(np.clip(_BATCH_VALUES // max(width, 1), *_BATCH_RANGE))
