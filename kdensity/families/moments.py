"""The mean and the variance of a mixture, from those of its parts."""

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats, Ints, Namespace, normalised


def weighted_sum(weights: Array, values: Array, xp: Namespace, axis: int = -1) -> Array:
    """Σ weight × value, where a part of weight 0 may have any value, even NaN."""
    return xp.sum(weights * xp.where(weights > 0, values, 0.0), axis=axis)


def mixture_moments(
    weights: Array,
    means: Array,
    variances: Array,
    xp: Namespace,
    axis: int = -1,
) -> tuple[Array, Array]:
    """The mean and the variance, by the law of total variance.

    Args:
        weights: They sum to 1 along `axis`, and broadcast against the next two.
        axis: That of the parts, which the results lack.
    """
    mean = weighted_sum(weights, means, xp, axis)
    offsets = means - xp.expand_dims(mean, axis)
    return mean, weighted_sum(weights, variances + xp.square(offsets), xp, axis)


def grouped_moments(
    labels: Ints,
    groups: int,
    weights: Floats,
    means: Floats,
    variances: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Each group's weight `(n, groups)`, and its mean and deviation `(n, groups, d)`.

    Args:
        labels: Each part's group, broadcastable to `weights` of shape `(n, parts)`.
        means: Shape `(n, d, parts)`, as is `variances`.
    """
    found = []
    for group in range(groups):
        own = weights * (labels == group)
        moments = mixture_moments(normalised(own)[:, None], means, variances, NUMPY)
        found.append((own.sum(axis=1), *moments))
    weight, mean, variance = (np.stack(f, axis=1) for f in zip(*found, strict=True))
    return weight, mean, np.sqrt(variance)
