"""One formula for rounding, bounds, atoms, censoring and missing targets.

Each says that the mixture's value lay in an interval. A row's likelihood under a
component is the probability of that interval, or the density where it is a point.
"""

import math
from typing import NamedTuple

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats, Namespace
from kdensity.families import Family
from kdensity.families.base import FAR
from kdensity.families.components import Components
from kdensity.support.support import SupportArrays

_NEVER = -1e30  # the log of 0, but finite, so that its gradient is not NaN
# An interval that holds less than this share of the tail beyond it is a density times a
# width: the difference of two probabilities would be rounding error. For float32, and
# for float64.
_THIN_IN_GRAPH, _THIN = 0.03, 1e-4
# A value that a guess excludes is this much less likely than the nearest possible one,
# and less again by this power of its distance.
_LOG_CHANCE_OF_MISS, _MISS_POWER = math.log(1e-4), 3


class Exact(NamedTuple):
    """Observations that are the mixture's own values, with the methods of `Intervals`.

    Attributes:
        y: Shape `(..., d)`.
    """

    y: Array

    def log_terms(self, components: Components, xp: Namespace) -> Array:
        """log p_i + log f_i(y), shape `(..., k)`."""
        return components.log_terms(self.y, xp)

    def log_best_term(self, components: Components, xp: Namespace) -> Array:
        """The greatest term, shape `(...)`."""
        return xp.max(self.log_terms(components, xp), axis=-1)


class Intervals(NamedTuple):
    """What observations say of the latent value.

    Attributes:
        low: Shape `(..., d, 1)`, as are the next three; -inf for an open end.
        width: `high - low` without its rounding error: 0 for a point, and -1 for no
            value.
        log_jacobian: log(dy / du) for a point.
        hits: 1 for each atom that the observation allows, shape `(..., d, a, 1)`.
        miss: How far the observation was moved, because a guessed support excludes it.
    """

    low: Array
    high: Array
    width: Array
    log_jacobian: Array
    hits: Array
    miss: Array = None

    @classmethod
    def of(
        cls,
        low: Array,
        high: Array,
        support: SupportArrays,
        family: Family,
        xp: Namespace,
    ) -> Intervals:
        """For the least and the greatest recorded value, each of shape `(..., d)`."""
        low = xp.expand_dims(low, -1)
        high = xp.expand_dims(high, -1)
        exact = xp.equal(low, high)
        beyond = xp.logical_or(low > support.upper, high < support.lower)
        forgive = xp.logical_and(support.inferred > 0, xp.logical_or(exact, beyond))
        # Both ends at once, which halves the graph.
        ends, misses = _moved(xp.stack([low, high]), support, forgive, xp)
        low, high = ends[0], ends[1]
        hits = xp.logical_and(
            xp.expand_dims(low, -2) <= support.atoms,
            support.atoms <= xp.expand_dims(high, -2),
        )

        start = support.edge_below(low, xp)
        end = support.edge_above(high, xp)
        first = to_latent(start, family, xp)
        last = to_latent(end, family, xp)
        closed = xp.logical_and(xp.isfinite(first), xp.isfinite(last))
        safe_ends = xp.where(closed, start, 1.0), xp.where(closed, end, 1.0)
        width = xp.where(closed, family.latent_width(*safe_ends, xp), math.inf)
        width = xp.where(xp.logical_and(end > start, last > -math.inf), width, -1.0)

        # A possible value whose cell is empty is a point: float32 may have lost the
        # step.
        on_grid = xp.equal(support.snap(low, xp, True), low)
        point = xp.logical_and(xp.logical_and(closed, exact), on_grid)
        point = xp.logical_and(point, xp.logical_not(xp.any(hits, axis=-2)))
        width = xp.where(xp.logical_and(point, width < 0), 0.0, width)
        width = xp.where(xp.logical_or(xp.isnan(low), xp.isnan(high)), math.nan, width)
        safe_first = xp.where(closed, first, 0.0)
        jacobian = xp.zeros_like(width) + family.log_jacobian(safe_first)
        miss = xp.min(misses, axis=0)[..., 0]
        return cls(first, last, width, jacobian, xp.cast(hits, low.dtype), miss)

    def log_terms(self, components: Components, xp: Namespace) -> Array:
        """log p_i + log P_i(the observation), shape `(..., k)`."""
        factors = self._log_masses(components, xp)
        if components.atoms is not None:
            certain = xp.zeros_like(xp.expand_dims(factors, -2))
            atoms = xp.where(self.hits > 0, certain, _NEVER)
            cases = xp.concatenate([xp.expand_dims(factors, -2), atoms], axis=-2)
            factors = xp.logsumexp(cases + components.log_shares(xp), axis=-2)
        total = xp.sum(factors, axis=-2)
        if self.miss is not None:
            total += xp.sum(log_miss(self.miss, components, xp), axis=-1, keepdims=True)
        return components.log_weights + xp.where(total < 0.1 * _NEVER, -math.inf, total)

    def log_best_term(self, components: Components, xp: Namespace) -> Array:
        """The greatest term, shape `(...)`.

        An atom is one term, which all components add to.
        """
        terms = self.log_terms(components, xp)
        if components.atoms is None:
            return xp.max(terms, axis=-1)
        shared = xp.all(xp.any(self.hits > 0, axis=-2), axis=(-2, -1))
        return xp.where(shared, xp.logsumexp(terms, axis=-1), xp.max(terms, axis=-1))

    def _log_masses(self, components: Components, xp: Namespace) -> Array:
        """Of each target's interval under each component, shape `(..., d, k)`."""
        family = components.family.per_target(xp)
        no_low = xp.isinf(self.low)
        no_high = xp.isinf(self.high)

        def standardised(end: Array, is_open: Array) -> Array:
            """An open end is made finite first, or its gradient would be NaN."""
            offset = xp.where(is_open, 0.0, end) - components.loc
            return xp.where(is_open, 0.0, offset) / components.scale

        low = standardised(self.low, no_low)
        high = standardised(self.high, no_high)
        # By symmetry, work in the lower tail, where probabilities are exact.
        one_sided = xp.logical_or(no_low, no_high)
        mirrored = xp.where(one_sided, no_high, low + high > 0)
        log_near = family.log_cdf(xp.where(mirrored, -low, high), xp)
        log_ratio = family.log_cdf(xp.where(mirrored, -high, low), xp) - log_near
        thin = _THIN if xp is NUMPY else _THIN_IN_GRAPH
        between = log_near + xp.log(-xp.expm1(xp.minimum(log_ratio, -thin)))
        log_density = family.log_density(xp.square((low + high) / 2), 1, xp)
        width = xp.where(xp.logical_or(self.width <= 0, one_sided), 1.0, self.width)
        log_size = xp.where(xp.equal(self.width, 0), -self.log_jacobian, xp.log(width))
        sliver = log_density - xp.log(components.scale) + log_size
        masses = xp.where(log_ratio <= -thin, between, sliver)
        masses = xp.where(one_sided, log_near, masses)
        masses = xp.where(xp.logical_and(no_low, no_high), 0.0, masses)
        return xp.where(self.width < 0, _NEVER, masses)


