"""Mixtures of one target, evaluated at scattered points of the latent axis u."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats, Ints, floored_exp, runs
from kdensity.families import Family
from kdensity.families.components import Components

# The size of a working array; a few of them fit in the processor's cache.
_CACHED_VALUES = 2**14
# A probability that float64 loses beside any that a query can ask for.
_FAR_TAIL = 1e-25
_LEAST_LOG_DENSITY = -700.0  # as low as float64 goes, for the furthest quantiles


@dataclasses.dataclass(frozen=True)
class Univariate:
    """Parameters of shape `(k, n)`.

    Methods take points `u`, and the row that each belongs to.
    """

    family: Family
    weights: Floats
    loc: Floats
    scale: Floats

    @classmethod
    def of(cls, components: Components) -> Univariate:
        """From components of shape `(n, k)`."""
        family = components.family.map(np.transpose)
        loc = components.loc[:, 0].T
        scale = components.scale[:, 0].T
        return cls(family, np.exp(components.log_weights.T), loc, scale)

    def __len__(self) -> int:
        return self.loc.shape[1]

    def take(self, rows: Array) -> Univariate:
        """Some of the rows."""
        arrays = (values[:, rows] for values in (self.weights, self.loc, self.scale))
        return Univariate(self.family.map(lambda values: values[:, rows]), *arrays)

    @property
    def peaks(self) -> Floats:
        """Where each component's density of y is greatest."""
        return self.family.peak(self.loc, self.scale**2)

    def bounds(self, tail: float = _FAR_TAIL) -> tuple[Floats, Floats]:
        """For each row, the ends beyond which no component has more than `tail`."""
        reach = -self.family.quantile(tail) * self.scale
        return (self.peaks - reach).min(axis=0), (self.loc + reach).max(axis=0)

    def grid(self, centres: Floats, offsets: Floats) -> tuple[Floats, Ints]:
        """Sorted points at about `centres + offsets × scale` for every component.

        Each is rounded to a power of two near its spacing, so that components
        which overlap share their points.
        """
        # A component narrower than the spacing of floats still gets distinct points.
        scale = np.maximum(self.scale, np.spacing(np.abs(centres))).T[:, :, None]
        step = np.ldexp(0.5, np.frexp(scale * np.gradient(offsets))[1])
        points = np.rint((centres.T[:, :, None] + scale * offsets) / step) * step
        points = np.sort(points.reshape(len(self), -1), axis=1)
        new = np.diff(points, axis=1, prepend=-np.inf) > 0
        return points[new], np.repeat(np.arange(len(self)), new.sum(axis=1))

    def _chunks(
        self,
        u: Floats,
        rows: Ints,
        amplitude: Floats,
    ) -> Iterator[tuple[Array, ...]]:
        """For each run of points: its slice, z, scale, family and `amplitude`."""
        for some in runs(len(u), _CACHED_VALUES // len(self.loc)):
            take = functools.partial(np.take, indices=rows[some], axis=1, mode="clip")
            loc, scale, taken = map(take, (self.loc, self.scale, amplitude))
            yield some, (u[some] - loc) / scale, scale, self.family.map(take), taken

    def tail(self, u: Floats, rows: Ints, side: Array = 1.0) -> Floats:
        """P(U ≤ u) where `side` is 1, and P(U > u) where it is -1."""
        result = np.empty(len(u))
        side = np.broadcast_to(side, u.shape)
        for some, z, _, family, weights in self._chunks(u, rows, self.weights):
            result[some] = _dot(weights, family.cdf(z * side[some], NUMPY))
        return result

    def density(self, u: Floats, rows: Ints) -> Floats:
        """The density of U."""
        result = np.empty(len(u))
        for some, z, _, family, terms in self._chunks(u, rows, self._log_amplitude):
            terms += family.log_falloff(z * z, 1, NUMPY)
            result[some] = floored_exp(terms, _LEAST_LOG_DENSITY).sum(axis=0)
        return result

    def between(self, low: Floats, high: Floats, rows: Ints) -> Floats:
        """P(low < U ≤ high), accurate in both tails."""
        result = np.empty(len(rows))
        ends = (self._chunks(end, rows, self.weights) for end in (low, high))
        for (some, a, _, family, weights), (_, b, *_) in zip(*ends, strict=True):
            side = np.where(a > 0, -1.0, 1.0)
            mass = family.cdf(side * b, NUMPY) - family.cdf(side * a, NUMPY)
            result[some] = _dot(weights, np.abs(mass))
        return result

    def profile(self, u: Floats, rows: Ints, bend: bool = True) -> Floats:
        """The log density of y, its slope along u and, if asked, its curvature."""
        result = np.empty((2 + bend, len(u)))
        for some, z, scale, family, terms in self._chunks(u, rows, self._log_amplitude):
            r2 = z * z
            terms += family.log_falloff(r2, 1, NUMPY)
            top = terms.max(axis=0)
            terms -= top
            share = floored_exp(terms)
            total = share.sum(axis=0)
            precision, change = family.precision(r2, 1)
            share /= scale
            slope = -_dot(share, z * precision) / total
            result[:2, some] = top + np.log(total), slope
            if bend:
                share /= scale
                bends = r2 * (precision**2 - 2 * change) - precision
                result[2, some] = _dot(share, bends) / total - slope**2
        result[0] -= self.family.log_jacobian(u)
        result[1] -= self.family.is_logarithmic
        return result

    @functools.cached_property
    def _log_amplitude(self) -> Floats:
        log_peak = self.family.log_peak(1, NUMPY)
        return np.log(self.weights) - np.log(self.scale) + log_peak


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("kn,kn->n", first, second)
