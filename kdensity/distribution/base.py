"""A `Mixture`'s parameters and batch shape, apart from the questions that it answers."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd

from kdensity.core.arrays import NUMPY, Array, Floats, Ints
from kdensity.core.checks import as_floats, as_threshold, refuse_rows
from kdensity.core.components import prune_log_weights
from kdensity.distribution import frames
from kdensity.distribution.batch import BLOCK_VALUES, Batch
from kdensity.distribution.parameters import read_output, read_parameters
from kdensity.families import get_family


class MixtureBase:
    """Holds a flat `Batch`, and shows it in the shape that the user gave."""

    def __init__(
        self,
        weights: Any,
        loc: Any,
        scale: Any = None,
        family: str = "normal",
        df: Any = None,
        scale_tril: Any = None,
    ) -> None:
        self._batch, self._shape = read_parameters(
            get_family(family), weights, loc, scale, scale_tril, df
        )

    @classmethod
    def _of(cls, batch: Batch, shape: tuple[int, ...]) -> Self:
        mixture = cls.__new__(cls)
        mixture._batch, mixture._shape = batch, shape
        return mixture

    @classmethod
    def from_output(cls, output: Any, centers: Any = None) -> Self:
        """Read a head's raw output, from Keras or from an exported model.

        Args:
            output: Shape `(..., k, width)` from a `MixtureHead`, or `(..., 2K)`.
            centers: The K centres, for the latter.
        """
        return cls._of(*read_output(output, centers))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape `n` that the mixtures are arranged in."""
        return self._shape

    @property
    def k(self) -> int:
        """The number of components, pruned ones included."""
        return self._batch.weights.shape[1]

    @property
    def dim(self) -> int:
        """The number of targets."""
        return self._batch.dim

    @property
    def family(self) -> str:
        """The name of the components' family."""
        return self._batch.family.name

    @property
    def weights(self) -> Floats:
        """Shape `(n, k)`; 0 where pruned."""
        return self._shaped(self._batch.weights)

    @property
    def loc(self) -> Floats:
        """Shape `(n, k)`, or `(n, k, d)`. The mean of a normal, or of a lognormal's log y."""
        return self._per_target(self._batch.loc)

    @property
    def scale(self) -> Floats:
        """Shaped like `loc`. For a normal, the standard deviation of each target."""
        return self._per_target(self._marginal_scale())

    @property
    def df(self) -> Floats | None:
        """The degrees of freedom of Student-t components, shape `(n, k)`; otherwise None."""
        return None if self._batch.df is None else self._shaped(self._batch.df)

    @property
    def scale_tril(self) -> Floats | None:
        """The Cholesky factors under full covariance, shape `(n, k, d, d)`; otherwise None."""
        return None if self._batch.lower is None else self._shaped(self._batch.factor())

    @property
    def n_components(self) -> Ints:
        """The number of components of non-zero weight, shape `(n,)`."""
        return self._shaped(np.count_nonzero(self._batch.weights, axis=1))

    def prune(self, threshold: float) -> Self:
        """Drop components of weight at most `threshold`, but never the heaviest; renormalise."""
        threshold, weights = as_threshold(threshold), self._batch.weights.copy()
        for some in np.array_split(weights, weights.size // BLOCK_VALUES + 1):
            with np.errstate(divide="ignore"):
                np.exp(prune_log_weights(np.log(some), threshold, NUMPY), out=some)
        return self._of(dataclasses.replace(self._batch, weights=weights), self._shape)

    def to_frame(self) -> pd.DataFrame:
        """A line for each live component: `row`, `component`, `weight`, `loc` and `scale`.

        In every DataFrame, `row` counts through the flattened batch, and a
        column for several targets is numbered: `loc_0`, `loc_1`.
        """
        return frames.component_frame(self._batch, self._marginal_scale())

    def to_tfp(self) -> Any:
        """The same distributions as a TensorFlow Probability `MixtureSameFamily`."""
        import tensorflow_probability as tfp

        scale = self.scale if self.dim == 1 else self._shaped(self._batch.factor())
        components = self._batch.family.to_tfp(tfp, self.loc, scale, self.df)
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

    def _read_y(self, y: Any, name: str = "y", dim: int = 0) -> tuple[Floats, tuple[int, ...]]:
        """`y` with shape `(m, n, d)`, and the shape of an answer for each of its values."""
        dim, values = dim or self.dim, as_floats(y, name)
        refuse_rows(np.isnan(values), f"{name} holds NaN", "Leave those rows out: dist[mask].")
        given, wanted = values.shape, (*self._shape, dim)
        if dim == 1 and not (self._shape and given == wanted):
            values = values[..., None]
        if values.shape == (dim,):
            values = np.broadcast_to(values, wanted)
        if values.shape[-len(wanted) :] != wanted:
            needed = self._shape if dim == 1 else wanted
            raise ValueError(
                f"{name} has shape {given}, but these distributions need {needed}: a value for "
                "each row, or one for all. To try many values on every row, use pdf_grid."
            )
        repeats = math.prod(values.shape[: -len(wanted)])
        return values.reshape(repeats, len(self._batch), dim), values.shape[:-1]
