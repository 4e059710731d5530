"""How far beyond its training targets a head may put its components."""

import numpy as np

from kdensity.arrays import Array
from kdensity.families import Family
from kdensity.families.components import Components
from kdensity.heads.ceiling import empty_extent, under_ceiling
from kdensity.heads.follow_up import FollowUp
from kdensity.heads.working_targets import WorkingTargets
from kdensity.layers.keras_compat import ops
from kdensity.layers.state import State


class Extent:
    """A head's `FollowUp`, and a lognormal one's least and greatest log y.

    Attributes:
        censored: Whether `adapt` saw an open end. If not, a training step needs no
            code for one.
    """

    def __init__(self, state: State, dim: int, family: Family) -> None:
        self._state = state
        self._family = family
        self.censored = False
        state.add(**dict.fromkeys(FollowUp._fields, np.zeros((dim, 1))))
        if family.is_logarithmic:
            state.add(extent=empty_extent(dim))

    @property
    def follow_up(self) -> float | None:
        """For one right-censored target, the greatest latent value that was seen."""
        return FollowUp._make(map(self._state.numpy, FollowUp._fields)).only_end

    def adapt(self, working: WorkingTargets) -> None:
        """Take both from the training targets."""
        self.censored = bool(working.follow_up.tail.any())
        self._state.update(**working.follow_up._asdict())
        if self._family.is_logarithmic:
            self._state["extent"] = working.extent(self._family)

    def observe(self, y: Array, weights: Array) -> None:
        """Stretch over a batch, so that the ceiling is above all that training saw."""
        if not self._family.is_logarithmic:
            return
        latent = ops.transpose(self._family.to_latent(y, ops))
        counted = ops.logical_and(ops.isfinite(latent), weights > 0)
        self._state["extent"] = stretched(self._state["extent"], latent, counted)

    def with_wide_tail(self, components: Components, training: bool) -> Components:
        """As for `FollowUp`."""
        if training and not self.censored:
            return components
        follow_up = FollowUp._make(self._state[name] for name in FollowUp._fields)
        return follow_up.with_wide_tail(components, ops)

    def under_ceiling(self, components: Components) -> Components:
        """As for the function of this name."""
        if not self._family.is_logarithmic:
            return components
        return under_ceiling(components, self._state["extent"], ops)


def stretched(ends: Array, values: Array, counted: Array) -> Array:
    """The least and the greatest `ends`, `(2, d, 1)`, moved out over some `values`.

    Args:
        values: Shape `(d, n)`, of which only those that are `counted` matter.
    """
    least, greatest = ops.unstack(ends)
    low = ops.min(ops.where(counted, values, least), axis=1, keepdims=True)
    high = ops.max(ops.where(counted, values, greatest), axis=1, keepdims=True)
    return ops.stack([ops.minimum(low, least), ops.maximum(high, greatest)])
