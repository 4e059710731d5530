"""Highest-density regions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from kdensity.core.arrays import Bools, Floats
from kdensity.distribution import frames
from kdensity.distribution.batch import Batch, Block
from kdensity.distribution.solvers import joint
from kdensity.distribution.solvers.level_sets import highest_density
from kdensity.distribution.solvers.univariate import Univariate


class Region:
    """For each row, the smallest set of y that holds a share `level` of the mass.

    It comes from `Mixture.hdr`, and can be in several pieces.

    Attributes:
        level: The share of the mass inside.
        log_density: The log density at the region's edge, one value a row.
    """

    def __init__(
        self,
        batch: Batch,
        shape: tuple[int, ...],
        log_prob: Callable[[Any], Floats],
        level: float,
        margin: float,
    ) -> None:
        self.level, self._log_prob, self._pieces = level, log_prob, None
        height = np.empty(len(batch))

        def solve(block: Block) -> frames.Columns:
            height[block.rows], pieces = highest_density(
                Univariate.of(block.components), level, margin
            )
            return dict(zip(("row", "lower", "upper", "mass"), pieces, strict=True))

        if batch.dim == 1:
            empty = dict.fromkeys(("lower", "upper", "mass"), np.empty(0))
            self._pieces = frames.collect(batch, solve, empty)
        else:
            height = batch.map(
                lambda block: joint.region_height(block.components, level) - margin,
                cost=lambda k: k * joint.REGION_POINTS // 4,
            )
        self.log_density = height.reshape(shape)

    def contains(self, y: Any) -> Bools:
        """Whether each row's `y` lies inside its region."""
        return self._log_prob(y) >= self.log_density

    @property
    def width(self) -> Floats:
        """The total length of each row's pieces."""
        pieces, shape = self._intervals("width"), self.log_density.shape
        lengths = pieces["upper"] - pieces["lower"]
        return (
            np.bincount(pieces["row"], lengths, self.log_density.size).astype(float).reshape(shape)
        )

    def to_frame(self) -> pd.DataFrame:
        """A line for each piece: `row`, `lower`, `upper` and `mass`."""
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
