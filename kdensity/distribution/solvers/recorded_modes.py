"""The modes of one recorded target."""

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats, Ints
from kdensity.distribution.solvers.peaks import Modes, find_peaks
from kdensity.distribution.solvers.recorded import RecordedMixtures
from kdensity.families.components import LEAST_MASS


def find_recorded_modes(mixtures: RecordedMixtures) -> Modes:
    """The density of a point is infinite, and with a step it is the value's mass.

    Each peak's basin and each point is a piece. One that is no mode gives its mass to
    the nearest that is.
    """
    pieces = zip(_basins(mixtures), _points(mixtures), strict=True)
    rows, values, density, masses, is_mode = map(np.concatenate, pieces)
    has_none = np.bincount(rows, is_mode) == 0
    is_mode |= has_none[rows] & _is_greatest(masses, rows)

    places = rows + 1j * values  # which sort by row, and then by value
    modes, first = np.unique(places[is_mode], return_index=True)
    mass: Array = np.bincount(_nearest(modes, places), masses, len(modes))
    rows = modes.real.astype(np.intp)
    values = modes.imag
    density = mixtures.mass(values, rows) if mixtures.step else density[is_mode][first]
    return Modes(rows, values[:, None], density, mass)


# A wide lognormal can peak next to zero, at a height beyond floats.
@np.errstate(over="ignore")
def _basins(mixtures: RecordedMixtures) -> tuple[Array, ...]:
    """The fields of `Modes` for each latent peak, and whether it is a mode."""
    latent = mixtures.latent
    start, end = mixtures.interior
    rows, top, log_density, _, left, right = find_peaks(latent)
    rest = mixtures.rest[rows]
    mass = rest * latent.between(left.clip(start, end), right.clip(start, end), rows)
    values = mixtures.record(latent.family.from_latent(top, NUMPY))
    is_mode = (top > start) & (top < end)
    if mixtures.step:  # the mass is highest within a step of where the density is
        near = mixtures.record(values + mixtures.step * np.c_[[0, -1, 1]])
        heaviest = np.argmax([mixtures.mass(each, rows) for each in near], axis=0)
        values = np.choose(heaviest, near)
        is_mode = mixtures.is_peak(values, rows) & (is_mode | (mass > 0))
    return rows, values, np.exp(log_density) * rest, mass, is_mode


def _points(mixtures: RecordedMixtures) -> tuple[Array, ...]:
    """The same for each bound and atom that holds any mass."""
    rows, points = held = np.nonzero(mixtures.point_masses)
    values = mixtures.points[points]
    mass = mixtures.point_masses[held]
    is_mode = (mass >= LEAST_MASS) & mixtures.is_peak(values, rows)
    return rows, values, np.full(len(rows), np.inf), mass, is_mode


def _is_greatest(values: Floats, rows: Ints) -> Array:
    greatest = np.zeros(rows.max() + 1)
    np.maximum.at(greatest, rows, values)
    return values == greatest[rows]


def _nearest(modes: Array, pieces: Array) -> Ints:
    """The index of the nearest mode in each piece's row. Both are row + 1j × value."""
    after = modes.searchsorted(pieces)
    sides = np.array([after - 1, after]).clip(0, len(modes) - 1)
    offsets = modes[sides] - pieces
    distances = np.where(offsets.real == 0, np.abs(offsets), np.inf)
    return np.choose(distances.argmin(axis=0), sides)
