"""The highest-density regions of one recorded target.

Values are ranked by their height: the log mass where there is a step, and else the log
density, with a point's mass counted as if it were spread over a sliver of the scale.
"""

import numpy as np

from kdensity.arrays import SMALL, Floats, Ints
from kdensity.distribution.solvers.level_sets import Flanks, Pieces
from kdensity.distribution.solvers.recorded import RecordedMixtures

_LEAST_POINT = 1e-6  # a lighter point is left out of a region
# A row that spans more steps is solved as if it had none, and rounded outwards.
_MOST_CELLS = 1024
_TIE = 1e-9  # in log mass: two ways to compute one height agree to this


def highest_mass(
    recorded: RecordedMixtures,
    log_sliver: Floats,
    level: float,
    margin: float,
) -> tuple[Floats, Pieces]:
    """The height at the edge of each row's region, and the regions' pieces."""
    edge = np.empty(len(recorded))
    has_few_cells = np.zeros(len(recorded), bool)
    found = []
    if recorded.step:
        tail = 1e-2 * (1 - level) * np.exp(-np.clip(margin, 0, 20))
        first = recorded.quantile(tail)
        last = recorded.quantile(1 - tail)
        has_few_cells = last - first < _MOST_CELLS * recorded.step
    if len(rows := np.flatnonzero(has_few_cells)):
        ends = first[rows], last[rows]
        edge[rows], cells = _by_cells(recorded, rows, *ends, level, margin)
        found.append(cells)
    if len(rows := np.flatnonzero(~has_few_cells)):
        edge[rows], parts = _by_density(recorded, rows, log_sliver[rows], level, margin)
        found += parts
    stretches = map(np.concatenate, zip(*found, strict=True))
    return edge - _TIE, _joined(recorded, *stretches)


Stretches = tuple[Ints, Floats, Floats]  # rows, and the closed ends


@np.errstate(divide="ignore")
def _by_cells(
    recorded: RecordedMixtures,
    rows: Ints,
    first: Floats,
    last: Floats,
    level: float,
    margin: float,
) -> tuple[Floats, Stretches]:
    """Weigh every value from `first` to `last`, and take the heaviest."""
    count = round((last - first).max() / recorded.step)
    offsets = np.arange(-1, count + 2) * recorded.step
    grid = recorded.record(np.minimum(first[:, None] + offsets, last[:, None]))
    points = np.tile(recorded.points, (len(rows), 1))
    values = np.sort(np.c_[grid, points], axis=1)
    distinct = np.diff(values, axis=1, prepend=-np.inf) > 0
    masses = np.zeros(values.shape)
    masses[distinct] = recorded.mass(values[distinct], rows[np.nonzero(distinct)[0]])
    edge = np.log(_last_needed(masses, level)) - margin
    inside = np.log(masses) >= edge[:, None] - _TIE
    return edge, (rows[np.nonzero(inside)[0]], values[inside], values[inside])


def _last_needed(masses: Floats, level: float) -> Floats:
    """The lightest mass that each row needs to reach `level`; 0 if it cannot."""
    ranked = -np.sort(-masses, axis=1)
    needed = (ranked.cumsum(axis=1) < level).sum(axis=1)
    or_zero = np.pad(ranked, [(0, 0), (0, 1)])
    return or_zero[np.arange(len(masses)), needed]


@np.errstate(divide="ignore")
def _by_density(
    recorded: RecordedMixtures,
    rows: Ints,
    log_sliver: Floats,
    level: float,
    margin: float,
) -> tuple[Floats, list[Stretches]]:
    """Take the points first, and then the highest density between the bounds."""
    masses = recorded.point_masses[rows]
    masses[masses < _LEAST_POINT] = 0
    log_unit = np.log(recorded.step) if recorded.step else 0.0
    log_width = np.zeros(len(rows)) if recorded.step else log_sliver
    lightest = _last_needed(masses, level)
    rest = recorded.rest[rows]
    flanks = Flanks(recorded.latent.take(rows), recorded.interior)
    left = np.clip((level - masses.sum(axis=1)) / rest, SMALL, 1 - SMALL)
    smooth = flanks.height_for(left) + np.log(rest) + log_unit
    edge = np.where(lightest > 0, np.log(lightest) - log_width, smooth) - margin
    flanks.cut_at(edge - np.log(rest) - log_unit, np.arange(len(rows)))
    own, lower, upper, _ = flanks.pieces()
    high_enough = np.log(masses) - log_width[:, None] >= edge[:, None] - _TIE
    takes_all = (lightest == 0) & (margin >= 0)
    taken, points = np.nonzero((masses > 0) & (high_enough | takes_all[:, None]))
    return edge, [
        (rows[own], recorded.record(lower), recorded.record(upper)),
        (rows[taken], recorded.points[points], recorded.points[points]),
    ]


def _joined(
    recorded: RecordedMixtures,
    rows: Ints,
    lower: Floats,
    upper: Floats,
) -> Pieces:
    """Sorted, with those that touch or are a step apart as one."""
    ends = np.r_[lower, upper + 1.001 * recorded.step + 1e-12 * np.abs(upper)]
    turns = np.repeat([1, -1], len(rows))
    order = np.lexsort((-turns, ends, np.r_[rows, rows]))
    depth = turns[order].cumsum()
    first = order[(depth == 1) & (turns[order] == 1)]
    last = order[depth == 0] - len(rows)
    rows = rows[first]
    lower = lower[first]
    upper = upper[last]
    return Pieces(rows, lower, upper, recorded.between(lower, upper, rows, closed=True))
