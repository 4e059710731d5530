"""The mean and the variance of a mixture, from those of its parts."""

from kdensity.arrays import Array, Namespace


def weighted_sum(weights: Array, values: Array, xp: Namespace, axis: int = -1) -> Array:
    """Σ weight × value, where a part of weight 0 may have any value, even NaN."""
    return xp.sum(weights * xp.where(weights > 0, values, 0.0), axis=axis)


def mixture_moments(
    weights: Array, means: Array, variances: Array, xp: Namespace, axis: int = -1
) -> tuple[Array, Array]:
    """The mean and the variance, by the law of total variance.

    Args:
        weights: They sum to 1 along `axis`, and broadcast against the next two.
        axis: That of the parts, which the results lack.
    """
    mean = weighted_sum(weights, means, xp, axis)
    offsets = means - xp.expand_dims(mean, axis)
    return mean, weighted_sum(weights, variances + xp.square(offsets), xp, axis)
