"""What `prior="auto"` adds to training: it explores, then merges, then settles.

While it explores, the charges grow from 0. Under the CEC loss, noise on the log weights
lets every component win some rows, so that none dies before the trend is found. With
Gumbel noise, the maximum has the sum's gradient on average.

While it merges, the noise fades and the weights' entropy is charged. That breaks the
tie between the slices of one branch, and one of them takes it all.
"""

import functools
import math

import keras
import numpy as np

from kdensity.arrays import Array, Floats
from kdensity.families.components import Components
from kdensity.layers.charges import Charges
from kdensity.layers.keras_compat import ops, when_differentiated
from kdensity.layers.state import State

# Times are in optimiser steps.
_FIRST_NOISE = 32  # until here, a head that was not adapted places its components
# More rows can show finer branches, which take longer to find.
EXPLORING_PER_ROW, _LEAST_EXPLORING, _MOST_EXPLORING = 1.5, 1000, 2500
GROWING, _MERGING = 1000, 1000

FREE_FROM_ROWS = 20_000  # from here on, charges would change nothing but the time
_ASSUMED_ROWS = 10_000  # where neither `adapt` nor an epoch has told the number
_NOISE_ROWS, _NOISE_STRIDE = 4093, 257  # primes, so that each row of the table is used


class Prior:
    """The schedule of one head. All that it knows is in the head's variables."""

    def __init__(self, state: State) -> None:
        self._state = state
        state.add(steps=0, rows=0, row_weight=1)

    @property
    def rows(self) -> Array:
        """The number of training rows."""
        return ops.where(self._state["rows"] > 0, self._state["rows"], _ASSUMED_ROWS)

    def observe(self, row_weight: Array, epoch_rows: Array) -> None:
        """Note the mean weight, which the charges follow, and the rows so far."""
        self._state["row_weight"] = row_weight
        if epoch_rows is not None:
            self._state["rows"] = ops.maximum(self._state["rows"], epoch_rows)

    def count_step(self, output: Array) -> None:
        """Move the schedule on, if this is a training step."""
        steps = ops.minimum(self._state["steps"] + 1, _MOST_EXPLORING + _MERGING)
        when_differentiated(output, lambda: self._state.update(steps=steps))

    def add_noise(self, log_weights: Array) -> Array:
        """The noisy log weights, whose gradient is that of the weights as they were."""
        steps = self._state["steps"]
        size = ops.clip(1 - (steps - self._merging_starts()) / _MERGING, 0.0, 1.0)
        size = ops.where(steps < _FIRST_NOISE, 0.0, size)
        noisy = log_weights + size * _gumbel_like(log_weights, steps)
        total = ops.sum(ops.exp(ops.stop_gradient(noisy)), axis=-1, keepdims=True)
        return noisy - ops.log(total)

    def charge(
        self,
        components: Components,
        spread: Array,
        inputs: Array,
        mask: Array,
        kernel: tuple[Components, Array, Array],
    ) -> Array:
        """What to add to the loss. The arguments are as for `Charges`, but in units."""
        steps = self._state["steps"]
        unit = self._state["unit"]
        loc, scale = components.loc / unit, components.scale / unit
        unit_free = components.replace(loc=loc, scale=scale)
        charges = Charges(unit_free, spread / unit, mask, self.rows)

        growth = ops.minimum(steps / GROWING, 1.0)
        merged_for = steps - self._merging_starts()
        merging = ops.cast(merged_for < _MERGING, steps.dtype)
        total = (
            growth * charges.kernel(inputs, kernel)
            + ops.square(growth) * charges.gating()
            + ops.minimum(steps / _FIRST_NOISE, 1.0) * charges.imagined_rows()
            + ops.where(merged_for > 0, charges.entropy(merging), 0.0)
        )
        weight = ops.where(self.rows < FREE_FROM_ROWS, self._state["row_weight"], 0.0)
        # Keras adds it to the loss in this type, and TensorFlow will not mix two.
        return ops.cast(weight * total, keras.backend.floatx())

    def _merging_starts(self) -> Array:
        steps = EXPLORING_PER_ROW * self.rows
        return ops.clip(steps, _LEAST_EXPLORING, _MOST_EXPLORING)


@functools.lru_cache  # an eager step would draw it anew
def _gumbel_table(k: int) -> Floats:
    return np.random.default_rng(0).gumbel(size=(_NOISE_ROWS, k))


def _gumbel_like(values: Array, step: Array) -> Array:
    """Rows of a fixed table, so that a step depends on no seed."""
    shape = ops.shape(values)
    table = ops.array(_gumbel_table(values.shape[-1]), values.dtype)
    first = ops.cast(step, "int32") * _NOISE_STRIDE
    rows = first + ops.arange(math.prod(shape[:-1]))
    return ops.reshape(ops.take(table, rows % _NOISE_ROWS, axis=0), shape)
