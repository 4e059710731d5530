"""Running a model on the pruner's validation data."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from kdensity.callbacks.threshold import HeldOut
from kdensity.core.checks import as_floats, refuse_rows
from kdensity.core.targets import read_weights
from kdensity.distribution import Mixture
from kdensity.prediction.model_outputs import by_output, listed_as_array, read_outputs, unpruned
from kdensity.prediction.predict import fitting_batch_size


def predict_held_out(model: keras.Model, data: Any, rows: int) -> list[HeldOut]:
    """Each head's unpruned predictions for about the first `rows` rows of `data`, if any."""
    if data is None:
        return []
    with unpruned(model):
        outputs, y, weights = _run(model, data, rows)
    targets, weights = by_output(model, y, outputs), by_output(model, weights, outputs)
    parts = zip(read_outputs(model, outputs), targets, weights, strict=True)
    heads = [counted_rows(*part) for part in parts if isinstance(part[0], Mixture)]
    return [head for head in heads if len(head.y)]


def check_validation(data: Any) -> None:
    """Refuse what is neither a tuple of equally long arrays nor a dataset."""
    if isinstance(data, tuple | list) and len(data) in (2, 3):
        lengths = {len(leaf) for leaf in keras.tree.flatten(_as_arrays(data)) if leaf is not None}
        if len(lengths) > 1 or 0 in lengths:
            raise ValueError(
                f"validation_data needs rows, as many in x as in y, but has {sorted(lengths)}."
            )
    elif isinstance(data, tuple | list | Iterator) or hasattr(data, "shape"):
        raise ValueError(
            "validation_data must be (x, y), (x, y, sample_weight), or a dataset of such batches "
            "that can be read more than once."
        )


def _as_arrays(data: Any) -> tuple[Any, ...]:
    """Each part with NumPy leaves."""

    def convert(leaf: Any) -> Any:
        return keras.ops.convert_to_numpy(leaf) if keras.ops.is_tensor(leaf) else np.asarray(leaf)

    return tuple(
        None if part is None else keras.tree.map_structure(convert, listed_as_array(part))
        for part in keras.utils.unpack_x_y_sample_weight(tuple(data))
    )


def _batches(data: Any) -> Iterator[tuple[Any, ...]]:
    if not isinstance(data, tuple | list):
        yield from map(_as_arrays, data)
        return
    data = _as_arrays(data)
    size = fitting_batch_size(data[0])
    for start in range(0, len(keras.tree.flatten(data)[0]), size):
        rows = slice(start, start + size)
        yield keras.tree.map_structure(lambda a, rows=rows: None if a is None else a[rows], data)


def _run(model: keras.Model, data: Any, rows: int) -> tuple[Any, ...]:
    """The outputs, targets and weights of at least `rows` rows.

    Calling the model is quicker here than `predict`, which compiles first, and
    it also works inside a multi-worker strategy.
    """
    results = []
    for x, y, weights in _batches(data):
        outputs = keras.tree.map_structure(keras.ops.convert_to_numpy, model(x, training=False))
        results.append((outputs, y, weights))
        rows -= len(keras.tree.flatten(outputs)[0])
        if rows <= 0:
            break
    return keras.tree.map_structure(
        lambda *parts: None if parts[0] is None else np.concatenate(parts), *results
    )


def counted_rows(dist: Mixture, y: Any, sample_weight: Any) -> HeldOut:
    """The rows of positive weight, along one axis."""
    y, weights = as_floats(y, "The validation y"), read_weights(sample_weight, dist.batch_shape)
    shape = (*dist.batch_shape, dist.dim)
    if y.shape not in (shape, shape[:-1] if dist.dim == 1 else shape):
        raise ValueError(f"The validation y has shape {y.shape}, but the head needs {shape}.")
    y, counted = y.reshape(shape), weights > 0
    bad = counted[..., None] & ~np.isfinite(y)
    refuse_rows(bad, "The validation y holds NaN or inf", "Drop those rows, or weight them 0.")
    return HeldOut(dist[counted], y[counted], weights[counted])
