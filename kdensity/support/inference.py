"""Guessing a target's support from the rows that share each value."""

import dataclasses
from typing import Any

import numpy as np

from kdensity.arrays import Array, Bools, Floats, Ints
from kdensity.sample_weights import are_counts

SAME_VALUE = 2.4e-7  # the relative difference that two roundings to float32 can make
_MOST_DECIMALS = 6
_BY_CHANCE = 1e-3  # a step is real if the values would less often all be its multiples
_ROWS_A_VALUE = 5
_FULLEST_HEAPS = 5  # smaller ones are often those of a finer rounding
# With more steps in a standard deviation, 0.1 is only how the numbers are written.
_DECIMAL_STEPS = 16


@dataclasses.dataclass(frozen=True)
class PileRule:
    """When a value holds far more rows than its neighbours, and not through rounding.

    Attributes:
        least_rows: With `least_share`, the size below which a pile is chance or no
            matter.
        ratio: Times the count of its second fullest neighbour, since the fullest may be
            a pile.
        reach: The neighbours are the values within this share of the rows on either
            side, not counting those of the fullest value.
        least_values: With fewer distinct values, a peak cannot be told from a pile.
        most_rivals: Rounding leaves many heaps of like size. A pile's rivals are the
            heaps within two standard deviations that are not smaller by `ratio`.
    """

    least_rows: int = 8
    least_share: float = 0.005
    ratio: float = 4.0
    reach: float = 0.05
    least_values: int = 12
    most_rivals: int = 3


PILES = PileRule()


def infer_fields(y: Floats, weights: Floats) -> dict[str, Any]:
    """The arguments of a `Support`, for finite `y` and positive weights, `(n,)`."""
    values, places = np.unique(y, return_inverse=True)
    counts: Array
    if are_counts(weights):
        rows = float(weights.sum())
        counts = variances = np.bincount(places, weights)
    else:
        rows = len(y)
        weights = weights / np.median(weights)
        counts = np.bincount(places, weights)
        variances = np.bincount(places, weights**2)
    spread = float(np.sqrt(np.cov(values, aweights=counts, ddof=0)))
    step = _step(values, rows, spread)
    floor = values[0] == 0 or (step and values[0] > 0)
    fields: dict[str, Any] = {"step": step, "lower": 0 if floor else None}
    atoms = []
    sure = counts - np.sqrt(variances)
    for value in values[_piles(values, counts, sure, spread, bool(step))]:
        if not step and SAME_VALUE * abs(value) > 1e-3 * np.ptp(values):
            continue  # its neighbours would be taken for it
        if value == values[-1]:
            fields["upper"] = value
        elif value == values[0] and value != 0:
            fields["lower"] = value
        else:
            atoms.append(value)
    return fields | {"atoms": atoms}


def _step(values: Floats, rows: float, spread: float) -> float | None:
    """The greatest step that the `values` clearly lie on; at least 1 for integers."""
    decimals = _decimals(values)
    if decimals is None:
        return None
    digits = np.round(values * 10**decimals).astype(np.int64)
    multiple = int(np.gcd.reduce(digits))
    step = multiple / 10**decimals
    filled = len(values) > 2 and np.median(np.diff(digits)) == multiple
    # Ratings are too few values to rule out chance, but so many rows would have shown
    # another.
    clear = filled and rows >= _ROWS_A_VALUE * len(values)
    if multiple > 1:
        chance = float(multiple) ** (1 - np.count_nonzero(values))
        clear |= chance < _BY_CHANCE
    if not decimals:
        return step if clear else 1.0
    matters = multiple > 1 or spread < _DECIMAL_STEPS * step
    return step if clear and filled and matters else None


def _decimals(values: Floats) -> int | None:
    """The fewest decimal places that write every value."""
    size = np.abs(values).max()
    if size < 2**50 and (values == values.round()).all():
        return 0
    for decimals in range(1, _MOST_DECIMALS + 1):
        # Whether a last digit can be told from float32's rounding.
        can_tell = SAME_VALUE * size < 0.01 / 10**decimals
        if can_tell and np.allclose(values, values.round(decimals), SAME_VALUE, 0):
            return decimals
    return None


def _piles(
    values: Floats,
    counts: Floats,
    sure: Floats,
    spread: float,
    on_step: bool,
) -> Ints:
    """The indices of the values that are piles.

    Args:
        sure: The counts less their standard error, which takes all of one heavy row.
    """
    if len(values) < PILES.least_values and (on_step or (counts <= 1).sum() < 2):
        return np.empty(0, np.intp)
    heaps, piles = _heaps(counts), []
    least = max(PILES.least_rows, PILES.least_share * counts.sum())
    for i in np.flatnonzero(counts >= least):
        rivals = heaps & (np.abs(values - values[i]) < 2 * spread)
        rivals &= (PILES.ratio * counts > sure[i]) & (values != values[i])
        inside = 0 < i < len(values) - 1
        rounded = inside and _is_rounding(values[i], values[rivals], values[heaps])
        if not rounded and sure[i] >= _needed(counts, int(i)):
            piles.append(i)
    return np.array(piles, np.intp)


def _heaps(counts: Floats | Ints) -> Bools:
    """The inner values that hold more rows than the two beside them together."""
    heaps = np.zeros(len(counts), bool)
    beside = counts[:-2] + counts[2:]
    heaps[1:-1] = counts[1:-1] > beside
    return heaps


def heap_spacing(y: Floats) -> float:
    """The unit that some of `y` were rounded to, as its fullest heaps show; or 0."""
    values, counts = np.unique(y, return_counts=True)
    heaps = np.flatnonzero(_heaps(counts) & (counts >= PILES.least_rows))
    fullest = heaps[np.argsort(-counts[heaps])[:_FULLEST_HEAPS]]
    gaps = np.diff(np.sort(values[fullest]))
    if len(gaps) < 2:
        return 0.0
    multiples = gaps / gaps.min()
    even = (
        np.allclose(multiples, multiples.round(), 0, 1e-3)
        and (multiples < 1.5).sum() > 1
    )
    return float(gaps.min()) if even else 0.0


def _is_rounding(value: float, rivals: Floats, heaps: Floats) -> bool:
    """Whether a heap has many rivals, or is evenly spaced with one and a third."""
    if len(rivals) > PILES.most_rivals:
        return True
    thirds = np.r_[2 * value - rivals, 2 * rivals - value]
    gaps = np.tile(rivals - value, 2)
    misses = np.abs(heaps[:, None] - thirds)
    return bool((misses < 1e-4 * np.abs(gaps)).any())


def _needed(counts: Floats, i: int) -> float:
    """The count at which a value stands out from its neighbours."""
    others = np.delete(counts, i)
    reach = PILES.reach * (others.sum() - others.max(initial=0))
    neighbours = [0, 0]
    for side in counts[:i][::-1], counts[i + 1 :]:
        neighbours += side[: max(np.searchsorted(side.cumsum(), reach), 3)].tolist()
    second, fullest = sorted(neighbours)[-2:]
    # At an end, a steep tail leaves the second fullest far below.
    at_an_end = i in (0, len(counts) - 1)
    return float(max(PILES.ratio * second, 2 * fullest * at_an_end))
