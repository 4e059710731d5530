"""What a head learns from its targets before training: its starts and its unit.

`Scaling.fit` runs in NumPy for `adapt`, and inside the training step for a head
that was never adapted. So it keeps every shape fixed, and leaves rows out by
giving them a weight of 0.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from kdensity.arrays import NUMPY, Array, Floats, Ints, Namespace
from kdensity.families.base import FAR

# On a grid of spacing h, a normal of scale 0.4 h has a density of about 1 / h
# at its peak: the most that a value rounded to that grid can honestly earn.
FLOOR_PER_GAP = 0.4
_FLOOR_PER_UNIT = 1e-6  # about the finest detail that float32 keeps
# A value that over 1% of the rows share would draw a spike of unlimited likelihood.
_TIED_SHARE, _TIED_FLOOR_PER_DEVIATION = 0.01, 1e-3
CLIPPED_TAIL = 0.005  # of the rows at each end, which would otherwise set the spread
# Strays, such as -9999 for "missing", lie far beyond the middle of the data. Each pair
# is the share of rows left out of that middle at each end, and the distance in its
# widths. The more rows there are, the further they must lie: nearer, they are a branch.
_STRAY_RULES = ((0.05, 30.0), (0.3, 300.0))
# Unlike a heavy tail, strays have a void before them: they are thrice as many as the
# rows that lie up to this many times nearer.
_VOID = 6.0
NEAR = 8.0  # units from the centre, within which a component needs no longer reach
COARSEST_RESOLUTION = 0.02  # of the target's spread, that the float type may round by


class Scaling(NamedTuple):
    """The map from a network's unit-scale outputs to the target's latent values.

    Attributes:
        start: Each component's starting location, shape `(d, k)`.
        unit: The target's spread, shape `(d, 1)`.
        floor: The least scale that a component can have, shape `(d, 1)`.
        center: The target's median, shape `(d, 1)`.
        reach: How many units each component moves and widens by, shape `(d, k)`.
            It is 1, but more for one that starts among strays.
    """

    start: Array
    unit: Array
    floor: Array
    center: Array
    reach: Array

    @classmethod
    def standard(cls, k: int, dim: int) -> Scaling:
        """For targets that nothing is known of, taken to be standard normal."""
        quantiles = _evened(special.ndtri(_levels(k)), NUMPY)
        start = np.stack([np.roll(quantiles, i * k // dim) for i in range(dim)])
        unit = np.ones((dim, 1))
        return cls.without_strays(start, unit, _FLOOR_PER_UNIT * unit)

    @classmethod
    def without_strays(cls, start: Floats, unit: Floats, floor: Floats) -> Scaling:
        """Centred on the starts, each of which has the same reach."""
        return cls(
            start,
            unit,
            floor,
            np.median(start, axis=1, keepdims=True),
            np.ones_like(start),
        )

    def select(self, components: Ints) -> Scaling:
        """For the components of these indices."""
        return self._replace(
            start=self.start[:, components],
            reach=self.reach[:, components],
        )

    @classmethod
    def fit(cls, values: Array, weights: Array, k: int, xp: Namespace) -> Scaling:
        """For finite latent `values` of shape `(n, d)`, and `weights` of shape `(n,)`.

        Strays do not count towards the unit or the starts. The outermost
        component on their side starts among them, if two others are left.
        """
        columns = _Columns(values, weights, xp)
        center = columns.quantile(0.5)
        is_stray = xp.cast(columns.is_stray(values), weights.dtype)
        stray_weights = weights * is_stray * (k > 2)
        rest = _Columns(values, weights - stray_weights, xp)
        spread = rest.spread(CLIPPED_TAIL)
        unit = xp.where(spread > 0, spread, _size(center, xp))
        starts = _starts((values - center) / unit, weights, stray_weights, k, xp)
        reach = xp.maximum(xp.abs(starts) / NEAR, 1.0)
        parts = (
            starts * unit + center,
            unit,
            columns.floor(unit, xp.maximum(unit, rest.spread(0.0))),
            center,
            reach,
        )
        return cls(*(xp.transpose(part) for part in parts))


class _Columns:
    """Weighted statistics of each column of `(n, d)` values.

    Each has shape `(1, d)`.
    """

    def __init__(self, values: Array, weights: Array, xp: Namespace) -> None:
        # Rows of weight 0 sort last.
        order = xp.argsort(xp.where(weights[:, None] > 0, values, math.inf), axis=0)
        self.values = xp.take_along_axis(values, order, axis=0)
        self.xp = xp
        self.weights = xp.take(weights, order, axis=0) / xp.sum(weights)
        self.below = xp.cumsum(self.weights, axis=0)

    def quantile(self, level: float) -> Array:
        xp = self.xp
        reached = xp.logical_and(self.below >= level, self.weights > 0)
        return xp.min(xp.where(reached, self.values, math.inf), axis=0, keepdims=True)

    def is_stray(self, values: Array) -> Array:
        """Whether each row lies far out in any column, shape `(n,)`."""
        xp, found = self.xp, []
        for tail, distance in _STRAY_RULES:
            low = self.quantile(tail)
            high = self.quantile(1 - tail)
            limit = xp.where(high > low, distance * (high - low), math.inf)
            beyond = xp.maximum(low - self.values, self.values - high)
            far, nearer = (
                xp.sum(xp.where(beyond > edge, self.weights, 0.0), axis=0)
                for edge in (limit, limit / _VOID)
            )
            limit = xp.where(far > 3 * (nearer - far), limit, math.inf)
            beyond = xp.maximum(low - values, values - high)
            found.append(xp.any(beyond > limit, axis=1))
        return xp.logical_or(*found)

    def spread(self, tail: float) -> Array:
        """The standard deviation, with `tail` clipped off unless only that varies."""
        xp = self.xp
        low = self.quantile(tail)
        high = self.quantile(1 - tail)
        clipped = xp.minimum(xp.maximum(self.values, low), high)
        clipped = xp.where(high > low, clipped, self.values)
        offsets = xp.where(self.weights > 0, clipped - low, 0.0)
        # In this unit, no square overflows.
        size = _size(xp.max(xp.abs(offsets), axis=0, keepdims=True), xp)
        deviations = (offsets - xp.sum(self.weights * offsets, axis=0)) / size
        return size * xp.sqrt(xp.sum(self.weights * xp.square(deviations), axis=0))

    def floor(self, unit: Array, deviation: Array) -> Array:
        """The least scale, which keeps a component from spiking on tied values."""
        xp = self.xp
        n = self.values.shape[0]
        counted = self.weights > 0
        gaps = self.values[1:] - self.values[:-1]
        gaps = xp.where(counted[1:], gaps, 0.0)
        distinct = xp.sum(xp.cast(gaps > 0, "int32"), axis=0, keepdims=True)
        real_gaps = xp.where(gaps > 0, gaps, math.inf)
        ranked = xp.sort(xp.concatenate([real_gaps, unit + math.inf]), 0)
        median_gap = xp.take_along_axis(ranked, distinct // 2, axis=0)
        first = self.values[:1]
        whole = xp.cast(xp.equal(xp.round(first), first), unit.dtype)
        # A lone whole number may be a count.
        gap = xp.where(distinct > 0, median_gap, whole)
        run = max(int(_TIED_SHARE * n), 1)
        repeats = xp.equal(self.values[run:], self.values[:-run])
        repeats = xp.logical_and(repeats, counted[run:])
        tied = xp.logical_or(xp.any(repeats, axis=0), xp.equal(distinct, 0))
        least = xp.where(
            tied,
            _TIED_FLOOR_PER_DEVIATION * deviation,
            _FLOOR_PER_UNIT * unit,
        )
        return xp.maximum(FLOOR_PER_GAP * gap, least)


def _starts(
    points: Array,
    weights: Array,
    stray_weights: Array,
    k: int,
    xp: Namespace,
) -> Array:
    """k points near the centred `points`, spread along their main direction."""
    weights = weights - stray_weights
    direction = _main_direction(xp.where(weights[:, None] > 0, points, 0.0), xp)
    along = xp.sum(points * direction, axis=1)
    order = xp.argsort(along)

    def at_quantiles(levels: Array, weights: Array) -> Array:
        below = xp.cumsum(xp.take(weights, order))
        places = xp.searchsorted(below, xp.array(levels, dtype=below.dtype) * below[-1])
        return xp.take(points, xp.take(order, places), axis=0)

    starts = at_quantiles(_levels(k), weights)
    quantiles = xp.sum(starts * direction, axis=1)
    starts = starts + (_evened(quantiles, xp) - quantiles)[:, None] * direction
    for end, side in ((0, along < 0), (k - 1, along >= 0)):
        strays = xp.where(side, stray_weights, 0.0)
        taken = xp.logical_and(xp.equal(xp.arange(k), end), xp.sum(strays) > 0)
        starts = xp.where(taken[:, None], at_quantiles([0.5], strays), starts)
    return starts


def _main_direction(points: Array, xp: Namespace) -> Array:
    if points.shape[1] == 1:
        return xp.ones_like(points[0])
    deviations = points - xp.mean(points, axis=0)
    _, axes = xp.linalg.eigh(xp.matmul(xp.transpose(deviations), deviations))
    direction = axes[:, -1]
    return xp.where(direction[0] < 0, -direction, direction)


def _levels(k: int) -> Floats:
    """Evenly spaced shares of the rows, which reach further out as k grows."""
    margin = 0.5 * k**-1.5
    return np.linspace(margin, 1 - margin, k)


def _evened(quantiles: Array, xp: Namespace) -> Array:
    """Halfway to even spacing, so that a rare, far branch has a component near."""
    steps = xp.array(np.linspace(0, 1, quantiles.shape[0]), dtype=quantiles.dtype)
    return (quantiles + quantiles[0] + steps * (quantiles[-1] - quantiles[0])) / 2


def _size(values: Array, xp: Namespace) -> Array:
    """The magnitude, or 1 in place of 0."""
    return xp.where(xp.equal(values, 0), xp.ones_like(values), xp.abs(values))


def require_resolution(values: Floats, dtype: str, name: str = "y") -> None:
    """Refuse `(n, d)` values that `dtype` would blur, or that it cannot square."""
    columns = _Columns(values, np.ones(len(values)), NUMPY)
    medians = columns.quantile(0.5)[0]
    spreads = columns.spread(CLIPPED_TAIL)[0]
    for typical, spread in zip(medians, spreads, strict=True):
        require_range(float(typical), float(spread), dtype, name)


def require_range(typical: float, spread: float, dtype: str, name: str = "y") -> None:
    """Like `require_resolution`, for values known by their median and spread."""
    step = abs(typical) * float(np.finfo(dtype).eps)
    if spread and step > COARSEST_RESOLUTION * spread:
        raise ValueError(
            f"{dtype} cannot hold {name}: near {typical:.3g} it moves in steps of up "
            f"to {step:.3g}, and the spread is only {spread:.3g}. Subtract an offset "
            "first (y - y.mean()), or use MixtureDensityRegressor, which does that "
            "for you."
        )
    size = spread or abs(typical) or 1
    if dtype == "float32" and not 1 / FAR < size < FAR:
        raise ValueError(
            f"float32 cannot hold the variance of {name}, whose spread is "
            f"{spread:.3g}. Rescale it first (y / y.std()), or use "
            "MixtureDensityRegressor."
        )
