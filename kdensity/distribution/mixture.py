"""The predicted distribution, and every question that it answers."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from kdensity.core.arrays import NUMPY, Array, Floats, Ints, Seed
from kdensity.core.checks import (
    as_count,
    as_floats,
    as_level,
    as_levels,
    as_temperature,
    as_threshold,
    refuse_rows,
)
from kdensity.core.components import prune_log_weights
from kdensity.distribution import frames
from kdensity.distribution.batch import BLOCK_VALUES, Batch, Block
from kdensity.distribution.parameters import read_output, read_parameters, read_y
from kdensity.distribution.region import Region
from kdensity.distribution.solvers import densities, joint, scores
from kdensity.distribution.solvers.grouping import label_branches
from kdensity.distribution.solvers.moments import deviations, moments
from kdensity.distribution.solvers.quantiles import quantile
from kdensity.distribution.solvers.sampling import draw
from kdensity.distribution.solvers.univariate import Univariate
from kdensity.families import get_family


class Mixture:
    """One mixture distribution for each row, in NumPy float64.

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
        weights: Any,
        loc: Any,
        scale: Any = None,
        family: str = "normal",
        df: Any = None,
        scale_tril: Any = None,
    ) -> None:
        self._batch, self._shape = read_parameters(
            get_family(family), weights, loc, scale, scale_tril, df=df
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
        return self._batch.family.map(self._shaped).parameters.get("df")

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

    def widen(self, factor: float) -> Self:
        """Multiply every component's scale by `factor`.

        Example:
            >>> kd.Mixture([1.0], [0.0], [2.0]).widen(1.5).scale
            array([3.])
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
        column for several targets is numbered: `loc_0`, `loc_1`.
        """
        return frames.component_frame(self._batch, self._marginal_scale())

    def to_tfp(self) -> Any:
        """The same distributions as a TensorFlow Probability `MixtureSameFamily`."""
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
        if len(self._batch):
            ends = dict.fromkeys([self.n_components.min(), self.n_components.max()])
            parts.append(f"n_components={' to '.join(map(str, ends))}")
        return f"{type(self).__name__}({', '.join(parts)})"

    # Densities

    def log_prob(self, y: Any) -> Floats:
        """The log density, log Σ p_i f_i(y), whichever loss trained the model."""
        return self._at(y, densities.log_prob)

    def pdf(self, y: Any) -> Floats:
        """The density at `y`."""
        return self._at(y, densities.pdf)

    def cdf(self, y: Any) -> Floats:
        """P(Y ≤ y)."""
        self._require_one_target("cdf")
        return self._at(y, densities.cdf)

    def pdf_grid(self, grid: Any) -> Floats:
        """Every row's density at each point of `grid`, `(g,)` or `(g, d)`: shape `(n, g)`."""
        return self._on_grid(grid, densities.pdf)

    def cdf_grid(self, grid: Any) -> Floats:
        """Every row's cdf at each point of `grid`: shape `(n, g)`."""
        self._require_one_target("cdf_grid")
        return self._on_grid(grid, densities.cdf)

    def probability(self, lower: Any = -np.inf, upper: Any = np.inf) -> Floats:
        """P(lower < Y ≤ upper), accurate far into either tail."""
        self._require_one_target("probability")
        (low, low_shape), (high, high_shape) = map(self._read_y, (lower, upper), ("lower", "upper"))
        ends = np.concatenate(np.broadcast_arrays(low, high), axis=-1)
        refuse_rows((ends[..., 0] > ends[..., 1]).T, "lower is above upper", "Swap them.")
        result = self._batch.map_values(densities.probability, ends)
        return result.reshape(np.broadcast_shapes(low_shape, high_shape))[()]

    def crps(self, y: Any) -> Floats:
        """The continuous ranked probability score, in the target's units; lower is better."""
        self._require_one_target("crps")
        return self._at(y, lambda block, y: scores.crps(block.components, y), cost=lambda k: k * k)

    # Summaries

    def mean(self) -> Floats:
        """The mean, which can fall between branches. NaN where it does not exist."""
        result = self._batch.map(lambda block: block.components.mean(NUMPY), (self.dim,))
        return self._per_target(result)

    def std(self) -> Floats:
        """The standard deviation: inf where it is infinite, and NaN where there is no mean."""
        result = self._batch.map(
            lambda block: deviations(_covariance(block)), (self.dim,), lambda k: k * self.dim
        )
        return self._per_target(result)

    def covariance(self) -> Floats:
        """The covariance of the targets, shape `(n, d, d)`; inf or NaN as for `std`."""
        return self._shaped(self._batch.map(_covariance, (self.dim,) * 2, lambda k: k * self.dim))

    def quantile(self, q: Any) -> Floats:
        """The inverse of `cdf`: shape `(n,)`, or `(n, len(q))` for several `q`."""
        self._require_one_target("quantile")
        levels = as_levels(q, "q")

        def solve(block: Block) -> Floats:
            mixtures = Univariate.of(block.components)
            found = np.array([quantile(mixtures, level) for level in levels.flat])
            return found.T.reshape(len(mixtures), *levels.shape)

        return self._shaped(self._batch.map(solve, levels.shape, lambda k: k + levels.size // 16))

    def median(self) -> Floats:
        """The 0.5-quantile."""
        self._require_one_target("median")
        return self.quantile(0.5)

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper end of the central interval, which spans any gap between branches."""
        self._require_one_target("interval")
        tail = (1 - as_level(level)) / 2
        return self.quantile(tail), self.quantile(1 - tail)

    def hdr(self, level: float = 0.9, margin: float = 0.0) -> Region:
        """The highest-density region: the smallest set that holds a share `level` of the mass.

        Args:
            level: The share of the mass.
            margin: Widens the region, by lowering the log density at its edge
                this much. Conformal calibration sets it.
        """
        refuse_rows(~np.isfinite(as_floats(margin, "margin")), "margin is not finite", "Use 0.")
        return Region(self._batch, self._shape, self.log_prob, as_level(level), float(margin))

    def mode(self) -> Floats:
        """The value where the density is highest."""

        def solve(block: Block) -> Floats:
            lines = frames.mode_lines(block.components)
            order = np.lexsort((-lines["density"], lines["row"]))
            return lines["value"][order[np.diff(lines["row"][order], prepend=-1) > 0]]

        return self._per_target(self._batch.map(solve, (self.dim,), frames.mode_cost(self.dim)))

    def modes(self) -> pd.DataFrame:
        """A line for each local maximum of the density: `row`, `value`, `density` and `mass`.

        `mass` is the probability between the minima on either side. For several
        targets it is the weight of the components whose peaks lead uphill to the mode.
        """
        empty = {"value": np.empty((0, self.dim)), "density": np.empty(0), "mass": np.empty(0)}
        return self._frame(frames.mode_lines, empty, frames.mode_cost(self.dim))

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
        """
        m, rng = as_count(m, "m", 0), np.random.default_rng(seed)
        temperature = as_temperature(temperature, "temperature")
        factor = as_temperature(scale_temperature, "scale_temperature")

        def solve(block: Block, slots: Floats) -> Floats:
            normal = factor * rng.standard_normal((*slots.shape, self.dim))
            return draw(block.components, rng.random(slots.shape), normal, rng.gamma, temperature)

        slots = np.broadcast_to(0.0, (m, len(self._batch)))
        draws = self._batch.map_values(solve, slots, (self.dim,))
        return draws.reshape(m, *self._shape, *(self.dim,) * (self.dim > 1))

    # Components and branches

    def responsibilities(self, y: Any) -> Floats:
        """The probability that `y` came from each component, shape `(n, k)`."""

        def solve(block: Block, y: Floats) -> Floats:
            result = np.zeros((*y.shape[:2], self.k))
            shares = special.softmax(densities.log_terms(block, y), axis=-1)
            np.put_along_axis(result, block.live[None], shares, axis=-1)
            return result

        return self._at(self._possible(y), solve, tail=(self.k,), cost=lambda _: self.k)

    def assign(self, y: Any) -> Ints:
        """The index of the component with the greatest p_i f_i(y)."""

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
        return self._shaped(self._labels.max(axis=1).astype(np.intp) + 1)

    def assign_branch(self, y: Any) -> Ints:
        """The branch that `y` most likely came from, numbered from the lowest as in `branches`."""

        def solve(block: Block, y: Floats) -> Ints:
            labels = self._labels[block.rows[:, None], block.live]
            shares = special.softmax(densities.log_terms(block, y), axis=-1)
            totals = [(shares * (labels == i)).sum(axis=-1) for i in range(labels.max() + 1)]
            return np.argmax(totals, axis=0)

        return self._at(self._possible(y), solve, dtype=np.intp)

    def branches(self) -> pd.DataFrame:
        """A line for each branch: `row`, `branch`, `weight`, `mean` and `std`."""
        empty = {"branch": np.empty(0, np.intp), "weight": np.empty(0)}
        empty |= dict.fromkeys(("mean", "std"), np.empty((0, self.dim)))
        return self._frame(frames.branch_lines, empty, frames.branch_cost(self.dim))

    @functools.cached_property
    def _labels(self) -> Array:
        """Each component's branch, shape `(n, k)`; -1 where pruned."""
        labels = np.full(self._batch.weights.shape, -1, np.min_scalar_type(-self.k))
        for block in self._batch.blocks(frames.branch_cost(self.dim)):
            labels[block.rows[:, None], block.live] = label_branches(block.components)
        return labels

    # Several targets

    def marginal(self, targets: int | Sequence[int]) -> Self:
        """The distribution of one target, or of some, by index."""
        return self._of(joint.marginal(self._batch, self._read_targets(targets)), self._shape)

    def condition(self, known: Mapping[int, Any]) -> Self:
        """The distribution of the other targets, once some are known.

        Args:
            known: Maps a target's index to its value for each row, or one for all.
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
        indices = np.atleast_1d(targets)
        valid = indices.dtype.kind in "iu" and indices.ndim == 1 and (-self.dim <= indices).all()
        if not valid or (indices >= self.dim).any() or len({*(indices % self.dim)}) < len(indices):
            raise ValueError(
                f"Name targets by distinct indices from 0 to {self.dim - 1}, not {targets!r}."
            )
        return (indices % self.dim).tolist()

    # Shared steps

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
        return read_y(y, name, self._shape, dim or self.dim)

    def _at(self, y: Any, solver: Callable[[Block, Floats], Array], **how: Any) -> Array:
        values, shape = self._read_y(y)
        result = self._batch.map_values(solver, values, **how)
        return result.reshape((*shape, *result.shape[2:]))[()]

    def _on_grid(self, grid: Any, solver: Callable[[Block, Floats], Array]) -> Floats:
        points = as_floats(grid, "grid")
        if points.ndim == 0 or points.size != len(points) * self.dim:
            wanted = "(g,)" if self.dim == 1 else f"(g, {self.dim})"
            raise ValueError(f"grid must have shape {wanted}, but has {points.shape}.")
        refuse_rows(np.isnan(points), "grid holds NaN", "Leave those points out.")
        shape = (len(points), len(self._batch), self.dim)
        values = np.broadcast_to(points.reshape(-1, 1, self.dim), shape)
        return self._shaped(self._batch.map_values(solver, values).T)

    def _frame(
        self,
        lines: Callable[..., frames.Columns],
        empty: frames.Columns,
        cost: Callable[[int], int],
    ) -> pd.DataFrame:
        return frames.tidy(frames.collect(self._batch, lambda b: lines(b.components), empty, cost))

    def _possible(self, y: Any) -> Floats:
        values = as_floats(y, "y")
        impossible = np.isinf(values) | (values <= self._batch.family.lower_bound)
        problem = f"No {self.family} component can produce y"
        refuse_rows(impossible, problem, "Leave those rows out: dist[mask].")
        return values

    def _require_one_target(self, query: str) -> None:
        if self.dim > 1:
            raise ValueError(
                f"{query} has no meaning for {self.dim} targets at once. Take one first, as "
                f"dist.marginal(0).{query}(...), or use log_prob or hdr(level).contains(y)."
            )


def _covariance(block: Block) -> Floats:
    return moments(block.components, np.exp(block.components.log_weights))[1]
