"""The predicted distribution."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from kdensity.distribution.parameters import read_output, read_parameters, with_support
from kdensity.distribution.queries.assignments import Assignments
from kdensity.distribution.queries.summaries import Summaries
from kdensity.distribution.solvers import joint
from kdensity.families import get_family
from kdensity.support.support import Support


class Mixture(Assignments, Summaries):
    """One mixture distribution for each row, in NumPy float64: p(y) = Σ p_i f_i(y).

    Below, `n` is any batch shape, `k` the number of components and `d` of
    targets. A `y` has shape `(n,)` or `(n, d)`, with any axes before those, or
    is one value for all rows. Indexing picks rows, as it does in an array.

    Args:
        weights: Shape `(n, k)`; each row sums to 1.
        loc: Shape `(n, k)`, or `(n, k, d)`.
        scale: Shaped like `loc`. A standard deviation, never a variance.
        family: `"normal"`, `"student_t"` or `"lognormal"`.
        df: The degrees of freedom of `"student_t"`, shape `(n, k)`.
        scale_tril: Cholesky factors `(n, k, d, d)`, in place of `scale`.
        support: The values that the target can take, or a list with one for each target.
            Every query then answers for the recorded value.
        atom_weights: The probability of each of its atoms, shape `(n, atoms)`. The
            components share the rest.

    Example:
        >>> dist = kd.Mixture(weights=[[0.5, 0.5]], loc=[[-5.0, 5.0]], scale=[[1.0, 1.0]])
        >>> dist.mean(), dist.n_branches, dist.assign([4.2])
        (array([0.]), array([2]), array([1]))
        >>> dist.hdr(0.9).to_frame().round(2)
           row  lower  upper  mass
        0    0  -6.64  -3.36  0.45
        1    0   3.36   6.64  0.45
    """

    def __init__(
        self,
        weights: ArrayLike,
        loc: ArrayLike,
        scale: ArrayLike | None = None,
        family: str = "normal",
        df: ArrayLike | None = None,
        scale_tril: ArrayLike | None = None,
        support: Support | Sequence[Support | None] | None = None,
        atom_weights: ArrayLike | None = None,
    ) -> None:
        batch, self._shape = read_parameters(
            get_family(family), weights, loc, scale, scale_tril, df=df
        )
        self._batch = with_support(batch, support, atom_weights)

    @classmethod
    def from_output(cls, output: ArrayLike, centers: ArrayLike | None = None) -> Self:
        """Read a head's raw output, from Keras or from an exported model.

        Args:
            output: That of a `MixtureHead`, or of a kernel head, shape `(..., 2K)`.
            centers: The K centres, for the latter.

        Example:
            >>> kd.Mixture.from_output([[[0.0, 3.0, 0.5]]]).mean()
            array([3.])
        """
        return cls._of(*read_output(output, centers))

    def marginal(self, targets: int | str | Sequence[int | str]) -> Self:
        """The distribution of one target, or of some.

        Args:
            targets: An index or one of the `target_names`, or several in the order wanted.

        Example:
            >>> dist = kd.Mixture([[1.0]], [[[0.0, 5.0]]], scale_tril=[[[[1.0, 0.0], [0.6, 0.8]]]])
            >>> dist.marginal(1).mean()
            array([5.])
        """
        return self._of(joint.marginal(self._batch, self._read_targets(targets)), self._shape)

    def condition(self, known: Mapping[int | str, ArrayLike]) -> Self:
        """The distribution of the other targets, once some are known.

        Args:
            known: Maps a target's index or name to its value for each row, or one for all.

        Example:
            >>> dist = kd.Mixture([[1.0]], [[[0.0, 5.0]]], scale_tril=[[[[1.0, 0.0], [0.6, 0.8]]]])
            >>> dist.condition({0: 1.0}).mean()
            array([5.6])
        """
        if not isinstance(known, Mapping) or not 0 < len(known) < self.dim:
            raise ValueError(
                f"condition needs values for some of the {self.dim} target(s) but not all, by "
                "index: dist.condition({0: values})."
            )
        targets, columns = self._read_targets(list(known)), []
        for target, values in known.items():
            column, shape = self._read_y(values, f"Target {target}", dim=1)
            if shape != self._shape:
                raise ValueError(f"Target {target} must have shape {self._shape}, not {shape}.")
            columns.append(column[0])
        given = np.concatenate(columns, axis=-1)
        flat = self._of(joint.marginal(self._batch, targets), (len(given),))
        batch = joint.condition(self._batch, targets, given, flat.responsibilities(given))
        return self._of(batch, self._shape)

    def _read_targets(self, targets: Any) -> list[int]:
        places = {name: i for i, name in enumerate(self.target_names or ())}
        given = np.atleast_1d(np.array(targets, object))
        indices = np.array([places.get(t, t) if isinstance(t, str) else t for t in given])
        valid = indices.dtype.kind in "iu" and indices.ndim == 1 and (-self.dim <= indices).all()
        if not valid or (indices >= self.dim).any() or len({*(indices % self.dim)}) < len(indices):
            names = f" or by {list(places)}" * bool(places)
            raise ValueError(
                f"Name targets by distinct indices from 0 to {self.dim - 1}{names}, "
                f"not {targets!r}."
            )
        return (indices % self.dim).tolist()
