"""Means and covariances of y, which heavy tails can leave undefined."""

import numpy as np

from kdensity.core.arrays import NUMPY, Floats
from kdensity.core.components import Components
from kdensity.distribution.batch import scale_matrices


def moments(components: Components, weights: Floats) -> tuple[Floats, Floats]:
    """The mean `(p, d)` and covariance `(p, d, d)` under `weights` of shape `(p, k)`.

    A mean that does not exist is NaN, as is its covariance; an infinite variance is inf.
    """
    means = components.means(NUMPY).swapaxes(-1, -2)
    family = components.family.map(lambda values: values[..., None, None])
    own = family.covariance(scale_matrices(components), outer(means))
    counted = weights[..., None] > 0
    mean = (weights[..., None] * np.where(counted, means, 0)).sum(axis=-2)
    spread = np.where(counted[..., None], own + outer(means - mean[..., None, :]), 0)
    return mean, (weights[..., None, None] * spread).sum(axis=-3)


def outer(vectors: Floats) -> Floats:
    """v vᵀ along the last axis."""
    return vectors[..., :, None] * vectors[..., None, :]


def deviations(covariance: Floats) -> Floats:
    """The standard deviations in covariance matrices."""
    return np.sqrt(covariance.diagonal(0, -2, -1))
