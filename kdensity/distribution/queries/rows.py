"""A mixture's parameters and rows, which every query builds on."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kdensity.arrays import NUMPY, Array, Floats, Ints
from kdensity.checks import as_named_floats, as_temperature, as_threshold
from kdensity.distribution import frames
from kdensity.distribution.batch import BLOCK_VALUES, Batch, Block
from kdensity.distribution.parameters import read_y
from kdensity.families.components import prune_log_weights
from kdensity.support.support import Support, SupportArrays, Supports, shown


class Rows:
    """A `Batch`, arranged in a batch shape."""

    _batch: Batch
    _shape: tuple[int, ...]

    @classmethod
    def _of(cls, batch: Batch, shape: tuple[int, ...]) -> Self:
        mixture = cls.__new__(cls)
        mixture._batch, mixture._shape = batch, shape
        return mixture

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape `n` that the mixtures are arranged in.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.batch_shape
            (1,)
        """
        return self._shape

    @property
    def k(self) -> int:
        """The number of components, pruned ones included.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.k
            2
        """
        return self._batch.weights.shape[1]

    @property
    def dim(self) -> int:
        """The number of targets.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.dim
            1
        """
        return self._batch.dim

    @property
    def target_names(self) -> tuple[str, ...] | None:
        """The columns of the `y` that an estimator was fitted on; None if it had no names.

        A `y` of several named columns is matched to them, in whatever order it comes.

        Example:
            >>> print(kd.Mixture([1.0], [0.0], [1.0]).target_names)
            None
        """
        return self._batch.names

    @property
    def family(self) -> str:
        """The name of the components' family.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.family
            'normal'
        """
        return self._batch.family.name

    @property
    def weights(self) -> Floats:
        """The components' weights, shape `(n, k)`; 0 where pruned.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.weights
            array([[0.7, 0.3]])
        """
        return self._shaped(self._batch.weights)

    @property
    def loc(self) -> Floats:
        """Shape `(n, k)`, or `(n, k, d)`. The mean of a normal, or of a lognormal's log y.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.loc
            array([[ 0., 10.]])
        """
        return self._per_target(self._batch.loc)

    @property
    def scale(self) -> Floats:
        """Shaped like `loc`. For a normal, the standard deviation of each target.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.scale
            array([[1., 2.]])
        """
        return self._per_target(self._marginal_scale())

    @property
    def df(self) -> Floats | None:
        """The degrees of freedom of Student-t components, shape `(n, k)`; otherwise None.

        Example:
            >>> kd.Mixture([1.0], [0.0], [1.0], "student_t", df=[4.0]).df
            array([4.])
        """
        return self._batch.family.map(self._shaped).parameters.get("df")

    @property
    def scale_tril(self) -> Floats | None:
        """The Cholesky factors under full covariance, shape `(n, k, d, d)`; otherwise None.

        Example:
            >>> dist = kd.Mixture([[1.0]], [[[0.0, 5.0]]], scale_tril=[[[[1.0, 0.0], [0.6, 0.8]]]])
            >>> dist.scale_tril.shape
            (1, 1, 2, 2)
        """
        return None if self._batch.lower is None else self._shaped(self._batch.factor())

    @property
    def support(self) -> Support | Supports | None:
        """The `Support`, or a tuple of them for several targets; None for the whole line.

        Example:
            >>> kd.Mixture([1.0], [0.0], [1.0], support=kd.Support(step=1)).support.step
            1.0
        """
        return shown(self._batch.support)

    @property
    def atom_weights(self) -> Floats:
        """The probability of each atom of the support, target by target: shape `(n, atoms)`.

        Example:
            >>> flat = kd.Support(atoms=[52])
            >>> kd.Mixture([1.0], [60.0], [9.0], support=flat, atom_weights=[0.7]).atom_weights
            array([0.7])
        """
        real = np.isfinite(SupportArrays.of(self._batch.support, self.dim).atoms[..., 0])

        def solve(block: Block) -> Floats:
            shares = np.exp(block.components.log_shares(NUMPY))[:, :, 1:][:, real]
            return block.components.average(shares, NUMPY)

        return self._shaped(self._batch.map(solve, (int(real.sum()),)))

    @property
    def n_components(self) -> Ints:
        """The number of components of non-zero weight, shape `(n,)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.n_components
            array([2])
        """
        return self._shaped(np.count_nonzero(self._batch.weights, axis=1))

    def prune(self, threshold: float) -> Self:
        """Drop light components, but never the heaviest, and renormalise.

        Args:
            threshold: Components of at most this weight go.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.prune(0.3).weights
            array([[1., 0.]])
        """
        threshold, weights = as_threshold(threshold), self._batch.weights.copy()
        for some in np.array_split(weights, weights.size // BLOCK_VALUES + 1):
            with np.errstate(divide="ignore"):
                np.exp(prune_log_weights(np.log(some), threshold, NUMPY), out=some)
        return self._of(dataclasses.replace(self._batch, weights=weights), self._shape)

    def widen(self, factor: float) -> Self:
        """Multiply every component's scale.

        Args:
            factor: A number above 0.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.widen(1.5).scale
            array([[1.5, 3. ]])
        """
        if not as_temperature(factor, "factor"):
            raise ValueError("factor must be above 0. To draw the locations, use sample.")
        batch = self._batch
        lower = None if batch.lower is None else batch.lower * factor
        return self._of(
            dataclasses.replace(batch, scale=batch.scale * factor, lower=lower), self._shape
        )

    def to_frame(self) -> pd.DataFrame:
        """A line for each live component: `row`, `component`, `weight`, `loc` and `scale`.

        In every DataFrame, `row` counts through the flattened batch, and a
        column for several targets ends in their `target_names`, or is numbered: `loc_0`, `loc_1`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.to_frame()
               row  component  weight   loc  scale
            0    0          0     0.7   0.0    1.0
            1    0          1     0.3  10.0    2.0
        """
        return frames.component_frame(self._batch, self._marginal_scale())

    def to_tfp(self) -> Any:
        """The same distributions as a TensorFlow Probability `MixtureSameFamily`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.to_tfp().mean().numpy().round(2)
            array([3.])
        """
        if self._batch.support:
            raise ValueError(
                "TensorFlow Probability has no form for a support. Fit with support=None, or "
                "hand over the mixture before it is recorded: kd.Mixture(dist.weights, "
                "dist.loc, dist.scale, dist.family, dist.df).to_tfp()."
            )
        import tensorflow_probability as tfp

        scale = self.scale if self.dim == 1 else self._shaped(self._batch.factor())
        components = self._batch.family.map(self._shaped).to_tfp(tfp, self.loc, scale)
        return tfp.distributions.MixtureSameFamily(
            tfp.distributions.Categorical(probs=self.weights), components
        )

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("A single distribution has no rows. Index with a slice to keep them.")
        return self._shape[0]

    def __getitem__(self, index: Any) -> Self:
        rows = np.arange(len(self._batch)).reshape(self._shape)[index]
        return self._of(self._batch.take(rows.reshape(-1)), rows.shape)

    def __iter__(self) -> Iterator[Self]:
        size = math.prod(self._shape[1:])
        for i in range(len(self)):
            yield self._of(self._batch.take(slice(i * size, (i + 1) * size)), self._shape[1:])

    def __repr__(self) -> str:
        parts = [f"batch_shape={self._shape}", f"k={self.k}", f"family={self.family!r}"]
        if self.dim > 1:
            parts.append(f"dim={self.dim}")
        if self._batch.lower is not None:
            parts.append("covariance='full'")
        if self._batch.support:
            parts.append(f"support={self.support}")
        if len(self._batch):
            ends = dict.fromkeys([self.n_components.min(), self.n_components.max()])
            parts.append(f"n_components={' to '.join(map(str, ends))}")
        return f"{type(self).__name__}({', '.join(parts)})"

    def _marginal_scale(self) -> Floats:
        if self._batch.lower is None:
            return self._batch.scale
        return np.linalg.norm(self._batch.factor(), axis=-1)

    def _shaped(self, flat: Array) -> Array:
        return flat.reshape((*self._shape, *flat.shape[1:]))[()]

    def _per_target(self, flat: Array) -> Array:
        """Like `_shaped`, without the last axis if there is one target."""
        return self._shaped(flat[..., 0] if self.dim == 1 else flat)

    def _read_y(
        self, y: ArrayLike, name: str = "y", dim: int = 0
    ) -> tuple[Floats, tuple[int, ...]]:
        y = as_named_floats(y, name, self.target_names)
        return read_y(y, name, self._shape, dim or self.dim)

    def _at(self, y: ArrayLike, solver: Callable[[Block, Floats], Array], **how: Any) -> Array:
        values, shape = self._read_y(y)
        result = self._batch.map_values(solver, values, **how)
        return result.reshape((*shape, *result.shape[2:]))[()]

    def _require_one_target(self, query: str, case: str = "") -> None:
        if self.dim > 1:
            raise ValueError(
                f"{query} has no meaning for {self.dim} targets {case}at once. Take one first, as "
                f"dist.marginal(0).{query}(...), or use log_prob or hdr(level).contains(y)."
            )
