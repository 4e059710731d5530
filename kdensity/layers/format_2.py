"""Opening a head that was saved in format 2, or in format 1.

The means of a lognormal one have to be bounded. Those files do not hold the greatest
target, and a ceiling that is guessed too low would move their cdf. So the guess is kept
as an extent with no least value, which sets no ceiling until training goes on.
Meanwhile only the far tail gives way.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from kdensity.arrays import TINY, Array, Floats
from kdensity.families.components import Components, lower_indices
from kdensity.heads.ceiling import ENDLESS, under_ceiling
from kdensity.heads.scaling import Scaling
from kdensity.layers.keras_compat import ops
from kdensity.layers.state import State
from kdensity.support.support import Support, SupportArrays, Supports

# Above the median: a high target, for a head with too few starts to show one.
_HIGH_UNITS = 1.5
# The greatest target over a high one, and the cap over that.
_GREATEST, _CAP = 10.0, 3.0
_MOST_MOVED = 0.002  # of a row's probability
# Part of format 2: a weight, and a distance from the median.
_LIGHT, _LIGHT_UNITS = 1e-3, 4.0


def complete_state(head: Any, loaded: set[str]) -> None:
    """Set the variables of a `MixtureHead` that are not among those `loaded`."""
    state = head.state
    missing = set(state.names) - loaded
    if "tracks" in missing:
        for name in "tracks", "least_scale":
            state[name] = head.form.per_component[name]
    if "extent" in missing:
        trained = "steps" in state.names and bool(state.numpy("steps"))
        scaling = head.adaptation.numpy()
        state["extent"] = guessed_extent(scaling, head.supports(), trained)
    if "rows" in state.names and not state.numpy("rows"):  # saved before any training
        state["rows"] = float(head.stated_rows or 0)


def bound_means(
    components: Components,
    support: SupportArrays,
    state: State,
) -> tuple[Components, SupportArrays]:
    """While a lognormal head's extent is a guess, let its far tail give way."""
    if "extent" not in state.names:
        return components, support
    extent = state["extent"]
    return without_absurd_means(components, extent), capped(support, extent)


def guessed_extent(
    scaling: Scaling,
    supports: Supports | None,
    trained: bool,
) -> Floats:
    """Shape `(2, d, 1)`.

    The starts lie at the targets' quantiles, so the last is a high one.

    Args:
        trained: Whether the head has trained with a prior.
    """
    dim = len(scaling.unit)
    high = np.c_[scaling.start, scaling.center + _HIGH_UNITS * scaling.unit].max(axis=1)
    atoms = [max([TINY, *each.atoms]) for each in supports or [Support()]]
    greatest = np.maximum(high + math.log(_GREATEST), np.log(atoms))
    # This scaling means that the head saw no target.
    if (scaling.unit == 1).all() and np.allclose(scaling.center, 0, atol=1e-6):
        greatest[:] = ENDLESS - 1 if trained else -ENDLESS
    return np.stack([np.full(dim, ENDLESS), greatest])[..., None]


def _guessed_greatest(extent: Array) -> Array:
    """`ENDLESS` for an extent that is real, or empty."""
    guessed = ops.logical_and(extent[0] > extent[1], extent[1] > -ENDLESS)
    return ops.where(guessed, extent[1], ENDLESS)


def _mixed(chosen: Array, new: dict[str, Array], components: Components) -> Components:
    """With the `new` parameters for the `chosen` components, of shape `(..., k)`."""
    chosen = ops.expand_dims(chosen, -2)
    old = components.arrays()
    names = old.keys() & {"loc", "scale", "lower"}
    return dataclasses.replace(
        components,
        **{n: ops.where(chosen, new[n], old[n]) for n in names},
    )


def as_saved(
    components: Components,
    scaling: Scaling,
    rows: Array,
    state: State,
) -> Components:
    """In format 2, a trained prior keeps light lognormal components near the data."""
    if "extent" not in state.names:
        return components
    extent = state["extent"]
    applies = ops.logical_and(rows > 0, ops.any(_guessed_greatest(extent) < ENDLESS))
    light = ops.logical_and(applies, components.log_weights < math.log(_LIGHT))
    center = scaling.center
    unit = scaling.unit
    reach = _LIGHT_UNITS * scaling.unit
    new = {
        "loc": ops.minimum(ops.maximum(components.loc, center - reach), center + reach),
        "scale": ops.minimum(components.scale, unit),
    }
    if components.lower is not None:
        unit = ops.take(unit, lower_indices(components.dim)[0], axis=0)
        new["lower"] = ops.minimum(ops.maximum(components.lower, -unit), unit)
    return _mixed(light, new, components)


def without_absurd_means(components: Components, extent: Array) -> Components:
    """Put a ceiling on light components that add over a high target to the mean."""
    greatest = _guessed_greatest(extent)
    weights = ops.exp(components.log_weights)
    log_means = components.loc + components.latent_variances(ops) / 2
    excess = ops.max(log_means - greatest, axis=-2) + math.log(_GREATEST)
    absurd = ops.logical_and(
        excess + components.log_weights > 0,
        weights <= _MOST_MOVED,
    )
    moved = ops.sum(ops.where(absurd, weights, 0.0), axis=-1, keepdims=True)
    new = under_ceiling(
        components,
        ops.stack([greatest - ENDLESS, greatest]),
        ops,
    ).arrays()
    return _mixed(ops.logical_and(absurd, moved <= _MOST_MOVED), new, components)


def capped(support: SupportArrays, extent: Array) -> SupportArrays:
    """With a cap, as a guess, which leaves the cdf below it as it was.

    Components that sit on zeros are too heavy to narrow, and can be of any width.
    """
    upper, step, inferred = (
        ops.array(each, dtype=extent.dtype) for each in support[1:4]
    )
    cap = _CAP * ops.exp(_guessed_greatest(extent))
    unit = ops.where(step > 0, step, 1.0)
    cap = ops.where(step > 0, ops.ceil(cap / unit) * unit, cap)
    cap = ops.where(upper < math.inf, upper, cap)
    return support._replace(upper=cap, inferred=ops.where(cap < upper, 1.0, inferred))
