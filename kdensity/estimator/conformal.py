"""Split-conformal intervals and regions.

Each scores how far a calibration target lies outside the model's own interval
or region, and moves every edge by the score that a share `level` stay within.
For exchangeable rows, the coverage is then at least `level` on average.
"""

import math

import numpy as np

from kdensity.core.arrays import Floats
from kdensity.distribution import Mixture, Region


def interval(dist: Mixture, level: float, seen: Mixture, y: Floats) -> tuple[Floats, Floats]:
    """Central intervals, stretched by a share of their own width."""
    lower, upper = seen.interval(level)
    stretch = _bound(np.maximum(lower - y[:, 0], y[:, 0] - upper) / (upper - lower), level)
    lower, upper = dist.interval(level)
    return lower - stretch * (upper - lower), upper + stretch * (upper - lower)


def region(dist: Mixture, level: float, seen: Mixture, y: Floats) -> Region:
    """Highest-density regions, with their edges moved by one step in log density."""
    return dist.hdr(level, _bound(seen.hdr(level).log_density - seen.log_prob(y), level))


def _bound(scores: Floats, level: float) -> float:
    rank = math.ceil(round((len(scores) + 1) * level, 9))
    if rank > len(scores):
        needed = math.ceil(round(level / (1 - level), 9))
        raise ValueError(
            f"A guarantee at level {level:g} needs at least {needed} calibration rows, but "
            f"conformalize got {len(scores)}. Give it more, or lower the level."
        )
    return float(np.sort(scores)[rank - 1])
