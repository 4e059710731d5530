"""Guessing a target's support from the rows that share each value."""

import dataclasses
from typing import Any

import numpy as np

from kdensity.core.arrays import Floats, Ints

SAME_VALUE = 2.4e-7  # the relative difference that two roundings to float32 can make


@dataclasses.dataclass(frozen=True)
class PileRule:
    """When a value holds far more rows than its neighbours.

    Attributes:
        least_rows: With `least_share`, the size below which a pile is chance or no matter.
        ratio: Times the count of its second fullest neighbour, since the fullest may be a pile.
        reach: The neighbours are the values within this share of the rows on either side,
            not counting those of the fullest value.
        least_values: With fewer distinct values, a peak cannot be told from a pile.
        most_atoms: More piles than this are heaping, unless some stand out from the others.
    """

    least_rows: int = 8
    least_share: float = 0.005
    ratio: float = 4.0
    reach: float = 0.05
    least_values: int = 12
    most_atoms: int = 4


PILES = PileRule()


def infer_fields(y: Floats) -> dict[str, Any]:
    """The arguments of a `Support` for the finite values `y`, of shape `(n,)`."""
    values, counts = np.unique(y, return_counts=True)
    whole = bool((values == np.round(values)).all() and np.abs(values).max() < 2**50)
    floor = values[0] == 0 or (whole and values[0] > 0)
    fields: dict[str, Any] = {"step": 1 if whole else None, "lower": 0 if floor else None}
    atoms = []
    for value in values[_piles(values, counts, whole)]:
        if not whole and SAME_VALUE * abs(value) > 1e-3 * np.ptp(values):
            continue  # its neighbours would be taken for it
        if value == values[-1]:
            fields["upper"] = value
        elif value == values[0] and value != 0:
            fields["lower"] = value
        else:
            atoms.append(value)
    return fields | {"atoms": atoms}


def _piles(values: Floats, counts: Ints, whole: bool) -> Ints:
    """The indices of the values that are piles."""
    if len(values) < PILES.least_values and (whole or (counts == 1).sum() < 2):
        return np.empty(0, np.intp)
    least = max(PILES.least_rows, PILES.least_share * counts.sum())
    # Smaller piles are looked at too, since many of them show heaping.
    candidates = np.flatnonzero(counts >= max(PILES.least_rows / 2, least / 4))
    piles = np.array([i for i in candidates.tolist() if _stands_out(counts, i)], np.intp)
    if len(piles) > PILES.most_atoms:
        least = max(least, 2 * np.sort(counts[piles])[-PILES.most_atoms - 1])
    return piles[counts[piles] >= least]


def _stands_out(counts: Ints, i: int) -> bool:
    others = np.delete(counts, i)
    reach, neighbours = PILES.reach * (others.sum() - others.max(initial=0)), [0, 0]
    for side in counts[:i][::-1], counts[i + 1 :]:
        neighbours += side[: max(np.searchsorted(side.cumsum(), reach), 3)].tolist()
    usual = sorted(neighbours)[-2]
    at_an_end = i in (0, len(counts) - 1)  # where a steep tail leaves the second one far below
    if at_an_end and counts[i] < 2 * max(neighbours):
        return False
    return bool(counts[i] >= PILES.ratio * usual)
