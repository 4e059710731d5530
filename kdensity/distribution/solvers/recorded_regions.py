"""The modes and the highest-density regions of one recorded target.

Values are ranked by their height: the log mass where there is a step, and else the log
density, with a point's mass counted as if it were spread over a sliver of the scale.
"""

import numpy as np

from kdensity.core.arrays import NUMPY, Array, Floats, Ints
from kdensity.distribution.batch import Block
from kdensity.distribution.solvers import densities
from kdensity.distribution.solvers.grouping import LEAST_MASS
from kdensity.distribution.solvers.level_sets import Flanks, Pieces
from kdensity.distribution.solvers.peaks import find_peaks
from kdensity.distribution.solvers.recorded import Recorded

_SLIVER = 1e-9  # of the row's typical scale
_LEAST_POINT = 1e-6  # a lighter point is left out of a region
_MOST_CELLS = 1024  # a row that spans more steps is solved as if it had none, and rounded outwards
_TIE = 1e-9  # in log mass: two ways to compute one height agree to this


def height(block: Block, y: Floats) -> Floats:
    """For values of shape `(m, n, 1)`."""
    recorded, log_prob = Recorded(block), densities.log_prob(block, y)
    if recorded.step:
        return log_prob
    is_density = densities.intervals(block, y, y).width[..., 0, 0] == 0
    return log_prob - np.where(is_density, 0.0, _log_sliver(recorded))


def _log_sliver(recorded: Recorded) -> Floats:
    latent = recorded.latent
    log_scale = np.log(latent.scale) + latent.family.log_jacobian(latent.loc)
    return (latent.weights * log_scale).sum(axis=0) + np.log(_SLIVER)


def highest_mass(block: Block, level: float, margin: float) -> tuple[Floats, Pieces]:
    """The height at the edge of each row's region, and the regions' pieces."""
    recorded = Recorded(block)
    edge, few = np.empty(len(recorded)), np.zeros(len(recorded), bool)
    found = []
    if recorded.step:
        tail = 1e-2 * (1 - level) * np.exp(-np.clip(margin, 0, 20))
        first, last = recorded.quantile(tail), recorded.quantile(1 - tail)
        few = last - first < _MOST_CELLS * recorded.step
    if len(rows := np.flatnonzero(few)):
        edge[rows], cells = _by_cells(recorded, rows, first[rows], last[rows], level, margin)
        found.append(cells)
    if len(rows := np.flatnonzero(~few)):
        edge[rows], stretches = _by_density(recorded, rows, level, margin)
        found += stretches
    return edge - _TIE, _joined(recorded, *map(np.concatenate, zip(*found, strict=True)))


Stretches = tuple[Ints, Floats, Floats]  # rows, and the closed ends


@np.errstate(divide="ignore")
def _by_cells(
    recorded: Recorded, rows: Ints, first: Floats, last: Floats, level: float, margin: float
) -> tuple[Floats, Stretches]:
    """Weigh every value from `first` to `last`, and take the heaviest."""
    steps = np.arange(round((last - first).max() / recorded.step) + 3) - 1
    grid = recorded.record(np.minimum(first[:, None] + steps * recorded.step, last[:, None]))
    values = np.sort(np.c_[grid, np.tile(recorded.points, (len(rows), 1))], axis=1)
    new, masses = np.diff(values, axis=1, prepend=-np.inf) > 0, np.zeros(values.shape)
    masses[new] = recorded.mass(values[new], rows[np.nonzero(new)[0]])
    edge = np.log(_last_needed(masses, level)) - margin
    inside = np.log(masses) >= edge[:, None] - _TIE
    return edge, (rows[np.nonzero(inside)[0]], values[inside], values[inside])


def _last_needed(masses: Floats, level: float) -> Floats:
    """The lightest of each row's masses that it takes to reach `level`; 0 if none does."""
    ranked = np.c_[-np.sort(-masses, axis=1), np.zeros(len(masses))]
    return ranked[np.arange(len(masses)), (ranked[:, :-1].cumsum(axis=1) < level).sum(axis=1)]


