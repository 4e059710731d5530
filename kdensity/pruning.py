"""Dropping the components that training has left without weight."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from kdensity.checks import as_floats, as_threshold, refuse_rows
from kdensity.components import SAFE_THRESHOLD
from kdensity.distribution import Mixture
from kdensity.prediction import fitting_batch_size
from kdensity.targets import read_weights
from kdensity.threshold import HeldOut, PruningReport, choose_threshold
from kdensity.wiring import by_output, find_heads, read_outputs, set_threshold, unpruned

_VALIDATION_ROWS = 20_000  # more would cost time and not move the threshold


class ComponentPruner(keras.callbacks.Callback):
    """Drops, at each input, the components of weight at most a threshold, and renormalises.

    This is Algorithm 1 of the CEC-MMR paper. As a callback it prunes the model
    itself when `fit` ends, so saved and exported copies are pruned too. The
    heaviest component always stays, and training is never pruned.

    Args:
        threshold: A weight, or `"auto"`: as high as `validation_data` shows to
            be safe, and 0.001 without it.
        validation_data: `(x, y)`, `(x, y, sample_weight)`, or a dataset of such
            batches; its first 20,000 rows are used. List the pruner after
            `EarlyStopping`, so that it judges the restored weights.
        verbose: Whether to print the report.

    Attributes:
        threshold_: The value used, for every head of the model.
        report_: A `PruningReport`: the counts, and the cost in validation likelihood.

    Example:
        >>> dist = kd.Mixture([[0.7, 0.28, 0.02]], [[0.0, 5.0, 9.0]], [[1.0, 1.0, 1.0]])
        >>> kd.ComponentPruner(0.05).prune(dist).weights.round(2)
        array([[0.71, 0.29, 0.  ]])
    """

    threshold_: float
    report_: PruningReport

    def __init__(
        self, threshold: float | str = "auto", validation_data: Any = None, verbose: bool = False
    ) -> None:
        super().__init__()
        if isinstance(threshold, str) and threshold != "auto":
            raise ValueError(f"threshold must be 'auto' or a weight, but got {threshold!r}.")
        self.threshold = threshold if threshold == "auto" else as_threshold(threshold)
        self.validation_data = validation_data
        self.verbose = verbose
        self._checked = False
        if validation_data is not None:
            _check_validation(validation_data)

    def apply(self, model: keras.Model) -> keras.Model:
        """Prune a trained model in place, such as one loaded from a checkpoint, and return it."""
        self._require_heads(model)
        self._prune_model(model, self._held_out(model, _VALIDATION_ROWS))
        return model

    def prune(self, dist: Mixture, y: Any = None) -> Mixture:
        """Prune predictions rather than a model.

        Under `"auto"` the threshold is chosen from the held-out targets `y`, if
        given; otherwise it is the one last used, or else 0.001.
        """
        if not isinstance(dist, Mixture):
            raise ValueError(
                f"prune takes a Mixture, but got {type(dist).__name__}. Get one from "
                "predict_distribution, or prune a model with apply(model)."
            )
        if y is not None or not hasattr(self, "threshold_"):
            self._choose([] if y is None else [_counted_rows(dist, y, None)])
        return dist.prune(self.threshold_)

    def on_train_begin(self, logs: Any = None) -> None:
        set_threshold(self.model, 0.0)
        self._checked = False
        if self.model.built:
            self._check_wiring()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self._checked:
            self._check_wiring()

    def on_train_end(self, logs: Any = None) -> None:
        if math.isfinite((logs or {}).get("loss", 0.0)):
            self.apply(self.model)
            return
        # Raising here would keep a later callback from restoring good weights.
        warnings.warn(
            "The loss is not finite, so the validation data cannot be used. Look for NaN in x "
            "and y, or lower the learning rate.",
            stacklevel=2,
        )
        self._prune_model(self.model, [])

    def _check_wiring(self) -> None:
        """Fail before training does its work, not after."""
        self._require_heads(self.model)
        self._held_out(self.model, rows=1)
        self._checked = True

    @staticmethod
    def _require_heads(model: keras.Model) -> None:
        if not find_heads(model):
            raise ValueError(
                "ComponentPruner found no MixtureHead or KernelMixtureHead in the model. For a "
                "network of your own, prune its predictions: pruner.prune(dist)."
            )

    def _prune_model(self, model: keras.Model, heads: list[HeldOut]) -> None:
        self._choose(heads)
        set_threshold(model, self.threshold_)

    def _choose(self, heads: list[HeldOut]) -> None:
        if isinstance(self.threshold, str):
            self.threshold_ = min(map(choose_threshold, heads), default=SAFE_THRESHOLD)
        else:
            self.threshold_ = self.threshold
        self.report_ = PruningReport.measure(self.threshold_, heads)
        if self.verbose:
            print(self.report_)

    def _held_out(self, model: keras.Model, rows: int) -> list[HeldOut]:
        if self.validation_data is None:
            return []
        with unpruned(model):
            outputs, y, weights = _run(model, self.validation_data, rows)
        targets = by_output(model, y, outputs)
        parts = zip(
            read_outputs(model, outputs), targets, by_output(model, weights, outputs), strict=True
        )
        heads = [_counted_rows(*part) for part in parts if isinstance(part[0], Mixture)]
        return [head for head in heads if len(head.y)]


def _check_validation(data: Any) -> None:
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
    """Each part with NumPy leaves; a list of numbers is one array, not a structure."""

    def convert(leaf: Any) -> Any:
        return keras.ops.convert_to_numpy(leaf) if keras.ops.is_tensor(leaf) else np.asarray(leaf)

    return tuple(
        None if part is None
        else np.asarray(part) if all(map(np.isscalar, keras.tree.flatten(part)))
        else keras.tree.map_structure(convert, part)
        for part in keras.utils.unpack_x_y_sample_weight(tuple(data))
    )  # fmt: skip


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


def _counted_rows(dist: Mixture, y: Any, sample_weight: Any) -> HeldOut:
    """The rows of positive weight, along one axis."""
    y, weights = as_floats(y, "The validation y"), read_weights(sample_weight, dist.batch_shape)
    shape = (*dist.batch_shape, dist.dim)
    if y.shape not in (shape, shape[:-1] if dist.dim == 1 else shape):
        raise ValueError(f"The validation y has shape {y.shape}, but the head needs {shape}.")
    y, counted = y.reshape(shape), weights > 0
    bad = counted[..., None] & ~np.isfinite(y)
    refuse_rows(bad, "The validation y holds NaN or inf", "Drop those rows, or weight them 0.")
    return HeldOut(dist[counted], y[counted], weights[counted])
