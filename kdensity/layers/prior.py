"""What `prior="auto"` adds to training, so that spare components die.

Charges are in nats for the whole training set, as in minimum message length
(Wallace and Freeman, 1987): a fitted number costs ½ log(1 + its squared signal
to noise). They are divided by the number of rows, so data outweighs them.
"""

import dataclasses
import math

import keras
import numpy as np

from kdensity.core.arrays import Array
from kdensity.core.components import Components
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
        exploring: The least and the most steps. Between them it is one for each row,
            since more rows can show finer branches, which take longer to find.
        merging: Its length.
    """

    first: int = 32
    exploring: tuple[int, int] = (1000, 2000)
    merging: int = 1000

    def explored(self, rows: int) -> int:
        """The step at which merging begins."""
        return int(np.clip(rows, *self.exploring))

    @property
    def last(self) -> int:
        """After this step nothing changes, whatever the number of rows."""
        return self.exploring[1] + self.merging


@dataclasses.dataclass(frozen=True)
class Charges:
    """The strength of each charge.

    Attributes:
        entropy: Of the weights, for each row, while merging.
        settled_entropy: The same afterwards, so that no light component grows back to
            follow the optimiser's jitter. It makes a 2% weight 1.6% at most.
        settled_entropy_rows: Beyond this many rows, that falls in proportion.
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
    settled_entropy: float = 0.05
    settled_entropy_rows: int = 2_000
    kernel: float = 2.2
    shared_spread: float = 2.0
    gating: float = 5.0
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
        change = ops.stop_gradient(ops.log_softmax(log_weights + noise) - log_weights)
        return components.reweigh(log_weights + change)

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
        kernel: Components,
        rows: int,
    ) -> Array:
        """The charge for each training row.

        Args:
            spread: The shared spread, shaped like `components.loc`.
            inputs: What the projection was given, shape `(..., features)`.
            mask: The rows that count, or None.
            kernel: The projection's, with the features as its batch axis.
        """
        steps, explored = self._state["steps"], SCHEDULE.explored(rows)
        batch = _Batch(components.log_weights[..., 0], mask)
        log_weights, weights = components.log_weights, ops.exp(components.log_weights)
        unit = self._state["unit"]
        standard = dataclasses.replace(components, scale=components.scale / unit)
        information = _information(standard, weights, spread / unit)
        sharpness = ops.square(spread / components.scale)

        growth = ops.minimum(steps / SCHEDULE.exploring[0], 1.0)
        total = growth * (
            CHARGES.kernel * _kernel_length(kernel, inputs, information, batch, rows)
            + CHARGES.gating * growth * _gating_length(log_weights, weights, batch, rows)
            + CHARGES.narrowness * ops.sum(batch.mean(_length(sharpness)))
        )
        imagined = CHARGES.spread_rows / (1 + (rows / CHARGES.spread_rows_halved) ** 2)
        misfit = 0.5 * ops.square(ops.stop_gradient(spread) / components.scale)
        total += imagined * ops.minimum(10 * growth, 1.0) * ops.sum(batch.mean(misfit))

        total /= rows * (1 + (rows / CHARGES.fading_rows) ** 2)

        settled = CHARGES.settled_entropy * min(CHARGES.settled_entropy_rows / rows, 1)
        rate = ops.where(steps < explored + SCHEDULE.merging, CHARGES.entropy, settled)
        entropy = -ops.sum(batch.mean(weights * log_weights))
        per_row = total + ops.where(steps > explored, ops.cast(rate, entropy.dtype) * entropy, 0.0)
        return per_row * self._state["row_weight"]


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


def _kernel_length(
    kernel: Components, inputs: Array, information: Components, batch: _Batch, rows: int
) -> Array:
    """Of the weights behind the locations and scales."""
    squares = ops.transpose(ops.square(batch.flat(inputs)) * batch.shares)
    total, k = 0.0, kernel.scale.shape[-1] - 1
    spread_price = ops.array([1.0] * k + [CHARGES.shared_spread], squares.dtype)
    for weights, each_row, price in (
        (kernel.loc, information.loc, 1.0),
        (kernel.scale, information.scale, spread_price),
    ):
        precision = ops.stop_gradient(rows * ops.matmul(squares, batch.flat(each_row)))
        total += ops.sum(
            price * _length(ops.square(weights) * ops.reshape(precision, weights.shape))
        )
    return total


def _information(components: Components, weights: Array, spread: Array) -> Components:
    """A normal's Fisher information on each raw location and scale, the shared ones last."""
    shares = ops.broadcast_to(ops.expand_dims(weights, -2), ops.shape(components.scale))
    precision = shares / ops.square(components.scale)
    loc = [precision * ops.square(spread), ops.sum(precision, axis=-1, keepdims=True)]
    scale = [2 * shares, 2 * ops.ones_like(shares[..., :1])]
    return Components(components.family, None, ops.concatenate(loc, -1), ops.concatenate(scale, -1))


def _gating_length(log_weights: Array, weights: Array, batch: _Batch, rows: int) -> Array:
    """Of each component's gate, by the information that the input holds about it."""
    mean = batch.mean(weights)
    information = batch.mean(weights * log_weights) - mean * ops.log(mean + 1e-30)
    return ops.sum(_length(2 * rows * ops.relu(information)))


def _gumbel_like(values: Array, step: Array) -> Array:
    """Rows of a fixed table: a step then depends on the weights alone, and not on a seed."""
    table = np.random.default_rng(0).gumbel(size=(_NOISE_ROWS, values.shape[-1]))
    shape = ops.shape(values)
    rows = ops.arange(math.prod(shape[:-1])) + ops.cast(step, "int32") * _NOISE_STRIDE
    return ops.reshape(ops.take(ops.array(table, values.dtype), rows % _NOISE_ROWS, axis=0), shape)
