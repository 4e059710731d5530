"""Highest-density regions."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kdensity.arrays import Bools, Floats
from kdensity.distribution import frames
from kdensity.distribution.batch import Block
from kdensity.distribution.queries.rows import Rows
from kdensity.distribution.solvers import landscape, recorded_regions
from kdensity.distribution.solvers.level_sets import highest_density
from kdensity.distribution.solvers.univariate import Univariate
from kdensity.support.support import is_possible


class Region:
    """For each row, the smallest set of y that holds a share `level` of the mass.

    It comes from `Mixture.hdr`, and can be in several pieces. With a `Support` it holds
    only possible values, and at least that share. Only a wide margin takes it past a
    support that was inferred.

    Attributes:
        level: The share of the mass inside.
        log_density: The log density at the region's edge, one value a row.

    Example:
        >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
        >>> dist.hdr(0.9)
        Region(level=0.9, batch_shape=(1,))
    """

    def __init__(self, dist: Rows, level: float, margin: float) -> None:
        self.level, self._dist, self._pieces = level, dist, None
        batch = dist._batch
        height = np.empty(len(batch))

        def solve(block: Block) -> frames.Columns:
            if block.support:
                found = recorded_regions.highest_mass(block, level, margin)
            else:
                found = highest_density(Univariate.of(block.components), level, margin)
            height[block.rows], pieces = found
            if margin > 0 and (block.stand_in or (block.support and block.support[0].inferred)):
                pieces = recorded_regions.past_a_guess(block, height[block.rows], pieces)
            return dict(zip(("row", "lower", "upper", "mass"), pieces, strict=True))

        if batch.dim == 1:
            empty = dict.fromkeys(("lower", "upper", "mass"), np.empty(0))
            self._pieces = frames.collect(batch, solve, empty)
        else:
            height = batch.map(
                lambda block: landscape.region_height(block, level) - margin,
                cost=lambda k: k * landscape.REGION_POINTS // (4 if batch.support else 64),
            )
        self.log_density = height.reshape(dist.batch_shape)

    def contains(self, y: ArrayLike) -> Bools:
        """Whether each row's `y` lies inside its region.

        Args:
            y: A value for each row, `(n,)` or `(n, d)`, or one for all.

        Returns:
            Shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.hdr(0.9).contains([9.0])
            array([ True])
        """
        inside = self.shortfall(y) <= 0
        if self._pieces is None or not self._dist.support:
            return inside
        # A wide piece is rounded outwards to the step, and so holds a little more.
        values, rows = self._dist._read_y(y)[0], self._pieces["row"]
        held = (values[:, rows, 0] >= self._pieces["lower"]) & (
            values[:, rows, 0] <= self._pieces["upper"]
        )
        found = np.zeros(values.shape[:2], bool)
        np.logical_or.at(found.T, rows, held.T)
        possible = is_possible(values, self._dist._batch.support or ())[..., 0]
        return (inside.reshape(found.shape) | (found & possible)).reshape(np.shape(inside))[()]

    def shortfall(self, y: ArrayLike) -> Floats:
        """How far the log density at `y` is below that at the edge; negative inside.

        Args:
            y: A value for each row, `(n,)` or `(n, d)`, or one for all.

        Returns:
            Shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.hdr(0.9).shortfall(5.0) > 0
            array([ True])
        """
        return self.log_density - self._dist._at(y, recorded_regions.height)

    @property
    def width(self) -> Floats:
        """The total length of each row's pieces, shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.hdr(0.9).width.round(1)
            array([8.8])
        """
        pieces, shape = self._intervals("width"), self.log_density.shape
        lengths = pieces["upper"] - pieces["lower"]
        return (
            np.bincount(pieces["row"], lengths, self.log_density.size).astype(float).reshape(shape)
        )

    def to_frame(self) -> pd.DataFrame:
        """A line for each piece: `row`, `lower`, `upper` and `mass`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> len(dist.hdr(0.9).to_frame())
            2
        """
        return pd.DataFrame(self._intervals("to_frame"))

    def _intervals(self, query: str) -> frames.Columns:
        if self._pieces is None:
            raise ValueError(
                f"A region of several targets has no {query}. Use .contains(y), or take one "
                f"target first: dist.marginal(0).hdr({self.level:g})."
            )
        return self._pieces

    def __repr__(self) -> str:
        return f"Region(level={self.level:g}, batch_shape={self.log_density.shape})"
