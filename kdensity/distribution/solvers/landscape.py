"""The density of several targets as a landscape: its level sets and its maxima.

Each row's points meet all its components in one matrix product.
"""

import functools
import operator

import numpy as np
from scipy import special

from kdensity.arrays import NUMPY, Floats, Ints
from kdensity.distribution.batch import Block, cholesky_factors
from kdensity.distribution.solvers import densities
from kdensity.distribution.solvers.sampling import draw
from kdensity.families.components import Components

REGION_POINTS = 4096  # a power of two, as Sobol points need; a region's mass is then good to 1%
_MOST_CLIMBS = 2000  # only a nearly flat ridge takes more steps
_SETTLED = 1e-8  # a step this short, in units of the local scale, ends a climb
_NEAR_TOP = 0.1  # in the same units: after a shorter step, Newton's is tried
_NEWTON_REACH = 0.3  # and cut to this length
_SAME_MODE = 0.05
_MOST_DENSE_TARGETS = 16  # with more diagonal ones, a matrix product is mostly zeros


def region_height(block: Block, level: float) -> Floats:
    """The log density that a share `level` of the mass lies above, from fixed Sobol points."""
    components, dim = block.components, block.components.dim
    cube, normal = _sobol_points(dim, bool(block.support))

    def gamma(alpha: Floats) -> Floats:
        return special.gammaincinv(alpha, cube[:, None, dim + 1, None, None])

    if block.support or (components.lower is None and dim > _MOST_DENSE_TARGETS):
        uniform = np.broadcast_to(cube[:, :1], (REGION_POINTS, len(block.rows)))
        y = draw(
            components, uniform, normal[:, None], gamma, 1.0, block.support, cube[:, None, -dim:]
        )
        return np.quantile(densities.log_prob(block, y), 1 - level, axis=0)
    hills, heights = _Hills(components), []
    for row, passed in enumerate(np.exp(components.log_weights).cumsum(axis=1)):
        chosen = passed[:-1].searchsorted(cube[:, 0] * passed[-1], "right")
        family = components.family.map(operator.itemgetter((row, chosen, None, None, None)))
        z = normal * np.reshape(family.stretch(gamma, NUMPY), (-1, 1))
        u = hills.loc[row, chosen] + np.einsum("pij,pj->pi", hills.factors[row, chosen], z)
        heights.append(hills.height(np.array([row]), u[None])[0])
    return np.quantile(heights, 1 - level, axis=1)


@functools.lru_cache(maxsize=2)
def _sobol_points(dim: int, with_atoms: bool) -> tuple[Floats, Floats]:
    """Points in a cube, and the normal numbers of its second to (dim + 1)th axes."""
    from scipy.stats import qmc  # scipy.stats is slow to import

    cube = qmc.Sobol(dim + 2 + dim * with_atoms, seed=0).random(REGION_POINTS)
    return cube, special.ndtri(cube[:, 1 : dim + 1])


def find_modes(components: Components) -> tuple[Ints, Floats, Floats, Floats]:
    """The row, value, log density and mass of each maximum.

    Climbs start at every component's peak, and where two components cross if
    the density is higher there than at either peak. A mode's mass is the
    weight of the components whose climbs end on it.
    """
    hills = _Hills(components)
    rows, u, mass = hills.starts()
    u, metric, height = hills.climb(rows, u)
    found = []
    left = np.lexsort((-height, rows))
    while len(left):  # each round takes every row's highest remaining end, and those beside it
        _, first, group = np.unique(rows[left], return_index=True, return_inverse=True)
        tops = left[first]
        same = _length(u[left] - u[tops][group], metric[tops][group]) < _SAME_MODE
        found.append((tops, np.bincount(group, mass[left] * same)))
        left = left[~same]
    tops, mass = (np.concatenate(part) for part in zip(*found, strict=True))
    order = np.lexsort((u[tops, 0], rows[tops]))
    tops = tops[order]
    return rows[tops], components.family.from_latent(u[tops], NUMPY), height[tops], mass[order]


