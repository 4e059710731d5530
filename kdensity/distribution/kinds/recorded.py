"""A target with a `Support`: rounded, clipped, or replaced by an atom."""

import functools
import math
from collections.abc import Callable

import numpy as np

from kdensity.arrays import NUMPY, SMALL, TINY, Array, Bools, Floats, Namespace
from kdensity.distribution.kinds.plain import Plain, each_value
from kdensity.distribution.solvers import scores
from kdensity.distribution.solvers.level_sets import Pieces
from kdensity.distribution.solvers.peaks import Modes
from kdensity.distribution.solvers.recorded import RecordedMixtures
from kdensity.distribution.solvers.recorded_modes import find_recorded_modes
from kdensity.distribution.solvers.recorded_regions import highest_mass
from kdensity.families import Family
from kdensity.families.components import Components, temper_log_weights
from kdensity.support import moments
from kdensity.support.intervals import Intervals, log_likelihood, typical_value
from kdensity.support.support import Supports, point_values

# Beside a density, a point's mass counts as spread over this share of the row's scale.
_SLIVER = 1e-9


class Recorded(Plain):
    """Every answer is for the value as it is recorded. See `Plain` for each method."""

    @functools.cached_property
    def _supports(self) -> Supports:
        return self.support.to_supports()

    def univariate(self, components: Components) -> RecordedMixtures:
        """The mixtures of one target, parted into atoms and the rest."""
        return RecordedMixtures(components, self._supports[0])

    # In either namespace

    def observe(
        self,
        low: Array,
        high: Array,
        family: Family,
        xp: Namespace,
    ) -> Intervals:
        return Intervals.of(low, high, self.support, family, xp)

    def typical_value(
        self,
        low: Array,
        high: Array,
        family: Family,
        xp: Namespace,
    ) -> Array:
        values = typical_value(low, high, family, xp)
        if not self.support.each_atom():
            return values
        hits = self.observe(low, high, family, xp).hits
        return xp.where(xp.any(hits > 0, axis=(-2, -1)), math.nan, values)

    def record(self, y: Array, xp: Namespace) -> Array:
        return self.support.record(xp.expand_dims(y, -1), xp)[..., 0]

    def draw(
        self,
        chosen: Components,
        z: Array,
        uniform: Callable[[], Array],
        temperature: float,
        xp: Namespace,
    ) -> Array:
        shares = temper_log_weights(chosen.log_shares(xp)[..., 0], temperature, xp)
        return self.support.draw(chosen.place(z, xp), shares, uniform(), xp)

    def mean(self, components: Components, xp: Namespace = NUMPY) -> Array:
        return components.average(self.component_moments(components, xp)[0], xp)

    @np.errstate(invalid="ignore")
    def component_moments(
        self,
        components: Components,
        xp: Namespace = NUMPY,
    ) -> tuple[Array, Array]:
        interior = moments.interior(components, self.support, xp)
        return moments.total_moments(components, interior, self.support, xp)

    def log_nearer_tail(self, components: Components, y: Array, xp: Namespace) -> Array:
        below = self.observe(y - math.inf, y, components.family, xp)
        above = self.observe(y, y + math.inf, components.family, xp)
        return xp.minimum(
            log_likelihood(below, components, xp),
            log_likelihood(above, components, xp),
        )

    def has_normal_crps(self, family: Family) -> bool:
        return False

    # Possible values

    @property
    def points(self) -> Floats:
        return point_values(self._supports[0]) if len(self.step) == 1 else np.empty(0)

    def allows(self, y: Floats) -> Array:
        return self.support.allows(y)

    def can_score(self, y: Floats, family: Family) -> Bools:
        return np.isfinite(y)

    def nearest_possible(self, y: Floats) -> Floats:
        values = self._substituted(y)[..., None]
        return self.support.snap(values, NUMPY, self.support.inferred > 0)[..., 0]

    # Densities and probabilities

    def mass(self, components: Components, y: Floats) -> Floats:
        return np.where(self._has_density(components, y), 0.0, self.pdf(components, y))

    def _has_density(self, components: Components, y: Floats) -> Bools:
        widths = self.observe(y, y, components.family, NUMPY).width
        return (widths == 0).any(axis=(-2, -1))

    def cdf(self, components: Components, y: Floats) -> Floats:
        return each_value(self.univariate(components).cdf, y)

    def probability(self, components: Components, ends: Floats) -> Floats:
        return each_value(self.univariate(components).between, ends)

    def crps(self, components: Components, y: Floats) -> Floats:
        mixtures = self.univariate(components)
        found = [scores.recorded_crps(mixtures, each) for each in y[..., 0]]
        is_bounded = np.isfinite(mixtures.support.bounds).all()
        return np.where(scores.is_finite(mixtures.latent) | is_bounded, found, np.inf)

    # Summaries

    def component_covariances(self, components: Components) -> tuple[Floats, Floats]:
        means, variances = self.component_moments(components)
        diagonal = np.eye(components.dim, dtype=bool)
        return means.mT, np.where(diagonal, variances.mT[..., None], 0.0)

    @np.errstate(invalid="ignore")
    def parts(self, components: Components) -> tuple[Floats, Floats, Floats]:
        """A component's part is only what it puts between the bounds."""
        if not len(self.points):
            return super().parts(components)
        mixtures = self.univariate(components)
        interior = moments.interior(components, self.support, NUMPY)
        mass = np.maximum(interior.mass, SMALL)
        shift = interior.first / mass
        variances = np.maximum(interior.second / mass - shift**2, 0)
        points = np.tile(self.points, (len(mass), 1, 1))
        return (
            np.c_[mixtures.interior_masses, mixtures.point_masses],
            np.c_[interior.centre + shift, points],
            np.c_[variances, np.zeros_like(points)],
        )

    def part_shares(self, components: Components, y: Floats) -> Floats:
        shares = super().part_shares(components, y)
        if not len(self.points):
            return shares
        y = self.nearest_possible(y)
        held = (y == self.points) * self.univariate(components).point_masses
        of_points = held / np.maximum(self.pdf(components, y), TINY)[..., None]
        rest = (1 - of_points.sum(axis=-1, keepdims=True)).clip(0)
        return np.c_[shares * rest, of_points]

    def on_points(self, components: Components) -> Floats:
        return self.univariate(components).on_points

    def quantiles(self, components: Components, levels: Floats) -> Floats:
        mixtures = self.univariate(components)
        found = [mixtures.quantile(level) for level in levels]
        return np.reshape(found, (len(levels), len(mixtures))).T

    def modes(self, components: Components) -> Modes:
        if components.dim > 1:
            raise ValueError(
                f"modes has no meaning for {components.dim} targets with a support at "
                "once. Take one first, as dist.marginal(0).modes()."
            )
        return find_recorded_modes(self.univariate(components))

    # Highest-density regions

    def height(self, components: Components, y: Floats) -> Floats:
        """The `log_prob`; but without a step, one target's points rank first."""
        log_prob = self.log_prob(components, y)
        if components.dim > 1 or self.step.any():
            return log_prob
        is_point = ~self._has_density(components, y)
        is_point &= (self.nearest_possible(y) == y)[..., 0]
        return log_prob - np.where(is_point, _log_sliver(components), 0.0)

    def region(
        self,
        components: Components,
        level: float,
        margin: float,
    ) -> tuple[Floats, Pieces]:
        mixtures = self.univariate(components)
        log_sliver = _log_sliver(components)
        edge, pieces = highest_mass(mixtures, log_sliver, level, margin)
        if margin > 0 and (self.zero_substitute or mixtures.support.inferred):
            self._stretch_past_bounds(components, edge, pieces)
        return edge, pieces

    def joint_region_edge(self, components: Components, level: float) -> Floats:
        return self._edge_by_draws(components, level, with_atoms=True)


def _log_sliver(components: Components) -> Floats:
    return np.log(_SLIVER * components.typical_scale(NUMPY)[:, 0] + TINY)
