"""The head of a kernel mixture network."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kdensity.core.arrays import Array
from kdensity.core.centers import as_centers
from kdensity.core.checks import as_count
from kdensity.core.components import prune_log_weights
from kdensity.core.output_format import center_gaps
from kdensity.core.scaling import FLOOR_PER_GAP, require_resolution
from kdensity.layers.head import Head


@keras.saving.register_keras_serializable(package="kdensity")
class KernelMixtureHead(Head):
    """A layer that predicts a weight and a variance for each of K fixed centres.

    The density is p(y | x) = Σ p_i(x) N(y; c_i, v_i(x)), after Ambrogioni et
    al., "The Kernel Mixture Network" (2017). One stack of Dense layers gives
    the weights. Another gives the variances, from the input and the first
    stack's first hidden layer. Train it with `kmn_nll(centers)`.

    The output is `(..., 2K)`: K weights, then K variances in the target's
    units. The spacing of the centres sets those units, and a floor under each
    variance, so there is nothing to adapt.

    Args:
        centers: K distinct values of the target, from `make_centers`.
        weight_units: The widths of the hidden layers for the weights.
        variance_units: The widths of the hidden layers for the variances.
        activation: The activation of every hidden layer.
        threshold: At inference, components of at most this weight are dropped.
            `ComponentPruner` sets it.

    Example:
        >>> head = kd.KernelMixtureHead(centers=[0.0, 1.0, 2.0])
        >>> tuple(head(np.ones((2, 16))).shape)
        (2, 6)
    """

    def __init__(
        self,
        centers: Any,
        weight_units: Sequence[int] = (64, 64),
        variance_units: Sequence[int] = (64, 64),
        activation: Any = "gelu",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.centers = as_centers(centers)
        require_resolution(self.centers, self.compute_dtype, "these centres")
        self.k = len(self.centers)
        self.weight_units = _as_widths(weight_units, "weight_units")
        self.variance_units = _as_widths(variance_units, "variance_units")
        self.activation = keras.activations.get(activation)
        self.weight_layers = self._make_stack(self.weight_units, "weight")
        self.variance_layers = self._make_stack(self.variance_units, "variance")

    def _make_stack(self, widths: list[int], name: str) -> list[keras.layers.Layer]:
        hidden = [
            self.make_dense(width, activation=self.activation, name=f"{name}_{i}")
            for i, width in enumerate(widths)
        ]
        return [*hidden, self.make_dense(self.k, name=f"{name}_output")]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (2 * self.k,)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        shared = sum(self.weight_units[:1])
        for stack, extra in ((self.weight_layers, 0), (self.variance_layers, shared)):
            shape = (*input_shape[:-1], input_shape[-1] + extra)
            for layer in stack:
                layer.build(shape)
                shape = layer.compute_output_shape(shape)

    def call(self, inputs: Array, training: bool | None = None) -> Array:
        first = self.weight_layers[0](inputs)
        log_weights = ops.log_softmax(_apply(self.weight_layers[1:], first))
        log_weights = prune_log_weights(log_weights, 0 if training else self.threshold, ops)
        joined = ops.concatenate([inputs, first], axis=-1) if self.weight_units else inputs
        variances = self._variances(_apply(self.variance_layers, joined))
        return ops.concatenate([ops.exp(log_weights), variances], axis=-1)

    def _variances(self, raw: Array) -> Array:
        gaps = center_gaps(self.centers)
        # A far-off centre may still stand for a tight cluster, so its floor is capped.
        floor = FLOOR_PER_GAP * np.minimum(gaps, np.median(gaps)) if self.k > 1 else 1e-3 * gaps
        unit, floor = (ops.array(scale**2, self.compute_dtype) for scale in (gaps, floor))
        return ops.softplus(raw) * unit + floor

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "centers": self.centers.tolist(),
            "weight_units": list(self.weight_units),
            "variance_units": list(self.variance_units),
            "activation": keras.activations.serialize(self.activation),
        }


def _as_widths(units: Any, name: str) -> list[int]:
    if np.ndim(units) != 1:
        raise ValueError(f"{name} must list one width a layer, like (64, 64), but got {units!r}.")
    return [as_count(width, f"Each of {name}") for width in units]


def _apply(layers: list[keras.layers.Layer], values: Array) -> Array:
    for layer in layers:
        values = layer(values)
    return values
