"""The head of a mixture density network."""

import dataclasses
import warnings
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from kdensity.core.arrays import Array
from kdensity.core.checks import as_choice, as_count
from kdensity.core.components import Components, lower_indices, prune_log_weights
from kdensity.core.output_format import Layout
from kdensity.core.scaling import Scaling
from kdensity.core.targets import read_targets
from kdensity.families import get_family
from kdensity.layers.head import Head
from kdensity.layers.output_reader import remember

_SCALE_ACTIVATIONS = {"softplus": ops.softplus, "sigmoid": ops.sigmoid}
# Under the CEC loss a component that dies never returns, so early training decides
# the count. Components that start wider, or widen faster, swallow neighbouring
# branches; narrower ones cut a single branch into slices.
_SCALE_START, _SCALE_RATE = -1.0, 0.3
# One learned gain on the logits. It starts at 0.7, so that weights stay even while
# locations settle, and grows, so that a branch can end sharply along the input.
_GAIN_START, _GAIN_RATE, _GAIN_LIMIT = -2.35, 0.77, 8.0
_SCALING = [field.name for field in dataclasses.fields(Scaling)]


@keras.saving.register_keras_serializable(package="kdensity")
class MixtureHead(Head):
    """A layer that predicts the weights, locations and scales of `k` components.

    The density is p(y | x) = Σ p_i(x) f(y; loc_i(x), scale_i(x)), as in
    Bishop's "Mixture Density Networks" (1994). Train it with `cec_nll` or
    `mdn_nll`, and read it with `predict_distribution`.

    The input is `(..., features)`. The output has one row a component, by
    default `(..., k, 3)`: log weight, location and scale, in the target's units.

    Args:
        k: The number of components. Overstate it; pruning drops the rest.
        dim: The number of targets.
        family: `"normal"`, `"student_t"` for heavy tails, or `"lognormal"`
            for positive targets.
        covariance: `"diag"`, or `"full"` for correlated targets.
        scale_activation: `"softplus"`, or the CEC-MMR paper's `"sigmoid"`,
            which caps the scale at 1, or at the target's spread once adapted.
        threshold: At inference, components of at most this weight are dropped.
            `ComponentPruner` sets it.

    Example:
        >>> y = np.array([101.0, 103.5, 250.2, 248.9])
        >>> head = kd.MixtureHead(k=5).adapt(y)
        >>> tuple(head(np.ones((2, 16))).shape)
        (2, 5, 3)
    """

    def __init__(
        self,
        k: int = 20,
        dim: int = 1,
        family: str = "normal",
        covariance: str = "diag",
        scale_activation: str = "softplus",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.k, self.dim = as_count(k, "k"), as_count(dim, "dim")
        self.family = family
        self.covariance = as_choice(covariance, "covariance", ("diag", "full"))
        self.scale_activation = as_choice(scale_activation, "scale_activation", _SCALE_ACTIVATIONS)
        self.layout = Layout(get_family(family), self.dim, covariance == "full" and self.dim > 1)
        self.projection = self.make_dense(
            self.layout.used * self.k,
            kernel_initializer=keras.initializers.VarianceScaling(0.01),
            name="projection",
        )
        self._scaling = Scaling.standard(self.k, self.dim)
        self._warned = False

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.k, self.layout.width)

    def adapt(self, y: Any, sample_weight: Any = None) -> Self:
        """Fit the head to the target's units, before training.

        It takes three things from `y`: its spread; starting locations, at its
        quantiles; and a floor under the scale, which keeps components from
        narrowing to spikes on rounded or tied values.

        Args:
            y: An array, Series or DataFrame with the targets on its last axis;
                or a `tf.data.Dataset` or iterator of `y`, `(x, y)` or
                `(x, y, sample_weight)`, read once in bounded memory.
            sample_weight: One weight a row. Rows of weight 0 are skipped.

        Returns:
            The head itself.
        """
        family = self.layout.family
        targets = read_targets(y, self.dim, sample_weight, family)
        self._scaling = Scaling.fit(targets, self.k, family, self.compute_dtype)
        if self.built:
            for name in _SCALING:
                getattr(self, name).assign(getattr(self._scaling, name))
        return self

    def select(self, components: Any) -> Self:
        """A built copy of this trained head that has only the components of these indices."""
        keep = np.arange(self.k)[components]
        config: dict[str, Any] = {**self.get_config(), "k": len(keep)}
        config["scaling"]["start"] = np.array(config["scaling"]["start"])[:, keep]
        head = self.from_config(config)
        kernel, bias = self.projection.get_weights()
        head.build((None, len(kernel)))
        columns = np.arange(len(bias)).reshape(-1, self.k)[:, keep].ravel()
        head.projection.set_weights([kernel[:, columns], bias[columns]])
        head.sharpness.assign(self.sharpness)
        return head

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.projection.build(input_shape)
        self.sharpness = self.add_weight((), "zeros", name="sharpness")
        # These are weights so that `set_weights` and `load_weights` carry them.
        self.start, self.unit, self.floor = (self._add_scaling(name) for name in _SCALING)

    def _add_scaling(self, name: str) -> keras.Variable:
        value = getattr(self._scaling, name)
        initializer = keras.initializers.Constant(value.tolist())
        return self.add_weight(value.shape, initializer, trainable=False, name=name)

    def call(self, inputs: Array, training: bool | None = None) -> Array:
        if training:
            self._warn_if_unadapted()
        flat = self.projection(inputs)
        columns = ops.reshape(flat, (-1, *ops.shape(flat)[1:-1], self.layout.used, self.k))
        raw = self.layout.split(columns, ops)
        components = self._constrain(raw, 0 if training else self.threshold)
        output = self.layout.pack(components, ops)
        return remember(output, components) if training else output

    def _constrain(self, raw: Components, threshold: float) -> Components:
        gain = _GAIN_LIMIT * ops.sigmoid(_GAIN_RATE * self.sharpness + _GAIN_START)
        log_weights = prune_log_weights(ops.log_softmax(raw.log_weights * gain), threshold, ops)
        loc = raw.loc * self.unit + self.start
        activation = _SCALE_ACTIVATIONS[self.scale_activation]
        scale = activation(raw.scale * _SCALE_RATE + _SCALE_START) * self.unit + self.floor
        lower = None if raw.lower is None else self._lower(raw.lower, scale)
        return Components(raw.family.constrain(ops), log_weights, loc, scale, lower)

    def _lower(self, slopes: Array, scale: Array) -> Array:
        """From unit-free slopes, which keep the factor well conditioned as scales narrow."""
        rows, columns = lower_indices(self.dim)
        relative = ops.take(scale / self.unit, columns, axis=-2)
        return slopes * relative * ops.take(self.unit, rows, axis=0)

    @property
    def _adapted(self) -> bool:
        return not np.allclose(
            self._scaling.start, Scaling.standard(self.k, self.dim).start, atol=0
        )

    def _warn_if_unadapted(self) -> None:
        if not (self._warned or self._adapted):
            self._warned = True
            warnings.warn(
                f"{self.name} was not adapted, so it expects targets near unit scale and without "
                "ties. For any others, build it as MixtureHead(...).adapt(y).",
                stacklevel=2,
            )

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self._scaling = self._current_scaling()

    def _current_scaling(self) -> Scaling:
        if not self.built:
            return self._scaling
        return Scaling(*(ops.convert_to_numpy(getattr(self, name)) for name in _SCALING))

    def get_config(self) -> dict[str, Any]:
        scaling = self._current_scaling()
        return {
            **super().get_config(),
            "k": self.k,
            "dim": self.dim,
            "family": self.family,
            "covariance": self.covariance,
            "scale_activation": self.scale_activation,
            # A clone has fresh weights, but stays adapted.
            "scaling": {name: getattr(scaling, name).tolist() for name in _SCALING},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        head = cls(**{key: value for key, value in config.items() if key != "scaling"})
        head._scaling = Scaling(*(np.array(config["scaling"][name]) for name in _SCALING))
        return head
