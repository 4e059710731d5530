"""The predicted distribution."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kdensity.arrays import NUMPY, Array, Floats, Ints, Seed
from kdensity.checks import (
    as_count,
    as_floats,
    as_level,
    as_levels,
    as_named_floats,
    as_temperature,
    as_threshold,
    refuse_rows,
)
from kdensity.distribution import frames, joint
from kdensity.distribution.batch import BLOCK_VALUES, Batch, Block
from kdensity.distribution.branches.branching import Branching
from kdensity.distribution.kinds.plain import Plain
from kdensity.distribution.parameters import (
    read_output,
    read_parameters,
    read_y,
    with_support,
)
from kdensity.distribution.region import Region
from kdensity.families import get_family
from kdensity.families.components import Components, prune_log_weights
from kdensity.families.moments import mixture_moments
from kdensity.support.support import Support, SupportArrays, Supports, shown
from kdensity.support.targets import Recording

type Query = Callable[[Components, Floats], Floats]  # a method of the kind of target


class Mixture:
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
        support: The values that the target can take, or a list with one for each
            target. Every query then answers for the recorded value.
        atom_weights: The probability of each of its atoms, shape `(n, atoms)`. The
            components share the rest.
        **family_parameters: Those of any other family, each shaped as `df` is.

    Example:
        >>> dist = kd.Mixture(weights=[[0.5, 0.5]], loc=[[-5.0, 5.0]], scale=1.0)
        >>> dist.mean(), dist.n_branches, dist.assign([4.2])
        (array([0.]), array([2]), array([1]))
        >>> dist.hdr(0.9).to_frame().round(2)
           row  lower  upper  mass
        0    0  -6.64  -3.36  0.45
        1    0   3.36   6.64  0.45
    """

    _batch: Batch
    _shape: tuple[int, ...]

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
        **family_parameters: ArrayLike,
    ) -> None:
        batch, self._shape = read_parameters(
            get_family(family),
            weights,
            loc,
            scale,
            scale_tril,
            df=df,
            **family_parameters,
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

    # Parameters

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
        """The columns of the `y` that an estimator was fitted on, or None.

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
        """Shape `(n, k)`, or `(n, k, d)`.

        The mean of a normal, or of a lognormal's log y.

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
    def family_parameters(self) -> dict[str, Floats]:
        """The family's own parameters by name, each of shape `(n, k)`.

        Example:
            >>> kd.Mixture([1.0], [0.0], [1.0], "student_t", df=[4.0]).family_parameters
            {'df': array([4.])}
        """
        return dict(self._batch.family.map(self._shaped).parameters)

    @property
    def df(self) -> Floats | None:
        """The degrees of freedom of Student-t components, shape `(n, k)`, or None.

        Example:
            >>> kd.Mixture([1.0], [0.0], [1.0], "student_t", df=[4.0]).df
            array([4.])
        """
        return self.family_parameters.get("df")

    @property
    def scale_tril(self) -> Floats | None:
        """The Cholesky factors under full covariance, `(n, k, d, d)`, or None.

        Example:
            >>> factor = [[1.0, 0.0], [0.6, 0.8]]
            >>> dist = kd.Mixture([[1.0]], [[[0.0, 5.0]]], scale_tril=[[factor]])
            >>> dist.scale_tril.shape
            (1, 1, 2, 2)
        """
        return None if self._batch.lower is None else self._shaped(self._batch.factor())

    @property
    def support(self) -> Support | Supports | None:
        """The `Support`, a tuple for several targets, or None for the whole line.

        Example:
            >>> kd.Mixture([1.0], [0.0], [1.0], support=kd.Support(step=1)).support.step
            1.0
        """
        return shown(self._batch.support)

    @property
    def atom_weights(self) -> Floats:
        """The probability of each atom, target by target: shape `(n, atoms)`.

        Example:
            >>> flat = kd.Support(atoms=[52])
            >>> dist = kd.Mixture([1.0], [60.0], 9.0, support=flat, atom_weights=[0.7])
            >>> dist.atom_weights
            array([0.7])
        """
        atoms = SupportArrays.of(self._batch.support, self.dim).atoms
        is_atom = np.isfinite(atoms[..., 0])

        def solve(components: Components) -> Floats:
            shares = np.exp(components.log_shares(NUMPY))[:, :, 1:]
            return components.average(shares[:, is_atom], NUMPY)

        return self._shaped(self._batch.solve(solve, (int(is_atom.sum()),)))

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
        threshold = as_threshold(threshold)
        weights = self._batch.weights.copy()
        for some in np.array_split(weights, weights.size // BLOCK_VALUES + 1):
            with np.errstate(divide="ignore"):
                np.exp(prune_log_weights(np.log(some), threshold, NUMPY), out=some)
        return self._of(self._batch.replace(weights=weights), self._shape)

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
            raise ValueError(
                "factor must be above 0. To draw the locations, use sample."
            )
        return self._of(self._batch.widen(factor), self._shape)

    def to_frame(self) -> pd.DataFrame:
        """A line for each live component.

        Its columns are `row`, `component`, `weight`, `loc` and `scale`.

        In every DataFrame, `row` counts through the flattened batch, and a column for
        several targets ends in their `target_names`, or is numbered: `loc_0`, `loc_1`.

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
                "TensorFlow Probability has no form for a support. Fit with "
                "support=None, or hand over the mixture before it is recorded: "
                "kd.Mixture(dist.weights, dist.loc, dist.scale, dist.family, "
                "dist.df).to_tfp()."
            )
        import tensorflow_probability as tfp

        scale = self.scale if self.dim == 1 else self._shaped(self._batch.factor())
        components = self._batch.family.map(self._shaped).to_tfp(tfp, self.loc, scale)
        return tfp.distributions.MixtureSameFamily(
            tfp.distributions.Categorical(probs=self.weights),
            components,
        )

    # Densities, probabilities and scores

    def log_prob(
        self,
        y: ArrayLike,
        *,
        censored: bool = False,
        allow_missing: bool = False,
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
        least, greatest = Recording(censored, allow_missing).ends(y, NUMPY)
        if least is greatest or np.array_equal(least, greatest):
            return self._ask(self._kind.log_prob, least)
        low, shape = self._read_y(least)
        high, _ = self._read_y(greatest)
        Recording(True).check(low.swapaxes(0, 1), high.swapaxes(0, 1), True, "y")
        ends = np.stack([low, high], axis=-1)
        return self._batch.ask(self._kind.censored_log_prob, ends).reshape(shape)[()]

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
        return self._ask(self._kind.mass, y)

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
        return self._ask(self._kind.pdf, y)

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
        return self._ask(self._kind.cdf, y)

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
        return self._on_grid(grid, self._kind.pdf)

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
        return self._on_grid(grid, self._kind.cdf)

    def probability(
        self,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
    ) -> Floats:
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
        refuse_rows(
            (ends[..., 0] > ends[..., 1]).T,
            "lower is above upper",
            "Swap them.",
        )
        result = self._batch.ask(self._kind.probability, ends)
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
        return self._ask(self._kind.crps, y, cost=lambda k: k * k)

    # Summaries and draws

    def mean(self) -> Floats:
        """The mean, E[Y]. It can fall between branches.

        Returns:
            Shape `(n,)`, or `(n, d)`; NaN where it does not exist.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.mean()
            array([3.])
        """
        return self._per_target(self._batch.solve(self._kind.mean, (self.dim,)))

    def std(self) -> Floats:
        """The standard deviation, √Var[Y].

        Returns:
            Shape `(n,)`, or `(n, d)`; inf where it is infinite, and NaN where there is
            no mean.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.std().round(2)
            array([4.79])
        """

        def solve(components: Components) -> Floats:
            moments = self._kind.component_moments(components)
            return mixture_moments(components.weights(NUMPY), *moments, NUMPY)[1] ** 0.5

        return self._per_target(self._batch.solve(solve, (self.dim,)))

    def covariance(self) -> Floats:
        """The covariance of the targets.

        Returns:
            Shape `(n, d, d)`; inf or NaN as for `std`.

        Example:
            >>> factor = [[1.0, 0.0], [0.6, 0.8]]
            >>> dist = kd.Mixture([[1.0]], [[[0.0, 5.0]]], scale_tril=[[factor]])
            >>> dist.covariance()[0].round(2).tolist()
            [[1.0, 0.6], [0.6, 1.0]]
        """
        dim = self.dim
        found = self._batch.solve(self._kind.covariance, (dim, dim), lambda k: k * dim)
        return self._shaped(found)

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
        found = self._batch.solve(
            lambda components: self._kind.quantiles(components, levels.ravel()),
            (levels.size,),
            lambda k: k * max(levels.size, 1),
        )
        return self._shaped(found.reshape(len(found), *levels.shape))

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
        """The highest-density region: the smallest set that holds a share `level`.

        Args:
            level: The share of the mass.
            margin: Widens the region, by lowering the log density at its edge
                this much. Conformal calibration sets it.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.hdr(0.9).contains(5.0)
            array([False])
        """
        refuse_rows(
            ~np.isfinite(as_floats(margin, "margin")),
            "margin is not finite",
            "Use 0.",
        )
        return Region(self, as_level(level), float(margin))

    def mode(self) -> Floats:
        """The value where the density, or on a grid the mass, is highest.

        Where an atom or a bound is among the `modes`, it is the mode with the most
        mass.

        Returns:
            Shape `(n,)`, or `(n, d)`.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.mode().round(2) + 0
            array([0.])
        """
        modes = self._modes()
        rows = modes["row"]
        has_point = np.bincount(rows, np.isinf(modes["density"])) > 0
        rank: Array = np.where(has_point[rows], modes["mass"], modes["density"])
        order = np.lexsort((-rank, rows))
        highest = order[np.diff(rows[order], prepend=-1) > 0]
        return self._per_target(modes["value"][highest])

    def modes(self) -> pd.DataFrame:
        """A line for each local maximum: `row`, `value`, `density` and `mass`.

        `mass` is the probability between the minima on either side. For several
        targets it is the weight of the components whose peaks lead uphill to the mode.
        An atom or a bound that holds 0.5% is a mode, of infinite density. With a
        step, `density` is the mass of the value.

        Example:
            >>> dist = kd.Mixture([[0.7, 0.3]], [[0.0, 10.0]], [[1.0, 2.0]])
            >>> dist.modes()["mass"].round(2).tolist()
            [0.7, 0.3]
        """
        return frames.tidy(self._modes(), self.target_names)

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
        m = as_count(m, "m", 0)
        rng = np.random.default_rng(seed)
        temperature = as_temperature(temperature, "temperature")
        factor = as_temperature(scale_temperature, "scale_temperature")

        def solve(block: Block, slots: Floats) -> Floats:
            normal = factor * rng.standard_normal((*slots.shape, self.dim))
            uniform = rng.random(slots.shape)
            more = rng.random(normal.shape) if self.support else normal
            numbers = uniform, normal, rng.gamma, lambda: more
            return self._kind.sample(block.components, *numbers, temperature)

        slots = np.broadcast_to(0.0, (m, len(self._batch)))
        draws = self._batch.solve_values(solve, slots, (self.dim,))
        return draws.reshape(m, *self._shape, *(self.dim,) * (self.dim > 1))

    # Components and branches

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
            shares = self._kind.responsibilities(block.components, y)
            np.put_along_axis(result, block.live[None], shares, axis=-1)
            return result

        return self._share_out(y, solve, tail=(self.k,), cost=lambda _: self.k)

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
            best = self._kind.log_terms(block.components, y).argmax(axis=-1)
            return block.live[np.arange(len(block.rows)), best]

        return self._share_out(y, solve, dtype=np.intp)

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
        """The branch that `y` most likely came from, numbered as in `branches`.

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
        return self._share_out(
            y,
            self._branching.posterior,
            tail=(self._branching.most,),
        )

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
        branching = self._branching
        weight, mean, std = branching.moments
        columns = {"weight": weight, "mean": mean, "std": std}
        if self._batch.members:
            columns["agreement"] = branching.agreement()
        exists = np.arange(branching.most) < branching.counts[:, None]
        return frames.lines_where(exists, "branch", columns, self.target_names)

    # Several targets

    def marginal(self, targets: int | str | Sequence[int | str]) -> Self:
        """The distribution of one target, or of some.

        Args:
            targets: An index or one of the `target_names`, or several in the order
                wanted.

        Example:
            >>> factor = [[1.0, 0.0], [0.6, 0.8]]
            >>> dist = kd.Mixture([[1.0]], [[[0.0, 5.0]]], scale_tril=[[factor]])
            >>> dist.marginal(1).mean()
            array([5.])
        """
        chosen = target_indices(self, targets)
        return self._of(joint.marginal(self._batch, chosen), self._shape)

    def condition(self, known: Mapping[int | str, ArrayLike]) -> Self:
        """The distribution of the other targets, once some are known.

        Args:
            known: Maps a target's index or name to its value for each row, or one for
                all.

        Example:
            >>> factor = [[1.0, 0.0], [0.6, 0.8]]
            >>> dist = kd.Mixture([[1.0]], [[[0.0, 5.0]]], scale_tril=[[factor]])
            >>> dist.condition({0: 1.0}).mean()
            array([5.6])
        """
        if not isinstance(known, Mapping) or not 0 < len(known) < self.dim:
            raise ValueError(
                f"condition needs values for some of the {self.dim} target(s) but not "
                "all, by index: dist.condition({0: values})."
            )
        targets = target_indices(self, list(known))
        columns = []
        for target, values in known.items():
            column, shape = self._read_y(values, f"Target {target}", dim=1)
            if shape != self._shape:
                raise ValueError(
                    f"Target {target} must have shape {self._shape}, not {shape}."
                )
            columns.append(column[0])
        given = np.concatenate(columns, axis=-1)
        flat = self._of(joint.marginal(self._batch, targets), (len(given),))
        batch = joint.condition(
            self._batch,
            targets,
            given,
            flat.responsibilities(given),
        )
        return self._of(batch, self._shape)

    # Rows

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError(
                "A single distribution has no rows. Index with a slice to keep them."
            )
        return self._shape[0]

    def __getitem__(self, index: Any) -> Self:
        rows = np.arange(len(self._batch)).reshape(self._shape)[index]
        return self._of(self._batch.take(rows.reshape(-1)), rows.shape)

    def __iter__(self) -> Iterator[Self]:
        size = math.prod(self._shape[1:])
        for i in range(len(self)):
            rows = slice(i * size, (i + 1) * size)
            yield self._of(self._batch.take(rows), self._shape[1:])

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

    # What the queries share

    @classmethod
    def _of(cls, batch: Batch, shape: tuple[int, ...]) -> Self:
        mixture = cls.__new__(cls)
        mixture._batch, mixture._shape = batch, shape
        return mixture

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
        self,
        y: ArrayLike,
        name: str = "y",
        dim: int = 0,
    ) -> tuple[Floats, tuple[int, ...]]:
        y = as_named_floats(y, name, self.target_names)
        return read_y(y, name, self._shape, dim or self.dim)

    @property
    def _kind(self) -> Plain:
        return self._batch.kind

    def _ask(self, query: Query, y: ArrayLike, **how: Any) -> Floats:
        values, shape = self._read_y(y)
        return self._batch.ask(query, values, **how).reshape(shape)[()]

    def _share_out(
        self,
        y: ArrayLike,
        solver: Callable[[Block, Floats], Array],
        **how: Any,
    ) -> Array:
        """Ask where each `y` came from, which has no answer for an impossible one."""
        values, shape = self._read_y(self._possible(y))
        result = self._batch.solve_values(solver, values, **how)
        return result.reshape((*shape, *result.shape[2:]))[()]

    def _require_one_target(self, query: str) -> None:
        if self.dim > 1:
            raise ValueError(
                f"{query} has no meaning for {self.dim} targets at once. Take "
                f"one first, as dist.marginal(0).{query}(...), or use log_prob or "
                "hdr(level).contains(y)."
            )

    def _on_grid(self, grid: ArrayLike, query: Query) -> Floats:
        points = as_named_floats(grid, "grid", self.target_names)
        if points.ndim == 0 or points.size != len(points) * self.dim:
            wanted = "(g,)" if self.dim == 1 else f"(g, {self.dim})"
            raise ValueError(f"grid must have shape {wanted}, but has {points.shape}.")
        refuse_rows(np.isnan(points), "grid holds NaN", "Leave those points out.")
        shape = (len(points), len(self._batch), self.dim)
        values = np.broadcast_to(points.reshape(-1, 1, self.dim), shape)
        return self._shaped(self._batch.ask(query, values).T)

    def _modes(self) -> frames.Columns:
        none = np.empty(0)
        return frames.collect(
            self._batch,
            lambda block: self._kind.modes(block.components)._asdict(),
            {"value": np.empty((0, self.dim)), "density": none, "mass": none},
            int if self.dim == 1 else lambda k: max(k**3 // 32, k),
        )

    @functools.cached_property
    def _branching(self) -> Branching:
        return Branching(self._batch)

    def _possible(self, y: ArrayLike) -> Floats:
        values = as_named_floats(y, "y", self.target_names)
        if self.support:
            impossible = np.isinf(self.log_prob(values))
        else:
            can_score = self._kind.can_score(values, self._batch.family)
            impossible = ~(can_score | np.isnan(values))
        problem = f"No {self.family} component can produce y"
        refuse_rows(impossible, problem, "Leave those rows out: dist[mask].")
        return values


# What the rest of the package may ask of a mixture, beyond what users can.


def as_batch(dist: Mixture) -> Batch:
    """Its parameters, with one batch axis."""
    return dist._batch


def as_mixture(batch: Batch, shape: tuple[int, ...] | None = None) -> Mixture:
    """The inverse of `as_batch`; by default, with one batch axis."""
    return Mixture._of(batch, (len(batch),) if shape is None else shape)


def possible_targets(dist: Mixture, y: ArrayLike) -> Floats:
    """One `y` for each row, checked, with shape `(rows, d)`."""
    values, shape = dist._read_y(y)
    if shape != dist.batch_shape:
        raise ValueError(
            f"y needs one value for each row, {dist.batch_shape}, not {shape}."
        )
    dist._possible(y)
    return values[0]


def target_indices(dist: Mixture, targets: Any) -> list[int]:
    """Those of one target or several, which are given by index or by name."""
    places = {name: i for i, name in enumerate(dist.target_names or ())}
    given = np.atleast_1d(np.array(targets, object))
    indices = np.array([places.get(t, t) if isinstance(t, str) else t for t in given])
    if indices.dtype.kind in "iu" and indices.ndim == 1:
        in_range = (-dist.dim <= indices) & (indices < dist.dim)
        if in_range.all() and len({*indices % dist.dim}) == len(indices):
            return (indices % dist.dim).tolist()
    names = f" or by {list(places)}" if places else ""
    raise ValueError(
        f"Name targets by distinct indices from 0 to {dist.dim - 1}{names}, "
        f"not {targets!r}."
    )
