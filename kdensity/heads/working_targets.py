"""Plain numbers that stand for recorded targets, where a start or a unit is needed."""

from typing import Any, NamedTuple

import numpy as np

from kdensity.arrays import NUMPY, Bools, Floats
from kdensity.checks import refuse_rows
from kdensity.families import NORMAL, Family
from kdensity.families.components import NO_ODDS
from kdensity.heads.follow_up import FollowUp, remaining_time
from kdensity.heads.scaling import Scaling
from kdensity.support.intervals import Intervals, require_independent, typical_value
from kdensity.support.support import Support, SupportArrays, Supports, as_supports
from kdensity.support.targets import Targets

# Narrow enough for a component to put all its mass on one multiple.
_FLOOR_IN_STEPS = 0.05


def resolve_support(
    support: Any,
    targets: Targets,
    family: Family,
    full: bool,
) -> Supports | None:
    """The stated supports, or under `"auto"` those of the exact rows, if any."""
    dim = targets.values.shape[1]
    if not (isinstance(support, str) and support == "auto"):
        if supports := as_supports(support, dim):
            require_independent(family, dim, full)
        return supports
    if dim > 1 and (full or not family.independent):
        return None
    columns = zip(targets.values.T, targets.high.T, strict=True)
    return as_supports(
        [_infer(low, high, targets.weights) for low, high in columns],
        dim,
    )


def _infer(low: Floats, high: Floats, weights: Floats) -> Support | None:
    """That of the exact rows, less what the ends of the censored ones contradict."""
    exact = low == high
    if not exact.any():
        return None
    guess = Support.infer(low[exact], weights[exact])
    ends = np.r_[low[~exact], high[~exact]]
    ends = ends[np.isfinite(ends)]
    least, most = guess.bounds
    if not len(ends):
        return guess
    step = guess.step and Support.infer(np.r_[low[exact], ends]).step
    # Times are modelled by their log, so a few of exactly zero need a place of their
    # own.
    starts_at_zero = low[exact].min() == 0 and ends.min() >= 0
    zero = [0] if starts_at_zero and not step else []
    return Support(
        guess.lower if ends.min() >= least else None,
        guess.upper if ends.max() <= most else None,
        step,
        [*guess.atoms, *zero],
        inferred=True,
    )


class WorkingTargets(NamedTuple):
    """One value for each row and target.

    Attributes:
        values: Shape `(n, d)`. Where not `known`, a value from another row; after an
            open end, a likely one.
        known: False for a target that is missing or on an atom.
        weights: Shape `(n,)`; 0 for a row with no known target.
        on_atoms: Whether each row is on each atom, shape `(n, d·a)`.
        atom_odds: The log odds of each atom over all rows, shape `(d·a, 1)`.
        steps: The step of each target's support, shape `(d,)`; 0 for none.
        follow_up: Where the values of right-censored targets end.
    """

    values: Floats
    known: Bools
    weights: Floats
    on_atoms: Bools
    atom_odds: Floats
    steps: Floats
    follow_up: FollowUp

    @classmethod
    def of(
        cls,
        targets: Targets,
        supports: Supports | None,
        family: Family,
    ) -> WorkingTargets:
        """Refuses the rows that the support or the family rules out."""
        low = targets.values
        high = targets.high
        weights = targets.weights
        arrays = SupportArrays.of(supports, low.shape[1])
        intervals = Intervals.of(low, high, arrays, family, NUMPY)
        on_atom = (intervals.hits[..., 0] > 0) & (low == high)[..., None]
        allows_atom = intervals.hits[..., 0].any(axis=-1)
        impossible = (intervals.width[..., 0] < 0) & ~allows_atom
        if supports:
            outside = impossible & ~arrays.allows(
                typical_value(low, high, NORMAL, NUMPY)
            )
            cure = "Widen the support, or use support='auto'."
            refuse_rows(outside, f"y holds values that {list(supports)} excludes", cure)
        problem = (
            f"family={family.name!r} needs positive targets, but y is zero or less"
        )
        cure = (
            "Drop them, use another family, or make 0 an atom: "
            "support=kd.Support(atoms=[0])."
        )
        refuse_rows(impossible, problem, cure)

        values = typical_value(low, high, family, NUMPY)
        steps = arrays.step[:, 0]
        # A count of zero has no log.
        values = np.where(values <= family.lower_bound, steps / 4, values)
        known = (values > family.lower_bound) & ~on_atom.any(axis=-1)
        for column, own in zip(values.T, known.T, strict=True):
            column[~own] = np.resize(column[own] if own.any() else 1.0, (~own).sum())
        is_open = known & np.isinf(high)
        waits = np.zeros(len(steps))
        for target in np.flatnonzero(is_open.any(axis=0)):
            own = known[:, target]
            times = values[own, target]
            are_open = is_open[own, target]
            waits[target] = remaining_time(times, are_open, weights[own])
        reached = np.where(known & np.isfinite(high), high, values).max(axis=0)
        follow_up = FollowUp.of(reached, waits, family)
        values = values + is_open * waits
        on_each = np.einsum("n,nda->da", weights, on_atom) / weights.mean()
        off_atoms = weights @ known / weights.mean()
        odds = np.log((on_each + 0.5) / (off_atoms[:, None] + 0.5))
        is_filler = np.isinf(arrays.atoms[..., 0])
        odds = np.where(is_filler, NO_ODDS, odds).reshape(-1, 1)
        informed = known.any(axis=1) if known.any() else True
        on_atoms = on_atom.reshape(len(values), len(odds))
        return cls(values, known, weights * informed, on_atoms, odds, steps, follow_up)

    def extent(self, family: Family) -> Floats:
        """The least and the greatest latent value, with any tail: `(2, d, 1)`."""
        least = family.to_latent(self.values.min(axis=0), NUMPY)[:, None]
        return np.stack([least, self.follow_up.reach])

    @property
    def fills_steps(self) -> Bools:
        """For each target, whether its values typically lie one step apart."""
        gaps = [
            np.median(np.diff(np.unique(np.r_[column, np.inf])))
            for column in self.values.T
        ]
        return (self.steps > 0) & ((gaps < 1.5 * self.steps) | np.isinf(gaps))

    def scaling(self, family: Family, k: int) -> Scaling:
        """That of the latent values.

        A step replaces the floor that its ties would set.
        """
        scaling = Scaling.fit(
            family.to_latent(self.values, NUMPY),
            self.weights,
            k,
            NUMPY,
        )
        step = self.steps * np.exp(-family.log_jacobian(scaling.center[:, 0]))
        lowered = np.minimum(scaling.floor[:, 0], _FLOOR_IN_STEPS * step)
        floor = np.where(self.fills_steps, lowered, scaling.floor[:, 0])
        return scaling._replace(floor=floor[:, None])
