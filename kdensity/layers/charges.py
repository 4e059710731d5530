"""What each component of a head pays for what it uses, so that spare ones die.

Charges are in nats for the whole training set, as in minimum message length (Wallace
and Freeman, 1987): a fitted number costs ½ log(1 + its squared signal to noise). They
are divided by the number of rows, so data outweighs them. `benchmarks/ablation.py`
measures what each one buys.
"""

import math

from kdensity.arrays import Array
from kdensity.families.components import Components
from kdensity.families.moments import mixture_moments
from kdensity.heads.parameterization import SHARED
from kdensity.layers.keras_compat import ops

KERNEL = 2.2  # on each weight that makes a location or a scale follow the input
SPREAD_KERNEL = 2.0  # the factor on that for the shared spread, which overfits first
GATING = 4.0  # on each component whose weight follows the input
# Each scale gets imagined rows at the shared spread, and this many real ones halve
# them. They fall as the inverse square, since a constant number melts narrow branches.
IMAGINED_ROWS, _ROWS_THAT_HALVE_IMAGINED = 2.0, 55
_ROWS_THAT_HALVE_CHARGES = 3_000  # they would bias a fit that no longer needs them

ENTROPY = 0.2  # of the weights, for each row, while slices merge
# The same from then on, where a mixture is narrower than this share of the target's
# spread. A second component there would only follow the optimiser's jitter.
JITTER_ENTROPY, _JITTER_WIDTH = 0.6, 0.015


class Charges:
    """The charges for one batch, each for one of the `rows` training rows.

    Args:
        components: With scales and locations in units of the target's spread.
        spread: The shared spread in that unit, shaped like `components.loc`.
        mask: The samples that count, or None.
    """

    def __init__(
        self,
        components: Components,
        spread: Array,
        mask: Array,
        rows: Array,
    ) -> None:
        self.components = components
        self.spread = spread
        self.rows = rows
        self.weights = ops.exp(components.log_weights)
        self.negentropy = self.weights * components.log_weights
        counted = ops.ones_like(self.weights[..., 0])
        if mask is not None:
            counted = ops.cast(mask, counted.dtype)
        self._batch_axes = len(counted.shape)
        shares = counted / ops.maximum(ops.sum(counted), 1.0)
        self._shares = ops.reshape(shares, (-1, 1))

    def kernel(self, inputs: Array, kernel: tuple[Components, Array, Array]) -> Array:
        """For the weights behind the locations and the scales.

        Args:
            inputs: What the projection was given, shape `(..., features)`.
            kernel: The projection's, as `split_columns` names it.
        """
        squares = ops.transpose(ops.square(self._flat(inputs)) * self._shares)

        def length(weights: Array, information: Array) -> Array:
            precision = self.rows * ops.matmul(squares, self._flat(information))
            precision = ops.reshape(ops.stop_gradient(precision), weights.shape)
            return ops.sum(_length(ops.square(weights) * precision))

        # A normal's Fisher information on its location, and on its log scale.
        own, trend, spread = kernel
        shares = self.components.weights(ops) * ops.ones_like(self.components.scale)
        on_loc = shares / ops.square(self.components.scale)
        on_scale = 2 * shares
        on_trend = SHARED.trend_rate**2 * ops.sum(on_loc, axis=-1, keepdims=True)
        on_spread = ops.sum(on_scale, axis=-1, keepdims=True)
        total = (
            length(own.loc, on_loc * ops.square(self.spread))
            + length(own.scale, on_scale)
            + length(trend, on_trend)
            + SPREAD_KERNEL * length(spread, on_spread)
        )
        return KERNEL * self._per_row(total)

    def gating(self) -> Array:
        """For each component's gate, by the information that the input holds on it."""
        mean = self._mean(self.weights)
        information = self._mean(self.negentropy) - mean * ops.log(mean + 1e-30)
        total = ops.sum(_length(2 * self.rows * ops.relu(information)))
        return GATING * self._per_row(total)

    def imagined_rows(self) -> Array:
        """For how badly each scale would fit rows at the shared spread."""
        count = IMAGINED_ROWS / (1 + ops.square(self.rows / _ROWS_THAT_HALVE_IMAGINED))
        z = ops.stop_gradient(self.spread) / self.components.scale
        return self._per_row(count * ops.sum(self._mean(0.5 * ops.square(z))))

    def entropy(self, merging: Array) -> Array:
        """For sharing a row: while `merging` is 1, and where only jitter is shared."""
        components = self.components
        _, variance = mixture_moments(
            components.weights(ops),
            components.loc,
            ops.square(components.scale),
            ops,
        )
        widest = ops.max(variance, axis=-1, keepdims=True) / _JITTER_WIDTH**2
        is_jitter = ops.stop_gradient(1 / (1 + ops.square(widest)))
        rate = ENTROPY * merging + JITTER_ENTROPY * is_jitter
        return -ops.sum(self._mean(rate * self.negentropy))

    def _per_row(self, total: Array) -> Array:
        fading = 1 + ops.square(self.rows / _ROWS_THAT_HALVE_CHARGES)
        return total / (self.rows * fading)

    def _flat(self, values: Array) -> Array:
        """With shape `(samples, values a sample)`."""
        return ops.reshape(values, (-1, math.prod(values.shape[self._batch_axes :])))

    def _mean(self, values: Array) -> Array:
        """Over the samples that count."""
        return ops.sum(self._flat(values) * self._shares, axis=0)


def _length(signal_to_noise: Array) -> Array:
    """The nats that it takes to state a number as precisely as the data fix it."""
    return 0.5 * ops.log1p(signal_to_noise)
