"""Mixtures of one recorded target: rounded, clipped, or replaced by an atom."""

import functools

import numpy as np

from kdensity.arrays import LEAST_LOG, NUMPY, TINY, Array, Floats, Ints
from kdensity.distribution.solvers.quantiles import quantile
from kdensity.distribution.solvers.univariate import Univariate
from kdensity.families.components import Components
from kdensity.support.intervals import to_latent
from kdensity.support.support import Support, SupportArrays, point_values


class RecordedMixtures:
    """Some rows, parted into atoms and the rest. Methods take values and their rows.

    Attributes:
        latent: The mixtures given that no atom is drawn.
        rest: The probability of that, shape `(n,)`.
        atom_weights: Shape `(n, a)`.
        points: The values of the bounds and the atoms, sorted.
    """

    def __init__(self, components: Components, support: Support) -> None:
        self.support = support
        self.arrays = SupportArrays.of((support,))
        self.family = components.family
        self.atoms = np.array(self.support.atoms)
        self.step = self.support.step or 0.0
        self.points = point_values(self.support)
        # A component keeps some weight beside an atom that is certain.
        log_shares = np.maximum(components.log_shares(NUMPY)[:, 0], LEAST_LOG)
        self._log_masses = log_shares + components.log_weights[:, None]
        log_totals = NUMPY.logsumexp(self._log_masses, axis=-1)
        self.rest = np.exp(log_totals[:, 0])
        self.atom_weights = np.exp(log_totals[:, 1:])
        log_weights = self._log_masses[:, 0] - log_totals[:, :1]
        self.latent = Univariate.of(components.replace(log_weights=log_weights))
        ends = np.ravel(self.arrays.interior(NUMPY))
        self.interior = to_latent(ends, self.family, NUMPY)

    def __len__(self) -> int:
        return len(self.rest)

    def record(self, values: Array) -> Floats:
        """Round and clip."""
        return self.arrays.record(values, NUMPY).reshape(np.shape(values))

    def _edge(self, y: Floats, strict: bool = False) -> tuple[Floats, Array]:
        """The latent value up to which Y ≤ y, or Y < y, and the atoms that count."""
        y = self.arrays.snap(y, NUMPY)
        if strict:
            edge = self.arrays.edge_below(y, NUMPY)
            passed = self.atoms < y.T
        else:
            edge = self.arrays.edge_above(y, NUMPY)
            passed = self.atoms <= y.T
        return to_latent(edge[0], self.family, NUMPY), passed

    def cdf(self, y: Floats, rows: Ints, strict: bool = False) -> Floats:
        """P(Y ≤ y), or P(Y < y)."""
        return self._below(*self._edge(y, strict), rows)

    def smooth_cdf(self, y: Floats, rows: Ints, smooth: Array) -> Floats:
        """Like `cdf`, but where `smooth`, a curve through the middles of its steps."""
        edge, passed = self._edge(y)
        unrounded = to_latent(y, self.family, NUMPY)
        edge = np.where(smooth & np.isfinite(edge), unrounded, edge)
        return self._below(edge, passed, rows)

    def _below(self, edge: Floats, passed: Array, rows: Ints) -> Floats:
        atoms = (self.atom_weights[rows] * passed).sum(axis=1)
        return atoms + self.rest[rows] * self.latent.tail(edge, rows)

    def between(
        self,
        low: Floats,
        high: Floats,
        rows: Ints,
        closed: bool = False,
    ) -> Floats:
        """P(low < Y ≤ high), or with `low` included."""
        start, before = self._edge(low, closed)
        end, passed = self._edge(high)
        atoms = (self.atom_weights[rows] * (passed & ~before)).sum(axis=1)
        rest = self.latent.between(start, np.maximum(start, end), rows)
        return atoms + self.rest[rows] * rest

    def mass(self, y: Floats, rows: Ints) -> Floats:
        """P(Y = y)."""
        return self.between(y, y, rows, closed=True)

    @functools.cached_property
    def _beyond_bounds(self) -> Floats:
        """Each component's share beyond either bound, shape `(n, 2, k)`."""
        latent = self.latent
        low, high = ((edge - latent.loc) / latent.scale for edge in self.interior)
        return np.stack([latent.family.cdf(z, NUMPY).T for z in (low, -high)], axis=1)

    @property
    def interior_masses(self) -> Floats:
        """What each component puts between the bounds, shape `(n, k)`."""
        inside = np.maximum(1 - self._beyond_bounds.sum(axis=1), 0)
        return np.exp(self._log_masses[:, 0]) * inside

    @functools.cached_property
    def on_points(self) -> Floats:
        """What each component puts on each point, shape `(n, points, k)`."""
        masses = np.exp(self._log_masses)
        on_bounds = self._beyond_bounds * masses[:, :1]
        piles = np.hstack([on_bounds, masses[:, 1:]])
        is_point = self.points[:, None] == np.r_[self.support.bounds, self.atoms]
        return is_point @ piles

    @property
    def point_masses(self) -> Floats:
        """Shape `(n, points)`."""
        return self.on_points.sum(axis=-1)

    def is_peak(self, y: Floats, rows: Ints) -> Array:
        """Whether `y` has at least the mass of the values a step to each side."""
        if not self.step:
            return np.ones(len(y), bool)
        neighbours = self.record(y - self.step), self.record(y + self.step)
        sides = [self.mass(each, rows) for each in neighbours]
        return self.mass(y, rows) >= np.maximum(*sides)

    def quantile(self, q: float) -> Floats:
        """The least value at which the cdf reaches `q`."""
        rows = np.arange(len(self))
        found = np.full(len(self), np.nan)
        # The level that is left for the latent mixture, after the atoms below the
        # answer.
        left = np.full(len(self), q)
        for atom, weight in zip(self.atoms, self.atom_weights.T, strict=True):
            at_atom = np.full(len(self), atom)
            before = self.cdf(at_atom, rows, True)
            after = self.cdf(at_atom, rows)
            found[(before < q) & (q <= after)] = atom
            left -= weight * (after < q)
        rows = np.flatnonzero(np.isnan(found))
        if len(rows):
            level = np.clip(left[rows] / self.rest[rows], TINY, 1 - 1e-16)
            found[rows] = self.record(quantile(self.latent.take(rows), level))
        return found
