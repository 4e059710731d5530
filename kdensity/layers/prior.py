"""What `prior="auto"` adds to training, so that spare components die.

Charges are in nats for the whole training set, as in minimum message length
(Wallace and Freeman, 1987): a fitted number costs ½ log(1 + its squared signal
to noise). They are divided by the number of rows, so data outweighs them.
"""

import dataclasses
import functools
import math

import keras
import numpy as np

from kdensity.arrays import Array, Floats
from kdensity.families.components import Components
from kdensity.heads.parameterization import SHARED
from kdensity.layers import keras_compat
from kdensity.layers.keras_compat import ops
from kdensity.layers.state import State


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Training explores, then merges, then settles. Times are in optimiser steps.

    While it explores, the charges grow from 0, and under the CEC loss noise on the
    log weights lets every component win some rows, so that none dies before the
    trend is found. With Gumbel noise, the maximum has the sum's gradient on average.
    While it merges, the noise fades and the weights' entropy is charged. That breaks
    the tie between the slices of one branch, and one of them takes it all.

    Attributes:
        first: There is no noise until here, while an unadapted head places its components.
        exploring: The least and the most steps. Between them it is `steps_per_row`,
            since more rows can show finer branches, which take longer to find.
        merging: Its length.
    """

    first: int = 32
    exploring: tuple[int, int] = (1000, 2500)
    steps_per_row: float = 1.5
    merging: int = 1000

    def explored(self, rows: int) -> int:
        """The step at which merging begins."""
        return int(np.clip(self.steps_per_row * rows, *self.exploring))

    @property
    def last(self) -> int:
        """After this step nothing changes, whatever the number of rows."""
        return self.exploring[1] + self.merging


@dataclasses.dataclass(frozen=True)
class Charges:
    """The strength of each charge.

    Attributes:
        entropy: Of the weights, for each row, while merging.
        jitter_entropy: The same from then on, where a mixture is narrower than
            `jitter_width` of the target's spread. A second component there would
            only follow the optimiser's steps.
        kernel: On each weight that makes a location or a scale follow the input.
            Without it, a spare component bends to fit a few rows.
        shared_spread: The factor on that for the shared spread, which overfits first.
        gating: On each component whose weight follows the input. Without it,
            components hand one branch back and forth.
        narrowness: On each component that is narrow beside the shared spread.
            Without it, one branch stays cut into slices.
        spread_rows: Each scale gets up to this many imagined rows at the shared
            spread, which smooths a table too small to tell slices from branches.
        spread_rows_halved: The number of real rows that halves those. They fall
            as its inverse square, since a constant number melts narrow branches.
        fading_rows: The charges halve at this many rows, and then fall as the
            inverse square: they bias a fit that no longer needs them.
        free_from: From this many rows on, they would change nothing but the time.
        assumed_rows: The number of rows where neither `adapt` nor `fit` tells it.
    """

    entropy: float = 0.2
    jitter_entropy: float = 0.6
    jitter_width: float = 0.015
    kernel: float = 2.2
    shared_spread: float = 2.0
    gating: float = 4.0
    narrowness: float = 1.0
    spread_rows: float = 2.0
    spread_rows_halved: int = 55
    fading_rows: int = 3_000
    free_from: int = 20_000
    assumed_rows: int = 10_000


SCHEDULE, CHARGES = Schedule(), Charges()
_NOISE_ROWS, _NOISE_STRIDE = 4093, 257  # primes, so that every row of the table gets its turn


class ComponentPrior:
    """The noise and the charges for one head, with their variables in its state.

    Attributes:
        rows: The number of training rows, if the head was told it.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self.rows: int | None = None
        state.add(steps=0, rows=0, competitive=0, row_weight=1)

    def observe(self, weights: Array, competitive: bool) -> None:
        """Note the kind of loss, and its scale: the charges must keep their proportion to it."""
        self._state["competitive"] = float(competitive)
        if weights is not None:
            counted = ops.sum(ops.cast(weights > 0, weights.dtype))
            self._state["row_weight"] = ops.divide_no_nan(ops.sum(weights), counted)

    def step(self, components: Components, rows: int) -> Components:
        """Count a step of training on this many rows, and add its noise to the weights."""
        steps, log_weights = self._state["steps"], components.log_weights
        if keras_compat.can_assign():
            self._state.update(steps=ops.minimum(steps + 1, SCHEDULE.last), rows=float(rows))
        left = SCHEDULE.explored(rows) + SCHEDULE.merging - steps
        size = ops.clip(left / SCHEDULE.merging, 0.0, 1.0) * self._state["competitive"]
        noise = _gumbel_like(log_weights, steps) * ops.where(steps < SCHEDULE.first, 0.0, size)
        # The weights still sum to 1, but their gradient is that of the weights without noise.
        noisy = log_weights + noise
        total = ops.sum(ops.exp(ops.stop_gradient(noisy)), axis=-1, keepdims=True)
        return components.reweigh(noisy - ops.log(total))

    def training_rows(self) -> int:
        """The number of rows that share the charges."""
        if self.rows is not None:
            return self.rows
        fit = keras_compat.running_fit()
        shape = getattr(keras.tree.flatten(fit and fit.x)[0], "shape", None)
        return int(shape[0]) if shape else CHARGES.assumed_rows

    def charge(
        self,
        components: Components,
        spread: Array,
        inputs: Array,
        mask: Array,
        kernel: tuple[Components, Array, Array],
        rows: int,
    ) -> Array:
        """The charge for each of `rows` training rows.

        Args:
            spread: The shared spread, shaped like `components.loc`.
            inputs: What the projection was given, shape `(..., features)`.
            mask: The rows that count, or None.
            kernel: The projection's, as `split_columns` names it.
        """
        batch, steps = _Batch(components.log_weights[..., 0], mask), self._state["steps"]
        weights, unit = ops.exp(components.log_weights), self._state["unit"]
        negentropy = weights * components.log_weights
        scale, spread = components.scale / unit, spread / unit

        growth = ops.minimum(steps / SCHEDULE.exploring[0], 1.0)
        information = _information(weights, scale, spread)
        total = growth * (
            CHARGES.kernel * _kernel_length(kernel, inputs, information, batch, rows)
            + CHARGES.gating * growth * _gating_length(weights, negentropy, batch, rows)
            + CHARGES.narrowness * ops.sum(batch.mean(_length(ops.square(spread / scale))))
        )
        imagined = CHARGES.spread_rows / (1 + (rows / CHARGES.spread_rows_halved) ** 2)
        misfit = ops.sum(batch.mean(0.5 * ops.square(ops.stop_gradient(spread) / scale)))
        total += imagined * ops.minimum(steps / SCHEDULE.first, 1.0) * misfit
        total /= rows * (1 + (rows / CHARGES.fading_rows) ** 2)

        explored = SCHEDULE.explored(rows)
        merging = ops.cast(steps < explored + SCHEDULE.merging, steps.dtype)
        jitter = _jitter(weights, components.loc / unit, scale)
        rate = CHARGES.entropy * merging + CHARGES.jitter_entropy * jitter
        total -= ops.where(steps > explored, ops.sum(batch.mean(rate * negentropy)), 0.0)
        # Keras adds it to the loss in this type, and TensorFlow will not mix two.
        return ops.cast(total * self._state["row_weight"], keras.backend.floatx())


