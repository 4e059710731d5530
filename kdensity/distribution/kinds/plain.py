"""A target that is the mixture's own value."""

import dataclasses
from collections.abc import Callable

import numpy as np

from kdensity.arrays import NUMPY, Array, Bools, Floats, Namespace
from kdensity.distribution.solvers import landscape, scores
from kdensity.distribution.solvers.level_sets import Pieces, highest_density
from kdensity.distribution.solvers.peaks import Modes, find_peaks
from kdensity.distribution.solvers.quantiles import quantile
from kdensity.distribution.solvers.univariate import Univariate
from kdensity.families import NORMAL, Family
from kdensity.families.components import Components, temper_log_weights
from kdensity.support.intervals import (
    Exact,
    Intervals,
    log_likelihood,
    log_miss,
    miss_for,
    require_independent,
    to_latent,
    typical_value,
)
from kdensity.support.support import SupportArrays

_MOST_DENSE_TARGETS = 16  # with more diagonal ones, a matrix product is mostly zeros


@dataclasses.dataclass(frozen=True)
class Plain:
    """What a mixture says of a target with no support. The base of every other kind.

    Methods that take `xp` run in the graph too. The others take NumPy components for n
    rows, and any `y` with shape `(m, n, d)`.

    Attributes:
        zero_substitute: Where a lognormal family was a guess, the y to score in place
            of one of zero or less.
    """

    support: SupportArrays
    zero_substitute: tuple[float, ...] | None = None

    # In either namespace

    def observe(
        self,
        low: Array,
        high: Array,
        family: Family,
        xp: Namespace,
    ) -> Exact | Intervals:
        """From each target's least and greatest value: one array twice, if exact."""
        if low is high:
            return Exact(low)
        support = SupportArrays._make(xp.array(v, low.dtype) for v in self.support)
        return Intervals.of(low, high, support, family, xp)

    def typical_value(
        self,
        low: Array,
        high: Array,
        family: Family,
        xp: Namespace,
    ) -> Array:
        """One value of the mixture for each such observation; NaN if it shows none."""
        return low if low is high else typical_value(low, high, family, xp)

    def record(self, y: Array, xp: Namespace) -> Array:
        """What is observed when the mixture gives `y`, of shape `(..., d)`."""
        return y

    def draw(
        self,
        chosen: Components,
        z: Array,
        uniform: Callable[[], Array],
        temperature: float,
        xp: Namespace,
    ) -> Array:
        """A draw of shape `(..., d)` from each row's one `chosen` component.

        Args:
            z: Its standardised value, shape `(..., d, 1)`.
            uniform: Gives uniform numbers of shape `(..., d)`, if any are needed.
        """
        return chosen.place(z, xp)

    def mean(self, components: Components, xp: Namespace = NUMPY) -> Array:
        """Shape `(..., d)`; NaN where there is none."""
        return components.mean(xp)

    def log_nearer_tail(self, components: Components, y: Array, xp: Namespace) -> Array:
        """The log of the lesser of P(Y ≤ y) and P(Y ≥ y), for one target."""
        return xp.log(xp.maximum(0.5 - xp.abs(components.cdf(y, xp) - 0.5), 0.0))

    def has_normal_crps(self, family: Family) -> bool:
        """Whether `Components.normal_crps` is the score."""
        return family.name == NORMAL.name

    # Possible values

    @property
    def points(self) -> Floats:
        """For one target, the sorted values that can hold mass of their own."""
        return np.empty(0)

    @property
    def step(self) -> Floats:
        """That of each target, or 0."""
        return self.support.step[:, 0]

    def allows(self, y: Floats) -> Array:
        """Whether the support has room for each value."""
        return True

    def can_score(self, y: Floats, family: Family) -> Bools:
        """Whether the likelihood of each value has to be worked out, and is not 0."""
        return np.isfinite(y) & (bool(self.zero_substitute) | (y > family.lower_bound))

    def nearest_possible(self, y: Floats) -> Floats:
        """What a y that a guess excludes is scored from; any other y itself."""
        return self._substituted(y)

    def _substituted(self, y: Floats) -> Floats:
        if self.zero_substitute is None:
            return y
        has_zero = (self.step > 0) | (self.support.atoms == 0).any(axis=(1, 2))
        substitute = np.where(has_zero, 0.0, self.zero_substitute)
        return np.where((y <= 0) & np.isfinite(y), substitute, y)

    def _log_substitution_cost(self, components: Components, y: Floats) -> Array:
        if self.zero_substitute is None:
            return 0.0
        y = np.where(np.isfinite(y), y, 1.0)
        return log_miss(self._substituted(y) - y, components, NUMPY).sum(axis=-1)

    # Densities and probabilities

    @np.errstate(over="ignore")
    def log_terms(self, components: Components, y: Floats) -> Floats:
        """log p_i + log f_i(y), shape `(m, n, k)`."""
        y = self._substituted(y)
        return self.observe(y, y, components.family, NUMPY).log_terms(components, NUMPY)

    def log_prob(self, components: Components, y: Floats) -> Floats:
        """The log density or log mass; -inf where only a guess could produce `y`."""
        scored = self.can_score(y, components.family)
        terms = self.log_terms(components, np.where(scored, y, 1.0))
        total = NUMPY.logsumexp(terms, -1) + self._log_substitution_cost(components, y)
        return np.where(scored.all(axis=-1), total, -np.inf)

    @np.errstate(over="ignore")
    def censored_log_prob(self, components: Components, ends: Floats) -> Floats:
        """The same for least and greatest values, shape `(m, n, d, 2)`."""
        family = components.family
        low, high = np.moveaxis(ends, -1, 0)
        require_independent(family, components.dim, components.lower is not None)
        low = np.where(low == high, self._substituted(low), low)
        observed = self.observe(low, self._substituted(high), family, NUMPY)
        cost = self._log_substitution_cost(components, high)
        return log_likelihood(observed, components, NUMPY) + cost

    def pdf(self, components: Components, y: Floats) -> Floats:
        """The density or the mass: 0 for a value that even a guess excludes."""
        possible = (self._substituted(y) == y) & self.allows(y)
        return np.exp(self.log_prob(components, y)) * possible.all(axis=-1)

    def mass(self, components: Components, y: Floats) -> Floats:
        """P(Y = y)."""
        return np.zeros(y.shape[:2])

    @np.errstate(divide="ignore")
    def cdf(self, components: Components, y: Floats) -> Floats:
        """P(Y ≤ y)."""
        y = np.maximum(y, components.family.lower_bound)
        return np.minimum(components.cdf(y, NUMPY), 1)

    def probability(self, components: Components, ends: Floats) -> Floats:
        """P(lower < Y ≤ upper), with the two ends on the last axis."""
        latent = to_latent(ends, components.family, NUMPY)
        return each_value(Univariate.of(components).between, latent)

    def crps(self, components: Components, y: Floats) -> Floats:
        """In closed form for normals, and otherwise by quadrature."""
        if self.has_normal_crps(components.family):
            return components.normal_crps(y, NUMPY)
        mixtures = Univariate.of(components)
        found = [scores.continuous_crps(mixtures, each) for each in y[..., 0]]
        return np.where(scores.is_finite(mixtures), found, np.inf)

    # Summaries

    def component_moments(self, components: Components) -> tuple[Floats, Floats]:
        """Each component's mean and variance, shape `(n, d, k)`."""
        means = components.means(NUMPY)
        family = components.family.per_target(NUMPY)
        return means, family.covariance(components.latent_variances(NUMPY), means**2)

    def component_covariances(self, components: Components) -> tuple[Floats, Floats]:
        """Each component's mean `(n, k, d)`, and covariance `(n, k, d, d)`."""
        means = components.means(NUMPY).mT
        factors = components.factors()
        matrices = factors**2 if components.lower is None else factors @ factors.mT
        family = components.family.map(lambda values: values[..., None, None])
        return means, family.covariance(matrices, _outer(means))

    def covariance(self, components: Components) -> Floats:
        """Shape `(n, d, d)`; NaN where there is no mean, and inf if it is infinite."""
        means, own = self.component_covariances(components)
        weights = components.weights(NUMPY).mT
        offsets = means - (weights * means).sum(axis=1, keepdims=True)
        return (weights[..., None] * (own + _outer(offsets))).sum(axis=1)

    def parts(self, components: Components) -> tuple[Floats, Floats, Floats]:
        """What branches are made of: each component, and then each of the `points`.

        Returns:
            Weights of shape `(n, parts)`, and means and variances `(n, d, parts)`.
        """
        return np.exp(components.log_weights), *self.component_moments(components)

    def responsibilities(self, components: Components, y: Floats) -> Floats:
        """The probability that `y` came from each component, shape `(m, n, k)`."""
        return np.exp(NUMPY.log_softmax(self.log_terms(components, y)))

    def part_shares(self, components: Components, y: Floats) -> Floats:
        """The same for each of the `parts`."""
        return self.responsibilities(components, y)

    def on_points(self, components: Components) -> Floats:
        """What each component puts on each of the `points`, shape `(n, points, k)`."""
        return components.loc[:, :0]

    def quantiles(self, components: Components, levels: Floats) -> Floats:
        """Shape `(n, levels)`, solved as one problem to save the overhead."""
        n = len(components.loc)
        mixtures = Univariate.of(components).take(np.tile(np.arange(n), len(levels)))
        return quantile(mixtures, levels.repeat(n)).reshape(-1, n).T

    def modes(self, components: Components) -> Modes:
        """Every local maximum."""
        if components.dim > 1:
            return landscape.find_modes(components)
        mixtures = Univariate.of(components)
        peaks = find_peaks(mixtures)
        values = mixtures.family.from_latent(peaks.top, NUMPY)[:, None]
        mass = mixtures.between(peaks.left, peaks.right, peaks.rows)
        return Modes(peaks.rows, values, np.exp(peaks.height), mass)

    def sample(
        self,
        components: Components,
        uniform: Floats,
        normal: Floats,
        gamma: Callable[[Floats], Floats],
        more_uniform: Callable[[], Floats],
        temperature: float = 1.0,
    ) -> Floats:
        """Turn random numbers into draws of shape `(m, n, d)`.

        Args:
            uniform: Picks the component, shape `(m, n)`.
            normal: Standard normal numbers, shape `(m, n, d)`.
            gamma: Draws from gamma distributions, for shape parameters `(m, n, 1, 1)`.
            more_uniform: As `draw` takes it.
        """
        weights = np.exp(temper_log_weights(components.log_weights, temperature, NUMPY))
        passed = weights.cumsum(axis=-1)
        rows = np.arange(len(weights))
        levels = uniform[..., None] * passed[:, -1:]
        picks = (passed[:, :-1] <= levels).sum(axis=-1)
        shape = (*picks.shape, -1, 1)
        chosen = components.map(lambda values: values[rows, ..., picks].reshape(shape))
        z = normal[..., None] * chosen.family.stretch(gamma, NUMPY)
        return self.draw(chosen, z, more_uniform, temperature, NUMPY)

    # Highest-density regions

    def height(self, components: Components, y: Floats) -> Floats:
        """What a region ranks values by."""
        return self.log_prob(components, y)

    def region(
        self,
        components: Components,
        level: float,
        margin: float,
    ) -> tuple[Floats, Pieces]:
        """For one target, the height at each region's edge, and the regions' pieces."""
        edge, pieces = highest_density(Univariate.of(components), level, margin)
        if margin > 0 and self.zero_substitute:
            self._stretch_past_bounds(components, edge, pieces)
        return edge, pieces

    def joint_region_edge(self, components: Components, level: float) -> Floats:
        """For several targets, the height that a share `level` of the mass is above."""
        if components.lower is None and components.dim > _MOST_DENSE_TARGETS:
            return self._edge_by_draws(components, level, with_atoms=False)
        return landscape.region_edge(components, level)

    def _edge_by_draws(
        self,
        components: Components,
        level: float,
        with_atoms: bool,
    ) -> Floats:
        points = landscape.sobol_points(components.dim, with_atoms)
        edges = []
        for row in range(len(components.loc)):  # one row's draws fill the cache
            own = components.take([row])
            uniform = points.uniform[:, None]
            normal = points.normal[:, None]
            y = self.sample(
                own,
                uniform,
                normal,
                points.gamma,
                lambda: points.more_uniform[:, None],
            )
            edges.append(np.quantile(self.log_prob(own, y), 1 - level))
        return np.array(edges)

    def _stretch_past_bounds(
        self,
        components: Components,
        edge: Floats,
        pieces: Pieces,
    ) -> None:
        """Stretch the outer pieces over what a guess excludes, down to `edge`."""
        least = self.support.lower.item()
        most = self.support.upper.item()
        least = max(least, 0.0) if self.zero_substitute else least
        for bound, side, ends in (least, -1, pieces.lower), (most, 1, pieces.upper):
            if np.isinf(bound):
                continue
            start = self.nearest_possible(np.full((1, len(edge), 1), bound))
            spare = edge - self.log_prob(components, start)[0]
            reach = start[0] + side * miss_for(spare[:, None], components)
            reach = reach[pieces.row, 0]
            neighbour = np.roll(np.r_[pieces.row, -1], -side)[:-1]
            is_outer = pieces.row != neighbour
            np.copyto(ends, reach, where=is_outer & (side * reach > side * bound))


def each_value(probability: Callable[..., Floats], values: Floats) -> Floats:
    """Ask a function of flat arrays and their rows, for `values` `(m, n, j)`."""
    m, n, arguments = values.shape
    found = probability(*values.reshape(-1, arguments).T, np.tile(np.arange(n), m))
    return np.minimum(found, 1).reshape(m, n)


def _outer(vectors: Floats) -> Floats:
    return vectors[..., :, None] * vectors[..., None, :]
