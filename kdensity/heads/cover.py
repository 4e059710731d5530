"""Cover for the outlier that training has not seen.

Normal tails are so thin that one outlier can cost thousands of nats. So at inference a
mixture keeps a few thousandths of its weight on components far wider than the rest.
There are two ways to get one: keep one that training has made wide, or add one.
"""

import math

import numpy as np

from kdensity.arrays import NUMPY, Array, Bools, Floats, Namespace
from kdensity.families import NORMAL
from kdensity.families.components import SAFE_THRESHOLD, Components, is_heaviest

WIDE = 3.0  # times the other scales: from here on, a component carries a tail
_WIDE_KERNEL = 4.0  # gaps between centres: only outliers pull a kernel this wide
_LOG_KEPT_WEIGHT = math.log(1.5 * SAFE_THRESHOLD)  # which pruning keeps
_LOG_MOST_LIFT = math.log(50)  # so that a dead component stays dead

_ADDED_WIDTH = 5.0  # from 4 to 7 score alike
_LOG_ADDED_WEIGHT = math.log(2 * SAFE_THRESHOLD)  # at most: too light to be a branch

# The estimator adds several components, none of which may add much variance.
POOLED_WIDTHS = np.array([_ADDED_WIDTH, 40.0, 400.0])
_MOST_ADDED_VARIANCE = 0.02  # as a share of the mixture's
_WIDEST_LOG_SCALE = 3.0  # a wider lognormal would set the mean


def cover_components(
    components: Components,
    rows: Array,
    refitted: Array,
    xp: Namespace,
) -> Components:
    """Keep a head's wide components, and turn its lightest into a wide copy.

    Args:
        rows: The number of training rows; with 0, the components stay as they are.
        refitted: Whether they are a few experts. Those leave more uncovered, so their
            copy has the greatest weight, and is wide beside the whole mixture.
    """
    if components.family.name != NORMAL.name:  # the others have heavy tails
        return components
    log_scale = xp.mean(xp.log(components.scale), axis=-2, keepdims=True)
    log_ratio = log_scale[..., 0, :] - components.average(log_scale, xp)
    lift = xp.minimum(2 * (log_ratio - math.log(WIDE)), _LOG_MOST_LIFT)
    lifted = _lifted(components.log_weights, xp.where(rows > 0, lift, 0.0), xp)
    components = components.replace(log_weights=lifted)

    # A new row lies beyond all of n earlier ones about once in n times.
    log_weight = xp.minimum(-xp.log(xp.maximum(rows, 1.0)), _LOG_ADDED_WEIGHT)
    log_weight = xp.where(rows > 0, log_weight, -math.inf)
    log_weight = xp.where(refitted, _LOG_ADDED_WEIGHT, log_weight)
    scale = xp.where(refitted, components.deviation(xp), components.scale)
    wide = components.replace(scale=scale).widen(_ADDED_WIDTH)
    return _with_copy(components, wide, log_weight, xp)


def cover_kernels(log_weights: Array, variances: Array, xp: Namespace) -> Array:
    """The log weights, with the heaviest of the wide kernels kept.

    Args:
        log_weights: Shape `(..., K)`.
        variances: Of the same shape, in squared gaps between the centres.
    """
    wide = variances > _WIDE_KERNEL**2
    heaviest = is_heaviest(xp.where(wide, log_weights, -math.inf), xp)
    lift = xp.where(xp.logical_and(wide, heaviest), math.inf, xp.zeros_like(variances))
    return xp.log_softmax(_lifted(log_weights, lift, xp))


def cover_for_pool(pooled: Components) -> Components:
    """The normals to add to an ensemble's mixtures, which move no quantile in use."""
    centre = pooled.average(pooled.loc, NUMPY)[..., None]
    spread = pooled.deviation(NUMPY)
    scale, log_growth = spread * POOLED_WIDTHS, 0.0
    if pooled.family.is_logarithmic:
        scale = np.minimum(scale, _WIDEST_LOG_SCALE)
        log_growth = 2 * scale**2  # a lognormal's variance grows this much faster
    weights = _MOST_ADDED_VARIANCE * np.minimum(spread / scale, 1) ** 2
    log_weights = (np.log(weights) - log_growth).min(axis=-2)
    log_weights = np.minimum(log_weights, np.log(SAFE_THRESHOLD))
    return Components(NORMAL, log_weights, np.broadcast_to(centre, scale.shape), scale)


def read_cover_marks(weights: Floats, loc: Floats) -> Bools:
    """Which components of a head's output are wide copies, shape `(n, k)`.

    The mark of one is that it has the heaviest component's location to the last bit.

    Args:
        loc: Shape `(n, k, d)`.
    """
    heaviest = np.arange(len(weights)), weights.argmax(axis=1)
    marked = (loc == loc[heaviest][:, None]).all(axis=-1)
    marked[heaviest] = False
    return marked & (weights < 2 * math.exp(_LOG_ADDED_WEIGHT))


def widest_scale(weights: Floats, scale: Floats) -> Floats:
    """The greatest among each row's live components, which is that of its tails.

    Args:
        scale: Shape `(n, k, d)`. Several targets count by their geometric mean.
    """
    sizes = np.exp(np.log(scale).mean(axis=-1))
    return np.where(weights > 0, sizes, 0).max(axis=-1)


def _lifted(log_weights: Array, lift: Array, xp: Namespace) -> Array:
    """Raised by `lift`, but no further than it takes to outlive pruning."""
    return xp.maximum(log_weights, xp.minimum(log_weights + lift, _LOG_KEPT_WEIGHT))


def _with_copy(
    components: Components,
    wide: Components,
    log_weight: Array,
    xp: Namespace,
) -> Components:
    """Where the lightest is lighter than this, put the heaviest of `wide` there."""
    log_weights = components.log_weights
    heaviest = xp.expand_dims(is_heaviest(log_weights, xp), -2)
    spare = xp.logical_and(is_heaviest(-log_weights, xp), log_weights < log_weight)
    changed = {"log_weights": xp.log_softmax(xp.where(spare, log_weight, log_weights))}
    for name, values in wide.arrays().items():
        if name not in changed:
            copy = xp.sum(xp.where(heaviest, values, 0.0), axis=-1, keepdims=True)
            own = getattr(components, name)
            changed[name] = xp.where(xp.expand_dims(spare, -2), copy, own)
    return components.replace(**changed)
