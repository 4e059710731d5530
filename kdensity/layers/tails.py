"""Cover for the outlier that training has not seen, under `prior="auto"`.

Normal tails are so thin that one outlier can cost thousands of nats. The steps
here act at inference. Among the training rows they move a few thousandths of the probability.
"""

import dataclasses
import math

from kdensity.arrays import Array
from kdensity.families import NORMAL
from kdensity.families.components import SAFE_THRESHOLD, Components, is_heaviest
from kdensity.layers.keras_compat import ops


@dataclasses.dataclass(frozen=True)
class Tails:
    """The constants of these steps.

    Attributes:
        most_spare: The greatest weight of a spare component: too light to be a branch.
        spare_width: Its scale over the heaviest component's. From 4 to 7 score alike.
        lifted: The weight that a wide component is lifted to, which pruning keeps.
        wide_from: Times the typical scale: from here on, a component carries a tail.
        most_lift: The greatest factor on a weight, so that a dead component stays dead.
        wide_kernel: In gaps between centres: only outliers pull a kernel this wide.
    """

    most_spare: float = 2 * SAFE_THRESHOLD
    spare_width: float = 5.0
    lifted: float = 1.5 * SAFE_THRESHOLD
    wide_from: float = 3.0
    most_lift: float = 50.0
    wide_kernel: float = 4.0


_TAILS = Tails()


def with_tails(components: Components, rows: Array, refitted: Array) -> Components:
    """After training on this many `rows`; with 0, the components stay as they are.

    A few `refitted` experts leave more uncovered than many trained components do. So their
    spare has the greatest weight, and is wide beside the whole mixture.
    """
    if components.family.name != NORMAL.name:  # the others have heavy tails of their own
        return components
    trained = rows > 0
    most = math.log(_TAILS.most_spare)
    log_weight = ops.where(trained, ops.minimum(-ops.log(ops.maximum(rows, 1.0)), most), -math.inf)
    lifted = ops.where(trained, _lifted(components), components.log_weights)
    log_weight = ops.where(refitted, most, log_weight)
    components = _with_spare(components.reweigh(lifted), log_weight, refitted)
    return components.reweigh(ops.log_softmax(components.log_weights))


def with_doubt(components: Components, least: Array) -> Components:
    """A scale falls below the `least` that an expert had only far from its rows. So it rises again.

    Args:
        least: Shape `(d, k)`; 0 for a component that is no expert.
    """
    scale = components.scale
    return dataclasses.replace(components, scale=ops.maximum(scale, least * (least / scale)))


def with_wide_kernel(log_weights: Array, variances: Array) -> Array:
    """Raise the weight of the heaviest kernel that training has made wide, to cover outliers.

    Args:
        log_weights: Shape `(..., K)`.
        variances: Of the same shape, in squared gaps between the centres.
    """
    wide = variances > _TAILS.wide_kernel**2
    carrier = ops.logical_and(wide, is_heaviest(ops.where(wide, log_weights, -math.inf), ops))
    lifted = ops.maximum(log_weights, math.log(_TAILS.lifted))
    return ops.log_softmax(ops.where(carrier, lifted, log_weights))


def _with_spare(components: Components, log_weight: Array, spans: Array) -> Components:
    """Make the lightest component, if it is lighter than this, a wide copy of the heaviest.

    A new row lies beyond all of n earlier ones about once in n times.

    Args:
        spans: Whether the mixture's deviation takes the place of the heaviest's scale.
    """
    log_weights = components.log_weights
    heaviest = ops.expand_dims(is_heaviest(log_weights, ops), -2)
    spare = ops.logical_and(is_heaviest(-log_weights, ops), log_weights < log_weight)
    scale = ops.where(spans, components.deviation(ops), components.scale)
    wide = dataclasses.replace(components, scale=scale).widen(_TAILS.spare_width).arrays()
    changed = {"log_weights": ops.where(spare, log_weight, log_weights)}
    for name in wide.keys() - changed.keys():
        copy = ops.sum(ops.where(heaviest, wide[name], 0.0), axis=-1, keepdims=True)
        changed[name] = ops.where(ops.expand_dims(spare, -2), copy, getattr(components, name))
    return dataclasses.replace(components, **changed)


def _lifted(components: Components) -> Array:
    """The log weights, raised by its variance for a light component that is far wider than most.

    Training keeps such a component for outliers, at a weight that pruning would drop.
    """
    log_weights, log_scale = components.log_weights, ops.mean(ops.log(components.scale), axis=-2)
    typical = ops.sum(ops.exp(log_weights) * log_scale, axis=-1, keepdims=True)
    lift = 2 * (log_scale - typical - math.log(_TAILS.wide_from))
    lifted = log_weights + ops.minimum(lift, math.log(_TAILS.most_lift))
    return ops.maximum(log_weights, ops.minimum(lifted, math.log(_TAILS.lifted)))