def _moved(
    values: Array,
    support: SupportArrays,
    forgive: Array,
    xp: Namespace,
) -> tuple[Array, Array]:
    """The nearest possible values where `forgive`, and how far each has moved."""
    finite = xp.isfinite(values)
    nearest = support.snap(values, xp, forgive)
    before = xp.where(finite, values, 0.0)
    after = xp.where(finite, nearest, 0.0)
    distance = xp.where(support.is_same(before, after, xp), 0.0, xp.abs(after - before))
    return nearest, xp.where(finite, distance, xp.where(forgive, math.inf, distance))


def log_miss(miss: Array, components: Components, xp: Namespace) -> Array:
    """What it costs to lie `miss` from a possible value, shape `(..., d)`."""
    unit = _miss_unit(components, xp)
    cost = _LOG_CHANCE_OF_MISS - xp.log1p(unit) - _MISS_POWER * xp.log1p(miss / unit)
    return xp.where(miss > 0, cost, 0.0)


def miss_for(log_cost: Floats, components: Components) -> Floats:
    """The inverse of `log_miss`."""
    unit = _miss_unit(components, NUMPY)
    spare = np.maximum(_LOG_CHANCE_OF_MISS - np.log1p(unit) - log_cost, 0)
    return unit * np.expm1(spare / _MISS_POWER)


def _miss_unit(components: Components, xp: Namespace) -> Array:
    return xp.clip(components.typical_scale(xp), 1 / FAR, FAR)


def to_latent(values: Array, family: Family, xp: Namespace) -> Array:
    """Like the family's own, but -inf for a value that is too low for it."""
    too_low = values <= family.lower_bound
    latent = family.to_latent(xp.where(too_low, 1.0, values), xp)
    return xp.where(too_low, -math.inf, latent)


def typical_value(low: Array, high: Array, family: Family, xp: Namespace) -> Array:
    """One y for an interval: its middle, its one end, or NaN if it has neither."""
    has_low = low > family.lower_bound
    has_high = high < math.inf
    first = xp.where(has_low, low, high)
    last = xp.where(has_high, high, low)
    both = xp.logical_or(has_low, has_high)
    middle = xp.where(both, first, 0.0) / 2 + xp.where(both, last, 0.0) / 2
    return xp.where(both, middle, math.nan)


def is_censored(low: Floats, high: Floats) -> Array:
    """Whether each target is neither exact nor wholly missing."""
    return (low != high) & (np.isfinite(low) | np.isfinite(high))


def require_independent(family: Family, dim: int, full: bool) -> None:
    """Refuse targets whose intervals have no closed form."""
    if dim > 1 and (full or not family.independent):
        cause = "covariance='full'" if full else f"family={family.name!r}"
        raise ValueError(
            "A support, censoring and missing targets need targets that are "
            f"independent within a component, and with {cause} they are not. Use "
            "covariance='diag' and a normal or lognormal family; the components then "
            "model the dependence."
        )


def log_likelihood(
    observed: Exact | Intervals,
    components: Components,
    xp: Namespace,
) -> Array:
    """The log of the sum of the terms, shape `(...)`."""
    return xp.logsumexp(observed.log_terms(components, xp), axis=-1)