class _Hills:
    """The density over the latent values, for points `u` of shape `(rows, points, d)`."""

    def __init__(self, components: Components) -> None:
        self.components, self.family = components, components.family
        self.loc, self.factors = components.loc.swapaxes(-1, -2), cholesky_factors(components)
        self.whiteners = np.linalg.inv(self.factors)
        self.inverse = self.whiteners.swapaxes(-1, -2) @ self.whiteners
        variances = self.factors @ self.factors.sum(axis=-2)[..., None]
        self.peaks = self.family.peak(self.loc, variances[..., 0])
        log_volume = np.log(components.scale).sum(axis=-2)
        log_peak = self.family.log_peak(components.dim, NUMPY)
        self.log_amplitude = components.log_weights - log_volume + log_peak

    def _terms(self, rows: Ints, u: Floats) -> tuple[Floats, Floats, Floats]:
        """z of shape `(rows, k, d, points)`, its squared length, and the log terms."""
        (n, points, dim), whiteners = u.shape, self.whiteners[rows]
        origin = self.loc[rows, :1]  # near the points, so that no large offset cancels
        affine = np.concatenate([whiteners, whiteners @ (origin - self.loc[rows])[..., None]], -1)
        lifted = np.concatenate([(u - origin).swapaxes(1, 2), np.ones((n, 1, points))], axis=1)
        z = (affine.reshape(n, -1, dim + 1) @ lifted).reshape(n, -1, dim, points)
        r2 = np.einsum("nkdp,nkdp->nkp", z, z)
        falloff = self.family.map(lambda values: values[rows, :, None]).log_falloff(r2, dim, NUMPY)
        return z, r2, falloff + self.log_amplitude[rows, :, None]

    def height(self, rows: Ints, u: Floats) -> Floats:
        """The log density of y, shape `(rows, points)`."""
        log_jacobian = self.family.log_jacobian(u.sum(axis=-1))
        return NUMPY.logsumexp(self._terms(rows, u)[2], axis=1) - log_jacobian

    def starts(self) -> tuple[Ints, Floats, Floats]:
        """The rows, places and masses to climb from, with one axis for all the points."""
        n, k, dim = self.loc.shape
        a, b = np.triu_indices(k, 1)
        pull = self.inverse @ self.peaks[..., None]
        joint = self.inverse[:, a] + self.inverse[:, b]
        crossings = np.linalg.solve(joint, pull[:, a] + pull[:, b])[..., 0]
        # The nudge moves a start off a saddle, where symmetry would hold it.
        nudge = 1e-3 * np.cos(np.arange(dim)) * self.components.scale.swapaxes(-1, -2)
        u = np.concatenate([self.peaks + nudge, crossings + nudge[:, a]], axis=1)
        height = self.height(np.arange(n), u)
        keep = np.c_[np.ones((n, k), bool), height[:, k:] > np.maximum(height[:, a], height[:, b])]
        mass = np.c_[np.exp(self.components.log_weights), np.zeros((n, len(a)))]
        return np.nonzero(keep)[0], u[keep], mass[keep]

    def climb(self, rows: Ints, u: Floats) -> tuple[Floats, Floats, Floats]:
        """The ends of the climbs from points in sorted `rows`, their metrics and their heights."""
        active, metric, height = np.arange(len(u)), np.empty((*u.shape, u.shape[1])), u[:, 0].copy()
        for _ in range(_MOST_CLIMBS):
            step, metric[active], height[active] = self._step(rows[active], u[active])
            u[active] += step
            active = active[_length(step, metric[active]) > _SETTLED]
            if not len(active):
                break
        return u, metric, height

    def _step(self, rows: Ints, u: Floats) -> tuple[Floats, Floats, Floats]:
        """A mean-shift step, which never descends; or near a top Newton's, which is quicker."""
        used, first, group = np.unique(rows, return_index=True, return_inverse=True)
        at, dim = (group, np.arange(len(rows)) - first[group]), u.shape[1]
        padded = np.repeat(u[first, None], at[1].max() + 1, axis=1)
        padded[at] = u
        z, r2, terms = self._terms(used, padded)
        log_total = NUMPY.logsumexp(terms, axis=1)
        share = np.exp(np.maximum(terms - log_total[:, None], -50.0))
        precision, change = self.family.map(lambda v: v[used, :, None]).precision(r2, dim)
        inverse = self.inverse[used].reshape(len(used), -1, dim * dim)
        metric = ((share * precision).swapaxes(1, 2) @ inverse)[at].reshape(-1, dim, dim)
        pulls = -(self.whiteners[used].swapaxes(-1, -2) @ z)
        slope = np.einsum("nkp,nkdp->npd", share * precision, pulls)[at]
        gradient = (slope - self.family.is_logarithmic)[..., None]
        step = np.linalg.solve(metric, gradient)[..., 0]

        near = np.flatnonzero(_length(step, metric) < _NEAR_TOP)
        places = at[0][near], ..., at[1][near]
        pulls, spread = pulls[places], (share * (precision**2 - 2 * change))[places]
        bend = metric[near] - (pulls * spread[..., None]).swapaxes(1, 2) @ pulls
        bend += slope[near, :, None] * slope[near, None, :]
        concave = _is_positive_definite(bend)
        near = near[concave]
        newton = np.linalg.solve(bend[concave], gradient[near])[..., 0]
        step[near] = newton / np.maximum(_length(newton, metric[near]) / _NEWTON_REACH, 1)[:, None]
        return step, metric, log_total[at] - self.family.log_jacobian(u.sum(axis=-1))


def _is_positive_definite(matrices: Floats) -> np.ndarray:
    """By elimination. NumPy's Cholesky would raise for the whole stack."""
    positive = np.ones(len(matrices), bool)
    while matrices.shape[-1]:
        positive &= matrices[:, 0, 0] > 0
        ratios = matrices[:, 1:, :1] / np.where(positive, matrices[:, 0, 0], np.inf)[:, None, None]
        matrices = matrices[:, 1:, 1:] - ratios * matrices[:, :1, 1:]
    return positive


def _length(vectors: Floats, metric: Floats) -> Floats:
    return np.sqrt(np.abs((vectors * np.einsum("pij,pj->pi", metric, vectors)).sum(axis=1)))
