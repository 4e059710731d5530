"""An ensemble as one network, with its members along the first axis of every array."""

import dataclasses
import functools
from typing import Any

import keras
import numpy as np
from keras import ops

from kdensity.core.arrays import NUMPY, Array, Floats
from kdensity.layers import Head, KernelMixtureHead, MixtureHead
from kdensity.layers.head import portable_activation
from kdensity.losses import MixtureLoss, cec_nll, mdn_nll

_DROPOUT = (0.01, 0.1)  # for members of the fine design, and of the selective one
_WIDE_START_PULL, _WIDE_START_SCALE = 0.5, 2.0  # halfway to the middle, and about 1.6 times as wide


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Everything that fixes the network's graph. Fits that agree on it can share one."""

    members: int
    features: int
    ramps: int
    hidden_units: tuple[int, ...]
    method: str
    k: int
    dim: int
    family: str
    covariance: str
    centers: tuple[float, ...] | None

    def build(self, dtype: str = "float32") -> keras.Sequential:
        """A network from `(members, rows, features)` to the head's output for each."""
        rates = np.resize(_DROPOUT, self.members)
        layers = [Ramps(self.members, self.ramps, dtype=dtype)]
        for units in self.hidden_units if self.centers is None else self.hidden_units[:1]:
            layers.append(MemberDense(self.members, units, "gelu", dtype=dtype))
            layers.append(MemberDropout(rates, dtype=dtype))
        inputs = keras.Input(batch_shape=(self.members, None, self.features), dtype=dtype)
        network = keras.Sequential([inputs, *layers, head := self._head(dtype)])
        if isinstance(head, MixtureHead):
            head.sharpness.trainable = False  # members stop at different times, so share nothing
        return network

    def _head(self, dtype: str) -> Head:
        # Each member is stopped on rows of its own, which does the work of a prior.
        dense = functools.partial(MemberDense, self.members)
        options: dict[str, Any] = {"prior": None, "dense": dense, "dtype": dtype}
        if self.centers is None:
            return MixtureHead(self.k, self.dim, self.family, self.covariance, **options)
        units = self.hidden_units[1:]
        return KernelMixtureHead(self.centers, units, units, **options)

    def loss(self) -> MixtureLoss:
        """The maximum for CEC, and otherwise the sum."""
        return (cec_nll if self.method == "cec" else mdn_nll)(centers=self.centers)


class Ramps(keras.layers.Layer):
    """Applies the fixed encodings of `ramps.ramp_weights`."""

    def __init__(self, members: int, width: int, **kwargs: Any) -> None:
        super().__init__(trainable=False, **kwargs)
        self.members, self.width = members, width

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel, self.bias, self.centre, self.height = (
            self.add_weight((self.members, rows, self.width), "zeros", trainable=False)
            for rows in (input_shape[-1], 1, 1, 1)
        )

    def call(self, inputs: Array) -> Array:
        ramps = ops.clip(ops.matmul(inputs, self.kernel) + self.bias, 0.0, 1.0)
        return (ramps - self.centre) * self.height

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.width)


class MemberDense(keras.layers.Layer):
    """A Dense layer for each member, as one batched product."""

    def __init__(self, members: int, units: int, activation: Any = None, **kwargs: Any) -> None:
        kwargs.pop("kernel_initializer", None)  # `reset` draws the weights
        super().__init__(**kwargs)
        self.members, self.units = members, units
        self.activation = portable_activation(activation)

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(
            (self.members, input_shape[-1], self.units), "zeros", name="kernel"
        )
        self.bias = self.add_weight((self.members, 1, self.units), "zeros", name="bias")

    def reset(self, rng: np.random.Generator) -> None:
        """Draw fresh weights; small ones in a last layer, so the head starts as adapted."""
        gain = 0.1 if self.activation is keras.activations.linear else 1.0
        self.kernel.assign(rng.normal(0, gain / self.kernel.shape[1] ** 0.5, self.kernel.shape))
        self.bias.assign(np.zeros(self.bias.shape))

    def call(self, inputs: Array) -> Array:
        return self.activation(ops.matmul(inputs, self.kernel) + self.bias)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.units)


class MemberDropout(keras.layers.Layer):
    """Dropout at a rate of each member's own."""

    def __init__(self, rates: Floats, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rates = rates[:, None, None]
        self.seed_generator = keras.random.SeedGenerator(0)

    def reset(self, rng: np.random.Generator) -> None:
        """Start a fresh sequence of masks."""
        self.seed_generator.state.assign(np.array([rng.integers(2**31), 0]))

    def call(self, inputs: Array, training: bool | None = None) -> Array:
        if not training:
            return inputs
        # Members share the random numbers, which would otherwise cost as much as the layer.
        noise = keras.random.uniform(ops.shape(inputs)[1:], seed=self.seed_generator)
        rates = ops.array(self.rates, self.dtype)
        return ops.where(noise < rates, 0.0, inputs / (1 - rates))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


def start_wide(head: MixtureHead, members: slice) -> None:
    """Start these members' components wider and closer together.

    On noisy data training stops within a few hundred steps, too soon to
    turn narrow components at the quantiles into one smooth hump.
    """
    bias, start, unit = head.projection.bias.numpy(), *map(head.state.numpy, ("start", "unit"))
    columns = bias.reshape(len(bias), head.layout.used, head.k).copy()
    raw = head.layout.split(columns[members], NUMPY)
    raw.loc[:] = _WIDE_START_PULL * (start.mean(axis=-1, keepdims=True) - start) / unit
    raw.scale[:] = _WIDE_START_SCALE
    head.projection.bias.assign(columns.reshape(bias.shape))


def stored_variables(network: keras.Sequential) -> list[keras.Variable]:
    """The variables that a fitted estimator keeps, in the order of its format."""
    *layers, head = network.layers
    variables = [variable for layer in layers for variable in layer.weights]
    if isinstance(head, MixtureHead):
        scaling = map(head.state.variable, ("start", "unit", "floor"))
        return [*variables, head.sharpness, *scaling, *head.projection.weights]
    return [*variables, *head.trainable_weights]
