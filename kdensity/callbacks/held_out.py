"""Running a model on validation rows."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy import sparse

from kdensity.arrays import NUMPY, Array, Floats
from kdensity.callbacks.running_fit import running_fit
from kdensity.checks import as_floats
from kdensity.distribution import Mixture
from kdensity.layers import Head, keras_compat
from kdensity.losses import MixtureLoss
from kdensity.prediction.keras_models import fitting_batch_size
from kdensity.prediction.model_outputs import (
    by_output,
    find_heads,
    listed_as_array,
    read_outputs,
    unpruned,
)
from kdensity.sample_weights import read_weights
from kdensity.support.targets import EXACT, Recording, iterate_batches

_MOST_ROWS = 20_000  # more would cost time and change no choice
_FROM_A_BATCH = 100  # rows, so that a sample of a long epoch comes from many places in it


class HeldOut(NamedTuple):
    """Predictions for rows that training has not seen, with their targets.

    Attributes:
        y: Each target's least and greatest value, shape `(n, d, 2)`.
        head: The one that made them, if that is known.
        values: If asked for and known, that head's input, shape `(n, features)`.
        inputs: Likewise the model's, if it is one plain matrix.
    """

    dist: Mixture
    y: Floats
    weights: Floats
    head: Head | None = None
    values: Array = None
    inputs: Array = None

    @classmethod
    def of(cls, dist: Mixture, y: Any, sample_weight: Any = None) -> HeldOut:
        """The rows of positive weight, along one axis."""
        y, weights = _read_targets(y, sample_weight, dist.batch_shape, dist.dim)
        return cls(dist[weights > 0], y[weights > 0], weights[weights > 0])

    def prune(self, threshold: float) -> HeldOut:
        """The same rows, with their predictions pruned."""
        return self._replace(dist=self.dist.prune(threshold))

    def widen(self, factor: float) -> HeldOut:
        """The same rows, with their predictions widened."""
        return self._replace(dist=self.dist.widen(factor))

    def take(self, rows: Array) -> HeldOut:
        """Some of the rows, with the head's input."""
        return HeldOut(
            self.dist[rows], self.y[rows], self.weights[rows], self.head, self.values[rows]
        )

    def log_probs(self) -> Floats:
        """Of each row."""
        return self.dist.log_prob(self.y, censored=True)

    def nll(self) -> float:
        """The mean negative log-likelihood."""
        return -float(np.average(self.log_probs(), weights=self.weights))


@dataclasses.dataclass(frozen=True)
class Validation:
    """Validation data in any form that `fit` takes, or none.

    Attributes:
        steps: The number of a dataset's batches to read, if not all.
        epoch: For training rows, the number of batches that a sample is spread over, since
            they may be sorted.
    """

    data: Any = None
    steps: int | None = None
    epoch: int | None = None

    @classmethod
    def given(cls, data: Any) -> Validation:
        """Refuse what is neither None, a tuple of equally long arrays, nor a dataset."""
        if isinstance(data, tuple | list) and len(data) in (2, 3):
            leaves = [leaf for leaf in keras.tree.flatten(_as_arrays(data)) if leaf is not None]
            if len(lengths := {leaf.shape[0] for leaf in leaves}) > 1 or 0 in lengths:
                raise ValueError(
                    f"validation_data needs rows, as many in x as in y, but has {sorted(lengths)}."
                )
        elif isinstance(data, tuple | list | Iterator) or hasattr(data, "shape"):
            raise ValueError(
                "validation_data must be (x, y), (x, y, sample_weight), or a dataset of such "
                "batches that can be read more than once."
            )
        return cls(data)

    def or_that_of_fit(self) -> Validation:
        """This data if there is any, and otherwise that of the `fit` in progress."""
        fit = running_fit()
        if self.data is not None or fit is None:
            return self
        x, y, _ = keras.utils.unpack_x_y_sample_weight(fit.validation_data)
        if y is None:  # a dataset, or arrays for a model that makes its own targets
            return Validation(None if hasattr(x, "shape") else x, fit.validation_steps)
        return Validation(fit.validation_data)

    @classmethod
    def training_rows(cls, most: int) -> Validation:
        """Those of the `fit` in progress, if they can be read again; of arrays, at most `most`."""
        fit = running_fit()
        if fit is None or isinstance(fit.x, Iterator):
            return cls()
        if fit.y is None:  # a dataset, or arrays for a model that makes its own targets
            data = None if hasattr(keras.tree.flatten(fit.x)[0], "shape") else fit.x
            return cls(data, epoch=fit.epoch_iterator.num_batches)
        return cls(_some(_as_arrays((fit.x, fit.y, fit.sample_weight)), most))

    def check(self, model: keras.Model) -> None:
        """Fail now if `predict` would."""
        if not isinstance(self.data, Iterator):  # whose batch `fit` would miss
            self.predict(model, rows=1)

    def predict(
        self, model: keras.Model, rows: int = _MOST_ROWS, with_inputs: bool = False
    ) -> list[HeldOut]:
        """Each head's unpruned predictions for about `rows` rows: the first, or a sample.

        Calling the model is quicker here than `predict`, which compiles first, and
        it also works inside a multi-worker strategy.
        """
        reader, due, pace = None, 0.0, rows / (self.epoch or 1)
        with unpruned(model):
            for batch in self._batches():
                if (due := due + pace) <= 0:
                    continue
                x, y, weights = _some(batch, max(int(pace), _FROM_A_BATCH)) if self.epoch else batch
                outputs = model(x, training=False)
                reader = reader or _Collector(model, outputs, with_inputs)
                taken = reader.add(x, outputs, y, weights)
                rows, due = rows - taken, due - taken
                if rows <= 0:
                    break
        return reader.result() if reader else []

    def _batches(self) -> Iterator[tuple[Any, ...]]:
        if isinstance(self.data, tuple | list):
            data = _as_arrays(self.data)
            size = fitting_batch_size(data[0])
            for start in range(0, keras.tree.flatten(data)[0].shape[0], size):
                yield _take(data, slice(start, start + size))
        elif self.data is not None:
            for batch in itertools.islice(iterate_batches(self.data), self.steps):
                if isinstance(batch, tuple | list) and len(batch) > 1:
                    yield _take(_as_arrays(batch), slice(None))


