"""Densities and probabilities of a block of rows, at values of shape `(m, n, d)`."""

import numpy as np

from kdensity.core.arrays import NUMPY, Floats
from kdensity.distribution.batch import Block
from kdensity.distribution.solvers.univariate import Univariate


@np.errstate(over="ignore")
def log_terms(block: Block, y: Floats) -> Floats:
    """log p_i + log f_i(y), for each live component."""
    return block.components.log_terms(y, NUMPY)


@np.errstate(over="ignore")
def log_prob(block: Block, y: Floats) -> Floats:
    """The log density; -inf where no component can produce `y`."""
    possible = np.isfinite(y) & (y > block.components.family.lower_bound)
    log_prob = block.components.log_prob(np.where(possible, y, 1.0), NUMPY)
    return np.where(possible.all(axis=-1), log_prob, -np.inf)


def pdf(block: Block, y: Floats) -> Floats:
    """The density."""
    return np.exp(log_prob(block, y))


@np.errstate(divide="ignore")
def cdf(block: Block, y: Floats) -> Floats:
    """P(Y ≤ y)."""
    return np.minimum(block.components.cdf(_in_support(block, y), NUMPY), 1)


@np.errstate(divide="ignore")
def probability(block: Block, ends: Floats) -> Floats:
    """P(lower < Y ≤ upper), with the two ends on the last axis."""
    low, high = block.components.family.to_latent(_in_support(block, ends), NUMPY).reshape(-1, 2).T
    rows = np.tile(np.arange(len(block.rows)), len(ends))
    return np.minimum(Univariate.of(block.components).between(low, high, rows), 1).reshape(
        len(ends), -1
    )


def _in_support(block: Block, y: Floats) -> Floats:
    return np.maximum(y, block.components.family.lower_bound)
