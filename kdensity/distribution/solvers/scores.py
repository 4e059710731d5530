"""The continuous ranked probability score, ∫ (F(t) - [t ≥ y])² dt."""

import numpy as np
from numpy.polynomial import legendre

from kdensity.arrays import NUMPY, Bools, Floats, Ints
from kdensity.distribution.solvers.recorded import RecordedMixtures
from kdensity.distribution.solvers.univariate import Univariate

# Fine near a component, geometric along heavy tails.
_OFFSETS = np.sinh(np.linspace(-18, 18, 49))
_ORDER = 8  # nodes in a cell
_NODES, _WEIGHTS = legendre.leggauss(_ORDER)
# From a function's values at the nodes to its integral from -1 to each node.
_PARTIAL = np.linalg.solve(
    legendre.legvander(_NODES, _ORDER - 1).T,
    legendre.legval(_NODES, legendre.legint(np.eye(_ORDER), lbnd=-1)),
)
_TAIL = 1e-10  # beyond this, the integrand is 0 or 1


def is_finite(mixtures: Univariate) -> Bools:
    """Whether each row's tails are light enough for a finite score."""
    light = mixtures.family.has_finite_crps()
    return np.broadcast_to(light, mixtures.loc.shape).all(axis=0)


def _grid(mixtures: Univariate) -> tuple[Floats, Ints, Floats, Floats]:
    """Latent points between which the density is smooth, their rows, and the ends."""
    points, rows = mixtures.grid(mixtures.loc, _OFFSETS)
    first, last = mixtures.bounds(_TAIL)
    return points.clip(first[rows], last[rows]), rows, first, last


def _cells(points: Floats, rows: Ints) -> tuple[Floats, Floats, Ints]:
    """The start, length and row of each stretch between a row's neighbouring points."""
    order = np.lexsort((points, rows))
    points = points[order]
    rows = rows[order]
    same_row = rows[1:] == rows[:-1]
    cells = np.flatnonzero(same_row & (points[1:] > points[:-1]))
    return points[cells], np.diff(points)[cells], rows[cells]


def continuous_crps(mixtures: Univariate, y: Floats) -> Floats:
    """The score of one `y` a row.

    The cdf is the running integral of the density, which is much quicker to evaluate.
    """
    family = mixtures.family
    n = len(y)
    points, rows, first, last = _grid(mixtures)
    near = y.clip(family.from_latent(first, NUMPY), family.from_latent(last, NUMPY))
    cut = family.to_latent(near, NUMPY)
    start, length, rows = _cells(np.r_[points, cut], np.r_[rows, :n])
    half = length[:, None] / 2
    u = start[:, None] + half * (1 + _NODES)
    density = mixtures.density(u.ravel(), rows.repeat(_ORDER))
    density = half * density.reshape(u.shape)
    mass = density @ _WEIGHTS
    total = np.bincount(rows, mass, n)
    before = mass.cumsum() - mass
    cdf = (before - (total.cumsum() - total)[rows])[:, None] + density @ _PARTIAL
    is_below = start < cut[rows]
    tail = np.where(is_below[:, None], cdf, total[rows, None] - cdf)
    area = (half * tail**2 * np.exp(family.log_jacobian(u))) @ _WEIGHTS
    return np.bincount(rows, area, n) + np.abs(y - near)


def recorded_crps(recorded: RecordedMixtures, y: Floats) -> Floats:
    """The same for a target with a support."""
    n = len(y)
    step = recorded.step
    points, rows, *ends = _grid(recorded.latent)
    points, first, last = (
        recorded.record(recorded.family.from_latent(u, NUMPY)) for u in (points, *ends)
    )
    least = np.minimum(first, recorded.atoms.min(initial=np.inf))
    greatest = np.maximum(last, recorded.atoms.max(initial=-np.inf))
    near = y.clip(least, greatest)
    jumps = np.c_[near, np.tile(recorded.points, (n, 1))]
    if step:  # so that a cell is whole steps, or lies inside one
        steps = jumps / step
        jumps = np.c_[jumps, np.floor(steps) * step, np.ceil(steps) * step]
    own = np.repeat(np.arange(n), jumps.shape[1])
    points = np.r_[points, jumps.ravel()]
    start, length, rows = _cells(points, np.r_[rows, own])
    count = np.full(len(rows), np.inf)
    if step:
        count = np.maximum(np.round(length / step), 1)
    nodes, weights = _rule_for_sums(count)
    cells, _ = used = np.nonzero(weights > 1e-12)
    start = start[cells]
    length = length[cells]
    rows = rows[cells]
    cdf = recorded.smooth_cdf(start + length * nodes[used], rows, count[cells] > 1)
    is_above = start + length / 2 > near[rows]
    area = (cdf - is_above) ** 2 * weights[used] * length
    return np.bincount(rows, area, n) + np.abs(y - near)


def _rule_for_sums(counts: Floats) -> tuple[Floats, Floats]:
    """Gauss's nodes and weights for the mean over `counts` equal parts of [0, 1].

    They come from the recurrence of the discrete Chebyshev polynomials, by Golub and
    Welsch's method. With endless parts they are Legendre's.
    """
    counts, places = np.unique(counts, return_inverse=True)
    k = np.arange(1, _ORDER)
    matrices = np.zeros((len(counts), _ORDER, _ORDER))
    fall = np.maximum(1 - (k / counts[:, None]) ** 2, 0)
    matrices[:, k, k - 1] = k / 2 * np.sqrt(fall / (4 * k**2 - 1))
    nodes, vectors = np.linalg.eigh(matrices)
    return nodes[places] + 0.5, vectors[places, 0] ** 2