class _Batch:
    """Means over the rows that a mask leaves."""

    def __init__(self, like: Array, mask: Array) -> None:
        counted = ops.ones_like(like) if mask is None else ops.cast(mask, like.dtype)
        self._axes = len(like.shape)
        self.shares = ops.reshape(counted / ops.maximum(ops.sum(counted), 1.0), (-1, 1))

    def flat(self, values: Array) -> Array:
        """With shape `(rows, values a row)`."""
        return ops.reshape(values, (-1, math.prod(values.shape[self._axes :])))

    def mean(self, values: Array) -> Array:
        return ops.sum(self.flat(values) * self.shares, axis=0)


def _length(signal_to_noise: Array) -> Array:
    """The nats that it takes to state a number as precisely as the data fix it."""
    return 0.5 * ops.log1p(signal_to_noise)


def _information(weights: Array, scale: Array, spread: Array) -> list[Array]:
    """A normal's Fisher information on each row's raw locations, scales, trend and spread."""
    shares = ops.expand_dims(weights, -2) * ops.ones_like(scale)
    precision = shares / ops.square(scale)
    shared = [
        ops.sum(each, axis=-1, keepdims=True)
        for each in (SHARED.trend_rate**2 * precision, 2 * shares)
    ]
    return [precision * ops.square(spread), 2 * shares, *shared]


def _kernel_length(
    kernel: tuple[Components, Array, Array],
    inputs: Array,
    information: list[Array],
    batch: _Batch,
    rows: int,
) -> Array:
    """Of the weights behind the locations and the scales."""
    own, trend, spread = kernel
    squares = ops.transpose(ops.square(batch.flat(inputs)) * batch.shares)
    lengths = []
    for weights, each_row in zip((own.loc, own.scale, trend, spread), information, strict=True):
        precision = ops.stop_gradient(rows * ops.matmul(squares, batch.flat(each_row)))
        lengths.append(
            ops.sum(_length(ops.square(weights) * ops.reshape(precision, weights.shape)))
        )
    return sum(lengths[:-1]) + CHARGES.shared_spread * lengths[-1]


def _gating_length(weights: Array, negentropy: Array, batch: _Batch, rows: int) -> Array:
    """Of each component's gate, by the information that the input holds about it."""
    mean = batch.mean(weights)
    information = batch.mean(negentropy) - mean * ops.log(mean + 1e-30)
    return ops.sum(_length(2 * rows * ops.relu(information)))


def _jitter(weights: Array, loc: Array, scale: Array) -> Array:
    """Near 1 where a whole mixture is no wider than the optimiser's jitter, and else near 0."""
    shares = ops.expand_dims(weights, -2)
    offset = loc - ops.sum(shares * loc, axis=-1, keepdims=True)
    variance = ops.sum(shares * (ops.square(offset) + ops.square(scale)), axis=-1)
    widest = ops.max(variance, axis=-1, keepdims=True) / CHARGES.jitter_width**2
    return ops.stop_gradient(1 / (1 + ops.square(widest)))


@functools.lru_cache(maxsize=8)  # an eager step would draw it anew
def _gumbel_table(k: int) -> Floats:
    return np.random.default_rng(0).gumbel(size=(_NOISE_ROWS, k))


def _gumbel_like(values: Array, step: Array) -> Array:
    """Rows of a fixed table: a step then depends on the weights alone, and not on a seed."""
    table = _gumbel_table(values.shape[-1])
    shape = ops.shape(values)
    rows = ops.arange(math.prod(shape[:-1])) + ops.cast(step, "int32") * _NOISE_STRIDE
    return ops.reshape(ops.take(ops.array(table, values.dtype), rows % _NOISE_ROWS, axis=0), shape)
