"""Gathering a model's outputs on held-out rows, batch by batch."""

import math
from typing import Any

import keras
import numpy as np

from kdensity.callbacks.batches import to_numpy
from kdensity.callbacks.held_out import HeldOut, read_held_out_targets
from kdensity.distribution import Mixture
from kdensity.layers import keras_compat
from kdensity.losses import MixtureLoss
from kdensity.prediction.model_outputs import by_output, find_heads, read_outputs
from kdensity.sample_weights import read_weights
from kdensity.support.targets import EXACT


class Collector:
    """Keeps the rows that count from each mixture, and the loss of each other output.

    Args:
        outputs: The model's, for its first batch.
        with_inputs: Whether to keep what each head and the model were given, too.
    """

    def __init__(self, model: keras.Model, outputs: Any, with_inputs: bool) -> None:
        self.model, self.with_inputs = model, with_inputs
        self.first = keras.tree.map_structure(to_numpy, outputs)
        self.read = read_outputs(model, self.first)
        self.parts: dict[int, list[tuple[Any, ...]]] = {
            i: [] for i, each in enumerate(self.read) if isinstance(each, Mixture)
        }
        self.losses = by_output(model, getattr(model, "loss", None), outputs)
        weights = by_output(model, keras_compat.compiled_loss_weights(model), outputs)
        self.loss_weights = [1.0 if each is None else each for each in weights]

        self.plain: list[tuple[int, Any, Any, Any]] = []
        self.rows = 0

        heads = find_heads(model)
        lone = heads[0] if len(heads) == 1 else None
        sources = map(keras_compat.get_source, keras.tree.flatten(outputs))
        self.heads = [source.head if source else lone for source in sources]

    def plain_loss(self) -> float:
        """The weighted losses of the outputs that are no mixtures."""
        total = 0.0
        for i, y, output, weights in self.plain:
            loss = keras_compat.as_loss(self.losses[i], y, output)
            value = float(to_numpy(loss(y, output, weights)).mean())
            total += self.loss_weights[i] * value * len(output)
        return total / self.rows

    def add(self, x: Any, outputs: Any, y: Any, sample_weight: Any) -> int:
        """Keep a batch, and give the number of its samples."""
        flat = keras.tree.flatten(outputs)
        targets = by_output(self.model, y, outputs)
        weights = by_output(self.model, sample_weight, outputs)
        for i in self.parts:
            samples = self._add_mixture(i, x, flat[i], targets[i], weights[i])
        for i, output in enumerate(flat):
            # One array for several outputs is the head's target alone.
            has_target = targets[i] is not None and targets[i] is not y
            if i not in self.parts and has_target and self.losses[i] is not None:
                self.plain.append((i, targets[i], output, weights[i]))
        self.rows += len(flat[0])
        return samples

    def _add_mixture(self, i: int, x: Any, output: Any, y: Any, weights: Any) -> int:
        dist = self.read[i]
        loss = self.losses[i]
        values = to_numpy(output)
        shape = values.shape[: len(dist.batch_shape)]
        mask = keras_compat.get_mask(output)
        weights = read_weights(weights, shape) * (mask is None or to_numpy(mask))
        recording = loss.reader.recording if isinstance(loss, MixtureLoss) else EXACT
        arrays = [
            values,
            *read_held_out_targets(y, weights, shape, dist.dim, recording),
        ]
        if self.with_inputs and (source := keras_compat.get_source(output)):
            arrays.append(to_numpy(source.inputs))
            is_matrix = isinstance(x, np.ndarray) and x.shape[:-1] == shape
            if is_matrix and x.dtype.kind in "fiu":
                arrays.append(x)
        self.parts[i].append(tuple(each[weights > 0] for each in arrays))
        return math.prod(shape)

    def held_out(self) -> list[HeldOut]:
        """Those of the heads that have any rows."""
        flat = keras.tree.flatten(self.first)
        rest = {}
        for i, parts in self.parts.items():
            flat[i], *rest[i] = map(np.concatenate, zip(*parts, strict=True))
        dists = read_outputs(self.model, keras.tree.pack_sequence_as(self.first, flat))
        return [
            HeldOut(dists[i], y, weights, self.heads[i], self.loss_weights[i], *inputs)
            for i, (y, weights, *inputs) in rest.items()
            if len(y)
        ]
