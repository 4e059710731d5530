"""Weighing the designs on the rows that all of them held out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from kdensity.arrays import SMALL, Floats
from kdensity.estimator.ensemble import centered
from kdensity.estimator.training.batches import log_scores
from kdensity.families.components import Components

# Every choice is a posterior mean, since a small table's held-out rows cannot settle
# it. The likelihood is raised to this power, because the same rows have already picked
# each member's best weights.
_TRUST = 0.8
# As if each design had won this many, so that few rows give an even split.
_PRIOR_ROWS = 1.0
_DRAWS = 300
_LEAST_SHARE = 0.03  # a design with less is left out
# The mean and deviation of the log of the factor on the scales.
_FACTOR_PRIOR = (-0.03, 0.15)
# With fewer, a member is picked and scaled by one to six held-out rows, which it then
# fits by chance.
_FEW_ROWS = 60
_CENTERINGS = np.array([0.0, 0.5, 1.0])
_FACTORS = np.exp(np.linspace(-0.5, 0.2, 8))  # pooling mostly calls for narrowing


MOST_SURPRISE = 12.0  # nats that one row can count for, so that no outlier decides


class Pooling(NamedTuple):
    """Each design's share, and the `centering` and `narrowing` of an `Ensemble`."""

    shares: Floats
    centering: float
    narrowing: float


def few_rows_widening(rows: float) -> float:
    """The factor on the scales for a table of this many distinct rows."""
    return max(_FEW_ROWS / rows, 1.0) ** 0.5


def calibrate(
    designs: list[Components],
    y: Floats,
    weights: Floats,
    widen: Callable[[Components, float], Components],
    rng: np.random.Generator,
) -> Pooling:
    """From each design's mixtures for the held-out rows."""
    shares = rng.dirichlet(np.full(len(designs), 0.5), _DRAWS) + SMALL
    prior = _PRIOR_ROWS * np.log(shares).sum(axis=1)

    def evidence(members: list[Components], factor: float) -> Floats:
        scores = np.array([log_scores(widen(each, factor), y) for each in members])
        top = scores.max(axis=0)
        pooled = np.log(shares @ np.exp(scores - top)) + top
        pooled = np.maximum(pooled, np.median(top) - MOST_SURPRISE)
        return _TRUST * pooled @ weights + prior

    first = special.softmax(evidence(designs, 1.0)) @ shares
    moved = [centered(designs, first, centering) for centering in _CENTERINGS]
    table = np.array(
        [[evidence(members, factor) for factor in _FACTORS] for members in moved]
    )
    mean, deviation = _FACTOR_PRIOR
    z = (np.log(_FACTORS) - mean) / deviation
    posterior = special.softmax(table - 0.5 * z[:, None] ** 2)
    split = posterior.sum(axis=(0, 1)) @ shares
    split = np.where(split < _LEAST_SHARE, 0, split)
    centering = posterior.sum(axis=(1, 2)) @ _CENTERINGS
    factor = posterior.sum(axis=(0, 2)) @ _FACTORS
    return Pooling(split / split.sum(), float(centering), float(factor))
