"""An ensemble as one network, with its members along the first axis of every array."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from kdensity.core.arrays import NUMPY, Array, Floats
from kdensity.layers import KernelMixtureHead, MixtureHead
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
        return keras.Sequential([inputs, *layers, self._head(dtype)])

    def _head(self, dtype: str) -> keras.layers.Layer:
        if self.centers is None:
            shape = self.k, self.dim, self.family, self.covariance
            return MemberMixtureHead(self.members, *shape, dtype=dtype)
        units = self.hidden_units[1:]
        return MemberKernelHead(self.members, self.centers, units, units, dtype=dtype)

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


class _PerMember:
    """Gives a head one set of inner layers for each member."""

    dtype_policy: Any

    def __init__(self, members: int, *args: Any, **kwargs: Any) -> None:
        object.__setattr__(self, "members", members)  # needed before the layer is initialised
        super().__init__(*args, **kwargs)

    def make_dense(self, units: int, activation: Any = None, **_: Any) -> MemberDense:
        return MemberDense(self.members, units, activation, dtype=self.dtype_policy)  # type: ignore[attr-defined]


class MemberMixtureHead(_PerMember, MixtureHead):
    """A `MixtureHead` for each member."""

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        self.sharpness.trainable = False  # members stop at different times, so they share nothing

    def start_wide(self, members: slice) -> None:
        """Start these members' components wider and closer together.

        On noisy data training stops within a few hundred steps, too soon to
        turn narrow components at the quantiles into one smooth hump.
        """
        bias, start, unit = map(ops.convert_to_numpy, (self.projection.bias, self.start, self.unit))
        columns = bias.reshape(self.members, self.layout.used, self.k).copy()
        raw = self.layout.split(columns[members], NUMPY)
        raw.loc[:] = _WIDE_START_PULL * (start.mean(axis=-1, keepdims=True) - start) / unit
        raw.scale[:] = _WIDE_START_SCALE
        self.projection.bias.assign(columns.reshape(bias.shape))


class MemberKernelHead(_PerMember, KernelMixtureHead):
    """A `KernelMixtureHead` for each member."""
