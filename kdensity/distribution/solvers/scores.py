"""The continuous ranked probability score, ∫ (F(t) - [t ≥ y])² dt."""

import numpy as np

from kdensity.core.arrays import NUMPY, Floats
from kdensity.core.components import Components
from kdensity.distribution.solvers.univariate import Univariate
from kdensity.families import NORMAL

_OFFSETS = np.sinh(np.linspace(-18, 18, 61))  # fine near a component, geometric along heavy tails
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


def crps(components: Components, y: Floats) -> Floats:
    """The score of `y` of shape `(m, n, 1)`: exact for normals, else by quadrature."""
    if components.family.name == NORMAL.name:
        return components.normal_crps(y, NUMPY)
    mixtures = Univariate.of(components)
    scores = np.stack([_by_quadrature(mixtures, values) for values in y[..., 0]])
    finite = np.broadcast_to(mixtures.family.has_finite_crps(), mixtures.loc.shape).all(axis=0)
    return np.where(finite, scores, np.inf)


def _by_quadrature(mixtures: Univariate, y: Floats) -> Floats:
    family, (first, last) = mixtures.family, mixtures.bounds()
    # Beyond the bounds the integrand is 0 or 1.
    near = y.clip(family.from_latent(first, NUMPY), family.from_latent(last, NUMPY))
    cut = family.to_latent(near, NUMPY)
    points, rows = mixtures.grid(mixtures.loc, _OFFSETS)
    points, rows = np.r_[points.clip(first[rows], last[rows]), cut], np.r_[rows, : len(mixtures)]
    order = np.lexsort((points, rows))
    points, rows = points[order], rows[order]
    cells = np.flatnonzero((rows[1:] == rows[:-1]) & (points[1:] > points[:-1]))
    start, half, rows = points[cells], np.diff(points)[cells] / 2, rows[cells]
    side = np.where(start < cut[rows], 1.0, -1.0)
    area = np.zeros(len(cells))
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        u = start + half * (1 + node)
        area += weight * half * mixtures.tail(u, rows, side) ** 2 * np.exp(family.log_jacobian(u))
    return np.bincount(rows, area, len(mixtures)) + np.abs(y - near)
