"""Which component, and which branch, a value belongs to."""

import functools

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kdensity.arrays import NUMPY, Floats, Ints
from kdensity.checks import as_named_floats, refuse_rows
from kdensity.distribution import frames
from kdensity.distribution.batch import Block
from kdensity.distribution.queries.probabilities import Probabilities
from kdensity.distribution.solvers import densities
from kdensity.distribution.solvers.branches import Branching


class Assignments(Probabilities):
    """The queries about components and branches."""

    def responsibilities(self, y: ArrayLike) -> Floats:
        """The probability that `y` came from each component: p_i f_i(y) / Σ p_j f_j(y).

        Args:
            y: A value for each row, `(n,)` or `(n, d)`, or one for all.

        Returns:
            Shape `(n, k)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.responsibilities(3.5).round(2)
            array([[0.67, 0.33]])
        """

        def solve(block: Block, y: Floats) -> Floats:
            result = np.zeros((*y.shape[:2], self.k))
            shares = np.exp(NUMPY.log_softmax(densities.log_terms(block, y)))
            np.put_along_axis(result, block.live[None], shares, axis=-1)
            return result

        return self._at(self._possible(y), solve, tail=(self.k,), cost=lambda _: self.k)

    def assign(self, y: ArrayLike) -> Ints:
        """The index of the component with the greatest p_i f_i(y).

        Args:
            y: A value for each row, `(n,)` or `(n, d)`, or one for all.

        Returns:
            Shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.assign(8.0)
            array([1])
        """

        def solve(block: Block, y: Floats) -> Ints:
            return block.live[
                np.arange(len(block.rows)), densities.log_terms(block, y).argmax(axis=-1)
            ]

        return self._at(self._possible(y), solve, dtype=np.intp)

    @property
    def n_branches(self) -> Ints:
        """The number of distinct answers in each row, shape `(n,)`.

        A branch is a group of components that together describe one answer.
        Grouping never changes the density.

        Example:
            >>> kd.Mixture([[0.3, 0.3, 0.4]], [[0.0, 0.5, 9.0]], 1.0).n_branches
            array([2])
        """
        return self._shaped(self._branching.counts.copy())

    def assign_branch(self, y: ArrayLike) -> Ints:
        """The branch that `y` most likely came from, numbered from the lowest as in `branches`.

        That is a rank at one input. For a label that holds across inputs, see `Tracks`.

        Args:
            y: A value for each row, `(n,)` or `(n, d)`, or one for all.

        Returns:
            Shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.assign_branch(8.0)
            array([1])
        """
        return self.branch_probabilities(y).argmax(axis=-1)

    def branch_probabilities(self, y: ArrayLike) -> Floats:
        """The probability that `y` came from each branch, from the lowest.

        Args:
            y: A value for each row, `(n,)` or `(n, d)`, or one for all.

        Returns:
            Shape `(n, b)`, where b is the most branches of any row.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.branch_probabilities(3.5).round(2)
            array([[0.67, 0.33]])
        """
        return self._at(self._possible(y), self._branching.posterior, tail=(self._branching.most,))

    def branches(self) -> pd.DataFrame:
        """A line for each branch: `row`, `branch`, `weight`, `mean` and `std`.

        The estimator's predictions also have `agreement`: the share of its members, by
        weight, that see the branch. Near 1, it is no accident of one fit.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.branches().round(2)
               row  branch  weight  mean  std
            0    0       0     0.7   0.0  1.0
            1    0       1     0.3  10.0  2.0
        """
        table, counts = self._branching.table, self._branching.counts
        rows, branch = at = np.nonzero(np.arange(self._branching.most) < counts[:, None])
        columns = {"row": rows, "branch": branch, "weight": table.weight[at]}
        columns |= {"mean": table.mean[at], "std": table.std[at]}
        if self._batch.members:
            columns["agreement"] = self._branching.agreement()[at]
        return frames.tidy(columns, self.target_names)

    @functools.cached_property
    def _branching(self) -> Branching:
        return Branching(self._batch)

    def _possible(self, y: ArrayLike) -> Floats:
        values = as_named_floats(y, "y", self.target_names)
        if self._batch.support or self._batch.stand_in:
            impossible = np.isinf(self.log_prob(values))
        else:
            impossible = np.isinf(values) | (values <= self._batch.family.lower_bound)
        problem = f"No {self.family} component can produce y"
        refuse_rows(impossible, problem, "Leave those rows out: dist[mask].")
        return values
