"""The mean and variance of a component's value once it is rounded and clipped.

The cells around the component's peak are summed one by one. Further out the density
is smooth beside the step, so the sum is its integral with Sheppard's correction.
"""

from typing import NamedTuple

import numpy as np

from kdensity.arrays import Array, Namespace
from kdensity.families import Family
from kdensity.families.base import FAR
from kdensity.families.components import Components
from kdensity.support.intervals import to_latent
from kdensity.support.support import SupportArrays

MOST_CELLS = 128
SMOOTH_STEPS = 8.0  # a component this many steps wide needs no cells: the error is 1e-6 steps


class Interior(NamedTuple):
    """A component's mass on each bound, and its moments between them.

    Attributes:
        first: E[Y - centre; Y is on neither bound], and `second` likewise for the square.
    """

    on_lower: Array
    on_upper: Array
    centre: Array
    mass: Array
    first: Array
    second: Array


def interior_moments(
    family: Family, loc: Array, scale: Array, support: SupportArrays, cells: int, xp: Namespace
) -> Interior:
    """For components of any shape, summing an even number of `cells` for each."""
    step, (start, end) = support.step, support.interior(xp)
    centre = support.record(family.from_latent(family.peak(loc, xp.square(scale)), xp), xp)

    def standardised(y: Array) -> Array:
        return xp.clip((to_latent(y, family, xp) - loc) / scale, -FAR, FAR)

    def integrals(y: Array) -> list[Array]:
        z = standardised(y)
        inside, cdf = xp.abs(z) < FAR, family.cdf(z, xp)
        first, second = family.partial_moments(z, loc, scale, centre, xp)
        y = xp.where(inside, y, 1.0)
        log_density = family.log_density(xp.square(z), 1, xp)
        density = xp.exp(log_density - family.log_jacobian(family.to_latent(y, xp))) / scale
        correction = xp.where(inside, xp.square(step) / 12 * density, 0.0)
        second = second - 2 * (y - centre) * correction + xp.square(step) / 12 * cdf
        return [cdf, first - correction, second]

    below, above = integrals(start + xp.zeros_like(loc)), integrals(end + xp.zeros_like(loc))
    sums = [high - low for low, high in zip(below, above, strict=True)]
    if cells:
        places = np.arange(-cells // 2, cells // 2 + 1.0).reshape(-1, *[1] * len(loc.shape))
        offsets = xp.array(places, dtype=loc.dtype) * step
        edges = xp.minimum(xp.maximum(centre + offsets - step / 2, start), end)
        cdf = family.cdf(standardised(edges), xp)
        smooth = zip(integrals(edges[0]), integrals(edges[-1]), strict=True)
        for power, (low, high) in enumerate(smooth):
            terms = (cdf[1:] - cdf[:-1]) * offsets[:-1] ** power
            sums[power] = sums[power] + xp.sum(terms, axis=0) - (high - low)
    return Interior(below[0], 1 - above[0], centre, *sums)


def total_moments(
    components: Components, interior: Interior, support: SupportArrays, xp: Namespace
) -> tuple[Array, Array]:
    """Each component's mean and variance with bounds and atoms, shape `(..., d, k)`."""
    shares = xp.exp(components.log_shares(xp))
    rest = shares[..., 0, :]
    points = [(support.lower, rest * interior.on_lower), (support.upper, rest * interior.on_upper)]
    points += [(atom, shares[..., i + 1, :]) for i, atom in enumerate(support.each_atom())]
    first, second = rest * interior.first, rest * interior.second
    for value, mass in points:
        offset = xp.where(xp.isfinite(value), value - interior.centre, 0.0)
        first, second = first + mass * offset, second + mass * xp.square(offset)
    return interior.centre + first, xp.maximum(second - xp.square(first), 0.0)
