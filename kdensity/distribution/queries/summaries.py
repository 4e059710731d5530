"""Single values, ranges and draws that stand for a distribution."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kdensity.arrays import Array, Floats, Seed
from kdensity.checks import (
    as_count,
    as_floats,
    as_level,
    as_levels,
    as_temperature,
    refuse_rows,
)
from kdensity.distribution import frames
from kdensity.distribution.batch import Block
from kdensity.distribution.queries.rows import Rows
from kdensity.distribution.region import Region
from kdensity.distribution.solvers import moments
from kdensity.distribution.solvers.quantiles import quantile
from kdensity.distribution.solvers.recorded import Recorded
from kdensity.distribution.solvers.sampling import draw
from kdensity.distribution.solvers.univariate import Univariate


class Summaries(Rows):
    """The queries that take no value of the target."""

    def mean(self) -> Floats:
        """The mean, E[Y]. It can fall between branches.

        Returns:
            Shape `(n,)`, or `(n, d)`; NaN where it does not exist.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.mean()
            array([3.])
        """
        return self._per_target(self._batch.map(moments.mean, (self.dim,)))

    def std(self) -> Floats:
        """The standard deviation, √Var[Y].

        Returns:
            Shape `(n,)`, or `(n, d)`; inf where it is infinite, and NaN where there is no mean.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.std().round(2)
            array([4.79])
        """

        def solve(block: Block) -> Floats:
            return np.sqrt(moments.covariance(block).diagonal(0, -2, -1))

        return self._per_target(self._batch.map(solve, (self.dim,), lambda k: k * self.dim))

    def covariance(self) -> Floats:
        """The covariance of the targets.

        Returns:
            Shape `(n, d, d)`; inf or NaN as for `std`.

        Example:
            >>> dist = kd.Mixture([[1.0]], [[[0.0, 5.0]]], scale_tril=[[[[1.0, 0.0], [0.6, 0.8]]]])
            >>> dist.covariance()[0].round(2).tolist()
            [[1.0, 0.6], [0.6, 1.0]]
        """
        return self._shaped(
            self._batch.map(moments.covariance, (self.dim,) * 2, lambda k: k * self.dim)
        )

    def quantile(self, q: ArrayLike) -> Floats:
        """The least y at which `cdf` reaches q, for one target.

        Args:
            q: One or several levels, strictly between 0 and 1.

        Returns:
            Shape `(n,)`, or `(n, len(q))`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.quantile([0.35, 0.85]).round(2) + 0
            array([[ 0., 10.]])
        """
        self._require_one_target("quantile")
        levels = as_levels(q, "q")

        def solve(block: Block) -> Floats:
            n = len(block.rows)
            if block.support:
                found = np.array(list(map(Recorded(block).quantile, levels.flat)))
            else:  # as one problem, since most of a small one's time is overhead
                mixtures = Univariate.of(block.components).take(np.tile(np.arange(n), levels.size))
                found = quantile(mixtures, levels.repeat(n)).reshape(-1, n)
            return found.T.reshape(n, *levels.shape)

        return self._shaped(self._batch.map(solve, levels.shape, lambda k: k * max(levels.size, 1)))

    def median(self) -> Floats:
        """The 0.5-quantile.

        Returns:
            Shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.median().round(2)
            array([0.57])
        """
        self._require_one_target("median")
        return self.quantile(0.5)

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The central interval, which spans any gap between branches.

        Args:
            level: The share of the mass inside.

        Returns:
            The quantiles at (1 ∓ `level`) / 2, each of shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> np.round(dist.interval(0.9), 1).tolist()
            [[-1.5], [11.9]]
        """
        self._require_one_target("interval")
        tail = (1 - as_level(level)) / 2
        lower, upper = np.moveaxis(self.quantile([tail, 1 - tail]), -1, 0)
        return lower, upper

    def hdr(self, level: float = 0.9, margin: float = 0.0) -> Region:
        """The highest-density region: the smallest set that holds a share `level` of the mass.

        Args:
            level: The share of the mass.
            margin: Widens the region, by lowering the log density at its edge
                this much. Conformal calibration sets it.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.hdr(0.9).contains(5.0)
            array([False])
        """
        refuse_rows(~np.isfinite(as_floats(margin, "margin")), "margin is not finite", "Use 0.")
        return Region(self, as_level(level), float(margin))

    def mode(self) -> Floats:
        """The value where the density, or on a grid the mass, is highest.

        Where an atom or a bound is among the `modes`, it is the mode with the most mass.

        Returns:
            Shape `(n,)`, or `(n, d)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.mode().round(2) + 0
            array([0.])
        """
        self._require_modes()

        def solve(block: Block) -> Floats:
            lines = frames.mode_lines(block)
            on_point: Array = (
                np.bincount(lines["row"], np.isinf(lines["density"]))[lines["row"]] > 0
            )
            rank: Array = np.where(on_point, lines["mass"], lines["density"])
            order = np.lexsort((-rank, lines["row"]))
            return lines["value"][order[np.diff(lines["row"][order], prepend=-1) > 0]]

        return self._per_target(self._batch.map(solve, (self.dim,), frames.mode_cost(self.dim)))

    def modes(self) -> pd.DataFrame:
        """A line for each local maximum of the density: `row`, `value`, `density` and `mass`.

        `mass` is the probability between the minima on either side. For several
        targets it is the weight of the components whose peaks lead uphill to the mode.
        An atom or a bound that holds 0.5% is a mode, of infinite density. With a
        step, `density` is the mass of the value.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.modes()["mass"].round(2).tolist()
            [0.7, 0.3]
        """
        self._require_modes()
        empty = {"value": np.empty((0, self.dim)), "density": np.empty(0), "mass": np.empty(0)}
        lines = frames.collect(self._batch, frames.mode_lines, empty, frames.mode_cost(self.dim))
        return frames.tidy(lines, self.target_names)

    def sample(
        self,
        m: int = 1,
        seed: Seed = None,
        temperature: float = 1.0,
        scale_temperature: float = 1.0,
    ) -> Floats:
        """Draw `m` values from each row: shape `(m, n)` or `(m, n, d)`.

        Args:
            m: The number of draws.
            seed: An integer or a NumPy generator.
            temperature: The weights are raised to the power 1 / `temperature`.
                At 0 the heaviest component is always taken.
            scale_temperature: The factor on every scale. At 0 the draw is the
                component's location.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.sample(100, seed=0).shape
            (100, 1)
        """
        m, rng = as_count(m, "m", 0), np.random.default_rng(seed)
        temperature = as_temperature(temperature, "temperature")
        factor = as_temperature(scale_temperature, "scale_temperature")

        def solve(block: Block, slots: Floats) -> Floats:
            normal = factor * rng.standard_normal((*slots.shape, self.dim))
            uniform, picks = rng.random(slots.shape), block.support and rng.random(normal.shape)
            return draw(
                block.components, uniform, normal, rng.gamma, temperature, block.support, picks
            )

        slots = np.broadcast_to(0.0, (m, len(self._batch)))
        draws = self._batch.map_values(solve, slots, (self.dim,))
        return draws.reshape(m, *self._shape, *(self.dim,) * (self.dim > 1))

    def _require_modes(self) -> None:
        if self._batch.support:
            self._require_one_target("modes", "with a support ")
