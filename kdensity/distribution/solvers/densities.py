"""Densities and probabilities of a block of rows, at values of shape `(m, n, d)`."""

import numpy as np

from kdensity.core.arrays import NUMPY, Floats
from kdensity.core.intervals import Intervals, to_latent
from kdensity.core.support import SupportArrays
from kdensity.distribution.batch import Block
from kdensity.distribution.solvers.recorded import Recorded
from kdensity.distribution.solvers.univariate import Univariate


def intervals(block: Block, low: Floats, high: Floats) -> Intervals:
    """What these least and greatest values say of the mixtures' own."""
    support = SupportArrays.of(block.support, block.components.dim)
    return Intervals.of(low, high, support, block.components.family, NUMPY)


@np.errstate(over="ignore")
def log_terms(block: Block, y: Floats) -> Floats:
    """log p_i + log f_i(y), for each live component."""
    if block.support:
        return intervals(block, y, y).log_terms(block.components, NUMPY)
    return block.components.log_terms(y, NUMPY)


def log_prob(block: Block, y: Floats) -> Floats:
    """The log density, or log mass; -inf where no component can produce `y`."""
    possible = np.isfinite(y) & (bool(block.support) | (y > block.components.family.lower_bound))
    log_prob = NUMPY.logsumexp(log_terms(block, np.where(possible, y, 1.0)), axis=-1)
    return np.where(possible.all(axis=-1), log_prob, -np.inf)


@np.errstate(over="ignore")
def censored_log_prob(block: Block, ends: Floats) -> Floats:
    """The same for least and greatest values, shape `(m, n, d, 2)`."""
    observed = intervals(block, ends[..., 0], ends[..., 1])
    return NUMPY.logsumexp(observed.log_terms(block.components, NUMPY), axis=-1)


def pdf(block: Block, y: Floats) -> Floats:
    """The density, or the mass."""
    return np.exp(log_prob(block, y))


def mass(block: Block, y: Floats) -> Floats:
    """P(Y = y)."""
    return np.where((intervals(block, y, y).width == 0).any(axis=(-2, -1)), 0.0, pdf(block, y))


def cdf(block: Block, y: Floats) -> Floats:
    """P(Y ≤ y)."""
    if block.support:
        return np.minimum(Recorded(block).cdf(y.ravel(), _rows(y)), 1).reshape(y.shape[:2])
    with np.errstate(divide="ignore"):
        y = np.maximum(y, block.components.family.lower_bound)
        return np.minimum(block.components.cdf(y, NUMPY), 1)


def probability(block: Block, ends: Floats) -> Floats:
    """P(lower < Y ≤ upper), with the two ends on the last axis."""
    if block.support:
        found = Recorded(block).between(ends[..., 0].ravel(), ends[..., 1].ravel(), _rows(ends))
    else:
        low, high = to_latent(ends, block.components.family, NUMPY).reshape(-1, 2).T
        found = Univariate.of(block.components).between(low, high, _rows(ends))
    return np.minimum(found, 1).reshape(ends.shape[:2])


def _rows(values: Floats) -> np.ndarray:
    return np.tile(np.arange(values.shape[1]), len(values))