class _Collector:
    """Gathers, batch by batch, the rows that count from each output that is a mixture."""

    def __init__(self, model: keras.Model, outputs: Any, with_inputs: bool) -> None:
        self.with_inputs = with_inputs
        self.model, self.first = model, keras.tree.map_structure(_to_numpy, outputs)
        read = enumerate(read_outputs(model, self.first))
        self.mixtures = {i: dist for i, dist in read if isinstance(dist, Mixture)}
        self.parts: dict[int, list[tuple[Any, ...]]] = {i: [] for i in self.mixtures}
        heads = find_heads(model)
        self.recordings = [
            loss.reader.recording if isinstance(loss, MixtureLoss) else EXACT
            for loss in by_output(model, getattr(model, "loss", None), outputs)
        ]
        lone = heads[0] if len(heads) == 1 else None
        sources = map(keras_compat.get_source, keras.tree.flatten(outputs))
        self.heads = [source.head if source else lone for source in sources]

    def add(self, x: Any, outputs: Any, y: Any, sample_weight: Any) -> int:
        """Keep a batch, and give the number of its rows."""
        flat = keras.tree.flatten(outputs)
        targets, sample_weights = (
            by_output(self.model, each, outputs) for each in (y, sample_weight)
        )
        for i, dist in self.mixtures.items():
            output, mask = _to_numpy(flat[i]), keras_compat.get_mask(flat[i])
            shape = output.shape[: len(dist.batch_shape)]
            weights = read_weights(sample_weights[i], shape) * (mask is None or _to_numpy(mask))
            values, weights = _read_targets(
                targets[i], weights, shape, dist.dim, self.recordings[i]
            )
            arrays = [output, values, weights]
            if self.with_inputs and (source := keras_compat.get_source(flat[i])):
                arrays.append(_to_numpy(source.inputs))
                if isinstance(x, np.ndarray) and x.shape[:-1] == shape and x.dtype.kind in "fiu":
                    arrays.append(x)
            self.parts[i].append(tuple(each[weights > 0] for each in arrays))
        return int(np.prod(shape))

    def result(self) -> list[HeldOut]:
        """Those of the heads that have any rows."""
        flat, rest = keras.tree.flatten(self.first), {}
        for i, parts in self.parts.items():
            flat[i], *rest[i] = map(np.concatenate, zip(*parts, strict=True))
        dists = read_outputs(self.model, keras.tree.pack_sequence_as(self.first, flat))
        return [
            HeldOut(dists[i], y, w, self.heads[i], *more)
            for i, (y, w, *more) in rest.items()
            if len(y)
        ]


def _read_targets(
    y: Any, sample_weight: Any, shape: tuple[int, ...], dim: int, recording: Recording = EXACT
) -> tuple[Floats, Floats]:
    """`y` with shape `(*shape, dim, 2)`, and a weight for each row."""
    y, weights = as_floats(y, "The validation y"), read_weights(sample_weight, shape)
    (low, high), wanted = recording.ends(y, NUMPY), (*shape, dim)
    if low.shape not in (wanted, shape if dim == 1 else wanted):
        raise ValueError(f"The validation y has shape {y.shape}, but the head needs {wanted}.")
    low, high = low.reshape(wanted), high.reshape(wanted)
    recording.check(low, high, weights[..., None] > 0, "The validation y")
    return np.stack([low, high], axis=-1), weights


def _to_numpy(values: Any) -> np.ndarray:
    return keras.ops.convert_to_numpy(values) if keras.ops.is_tensor(values) else np.asarray(values)


def _as_arrays(data: Any) -> tuple[Any, ...]:
    """`(x, y, sample_weight)`, with leaves that can be sliced by row."""

    def convert(leaf: Any) -> Any:
        if leaf is None:
            return None
        return leaf.tocsr() if sparse.issparse(leaf) else _to_numpy(leaf)

    parts = keras.utils.unpack_x_y_sample_weight(tuple(data))
    return tuple(keras.tree.map_structure(convert, listed_as_array(part)) for part in parts)


def _some(data: tuple[Any, ...], most: int) -> tuple[Any, ...]:
    rows = np.random.default_rng(0).permutation(keras.tree.flatten(data)[0].shape[0])
    return _take(data, rows[:most])


def _take(data: tuple[Any, ...], rows: Array) -> tuple[Any, ...]:
    def take(leaf: Any) -> Any:
        if leaf is None:
            return None
        return leaf[rows].toarray() if sparse.issparse(leaf) else leaf[rows]

    return keras.tree.map_structure(take, data)
