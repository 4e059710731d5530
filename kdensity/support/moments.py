"""The mean and variance of a component's value once it is rounded and clipped.

The cells around the component's peak are summed one by one. Further out the density
is smooth beside the step, so the sum is its integral with Sheppard's correction.
"""

import operator
from typing import NamedTuple

import numpy as np

from kdensity.arrays import NUMPY, TINY, Array, Namespace
from kdensity.families import Family
from kdensity.families.base import FAR
from kdensity.families.components import Components
from kdensity.support.intervals import to_latent
from kdensity.support.support import SupportArrays

MOST_CELLS = 128
_CELL_COUNTS = np.r_[0, MOST_CELLS >> np.arange(5)[::-1]]  # few, as each is one pass
_TAIL = 1e-10  # of a component: the cells that are summed reach this far, if they can
# A component this many steps wide needs no cells: the error is 1e-6 steps.
_SMOOTH_STEPS = 8.0


class Interior(NamedTuple):
    """A component's mass on each bound, and its moments between them.

    Attributes:
        first: E[Y - centre; Y is on neither bound], and `second` likewise for the
            square.
    """

    on_lower: Array
    on_upper: Array
    centre: Array
    mass: Array
    first: Array
    second: Array


def interior(components: Components, support: SupportArrays, xp: Namespace) -> Interior:
    """That of each component, shape `(..., d, k)`."""
    if xp is NUMPY:
        return _with_few_cells(components, support)
    family = components.family.per_target(xp)
    loc = components.loc
    return _summed(family, loc, components.scale, support, MOST_CELLS, xp)


def _summed(
    family: Family,
    loc: Array,
    scale: Array,
    support: SupportArrays,
    cells: int,
    xp: Namespace,
) -> Interior:
    """For components of any shape, summing an even number of `cells` for each."""
    step = support.step
    start, end = support.interior(xp)
    peak = family.from_latent(family.peak(loc, xp.square(scale)), xp)
    centre = support.record(peak, xp)
    rounding_variance = xp.square(step) / 12

    def standardised(y: Array) -> Array:
        return xp.clip((to_latent(y, family, xp) - loc) / scale, -FAR, FAR)

    def integrals(y: Array) -> list[Array]:
        z = standardised(y)
        inside = xp.abs(z) < FAR
        cdf = family.cdf(z, xp)
        first, second = family.partial_moments(z, loc, scale, centre, xp)
        y = xp.where(inside, y, 1.0)
        log_density = family.log_density(xp.square(z), 1, xp)
        log_jacobian = family.log_jacobian(family.to_latent(y, xp))
        density = xp.exp(log_density - log_jacobian) / scale
        correction = xp.where(inside, rounding_variance * density, 0.0)
        second = second - 2 * (y - centre) * correction + rounding_variance * cdf
        return [cdf, first - correction, second]

    below = integrals(start + xp.zeros_like(loc))
    above = integrals(end + xp.zeros_like(loc))
    sums = [high - low for low, high in zip(below, above, strict=True)]
    if cells:
        places = np.arange(-cells // 2, cells // 2 + 1.0)
        places = places.reshape(-1, *[1] * len(loc.shape))
        offsets = xp.array(places, dtype=loc.dtype) * step
        edges = xp.minimum(xp.maximum(centre + offsets - step / 2, start), end)
        cdf = family.cdf(standardised(edges), xp)
        smooth = zip(integrals(edges[0]), integrals(edges[-1]), strict=True)
        for power, (low, high) in enumerate(smooth):
            terms = (cdf[1:] - cdf[:-1]) * offsets[:-1] ** power
            sums[power] = sums[power] + xp.sum(terms, axis=0) - (high - low)
    return Interior(below[0], 1 - above[0], centre, *sums)


@np.errstate(invalid="ignore", over="ignore")
def _with_few_cells(components: Components, support: SupportArrays) -> Interior:
    """In NumPy, shape `(n, d, k)`, with no more cells for a component than it needs."""
    loc, scale = components.loc, components.scale
    family = components.family.per_target(NUMPY)
    family = family.map(lambda values: np.broadcast_to(values, loc.shape))
    peak = family.peak(loc, scale**2)
    is_sharp = scale * np.exp(family.log_jacobian(peak)) < _SMOOTH_STEPS * support.step
    end = family.from_latent(loc - family.quantile(_TAIL) * scale, NUMPY)
    cells = (end - family.from_latent(peak, NUMPY)) / np.maximum(support.step, TINY)
    needed = np.fmin(2 * cells + 2, MOST_CELLS)
    counts = is_sharp * _CELL_COUNTS[_CELL_COUNTS.searchsorted(needed)]

    result = np.empty((len(Interior._fields), *loc.shape))
    for count in np.unique(counts).tolist():
        some = counts == count
        targets = np.nonzero(some)[1]
        own = SupportArrays._make([*(each[targets, 0] for each in support[:-1]), None])
        part = family.map(operator.itemgetter(some))
        result[:, some] = _summed(part, loc[some], scale[some], own, count, NUMPY)
    return Interior(*result)


def total_moments(
    components: Components,
    interior: Interior,
    support: SupportArrays,
    xp: Namespace,
) -> tuple[Array, Array]:
    """Each component's mean and variance with bounds and atoms, shape `(..., d, k)`."""
    shares = xp.exp(components.log_shares(xp))
    rest = shares[..., 0, :]
    points = [
        (support.lower, rest * interior.on_lower),
        (support.upper, rest * interior.on_upper),
    ]
    for i, atom in enumerate(support.each_atom()):
        points.append((atom, shares[..., i + 1, :]))
    first = rest * interior.first
    second = rest * interior.second
    for value, mass in points:
        offset = xp.where(xp.isfinite(value), value - interior.centre, 0.0)
        first = first + mass * offset
        second = second + mass * xp.square(offset)
    return interior.centre + first, xp.maximum(second - xp.square(first), 0.0)
