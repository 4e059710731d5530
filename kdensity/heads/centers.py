"""Choosing the fixed centres of a kernel mixture."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from kdensity.arrays import Floats, Ints
from kdensity.checks import as_choice, as_count, as_floats, refuse_rows
from kdensity.limits import LIMITS
from kdensity.support.targets import read_targets

_JENKSPY_VALUES = 2_000  # its time is quadratic in the number of values
_CANDIDATES = 1_800  # cuts for dynamic programming, whose table then takes 26 MB
_LLOYD_STEPS = 200  # they seldom move a cut after that
_WIDE_GAP = 1e3  # times the width of the middle 80% of the distinct values


def make_centers(
    y: ArrayLike | Iterable[Any],
    k: int,
    method: Literal["jenks", "uniform"] = "jenks",
    sample_weight: ArrayLike | None = None,
) -> Floats:
    """Place `k` sorted, distinct kernel centres on the target's range.

    Args:
        y: The training targets: an array, a Series, or a stream as for
            `MixtureHead.adapt`.
        k: The number of centres, at most 2,000.
        method: `"jenks"` gives the means of the k natural classes, those with
            the least sum of squares within them. They are exact up to 2,000
            values, and near it above. `"uniform"` spaces the centres evenly
            from the least value to the greatest.
        sample_weight: Rows of weight 0, such as padding, are skipped.

    Example:
        >>> kd.make_centers([1, 2, 3, 10, 11, 12], k=2)
        array([ 2., 11.])
    """
    k = as_count(k, "k", most=LIMITS.components)
    as_choice(method, "method", ("jenks", "uniform"))
    targets = read_targets(y, 1, sample_weight)
    values = np.sort(targets.values[:, 0])
    changes = values[1:] != values[:-1]
    cuts = np.flatnonzero(np.r_[True, changes, True])
    if len(cuts) - 1 < k:
        raise ValueError(
            f"Cannot place {k} centres on {len(cuts) - 1} distinct values of y. "
            f"Use k={len(cuts) - 1} or fewer."
        )
    if method == "uniform":
        return np.linspace(*targets.bounds, k)
    cuts = _Classes(_well_conditioned(values), cuts).natural_cuts(k)
    firsts = values[cuts[:-1]]
    counts = np.diff(cuts)
    offsets = values - np.repeat(firsts, counts)
    return firsts + np.add.reduceat(offsets, cuts[:-1]) / counts


def _well_conditioned(values: Floats) -> Floats:
    """Sorted values with the same natural classes, but precise sums of squares.

    They are centred, and a gap so wide that no class would span it is narrowed.
    """
    distinct = np.unique(values)
    middle = len(values) // 2
    width = np.ptp(np.quantile(distinct, [0.1, 0.9], method="nearest"))
    gaps = np.diff(values, prepend=values[0])
    excess = np.maximum(gaps / (_WIDE_GAP * width or np.inf), 1)
    if excess.max() == 1:
        return values - values[middle]
    gaps *= (1 + np.log(excess)) / excess  # which keeps wide gaps in their order
    below = gaps[middle:0:-1]
    above = gaps[middle + 1 :]
    return np.r_[-np.cumsum(below)[::-1], 0, np.cumsum(above)]


def as_centers(centers: Any) -> Floats:
    """Check centres that a user passes in."""
    values = as_floats(centers, "centers")
    cure = "Make them with kd.make_centers(y, k)."
    if values.ndim != 1 or not len(values):
        raise ValueError(
            f"centers must have shape (K,), but have {values.shape}. {cure}"
        )
    as_count(len(values), "The number of centers", most=LIMITS.components)
    refuse_rows(~np.isfinite(values), "centers hold NaN or inf", cure)
    if len(np.unique(values)) < len(values):
        raise ValueError(f"centers must be distinct, but some repeat. {cure}")
    return values.copy()


class _Classes:
    """Partitions of sorted values. A partition is its cuts: indices from 0 to n."""

    def __init__(self, values: Floats, allowed: Ints) -> None:
        self.values = values
        self.allowed = allowed  # the cuts that part no tied values
        self.sums = np.r_[0, np.cumsum(values)]

    def natural_cuts(self, k: int) -> Ints:
        if 1 < k < len(self.allowed) - 1 and len(self.values) <= _JENKSPY_VALUES:
            import jenkspy  # which a served estimator can do without

            breaks = jenkspy.jenks_breaks(self.values, n_classes=k)
            cuts = np.unique(np.r_[0, self.values.searchsorted(breaks[1:], "right")])
            if len(cuts) == k + 1:  # jenkspy can repeat a break
                return cuts
        return self._polish(self._best_cuts(self._candidates(k), k))

    def _candidates(self, k: int) -> Ints:
        """Cuts at quantiles, in the widest gaps, and as dense as the best tend to be.

        That is as the cube root of the values' density, so each gap between
        values counts as its width^(2/3).
        """
        inner = self.allowed[1:-1]
        count = max(_CANDIDATES // 3, k + 1)
        if len(inner) <= 3 * count:
            return self.allowed
        ranked = self.allowed[np.linspace(0, len(self.allowed) - 1, count).astype(int)]
        gaps = self.values[inner] - self.values[inner - 1]
        widest = inner[np.argpartition(gaps, -count)[-count:]]
        counts = np.diff(self.allowed)[1:]
        measure = np.cumsum(np.cbrt(gaps) ** 2 * np.cbrt(counts))
        likely = inner[measure.searchsorted(np.linspace(0, measure[-1], count))]
        return np.unique(np.r_[ranked, widest, likely])

    def _best_cuts(self, candidates: Ints, k: int) -> Ints:
        """By dynamic programming, the cuts with the greatest Σ sum² / count."""
        sums = self.sums[candidates]
        size = len(candidates)
        counts = candidates[:, None] - candidates
        gain = (sums[:, None] - sums) ** 2 / np.maximum(counts, 1)
        gain[counts <= 0] = -np.inf
        best = gain[:, 0]
        choices = []
        for _ in range(k - 1):
            total = gain + best
            choices.append(total.argmax(axis=1))
            best = total[np.arange(size), choices[-1]]
        path = [size - 1]
        for choice in reversed(choices):
            path.append(choice[path[-1]])
        return candidates[[0, *reversed(path)]]

    def _polish(self, cuts: Ints) -> Ints:
        """Lloyd's steps, which move each cut to midway between its two class means."""
        for _ in range(_LLOYD_STEPS):
            means = np.diff(self.sums[cuts]) / np.diff(cuts)
            midpoints = (means[1:] + means[:-1]) / 2
            moved = np.r_[0, self.values.searchsorted(midpoints), cuts[-1]]
            if np.array_equal(moved, cuts) or (np.diff(moved) <= 0).any():
                break
            cuts = moved
        return cuts
