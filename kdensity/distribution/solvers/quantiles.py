"""Quantiles of mixtures of one target."""

import numpy as np
from scipy import special

from kdensity.arrays import NUMPY, Array, Floats, Ints
from kdensity.distribution.solvers.roots import find_roots
from kdensity.distribution.solvers.univariate import Univariate

_TOLERANCE = 1e-11  # on the probit scale: near what float64 can reach in the tails


def quantile(mixtures: Univariate, q: Array) -> Floats:
    """The `q`-quantile of each row, for one `q` or one a row.

    The equation is solved on the probit scale, where a lone normal's cdf is a
    straight line, and from the nearer tail, where probabilities are exact.
    """
    side = np.where(q <= 0.5, 1.0, -1.0)
    tail = np.minimum(q, 1 - q)
    own = mixtures.loc + side * mixtures.family.quantile(tail) * mixtures.scale
    side, tail = (np.broadcast_to(values, len(mixtures)) for values in (side, tail))
    goal = special.ndtri(tail)

    def evaluate(u: Floats, rows: Ints) -> tuple[Floats, Floats]:
        mass = mixtures.tail(u, rows, side[rows])
        density = mixtures.density(u, rows)
        probit = special.ndtri(np.minimum(mass, 1))
        slope = density * np.exp(0.5 * probit**2) * np.sqrt(2 * np.pi)
        return side[rows] * (probit - goal[rows]), slope

    u = find_roots(
        evaluate,
        own.min(axis=0),
        own.max(axis=0),
        _guess(mixtures, tail, side),
        _TOLERANCE,
    )
    return mixtures.family.from_latent(u, NUMPY)


def _guess(mixtures: Univariate, tail: Floats, side: Floats) -> Floats:
    """The answer if no two components overlapped."""
    rows = np.arange(len(mixtures))
    order = np.argsort((side * mixtures.loc).T, axis=1)
    passed = np.take_along_axis(mixtures.weights.T, order, axis=1).cumsum(axis=1)
    place = (passed < tail[:, None]).sum(axis=1)
    at = order[rows, place], rows
    share = 1 - (passed[rows, place] - tail) / mixtures.weights[at]
    z = mixtures.family.map(lambda values: values[at]).quantile(share)
    return mixtures.loc[at] + side * z * mixtures.scale[at]
