"""What lies past the last follow-up of right-censored targets: one wide tail.

The rows say how much mass lies past their greatest value, and nothing of where. Left
alone, training puts sharp modes there. So a component that lies mostly past the end
takes the width of the tail, and goes no further than its median.
"""

from typing import NamedTuple

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats, Namespace
from kdensity.families import Family
from kdensity.families.components import Components

_LATE_EVENTS = 0.2  # the share of the events whose hazard is taken to go on
# In ranges of the recorded values, where that hazard is next to none.
_LONGEST_WAIT = 3.0
_WIDTH = 0.6  # the tail's scale, over the distance from the end to its median
# Scales past the end, where next to nothing of a component is left before it.
_FURTHEST = 4.0


def remaining_time(values: Floats, is_open: Array, weights: Floats) -> float:
    """The mean wait for an event at the hazard of the last ones: exposure over events.

    Args:
        values: One target's times, shape `(n,)`.
        is_open: Which of them were censored on the right.
    """
    longest = _LONGEST_WAIT * float(np.ptp(values) or abs(values[0]) or 1)
    if is_open.all():
        return longest
    start = np.quantile(values[~is_open], 1 - _LATE_EVENTS)
    exposure = weights @ np.maximum(values - start, 0)
    late_events = weights @ (~is_open & (values >= start))
    return min(exposure / late_events, longest) or longest


class FollowUp(NamedTuple):
    """On the latent axis, each of shape `(d, 1)`.

    Attributes:
        end: The greatest value that any row reached.
        tail: The distance from there to the tail's median; 0 for a target with no open
            end.
    """

    end: Array
    tail: Array

    @classmethod
    def of(cls, ends: Floats, waits: Floats, family: Family) -> FollowUp:
        """From each target's greatest value, and its `remaining_time` or 0."""
        end = family.to_latent(ends[:, None], NUMPY)
        median = family.to_latent((ends + 2 * waits)[:, None], NUMPY)
        return cls(end, median - end)

    @property
    def reach(self) -> Array:
        """The log y below which a lognormal tail has half its mean."""
        return self.end + self.tail + (_WIDTH * self.tail) ** 2

    @property
    def only_end(self) -> float | None:
        """In NumPy, the `end` if there is one target and it is right-censored."""
        return self.end.item() if self.tail.size == 1 and self.tail.any() else None

    def tail_shares(self, components: Components, xp: Namespace) -> Array:
        """How far each component is the tail, shape `(..., d, k)`.

        That rises from 0 to 1 as its median goes from half a scale before the end to
        half past it.
        """
        shares = xp.clip((components.loc - self.end) / components.scale + 0.5, 0.0, 1.0)
        return xp.where(self.tail > 0, shares, 0.0)

    def with_wide_tail(self, components: Components, xp: Namespace) -> Components:
        """Give each component the tail's width, by its `tail_shares`.

        One beyond the tail's median is drawn back to it, and keeps the share of its
        mass that lies past the end.
        """
        tail = xp.where(self.tail > 0, self.tail, 1.0)
        offset = components.loc - self.end
        share = self.tail_shares(components, xp)
        log_ratio = xp.log(_WIDTH * tail / components.scale)
        scale = components.scale * xp.exp(share * log_ratio)
        scale = scale / xp.clip(offset / tail, 1.0, _FURTHEST * _WIDTH)
        loc = self.end + xp.minimum(offset, tail)
        return components.replace(
            loc=xp.where(share > 0, loc, components.loc),
            scale=xp.where(share > 0, scale, components.scale),
        )
