"""Quantiles of mixtures of one target."""

import numpy as np
from scipy import special

from kdensity.arrays import NUMPY, Floats, Ints
from kdensity.distribution.line import Line
from kdensity.distribution.roots import find_roots

_TOLERANCE = 1e-11


def quantile(line: Line, q: float) -> Floats:
    """The `q`-quantile of each row.

    The equation is solved on the probit scale, where a lone normal's cdf is a
    straight line, and from the nearer tail, where probabilities are exact.
    """
    side, tail = (1.0, q) if q <= 0.5 else (-1.0, 1 - q)
    own = line.loc + side * line.family.quantile(tail, line.df) * line.scale
    goal = special.ndtri(tail)

    def evaluate(u: Floats, rows: Ints) -> tuple[Floats, Floats]:
        mass, density = line.tail_and_density(u, rows, side)
        probit = special.ndtri(np.minimum(mass, 1))
        return side * (probit - goal), density * np.exp(0.5 * probit**2) * np.sqrt(2 * np.pi)

    u = find_roots(evaluate, own.min(axis=0), own.max(axis=0), _guess(line, tail, side), _TOLERANCE)
    return line.family.from_latent(u, NUMPY)


def _guess(line: Line, tail: float, side: float) -> Floats:
    """The answer if no two components overlapped."""
    rows = np.arange(len(line))
    order = np.argsort(side * line.loc.T, axis=1)
    passed = np.take_along_axis(line.weights.T, order, axis=1).cumsum(axis=1)
    place = (passed < tail).sum(axis=1)
    at = order[rows, place], rows
    share = 1 - (passed[rows, place] - tail) / line.weights[at]
    z = line.family.quantile(share, None if line.df is None else line.df[at])
    return line.loc[at] + side * z * line.scale[at]