@np.errstate(divide="ignore")
def _by_density(
    recorded: Recorded, rows: Ints, level: float, margin: float
) -> tuple[Floats, list[Stretches]]:
    """Take the points first, and then the highest density between the bounds."""
    masses = recorded.component_masses()[1].sum(axis=-1)[rows]
    masses[masses < _LEAST_POINT] = 0
    log_unit = np.log(recorded.step) if recorded.step else 0.0
    log_width = np.zeros(len(rows)) if recorded.step else _log_sliver(recorded)[rows]
    lightest, rest = _last_needed(masses, level), recorded.rest[rows]
    flanks = Flanks(recorded.latent.take(rows), recorded.interior)
    left = np.clip((level - masses.sum(axis=1)) / rest, 1e-9, 1 - 1e-9)
    smooth = flanks.height_for(left) + np.log(rest) + log_unit
    edge = np.where(lightest > 0, np.log(lightest) - log_width, smooth) - margin
    flanks.cut_at(edge - np.log(rest) - log_unit, np.arange(len(rows)))
    own, lower, upper, _ = flanks.pieces()
    high_enough = np.log(masses) - log_width[:, None] >= edge[:, None] - _TIE
    taken, points = np.nonzero(
        (masses > 0) & (high_enough | ((lightest == 0) & (margin >= 0))[:, None])
    )
    return edge, [
        (rows[own], recorded.record(lower), recorded.record(upper)),
        (rows[taken], recorded.points[points], recorded.points[points]),
    ]


def _joined(recorded: Recorded, rows: Ints, lower: Floats, upper: Floats) -> Pieces:
    """Sorted, with those that touch or are a step apart as one."""
    ends = np.r_[lower, upper + 1.001 * recorded.step + 1e-12 * np.abs(upper)]
    turns = np.repeat([1, -1], len(rows))
    order = np.lexsort((-turns, ends, np.r_[rows, rows]))
    depth = turns[order].cumsum()
    first, last = order[(depth == 1) & (turns[order] == 1)], order[depth == 0] - len(rows)
    rows, lower, upper = rows[first], lower[first], upper[last]
    return Pieces(rows, lower, upper, recorded.between(lower, upper, rows, closed=True))


def find_recorded_modes(block: Block) -> tuple[Ints, Floats, Floats, Floats]:
    """The row, value, `pdf` and mass of each mode. The density of a point is infinite."""
    recorded = Recorded(block)
    latent, (start, end) = recorded.latent, recorded.interior
    rows, top, log_density, _, left, right = find_peaks(latent)
    basin = recorded.rest[rows] * latent.between(
        left.clip(start, end), right.clip(start, end), rows
    )
    values = recorded.record(latent.family.from_latent(top, NUMPY))
    density, keep = np.exp(log_density) * recorded.rest[rows], (top > start) & (top < end)
    if recorded.step:  # the mass is highest within a step of where the density is
        near = recorded.record(values + recorded.step * np.array([[0], [-1], [1]]))
        values = np.choose(np.argmax([recorded.mass(each, rows) for each in near], axis=0), near)
        keep = recorded.is_peak(values, rows) & (keep | (basin > 0))
    masses = recorded.component_masses()[1].sum(axis=-1)
    heavy, points = np.nonzero(masses >= LEAST_MASS)
    peaked = recorded.is_peak(recorded.points[points], heavy)
    heavy, points = heavy[peaked], points[peaked]
    found = np.c_[np.r_[rows[keep], heavy], np.r_[values[keep], recorded.points[points]]]
    found, first, same = np.unique(found, axis=0, return_index=True, return_inverse=True)
    rows, values = found[:, 0].astype(np.intp), found[:, 1]
    mass: Array = np.bincount(same.ravel(), np.r_[basin[keep], masses[heavy, points]], len(rows))
    if recorded.step:
        return rows, values, recorded.mass(values, rows), mass
    return rows, values, np.r_[density[keep], np.full(len(heavy), np.inf)][first], mass
