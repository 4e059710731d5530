"""How far beyond its training targets a head may put its components."""

import numpy as np

from kdensity.arrays import Array
from kdensity.families import Family
from kdensity.families.components import Components
from kdensity.heads.ceiling import empty_extent, under_ceiling
from kdensity.heads.follow_up import FollowUp
from kdensity.heads.scaling import Scaling
from kdensity.heads.working_targets import WorkingTargets
from kdensity.layers import format_2
from kdensity.layers.keras_compat import ops
from kdensity.layers.state import State
from kdensity.support.support import SupportArrays


class Reach:
    """A head's `FollowUp`, and a lognormal one's extent, kept in its state.

    Attributes:
        censored: Whether `adapt` saw an open end. If not, a training step needs no code for one.
    """

    def __init__(self, state: State, dim: int, family: Family) -> None:
        self._state, self._family, self.censored = state, family, False
        self._has_ceiling = bool(family.jacobian_slope)
        state.add(**dict.fromkeys(FollowUp._fields, np.zeros((dim, 1))))
        if self._has_ceiling:
            state.add(extent=empty_extent(dim))

    @property
    def follow_up(self) -> float | None:
        """For one right-censored target, the latent value past which nothing was seen."""
        return FollowUp(*map(self._state.numpy, FollowUp._fields)).only_end

    def adapt(self, working: WorkingTargets) -> None:
        """Take both from the training targets."""
        self.censored = bool(working.follow_up.tail.any())
        self._state.update(**working.follow_up._asdict())
        if self._has_ceiling:
            self._state["extent"] = working.extent(self._family)

    def observe(self, y: Array, weights: Array) -> None:
        """Stretch the extent over a batch, so that the ceiling is above all that training saw."""
        if not self._has_ceiling:
            return
        latent, extent = self._family.to_latent(y, ops), self._state["extent"]
        counted = ops.isfinite(latent)
        if weights is not None:
            counted = ops.logical_and(counted, ops.expand_dims(weights, -1) > 0)
        rows = tuple(range(len(latent.shape) - 1))
        least = ops.min(ops.where(counted, latent, extent[0, :, 0]), axis=rows)
        greatest = ops.max(ops.where(counted, latent, extent[1, :, 0]), axis=rows)
        ends = ops.minimum(least[:, None], extent[0]), ops.maximum(greatest[:, None], extent[1])
        self._state["extent"] = ops.stack(ends)

    def with_wide_tail(self, components: Components, training: bool) -> Components:
        """As for `FollowUp`."""
        if training and not self.censored:
            return components
        follow_up = FollowUp(*(self._state[name] for name in FollowUp._fields))
        return follow_up.with_wide_tail(components, ops)

    def as_saved(self, components: Components, scaling: Scaling) -> Components:
        """As for the function of this name."""
        if not self._has_ceiling:
            return components
        return format_2.as_saved(components, scaling, self._state["rows"], self._state["extent"])

    def under_ceiling(self, components: Components, training: bool) -> Components:
        """As for the function of this name."""
        if not self._has_ceiling:
            return components
        if not training:
            components = format_2.without_absurd_means(components, self._state["extent"])
        return under_ceiling(components, self._state["extent"], ops)

    def capped(self, support: SupportArrays, training: bool) -> SupportArrays:
        """The support that the output carries, which has a cap while the extent is a guess."""
        if training or not self._has_ceiling:
            return support
        return format_2.capped(support, self._state["extent"])
