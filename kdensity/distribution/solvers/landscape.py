"""The density of several targets as a landscape: its level sets and its maxima.

Each row's points meet all its components in one matrix product.
"""

import functools
import operator
from typing import NamedTuple

import numpy as np
from scipy import special

from kdensity.arrays import NUMPY, Floats, Ints, floored_exp
from kdensity.distribution.solvers.peaks import Modes
from kdensity.families import Family
from kdensity.families.components import Components

# A power of two, as Sobol points need; a region's mass is then good to 1%.
REGION_POINTS = 4096
_MOST_CLIMBS = 2000  # only a nearly flat ridge takes more steps
_SETTLED = 1e-8  # a step this short, in units of the local scale, ends a climb
_NEAR_TOP = 0.1  # in the same units: after a shorter step, Newton's is tried
_NEWTON_REACH = 0.3  # and cut to this length
_SAME_MODE = 0.05


class SobolPoints(NamedTuple):
    """Fixed, even numbers to draw with, each with a first axis of `REGION_POINTS`."""

    uniform: Floats
    normal: Floats
    gamma_levels: Floats
    more_uniform: Floats

    def gamma(self, alpha: Floats) -> Floats:
        """Gamma numbers, for shape parameters of shape `(points, 1, 1, 1)`."""
        return special.gammaincinv(alpha, self.gamma_levels[:, None, None, None])


@functools.lru_cache(maxsize=2)
def sobol_points(dim: int, with_atoms: bool = False) -> SobolPoints:
    """For this many targets. Only atoms need `more_uniform`."""
    from scipy.stats import qmc  # scipy.stats is slow to import

    cube = qmc.Sobol(dim + 2 + dim * with_atoms, seed=0).random(REGION_POINTS)
    normal = special.ndtri(cube[:, 1 : dim + 1])
    return SobolPoints(cube[:, 0], normal, cube[:, dim + 1], cube[:, dim + 2 :])


def region_edge(components: Components, level: float) -> Floats:
    """The log density that a share `level` of the mass lies above."""
    points = sobol_points(components.dim)
    hills = _Hills(components)
    heights = []
    for row, passed in enumerate(np.exp(components.log_weights).cumsum(axis=1)):
        chosen = passed[:-1].searchsorted(points.uniform * passed[-1], "right")
        take = operator.itemgetter((row, chosen, None, None, None))
        stretch = components.family.map(take).stretch(points.gamma, NUMPY)
        z = points.normal * np.reshape(stretch, (-1, 1))
        offsets = np.einsum("pij,pj->pi", hills.factors[row, chosen], z)
        u = hills.loc[row, chosen] + offsets
        heights.append(hills.height(np.array([row]), u[None])[0])
    return np.quantile(heights, 1 - level, axis=1)


def find_modes(components: Components) -> Modes:
    """Every local maximum.

    Climbs start at every component's peak, and where two components cross if
    the density is higher there than at either peak. A mode's mass is the
    weight of the components whose climbs end on it.
    """
    hills = _Hills(components)
    rows, u, mass = hills.starts()
    u, metric, height = hills.climb(rows, u)
    found = []
    left = np.lexsort((-height, rows))
    # Each round takes every row's highest remaining end, and those beside it.
    while len(left):
        _, first, group = np.unique(rows[left], return_index=True, return_inverse=True)
        tops = left[first]
        same = _length(u[left] - u[tops][group], metric[tops][group]) < _SAME_MODE
        found.append((tops, np.bincount(group, mass[left] * same)))
        left = left[~same]
    tops, mass = (np.concatenate(part) for part in zip(*found, strict=True))
    order = np.lexsort((u[tops, 0], rows[tops]))
    tops = tops[order]
    values = components.family.from_latent(u[tops], NUMPY)
    return Modes(rows[tops], values, np.exp(height[tops]), mass[order])


