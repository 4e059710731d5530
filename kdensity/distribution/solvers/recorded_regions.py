"""The modes and the highest-density regions of one recorded target.

Values are ranked by their height: the log mass where there is a step, and else the log
density, with a point's mass counted as if it were spread over a sliver of the scale.
"""

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats, Ints
from kdensity.distribution.batch import Block
from kdensity.distribution.solvers import densities
from kdensity.distribution.solvers.grouping import LEAST_MASS
from kdensity.distribution.solvers.level_sets import Flanks, Pieces
from kdensity.distribution.solvers.peaks import find_peaks
from kdensity.distribution.solvers.recorded import Recorded
from kdensity.support.intervals import miss_for

_SLIVER = 1e-9  # of the row's typical scale
_LEAST_POINT = 1e-6  # a lighter point is left out of a region
_MOST_CELLS = 1024  # a row that spans more steps is solved as if it had none, and rounded outwards
_TIE = 1e-9  # in log mass: two ways to compute one height agree to this


def height(block: Block, y: Floats) -> Floats:
    """For values of shape `(m, n, d)`. Several targets are ranked by their `log_prob`."""
    log_prob = densities.log_prob(block, y)
    if not block.support or block.support[0].step or y.shape[-1] > 1:
        return log_prob
    is_mass = densities.intervals(block, y, y).width[..., 0, 0] != 0
    is_mass &= densities.nearest_possible(block, y)[..., 0] == y[..., 0]
    return log_prob - np.where(is_mass, _log_sliver(block), 0.0)


def _log_sliver(block: Block) -> Floats:
    return np.log(_SLIVER * block.components.typical_scale(NUMPY)[:, 0] + 1e-300)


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
        edge[rows], stretches = _by_density(recorded, rows, _log_sliver(block)[rows], level, margin)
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
    recorded: Recorded, rows: Ints, log_sliver: Floats, level: float, margin: float
) -> tuple[Floats, list[Stretches]]:
    """Take the points first, and then the highest density between the bounds."""
    masses = recorded.component_masses()[1].sum(axis=-1)[rows]
    masses[masses < _LEAST_POINT] = 0
    log_unit = np.log(recorded.step) if recorded.step else 0.0
    log_width = np.zeros(len(rows)) if recorded.step else log_sliver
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


def past_a_guess(block: Block, edge: Floats, pieces: Pieces) -> Pieces:
    """Stretch each row's outer pieces over the excluded values that are as high as `edge`."""
    rows, lower, upper, _ = pieces
    least, most = block.support[0].bounds if block.support else (-np.inf, np.inf)
    least = max(least, 0.0) if block.stand_in else least
    for bound, side, ends in (least, -1, lower), (most, 1, upper):
        if np.isinf(bound):
            continue
        start = densities.nearest_possible(block, np.full((1, len(edge), 1), bound))
        spare = edge - densities.log_prob(block, start)[0]
        reach = (start[0] + side * miss_for(spare[:, None], block.components))[rows, 0]
        outer = rows != np.roll(np.r_[rows, -1], -side)[:-1]
        np.copyto(ends, reach, where=outer & (side * reach > side * bound))
    return pieces


@np.errstate(over="ignore")  # a wide lognormal can peak next to zero, at a height beyond floats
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
    # Each basin and each point is a piece. One that is no mode joins the nearest that is.
    masses = recorded.component_masses()[1].sum(axis=-1)
    held, points = np.nonzero(masses)
    heavy = (masses[held, points] >= LEAST_MASS) & recorded.is_peak(recorded.points[points], held)
    rows, values = np.r_[rows, held], np.r_[values, recorded.points[points]]
    density, masses = np.r_[density, np.full(len(held), np.inf)], np.r_[basin, masses[held, points]]
    keep = np.r_[keep, heavy]
    keep |= (np.bincount(rows, keep) == 0)[rows] & _is_greatest(masses, rows)
    modes, first = np.unique((rows + 1j * values)[keep], return_index=True)  # by row, then value
    mass: Array = np.bincount(_nearest(modes, rows + 1j * values), masses, len(modes))
    rows, values = modes.real.astype(np.intp), modes.imag
    density = recorded.mass(values, rows) if recorded.step else density[keep][first]
    return rows, values, density, mass


def _is_greatest(values: Floats, rows: Ints) -> Array:
    greatest = np.zeros(rows.max() + 1)
    np.maximum.at(greatest, rows, values)
    return values == greatest[rows]


def _nearest(modes: Array, pieces: Array) -> Ints:
    """The index of the nearest mode in each piece's row. Both are row + 1j × value."""
    sides = (modes.searchsorted(pieces) - np.array([[1], [0]])).clip(0, len(modes) - 1)
    offsets = modes[sides] - pieces
    return np.choose(np.where(offsets.real == 0, np.abs(offsets), np.inf).argmin(axis=0), sides)
