"""Weighted regressions, one for each expert, that share a trend.

Expert k has the coefficients β + δ_k. Both have normal priors, whose variances the
evidence sets, as in MacKay, "Bayesian Interpolation" (1992). So parallel experts pay
for one trend, and an expert bends only as far as its rows show.
"""

from typing import NamedTuple

import numpy as np

from kdensity.arrays import Floats
from kdensity.experts.basis import Features

_VARIANCES = (1e-12, 1e12)  # the least and the greatest
_INERTIA = 1e-3  # keeps a variance as it is where the rows say nothing of it


class Regression(NamedTuple):
    """The posterior. Any leading axes hold separate problems, such as several targets.

    Attributes:
        coefficients: Shape `(..., experts, features)`.
        variances: The prior to use next, for β and for the δ: shape
            `(..., 2, features)`.
        cost: What the coefficients take from the log evidence, over all problems.
        freedom: The effective number of coefficients, shape `(...)`.
    """

    coefficients: Floats
    variances: Floats
    cost: float
    freedom: Floats


def regress(
    features: Features,
    targets: Floats,
    precisions: Floats,
    variances: Floats,
) -> Regression:
    """Solve for the δ given β, and then for β. The curves share one prior variance.

    Args:
        targets: Broadcastable to `precisions`.
        precisions: The weight of each row for each expert, shape `(..., experts, n)`.
        variances: As in `Regression`.
    """
    x = features.values
    identity = np.eye(len(features.values))
    shared_prior = 1 / variances[..., :1, :, None]
    own_prior = 1 / variances[..., 1:, :, None]
    # A generator holds one expert's weighted features at a time.
    weighted = (root[..., None, :] * x for root in np.sqrt(precisions))
    grams = np.array([each @ each.mT for each in weighted])
    own_precision = grams + identity * own_prior
    own_covariance = np.linalg.inv(own_precision)
    alone = own_covariance @ ((precisions * targets) @ x.T)[..., None]  # δ, if β were 0
    yields = own_covariance @ grams  # how far δ falls as β rises

    total_yield = yields.sum(-3, keepdims=True)
    shared_precision = identity * shared_prior + own_prior * total_yield
    shared_covariance = np.linalg.inv(shared_precision)
    shared = shared_covariance @ (own_prior * alone.sum(-3, keepdims=True))
    own = alone - yields @ shared

    # From here on, each array has a line for β, and one for the sum over the δ.
    from_shared = (yields @ shared_covariance * yields).sum(-1)
    own_left = own_covariance.diagonal(0, -2, -1) + from_shared
    variance_left = _stack(shared_covariance.diagonal(0, -2, -1), own_left)
    squares = _stack(shared[..., 0] ** 2, own[..., 0] ** 2)
    counts = np.array([[1], [precisions.shape[-2]]])
    freedom = np.maximum(counts - variance_left / variances, 0)
    log_volume = sum(
        np.linalg.slogdet(each)[1].sum() for each in (shared_precision, own_precision)
    )
    cost = 0.5 * (log_volume + (squares / variances + counts * np.log(variances)).sum())

    together = identity + np.outer(features.is_curve, features.is_curve) > 0
    pooled_squares = squares @ together + _INERTIA * variances
    updated = pooled_squares / (freedom @ together + _INERTIA)
    coefficients = (shared + own)[..., 0]
    return Regression(
        coefficients,
        updated.clip(*_VARIANCES),
        cost,
        freedom.sum(axis=(-2, -1)),
    )


def _stack(shared: Floats, own: Floats) -> Floats:
    return np.concatenate([shared, own.sum(axis=-2, keepdims=True)], axis=-2)
