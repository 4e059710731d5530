"""The ceiling that keeps a lognormal mixture's mean near the data.

A lognormal's mean is exp(loc + scale² / 2), and half of it comes from values above
exp(loc + scale²). The likelihood hardly sees those: a component that sits on zeros, on
an atom or on a few rows can have any scale, and so any mean. So every component,
whatever its weight, must get at least half of its mean from values below a ceiling.
"""

import numpy as np

from kdensity.arrays import Array, Floats, Namespace
from kdensity.families.components import Components

ENDLESS = 1e4  # a log y beyond every float, which keeps arithmetic and gradients finite
_LEAST_RANGE = 0.01  # of the greatest target, so that a constant one still has a scale


def empty_extent(dim: int) -> Floats:
    """The extent of no targets, which sets no ceiling."""
    return np.array([ENDLESS, -ENDLESS]).repeat(dim).reshape(2, dim, 1)


def under_ceiling(components: Components, extent: Array, xp: Namespace) -> Components:
    """Lower each median to one range above the greatest target, and each mean to two.

    Args:
        extent: The least and the greatest log y in training, shape `(2, d, 1)`.
    """
    least = extent[0]
    greatest = xp.where(extent[1] < extent[0], ENDLESS, extent[1])
    span = xp.maximum(1 - xp.exp(xp.minimum(least - greatest, 0.0)), _LEAST_RANGE)
    loc = xp.minimum(components.loc, greatest + xp.log(1 + span))
    room = greatest + xp.log(1 + 2 * span) - loc
    factor = xp.sqrt(room / xp.maximum(components.latent_variances(xp), room))
    return components.widen_targets(factor, xp).replace(loc=loc)
