"""The height at which a density's upper level set holds a given mass."""

from typing import NamedTuple

import numpy as np
from scipy import special

from kdensity.arrays import NUMPY, TINY, Array, Floats, Ints
from kdensity.distribution.solvers.peaks import find_peaks
from kdensity.distribution.solvers.roots import find_roots
from kdensity.distribution.solvers.univariate import Univariate

_MASS_TOLERANCE = 1e-6  # on the logit scale
# One more Newton step, which needs no evaluation, squares this error.
_HEIGHT_TOLERANCE = 1e-4


class Pieces(NamedTuple):
    """Disjoint intervals of y, sorted by row and then by place."""

    row: Ints
    lower: Floats
    upper: Floats
    mass: Floats


def highest_density(
    mixtures: Univariate,
    level: float,
    margin: float,
) -> tuple[Floats, Pieces]:
    """The log density at the edge of each row's region, and the regions' pieces."""
    flanks = Flanks(mixtures)
    height = flanks.height_for(np.full(len(mixtures), level))
    if margin:
        flanks.cut_at(height - margin, np.arange(len(mixtures)))
    return height - margin, flanks.pieces()


class Flanks:
    """The stretches from each peak down to the next valley.

    Each has one edge: the point where the density falls to the current height,
    or the end nearest to that. Flanks 2i and 2i + 1 belong to peak i.

    Args:
        within: The range of the latent axis that counts.
    """

    def __init__(self, mixtures: Univariate, within: Array = (-np.inf, np.inf)) -> None:
        peaks = find_peaks(mixtures)
        self.mixtures, self.within = mixtures, within
        self.rows = np.repeat(peaks.rows, 2)
        self.top = peaks.top.repeat(2)
        self.top_height = peaks.height.repeat(2)
        self.side = np.tile([-1.0, 1.0], len(peaks.rows))
        self.foot = np.c_[peaks.left, peaks.right].ravel()
        self.foot_height = mixtures.profile(self.foot, self.rows, bend=False)[0]
        self.top_cdf = np.repeat(self._cdf(peaks.top, peaks.rows), 2)
        self.foot_cdf = self._cdf(self.foot, self.rows)
        self.starts = np.flatnonzero(np.diff(self.rows, prepend=-1))
        self.edge = self.top.copy()
        self.edge_cdf = self.top_cdf.copy()
        # Each flank is taken for a parabola of this width, to guess where its edge
        # lies.
        curvature = np.maximum(-peaks.bend.repeat(2), (self.foot - self.top) ** -2.0)
        self.width = 1 / np.sqrt(curvature)

    def _cdf(self, u: Floats, rows: Ints) -> Floats:
        return self.mixtures.tail(u.clip(*self.within), rows)

    def height_for(self, level: Floats) -> Floats:
        """Move the edges until each row has a mass `level` inside. Gives the height."""
        goal = special.logit(level)

        def evaluate(height: Floats, rows: Ints) -> tuple[Floats, Floats]:
            mass, loss = self.cut_at(height, rows)
            mass = mass.clip(0, 1)
            return goal[rows] - special.logit(mass), loss / (mass * (1 - mass))

        return find_roots(
            evaluate,
            *self._height_range(),
            self._guess(level),
            _MASS_TOLERANCE,
        )

    def _height_range(self) -> tuple[Floats, Floats]:
        lowest = np.minimum.reduceat(self.foot_height, self.starts)
        return lowest, np.maximum.reduceat(self.top_height, self.starts)

    def _guess(self, level: Floats) -> Floats:
        mass = np.abs(self.foot_cdf - self.top_cdf)
        typical = np.add.reduceat(mass * self.top_height, self.starts)
        return typical - special.erfinv(level) ** 2

    def cut_at(self, heights: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """Move these rows' edges to these heights.

        Gives the mass between them, and how fast that falls as the height rises.
        """
        height = np.full(len(self.mixtures), np.nan)
        height[rows] = heights
        height = height[self.rows]
        for still, place, cdf in (
            (height >= self.top_height, self.top, self.top_cdf),
            (height <= self.foot_height, self.foot, self.foot_cdf),
        ):
            self.edge[still] = place[still]
            self.edge_cdf[still] = cdf[still]
        crossed = np.flatnonzero(
            (height < self.top_height) & (height > self.foot_height)
        )
        steepness = self._move_edges(crossed, height[crossed])
        edge = self.edge[crossed]
        density = np.exp(height[crossed] + self.mixtures.family.log_jacobian(edge))
        density *= edge == edge.clip(*self.within)
        losses = density / steepness
        loss: Array = np.bincount(self.rows[crossed], losses, len(self.mixtures))
        mass = np.add.reduceat(self.side * self.edge_cdf, self.starts)
        return mass[rows], loss[rows]

    def _move_edges(self, flanks: Ints, height: Floats) -> Floats:
        rows = self.rows[flanks]
        side = self.side[flanks]
        top = self.top[flanks]
        drop = np.sqrt(2 * (self.top_height[flanks] - height))
        excess = np.zeros(len(flanks))
        steepness = np.ones(len(flanks))

        def evaluate(distance: Floats, some: Ints) -> tuple[Floats, Floats]:
            u = top[some] + side[some] * distance
            found, slope = self.mixtures.profile(u, rows[some], bend=False)
            excess[some] = height[some] - found
            steepness[some] = np.maximum(np.abs(slope), TINY)
            return excess[some], steepness[some]

        length = np.abs(self.foot[flanks] - top)
        guess = drop * self.width[flanks]
        distance = find_roots(
            evaluate,
            np.zeros(len(top)),
            length,
            guess,
            _HEIGHT_TOLERANCE,
        )
        distance = np.clip(distance - excess / steepness, 0, length)
        self.width[flanks] = distance / drop
        self.edge[flanks] = top + side * distance
        self.edge_cdf[flanks] = self._cdf(self.edge[flanks], rows)
        return steepness

    def pieces(self) -> Pieces:
        """The stretches between the edges as they stand."""
        edge = self.edge.clip(*self.within)
        left = 2 * np.flatnonzero(edge[1::2] > edge[::2])  # of the peaks that stand out
        rows = self.rows[left]
        lower = edge[left]
        upper = edge[left + 1]
        mass = self.edge_cdf[left + 1] - self.edge_cdf[left]
        joined = (rows == np.roll(rows, 1)) & (lower == np.roll(upper, 1))
        first = np.flatnonzero(~joined)
        ends = lower[first], np.maximum.reduceat(upper, first)
        lower, upper = (self.mixtures.family.from_latent(end, NUMPY) for end in ends)
        return Pieces(rows[first], lower, upper, np.add.reduceat(mass, first))
