"""Densities and probabilities of a block of rows, at values of shape `(m, n, d)`."""

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats
from kdensity.distribution.batch import Block
from kdensity.distribution.solvers.recorded import Recorded
from kdensity.distribution.solvers.univariate import Univariate
from kdensity.support.intervals import Intervals, log_miss, to_latent
from kdensity.support.support import SupportArrays, is_possible


def intervals(block: Block, low: Floats, high: Floats) -> Intervals:
    """What these least and greatest values say of the mixtures' own."""
    support = SupportArrays.of(block.support, block.components.dim)
    return Intervals.of(low, high, support, block.components.family, NUMPY)


def stood_in(block: Block, y: Floats) -> Floats:
    """Where the family was a guess, replace a y that is too low for it."""
    if block.stand_in is None:
        return y
    support = SupportArrays.of(block.support, y.shape[-1])
    has_zero = (support.step[:, 0] > 0) | (support.atoms == 0).any(axis=(1, 2))
    too_low = (y <= block.components.family.lower_bound) & np.isfinite(y)
    return np.where(too_low, np.where(has_zero, 0.0, block.stand_in), y)


def nearest_possible(block: Block, y: Floats) -> Floats:
    """What a y that a guess excludes is scored from; any other y itself."""
    if not block.support:
        return stood_in(block, y)
    support = SupportArrays.of(block.support)
    return support.snap(stood_in(block, y)[..., None], NUMPY, support.inferred > 0)[..., 0]


def _log_stand_in(block: Block, y: Floats) -> Array:
    """What it costs that `y` needs one."""
    if block.stand_in is None:
        return 0.0
    y = np.where(np.isfinite(y), y, 1.0)
    return log_miss(stood_in(block, y) - y, block.components, NUMPY).sum(axis=-1)


@np.errstate(over="ignore")
def log_terms(block: Block, y: Floats) -> Floats:
    """log p_i + log f_i(y), for each live component."""
    y = stood_in(block, y)
    if block.support:
        return intervals(block, y, y).log_terms(block.components, NUMPY)
    return block.components.log_terms(y, NUMPY)


def log_prob(block: Block, y: Floats) -> Floats:
    """The log density, or log mass; -inf where no component can produce `y`, but for a guess."""
    any_value = bool(block.support or block.stand_in)
    possible = np.isfinite(y) & (any_value | (y > block.components.family.lower_bound))
    log_prob = NUMPY.logsumexp(log_terms(block, np.where(possible, y, 1.0)), axis=-1)
    return np.where(possible.all(axis=-1), log_prob + _log_stand_in(block, y), -np.inf)


@np.errstate(over="ignore")
def censored_log_prob(block: Block, ends: Floats) -> Floats:
    """The same for least and greatest values, shape `(m, n, d, 2)`."""
    low, high = ends[..., 0], ends[..., 1]
    observed = intervals(
        block, np.where(low == high, stood_in(block, low), low), stood_in(block, high)
    )
    log_prob = NUMPY.logsumexp(observed.log_terms(block.components, NUMPY), axis=-1)
    return log_prob + _log_stand_in(block, high)


def pdf(block: Block, y: Floats) -> Floats:
    """The density, or the mass: 0 for a value that even a guess excludes."""
    possible = stood_in(block, y) == y
    if block.support:
        possible &= is_possible(y, block.support)
    return np.exp(log_prob(block, y)) * possible.all(axis=-1)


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
