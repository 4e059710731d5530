"""The head of a kernel mixture network."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from kdensity.arrays import Array, Floats
from kdensity.checks import as_widths
from kdensity.experts import Experts
from kdensity.families.components import Components
from kdensity.heads.centers import as_centers
from kdensity.heads.cover import cover_kernels
from kdensity.heads.parameterization import kernel_stacks, kernel_units
from kdensity.heads.scaling import require_resolution
from kdensity.layers.head import Head, PriorName
from kdensity.layers.keras_compat import ops
from kdensity.layers.mixture_head import MixtureHead

# More branches than this are rare, and each bump costs a pass over the centres.
_BUMPS = 12
# Of a Student's t: with normal tails, a far centre's weight would underflow.
_BUMP_DF = 8.0
# A centre's own logit moves this much slower, so the bumps explain what they can.
_FREE_RATE = 0.2
# A bump has this share of its expert's scale. Its tails and the kernels add the rest.
_BUMP_WIDTH = 0.8
# The variances keep slopes this small, by which tracks tell the inputs apart.
_FAINT = 0.002
_OVERLAP = -0.5  # the raw variance at which a kernel is 0.8 gaps wide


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
        prior: Under `"auto"`, the weights follow a few bumps that slide over the
            centres, so that neighbours learn together. The bumps are charged for as a
            `MixtureHead`'s components are. With None, each weight is free, as in the
            paper.
        threshold: At inference, components of at most this weight are dropped.
            `ComponentPruner` sets it.

    Example:
        >>> head = kd.KernelMixtureHead(centers=[0.0, 1.0, 2.0])
        >>> tuple(head(np.ones((2, 16))).shape)
        (2, 6)
    """

    def __init__(
        self,
        centers: ArrayLike,
        weight_units: Sequence[int] = (64, 64),
        variance_units: Sequence[int] = (64, 64),
        activation: str | Callable[[Array], Array] = "gelu",
        prior: PriorName = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(prior=prior, **kwargs)
        self.centers = as_centers(centers)
        require_resolution(self.centers[:, None], self.compute_dtype, "these centres")
        self.k = len(self.centers)
        self.weight_units = as_widths(weight_units, "weight_units")
        self.variance_units = as_widths(variance_units, "variance_units")
        self.activation = keras.activations.get(activation)
        self.weight_layers = self._make_stack(self.weight_units, "weight")
        self.variance_layers = self._make_stack(self.variance_units, "variance")
        if prior:
            self.bumps = MixtureHead(
                min(self.k, _BUMPS),
                dtype=self.dtype_policy,
                name="bumps",
            )
            self.bumps.adapt(self.centers).count_rows_in_training()
            self.bumps.projection.optional = True
            self.state.add(smooth=1)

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
        self.state.build()
        if self.prior:
            *batch, features = input_shape
            self.bumps.build((*batch, [features, *self.weight_units][-1]))
        shared = sum(self.weight_units[:1])
        for stack, extra in ((self.weight_layers, 0), (self.variance_layers, shared)):
            shape = (*input_shape[:-1], input_shape[-1] + extra)
            for layer in stack:
                layer.build(shape)
                shape = layer.compute_output_shape(shape)

    def emit(self, inputs: Array, mask: Array, training: bool) -> Array:
        stacks = self.weight_layers, self.variance_layers
        hidden, logits, relative = kernel_stacks(inputs, *stacks, ops)
        if self.prior:
            bumps = self.bumps.components(hidden, mask, training and self.trainable)
            smooth = _FREE_RATE * logits + self._log_cell_masses(bumps)
            logits = ops.where(self.state["smooth"] > 0, smooth, logits)
        log_weights = ops.log_softmax(logits)
        unit, floor = map(self._constant, kernel_units(self.centers))
        variances = relative * unit + floor
        if not training:
            if self.prior:
                trained = relative * self.state["smooth"]
                log_weights = cover_kernels(log_weights, trained, ops)
            log_weights = self._pruned(log_weights)
            variances = variances * ops.square(self._widening())
        return ops.concatenate([ops.exp(log_weights), variances], axis=-1)

    def _constant(self, values: Floats) -> Array:
        return ops.array(values, self.compute_dtype)

    def _log_cell_masses(self, bumps: Components) -> Array:
        """The log of the bumps' mass in each centre's cell, but for a constant."""
        order = np.argsort(self.centers)
        widths = np.ones(self.k)
        if self.k > 1:
            widths[order] = np.gradient(self.centers[order])
        z = (self._constant(self.centers[:, None]) - bumps.loc) / bumps.scale
        # ONNX has no log1p.
        heights = -0.5 * (_BUMP_DF + 1) * ops.log(1 + ops.square(z) / _BUMP_DF)
        terms = heights + ops.expand_dims(bumps.log_weights, -2) - ops.log(bumps.scale)
        return ops.logsumexp(terms, axis=-1) + self._constant(np.log(widths))

    @property
    def most_experts(self) -> int:
        return self.bumps.k if self.prior else 0

    def last_values(self, inputs: Floats) -> Floats:
        for layer in self.weight_layers[:-1]:
            inputs = layer(inputs)
        return ops.convert_to_numpy(inputs)

    def adopt(self, experts: Experts, values: Floats) -> None:
        """The experts become the bumps, under kernels that only just overlap."""
        self.bumps.adopt(experts.widen(_BUMP_WIDTH), values)
        free = self.weight_layers[-1]
        variance = self.variance_layers[-1]
        free.set_weights([0 * each for each in free.get_weights()])
        faint = np.random.default_rng(0).normal(0, _FAINT, variance.kernel.shape)
        variance.set_weights([faint, np.full(self.k, _OVERLAP)])
        self.state.update(smooth=1.0, log_widening=0.0)

    def observe(self, y: Array, weights: Array) -> Array:
        if self.prior:
            self.bumps.observe(y, weights)
        return super().observe(y, weights)

    def load_own_variables(self, store: Any) -> None:
        if self.prior:  # weights without bumps, as in format 1, predict as they did
            self.state["smooth"] = 0.0  # unless the file's state says otherwise

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "centers": self.centers.tolist(),
            "weight_units": list(self.weight_units),
            "variance_units": list(self.variance_units),
            "activation": keras.activations.serialize(self.activation),
        }
