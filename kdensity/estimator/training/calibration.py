"""Weighing the designs on the rows that all of them held out."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from kdensity.arrays import NUMPY, Floats
from kdensity.estimator.ensemble import pulled
from kdensity.estimator.training.batches import log_likelihood
from kdensity.families.components import Components


@dataclasses.dataclass(frozen=True)
class Settings:
    """The choices are posterior means, since a small table's held-out rows cannot settle them.

    Attributes:
        trust: The power on the likelihood. The same rows have already picked each member's best.
        prior_rows: As if each design had won this many, so that few rows give an even split.
        least_share: A design with less is left out.
        factor_prior: The mean and deviation of the log of the factor on the scales.
        few_rows: With fewer, a member is picked and scaled by one to six held-out rows,
            which it then fits by chance.
    """

    trust: float = 0.8
    prior_rows: float = 1.0
    draws: int = 300
    least_share: float = 0.03
    factor_prior: tuple[float, float] = (-0.03, 0.15)
    few_rows: int = 60


_SETTINGS = Settings()
_PULLS = np.array([0.0, 0.5, 1.0])
_FACTORS = np.exp(np.linspace(-0.5, 0.2, 8))  # pooling mostly calls for narrowing


class Pooling(NamedTuple):
    """Each design's share, and the `pull` and `narrowing` of an `Ensemble`."""

    shares: Floats
    pull: float
    narrowing: float


def few_rows_widening(rows: float) -> float:
    """The factor on the scales for a table of this many distinct rows."""
    return max(_SETTINGS.few_rows / rows, 1.0) ** 0.5


def calibrate(
    designs: list[Components],
    y: Floats,
    weights: Floats,
    widen: Callable[[Components, float], Components],
    rng: np.random.Generator,
) -> Pooling:
    """From each design's mixtures for the held-out rows."""
    shares = rng.dirichlet(np.full(len(designs), 0.5), _SETTINGS.draws) + 1e-9
    prior = _SETTINGS.prior_rows * np.log(shares).sum(axis=1)

    def evidence(members: list[Components], factor: float) -> Floats:
        scores = np.array([log_likelihood(widen(each, factor), y, NUMPY) for each in members])
        top = scores.max(axis=0)
        pooled = np.log(shares @ np.exp(scores - top)) + top
        # The ensemble's tails, which come later, keep one outlier from deciding.
        return _SETTINGS.trust * np.maximum(pooled, np.median(top) - 12) @ weights + prior

    first = special.softmax(evidence(designs, 1.0)) @ shares
    moved = [pulled(designs, first, pull) for pull in _PULLS]
    table = np.array([[evidence(members, factor) for factor in _FACTORS] for members in moved])
    mean, deviation = _SETTINGS.factor_prior
    posterior = special.softmax(table - 0.5 * ((np.log(_FACTORS)[:, None] - mean) / deviation) ** 2)
    split = posterior.sum(axis=(0, 1)) @ shares
    split = np.where(split < _SETTINGS.least_share, 0, split)
    pull, factor = posterior.sum(axis=(1, 2)) @ _PULLS, posterior.sum(axis=(0, 2)) @ _FACTORS
    return Pooling(split / split.sum(), float(pull), float(factor))
