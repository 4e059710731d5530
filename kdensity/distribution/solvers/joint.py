"""Queries that need several targets: marginals, conditionals, modes and regions."""

import dataclasses
from typing import Any

import numpy as np
from scipy import special

from kdensity.core.arrays import NUMPY, Floats, Ints
from kdensity.core.components import Components
from kdensity.distribution.batch import Batch, scale_matrices
from kdensity.distribution.solvers.sampling import draw

REGION_POINTS = 4096  # a power of two, as Sobol points need; a region's mass is then good to 1%
_MOST_CLIMBS = 2000  # only a nearly flat ridge takes more steps
_SETTLED = 1e-8  # a step this short, in units of the local scale, ends a climb
_SAME_MODE = 0.05  # in the same units


def marginal(batch: Batch, targets: list[int]) -> Batch:
    """The mixtures of these targets alone, in this order."""
    loc = batch.loc[..., targets]
    if batch.lower is None:
        return dataclasses.replace(batch, loc=loc, scale=batch.scale[..., targets])
    # QR refactors the chosen rows of L without squaring their condition number.
    upper: Any = np.linalg.qr(batch.factor()[..., targets, :].swapaxes(-1, -2), mode="r")
    factor = upper.swapaxes(-1, -2) * np.sign(upper.diagonal(0, -2, -1))[..., None, :]
    return Batch.from_factor(batch.family, batch.weights, loc, factor)


def condition(batch: Batch, known: list[int], values: Floats, weights: Floats) -> Batch:
    """The mixtures of the other targets, given `values` of shape `(n, len(known))`.

    Args:
        weights: The components' responsibilities for `values`.
    """
    count = len(known)
    ordered = marginal(batch, known + [i for i in range(batch.dim) if i not in known])
    factor = ordered.factor()
    residual = batch.family.to_latent(values, NUMPY)[:, None] - ordered.loc[..., :count]
    z = np.linalg.solve(factor[..., :count, :count], residual[..., None])
    loc = ordered.loc[..., count:] + (factor[..., count:, :count] @ z)[..., 0]
    stretch, family = batch.family.given((z**2).sum(axis=(-2, -1)), count)
    rest = factor[..., count:, count:] * np.asarray(stretch)[..., None, None]
    result = Batch.from_factor(family, weights, loc, rest)
    return dataclasses.replace(result, lower=None) if batch.lower is None else result


def region_height(components: Components, level: float) -> Floats:
    """The log density that a share `level` of the mass lies above, from fixed Sobol points."""
    from scipy.stats import qmc  # scipy.stats is slow to import

    cube = qmc.Sobol(components.dim + 2, seed=0).random(REGION_POINTS)[:, None]
    uniform = np.broadcast_to(cube[..., 0], (REGION_POINTS, len(components.loc)))

    def gamma(alpha: Floats) -> Floats:
        return special.gammaincinv(alpha, cube[..., -1:, None])

    y = draw(components, uniform, special.ndtri(cube[..., 1:-1]), gamma)
    return np.quantile(components.log_prob(y, NUMPY), 1 - level, axis=0)


def find_modes(components: Components) -> tuple[Ints, Floats, Floats, Floats]:
    """The row, value, log density and mass of each maximum.

    Climbs start at every component's peak, and where two components cross if
    the density is higher there than at either peak. A mode's mass is the
    weight of the components whose climbs end on it.
    """
    hills = _Hills(components)
    rows, u, mass = hills.starts()
    u, metric = hills.climb(rows, u)
    height = hills.height(rows, u)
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
    """The density as a landscape over the latent values. Points come with their rows."""

    def __init__(self, components: Components) -> None:
        self.components, self.family = components, components.family
        matrices = scale_matrices(components)
        self.inverse = np.linalg.inv(matrices)
        self.loc = components.loc.swapaxes(-1, -2)
        self.peaks = self.family.peak(self.loc, matrices.sum(axis=-1))

    def height(self, rows: Ints, u: Floats) -> Floats:
        return self.components.take(rows).log_prob(self.family.from_latent(u, NUMPY), NUMPY)

    def starts(self) -> tuple[Ints, Floats, Floats]:
        """The rows, places and masses to climb from."""
        n, k, dim = self.loc.shape
        a, b = np.triu_indices(k, 1)
        pull = self.inverse @ self.peaks[..., None]
        joint = self.inverse[:, a] + self.inverse[:, b]
        crossings = np.linalg.solve(joint, pull[:, a] + pull[:, b])[..., 0]
        # The nudge moves a start off a saddle, where symmetry would hold it.
        nudge = 1e-3 * np.cos(np.arange(dim)) * self.components.scale.swapaxes(-1, -2)
        u = np.concatenate([self.peaks + nudge, crossings + nudge[:, a]], axis=1)
        rows = np.broadcast_to(np.arange(n)[:, None], u.shape[:2])
        height = self.height(rows.ravel(), u.reshape(-1, dim)).reshape(n, -1)
        keep = np.c_[np.ones((n, k), bool), height[:, k:] > np.maximum(height[:, a], height[:, b])]
        mass = np.c_[np.exp(self.components.log_weights), np.zeros((n, len(a)))]
        return rows[keep], u[keep], mass[keep]

    def climb(self, rows: Ints, u: Floats) -> tuple[Floats, Floats]:
        """Mean-shift steps, which never descend. Gives the ends and the local inverse scales."""
        active, metric = np.arange(len(u)), np.empty((*u.shape, u.shape[1]))
        for _ in range(_MOST_CLIMBS):
            step, metric[active] = self._step(rows[active], u[active])
            u[active] += step
            active = active[_length(step, metric[active]) > _SETTLED]
            if not len(active):
                break
        return u, metric

    def _step(self, rows: Ints, u: Floats) -> tuple[Floats, Floats]:
        inverse, offset = self.inverse[rows], self.loc[rows] - u[:, None]
        pull = np.einsum("pkij,pkj->pki", inverse, offset)
        near = self.components.take(rows)
        precision, _ = near.family.precision((pull * offset).sum(axis=-1), u.shape[1])
        terms = near.log_terms(self.family.from_latent(u, NUMPY), NUMPY)
        share = special.softmax(terms, axis=-1) * precision
        gradient = np.einsum("pk,pki->pi", share, pull) - self.family.jacobian_slope
        metric = np.einsum("pk,pkij->pij", share, inverse)
        return np.linalg.solve(metric, gradient[..., None])[..., 0], metric


def _length(vectors: Floats, metric: Floats) -> Floats:
    return np.sqrt(np.abs(np.einsum("pi,pij,pj->p", vectors, metric, vectors)))
