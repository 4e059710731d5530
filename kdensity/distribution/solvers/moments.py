"""Means and covariances of y, which heavy tails can leave undefined."""

import operator

import numpy as np

from kdensity.arrays import NUMPY, Floats, Ints
from kdensity.distribution.batch import Block, scale_matrices
from kdensity.support.moments import (
    MOST_CELLS,
    SMOOTH_STEPS,
    Interior,
    interior_moments,
    total_moments,
)
from kdensity.support.support import SupportArrays

_CELL_COUNTS = np.array([0, 8, 16, 32, 64, MOST_CELLS])
_TAIL = 1e-10  # of a component: the cells that are summed reach this far, if they can


def mean(block: Block) -> Floats:
    """Shape `(n, d)`; NaN where there is none."""
    if not block.support:
        return block.components.mean(NUMPY)
    return block.components.average(component_moments(block)[0], NUMPY)


def covariance(block: Block) -> Floats:
    """Shape `(n, d, d)`; NaN where there is no mean, and inf for an infinite variance."""
    components = block.components
    if block.support:
        means, variances = (each.swapaxes(-1, -2) for each in component_moments(block))
        own = np.where(np.eye(components.dim, dtype=bool), variances[..., None], 0.0)
    else:
        means = components.means(NUMPY).swapaxes(-1, -2)
        family = components.family.map(lambda values: values[..., None, None])
        own = family.covariance(scale_matrices(components), _outer(means))
    weights = np.exp(components.log_weights)[..., None]
    offsets = means - (weights * means).sum(axis=-2, keepdims=True)
    return (weights[..., None] * (own + _outer(offsets))).sum(axis=-3)


def component_moments(block: Block) -> tuple[Floats, Floats]:
    """Each component's mean and variance, shape `(n, d, k)`."""
    components = block.components
    if block.support:
        with np.errstate(invalid="ignore"):
            support = SupportArrays.of(block.support)
            return total_moments(components, between_bounds(block), support, NUMPY)
    means, family = components.means(NUMPY), components.family.map(lambda v: v[..., None, :])
    variances = scale_matrices(components).diagonal(0, -2, -1).swapaxes(-1, -2)
    return means, family.covariance(variances, means**2)


@np.errstate(invalid="ignore", over="ignore")
def between_bounds(block: Block) -> Interior:
    """Each component's `Interior`, shape `(n, d, k)`, with no more cells than it needs."""
    loc, scale = block.components.loc, block.components.scale
    family = block.components.family.map(lambda v: np.broadcast_to(v[..., None, :], loc.shape))
    support = SupportArrays.of(block.support)
    peak = family.peak(loc, scale**2)
    sharp = scale * np.exp(family.log_jacobian(peak)) < SMOOTH_STEPS * support.step
    reach = family.from_latent(loc - family.quantile(_TAIL) * scale, NUMPY)
    needed = 2 * (reach - family.from_latent(peak, NUMPY)) / np.maximum(support.step, 1e-300) + 2
    counts = sharp * _CELL_COUNTS[_CELL_COUNTS.searchsorted(np.fmin(needed, MOST_CELLS))]
    result = np.empty((len(Interior._fields), *loc.shape))
    for count in np.unique(counts).tolist():
        some = counts == count
        own = SupportArrays._make([*(each[np.nonzero(some)[1], 0] for each in support[:4]), None])
        part = family.map(operator.itemgetter(some))
        result[:, some] = interior_moments(part, loc[some], scale[some], own, count, NUMPY)
    return Interior(*result)


def _outer(vectors: Floats) -> Floats:
    return vectors[..., :, None] * vectors[..., None, :]


def grouped_moments(
    labels: Ints, groups: int, weights: Floats, means: Floats, variances: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each group's weight `(n, groups)`, and its mean and deviation `(n, groups, d)`.

    Args:
        labels: Each part's group, broadcastable to `weights` of shape `(n, parts)`.
        means: Shape `(n, d, parts)`, as is `variances`.
    """
    found = []
    for group in range(groups):
        own = weights * (labels == group)
        shares = (own / np.maximum(own.sum(axis=1, keepdims=True), 1e-300))[:, None]
        mean = (shares * np.where(shares > 0, means, 0)).sum(axis=-1)
        squares = np.where(shares > 0, variances + (means - mean[..., None]) ** 2, 0)
        found.append((own.sum(axis=1), mean, np.sqrt((shares * squares).sum(axis=-1))))
    weight, mean, std = (np.stack(each, axis=1) for each in zip(*found, strict=True))
    return weight, mean, std
