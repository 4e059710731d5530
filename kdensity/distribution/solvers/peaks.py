"""Every local maximum and minimum of the density of one target."""

from typing import NamedTuple

import numpy as np

from kdensity.arrays import Bools, Floats, Ints
from kdensity.distribution.solvers.roots import find_roots
from kdensity.distribution.solvers.univariate import Univariate

# The density is concave at a maximum, so some component is within 1σ of its
# peak: the grid is finest there. Further out, a tail can hide a neighbour's peak.
_OUTWARD = np.array([0.45, 0.9, 1.4, 2.3, 4.0, 8.0])
_OFFSETS = np.r_[-_OUTWARD[::-1], 0, _OUTWARD]
_MOST_HALVINGS = 40  # which leaves a cell a trillionth of its width
_FLAT = 1e-11  # of the widest component's slope at 1σ: less is rounding noise


class Modes(NamedTuple):
    """The local maxima of all rows, under the names of `Mixture.modes`."""

    row: Ints
    value: Floats
    density: Floats
    mass: Floats


class Peaks(NamedTuple):
    """The maxima of all rows, sorted by row and then by place on the latent axis.

    Attributes:
        height: The log density of y at `top`.
        bend: The second derivative of the log density at `top`.
        left: The minimum before each maximum, or the row's far end; `right` likewise.
    """

    rows: Ints
    top: Floats
    height: Floats
    bend: Floats
    left: Floats
    right: Floats


def find_peaks(mixtures: Univariate) -> Peaks:
    """Bracket each change of the slope's sign on a grid, and solve for its zero."""
    rows, (low, low_slope, _), (high, high_slope, _) = _turning_cells(mixtures)
    falling = high_slope < low_slope
    sign = np.where(falling, -1.0, 1.0) * (high - low)

    def evaluate(u: Floats, cells: Ints) -> tuple[Floats, Floats]:
        _, slope, bend = mixtures.profile(u, rows[cells])
        return sign[cells] * slope, sign[cells] * bend

    # The start stays off the ends, which can be turns of the neighbouring cells.
    share = np.clip(low_slope / (low_slope - high_slope), 0.01, 0.99)
    secant = low + (high - low) * share
    turn = find_roots(evaluate, low, high, secant, 1e-8)
    new_row = rows[1:] != rows[:-1]
    first, last = mixtures.bounds()
    left = np.where(np.r_[True, new_row], first[rows], np.roll(turn, 1))
    right = np.where(np.r_[new_row, True], last[rows], np.roll(turn, -1))
    top = turn[falling]
    rows = rows[falling]
    height, _, bend = mixtures.profile(top, rows)
    return Peaks(rows, top, height, bend, left[falling], right[falling])


def _turning_cells(mixtures: Univariate) -> tuple[Ints, Floats, Floats]:
    """Sorted cells with one turn each: the row, then (u, slope, bend) at each end."""
    noise = _FLAT / mixtures.scale.max(axis=0)

    def survey(u: Floats, rows: Ints) -> Floats:
        _, slope, bend = mixtures.profile(u, rows)
        return np.stack([u, slope + noise[rows], bend])

    u, rows = mixtures.grid(mixtures.peaks, _OFFSETS)
    points = survey(u, rows)
    cells = rows[:-1], points[:, :-1], points[:, 1:]
    real = rows[:-1] == rows[1:]
    found = []
    for halvings in range(_MOST_HALVINGS + 1):
        rows, low, high = cells
        doubtful = real & _may_hide_turns(low, high) & (halvings < _MOST_HALVINGS)
        turning = real & ~doubtful & ((low[1] > 0) != (high[1] > 0))
        found.append((rows[turning], low[:, turning], high[:, turning]))
        if not doubtful.any():
            break
        rows = rows[doubtful]
        low = low[:, doubtful]
        high = high[:, doubtful]
        middle = survey((low[0] + high[0]) / 2, rows)
        cells = np.r_[rows, rows], np.c_[low, middle], np.c_[middle, high]
        real = np.ones(2 * len(rows), bool)
    rows, low, high = (
        np.concatenate(part, axis=-1) for part in zip(*found, strict=True)
    )
    order = np.lexsort((low[0], rows))
    return rows[order], low[:, order], high[:, order]


def _may_hide_turns(low: Floats, high: Floats) -> Bools:
    """Whether the slope may change sign more often than the ends show.

    A cubic through both ends has no more zeros than its Bézier control points
    have changes of sign. The inner points lie further out than the cubic's
    third, as a margin for the slope not being one.
    """
    reach = 0.6 * (high[0] - low[0])
    after_low = low[1] + reach * low[2]
    before_high = high[1] - reach * high[2]
    signs = np.stack([low[1], after_low, before_high, high[1]]) > 0
    changes = signs[1:] != signs[:-1]
    return (changes[1] & (changes[0] | changes[2])) | (changes[0] & changes[2])