class _Hills:
    """The density of the latent values, at points `u`, `(rows, points, d)`."""

    def __init__(self, components: Components) -> None:
        self.components = components
        self.family = components.family
        self.loc = components.loc.mT
        self.factors = components.factors()
        self.whiteners = np.linalg.inv(self.factors)
        self.inverse = self.whiteners.mT @ self.whiteners
        variances = self.factors @ self.factors.sum(axis=-2)[..., None]
        self.peaks = self.family.peak(self.loc, variances[..., 0])
        log_volume = np.log(components.scale).sum(axis=-2)
        log_peak = self.family.log_peak(components.dim, NUMPY)
        self.log_amplitude = components.log_weights - log_volume + log_peak

    def _family(self, rows: Ints) -> Family:
        return self.family.map(lambda values: values[rows, :, None])

    def _terms(self, rows: Ints, u: Floats) -> tuple[Floats, Floats, Floats]:
        """z of shape `(rows, k, d, points)`, its squared length, and the log terms."""
        n, points, dim = u.shape
        whiteners = self.whiteners[rows]
        origin = self.loc[rows, :1]  # near the points, so that no large offset cancels
        offsets = whiteners @ (origin - self.loc[rows])[..., None]
        affine = np.c_[whiteners, offsets].reshape(n, -1, dim + 1)
        homogeneous = np.hstack([(u - origin).mT, np.ones((n, 1, points))])
        z = (affine @ homogeneous).reshape(n, -1, dim, points)
        r2 = np.einsum("nkdp,nkdp->nkp", z, z)
        falloff = self._family(rows).log_falloff(r2, dim, NUMPY)
        return z, r2, falloff + self.log_amplitude[rows, :, None]

    def height(self, rows: Ints, u: Floats) -> Floats:
        """The log density of y, shape `(rows, points)`."""
        log_jacobian = self.family.log_jacobian(u.sum(axis=-1))
        return NUMPY.logsumexp(self._terms(rows, u)[2], axis=1) - log_jacobian

    def starts(self) -> tuple[Ints, Floats, Floats]:
        """The rows, places and masses to climb from, with one axis for all."""
        n, k, dim = self.loc.shape
        a, b = np.triu_indices(k, 1)
        weighted = self.inverse @ self.peaks[..., None]
        joint = self.inverse[:, a] + self.inverse[:, b]
        target = weighted[:, a] + weighted[:, b]
        crossings = np.linalg.solve(joint, target)[..., 0]
        # The nudge moves a start off a saddle, where symmetry would hold it.
        nudge = 1e-3 * np.cos(np.arange(dim)) * self.components.scale.mT
        u = np.concatenate([self.peaks + nudge, crossings + nudge[:, a]], axis=1)
        height = self.height(np.arange(n), u)
        higher_peak = np.maximum(height[:, a], height[:, b])
        is_higher = height[:, k:] > higher_peak
        keep = np.c_[np.ones((n, k), bool), is_higher]
        mass = np.c_[np.exp(self.components.log_weights), np.zeros((n, len(a)))]
        return np.nonzero(keep)[0], u[keep], mass[keep]

    def climb(self, rows: Ints, u: Floats) -> tuple[Floats, Floats, Floats]:
        """Climb from points in sorted `rows`. Gives each end, metric and height."""
        points, dim = u.shape
        metric = np.empty((points, dim, dim))
        height = np.empty(points)
        active = np.arange(points)
        for _ in range(_MOST_CLIMBS):
            step, metric[active], height[active] = self._step(rows[active], u[active])
            u[active] += step
            active = active[_length(step, metric[active]) > _SETTLED]
            if not len(active):
                break
        return u, metric, height

    def _step(self, rows: Ints, u: Floats) -> tuple[Floats, Floats, Floats]:
        """A mean-shift step, which never descends; near a top, Newton's quicker one."""
        used, first, group = np.unique(rows, return_index=True, return_inverse=True)
        at = (group, np.arange(len(rows)) - first[group])
        dim = u.shape[1]
        padded = np.repeat(u[first, None], at[1].max() + 1, axis=1)
        padded[at] = u
        z, r2, terms = self._terms(used, padded)
        log_total = NUMPY.logsumexp(terms, axis=1)
        share = floored_exp(terms - log_total[:, None])
        precision, change = self._family(used).precision(r2, dim)
        inverse = self.inverse[used].reshape(len(used), -1, dim * dim)
        metric = (share * precision).mT @ inverse
        metric = metric[at].reshape(-1, dim, dim)
        scores = -(self.whiteners[used].mT @ z)
        slope = np.einsum("nkp,nkdp->npd", share * precision, scores)[at]
        gradient = (slope - self.family.is_logarithmic)[..., None]
        step = np.linalg.solve(metric, gradient)[..., 0]

        near = np.flatnonzero(_length(step, metric) < _NEAR_TOP)
        places = at[0][near], ..., at[1][near]
        scores = scores[places]
        spread = (share * (precision**2 - 2 * change))[places]
        bend = metric[near] - (scores * spread[..., None]).swapaxes(1, 2) @ scores
        bend += slope[near, :, None] * slope[near, None, :]
        concave = np.linalg.eigvalsh(bend)[:, 0] > 0
        near = near[concave]
        newton = np.linalg.solve(bend[concave], gradient[near])[..., 0]
        overshoot = np.maximum(_length(newton, metric[near]) / _NEWTON_REACH, 1)
        step[near] = newton / overshoot[:, None]
        return step, metric, log_total[at] - self.family.log_jacobian(u.sum(axis=-1))


def _length(vectors: Floats, metric: Floats) -> Floats:
    squares = vectors * np.einsum("pij,pj->pi", metric, vectors)
    return np.sqrt(np.abs(squares.sum(axis=1)))
