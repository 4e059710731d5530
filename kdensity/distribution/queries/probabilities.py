"""Densities, probabilities and scores."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from kdensity.arrays import NUMPY, Array, Floats
from kdensity.checks import as_named_floats, refuse_rows
from kdensity.distribution.batch import Block
from kdensity.distribution.queries.rows import Rows
from kdensity.distribution.solvers import densities, scores
from kdensity.support.intervals import require_independent
from kdensity.support.targets import Recording


class Probabilities(Rows):
    """The queries that take values of the target."""

    def log_prob(
        self, y: ArrayLike, *, censored: bool = False, allow_missing: bool = False
    ) -> Floats:
        """The log-likelihood, log Σ p_i f_i(y), whichever loss trained the model.

        It is the log of `mass` where that is positive, and the log density elsewhere.

        Args:
            y: A value for each row, `(n,)` or `(n, d)`, or one for all.
            censored: If true, `y` has a last axis of 2 for its least and its greatest
                value, and the result is the log probability of that closed interval.
            allow_missing: If true, a NaN target is left out of its row.

        Returns:
            Shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.log_prob([0.0]).round(3)
            array([-1.276])
            >>> dist.log_prob([[10.0, np.inf]], censored=True).round(3)  # log 0.15
            array([-1.897])
        """
        y = as_named_floats(y, "y", self.target_names)
        given = Recording(censored, allow_missing).ends(y, NUMPY)
        low, shape = self._read_y(given[0])
        high = low if given[1] is given[0] else self._read_y(given[1])[0]
        if high is low or np.array_equal(low, high):
            return self._batch.map_values(densities.log_prob, low).reshape(shape)[()]
        require_independent(self._batch.family, self.dim, self._batch.lower is not None)
        Recording(True).check(low.swapaxes(0, 1), high.swapaxes(0, 1), True, "y")
        ends = np.stack([low, high], axis=-1)
        return self._batch.map_values(densities.censored_log_prob, ends).reshape(shape)[()]

    def mass(self, y: ArrayLike) -> Floats:
        """P(Y = y), which only a `Support` makes positive.

        Args:
            y: A value for each row, `(n,)` or `(n, d)`, or one for all.

        Returns:
            Shape `(n,)`.

        Example:
            >>> kd.Mixture([[1.0]], [[0.0]], 1.0, support=kd.Support(lower=0)).mass(0)
            array([0.5])
        """
        return self._at(y, densities.mass)

    def pdf(self, y: ArrayLike) -> Floats:
        """The density Σ p_i f_i(y), or `mass` where that is positive.

        Args:
            y: A value for each row, `(n,)` or `(n, d)`, or one for all.

        Returns:
            Shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.pdf(0.0).round(3)
            array([0.279])
        """
        return self._at(y, densities.pdf)

    def cdf(self, y: ArrayLike) -> Floats:
        """P(Y ≤ y), for one target.

        Args:
            y: A value for each row, `(n,)`, or one for all.

        Returns:
            Shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.cdf(10.0).round(3)
            array([0.85])
        """
        self._require_one_target("cdf")
        return self._at(y, densities.cdf)

    def pdf_grid(self, grid: ArrayLike) -> Floats:
        """Every row's `pdf` at each point of a grid.

        Args:
            grid: The same values for every row, `(g,)` or `(g, d)`.

        Returns:
            Shape `(n, g)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.pdf_grid([0.0, 5.0, 10.0]).round(2)
            array([[0.28, 0.  , 0.06]])
        """
        return self._on_grid(grid, densities.pdf)

    def cdf_grid(self, grid: ArrayLike) -> Floats:
        """Every row's `cdf` at each point of a grid.

        Args:
            grid: The same values for every row, `(g,)`.

        Returns:
            Shape `(n, g)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.cdf_grid([0.0, 10.0]).round(2)
            array([[0.35, 0.85]])
        """
        self._require_one_target("cdf_grid")
        return self._on_grid(grid, densities.cdf)

    def probability(self, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf) -> Floats:
        """P(lower < Y ≤ upper), accurate far into either tail.

        Args:
            lower: A value for each row, `(n,)`, or one for all.
            upper: Likewise.

        Returns:
            Shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.probability(lower=5).round(3)
            array([0.298])
        """
        self._require_one_target("probability")
        low, low_shape = self._read_y(lower, "lower")
        high, high_shape = self._read_y(upper, "upper")
        ends = np.concatenate(np.broadcast_arrays(low, high), axis=-1)
        refuse_rows((ends[..., 0] > ends[..., 1]).T, "lower is above upper", "Swap them.")
        result = self._batch.map_values(densities.probability, ends)
        return result.reshape(np.broadcast_shapes(low_shape, high_shape))[()]

    def crps(self, y: ArrayLike) -> Floats:
        """The continuous ranked probability score, ∫ (F(t) - [t ≥ y])² dt.

        It is in the target's units, and lower is better.

        Args:
            y: A value for each row, `(n,)`, or one for all.

        Returns:
            Shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.crps(0.0).round(2)
            array([1.08])
        """
        self._require_one_target("crps")
        return self._at(y, scores.crps, cost=lambda k: k * k)

    def _on_grid(self, grid: ArrayLike, solver: Callable[[Block, Floats], Array]) -> Floats:
        points = as_named_floats(grid, "grid", self.target_names)
        if points.ndim == 0 or points.size != len(points) * self.dim:
            wanted = "(g,)" if self.dim == 1 else f"(g, {self.dim})"
            raise ValueError(f"grid must have shape {wanted}, but has {points.shape}.")
        refuse_rows(np.isnan(points), "grid holds NaN", "Leave those points out.")
        shape = (len(points), len(self._batch), self.dim)
        values = np.broadcast_to(points.reshape(-1, 1, self.dim), shape)
        return self._shaped(self._batch.map_values(solver, values).T)
