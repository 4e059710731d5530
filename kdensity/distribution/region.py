"""Highest-density regions."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kdensity.arrays import Bools, Floats
from kdensity.distribution import frames
from kdensity.distribution.batch import Block

if TYPE_CHECKING:
    from kdensity.distribution.mixture import Mixture

_POINTS_AT_ONCE = 64  # for each component, in the working array of several targets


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

    def __init__(self, dist: "Mixture", level: float, margin: float) -> None:
        self.level = level
        self._dist = dist
        self._pieces = None
        batch = dist._batch
        kind = batch.kind
        edge = np.empty(len(batch))

        def solve(block: Block) -> frames.Columns:
            edge[block.rows], pieces = kind.region(block.components, level, margin)
            return pieces._asdict()

        if batch.dim == 1:
            empty = dict.fromkeys(("lower", "upper", "mass"), np.empty(0))
            self._pieces = frames.collect(batch, solve, empty)
        else:
            edge = batch.solve(
                lambda components: kind.joint_region_edge(components, level) - margin,
                cost=lambda k: k * _POINTS_AT_ONCE,
            )
        self.log_density = edge.reshape(dist.batch_shape)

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
        kind = self._dist._batch.kind
        if self._pieces is None or not self._dist.support:
            return inside
        # A wide piece is rounded outwards to the step, and so holds a little more.
        values = self._dist._read_y(y)[0][..., 0]
        rows = self._pieces["row"]
        lower = self._pieces["lower"]
        upper = self._pieces["upper"]
        in_piece = (lower <= values[:, rows]) & (values[:, rows] <= upper)
        found = np.zeros(values.shape, bool)
        np.logical_or.at(found.T, rows, in_piece.T)
        found &= kind.allows(values[..., None])[..., 0]
        return inside | found.reshape(np.shape(inside))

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
        return self.log_density - self._dist._ask(self._dist._batch.kind.height, y)

    @property
    def width(self) -> Floats:
        """The total length of each row's pieces, shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.hdr(0.9).width.round(1)
            array([8.8])
        """
        pieces = self._intervals("width")
        lengths = pieces["upper"] - pieces["lower"]
        total = np.bincount(pieces["row"], lengths, self.log_density.size)
        return total.astype(float).reshape(self.log_density.shape)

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
                f"A region of several targets has no {query}. Use .contains(y), or "
                f"take one target first: dist.marginal(0).hdr({self.level:g})."
            )
        return self._pieces

    def __repr__(self) -> str:
        return f"Region(level={self.level:g}, batch_shape={self.log_density.shape})"
