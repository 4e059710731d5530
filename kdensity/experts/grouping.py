"""Which experts together are one subpopulation.

Evidence also gives an expert to a skewed tail, or to a stretch of a curve. So the
nearest groups are merged in turn, for as long as they are not clearly apart.
"""

import dataclasses
import itertools
import math

import numpy as np

from kdensity.arrays import NUMPY, SMALL, Floats, Ints
from kdensity.experts.em import Fit, Rows
from kdensity.families.components import LEAST_MASS
from kdensity.families.moments import mixture_moments

# The distance between two tracks, in their deviations, averaged over the inputs where
# both have weight. Men's and women's heights are about 2.6 apart.
_APART = 2.3
_FURTHEST = 8.0  # no input counts for more in that average
# No track counts as narrower than this share of the whole mixture. Finer detail within
# a tight curve is the experts' own misfit.
_FINEST = 0.1
# Groups with less in common than this share of the smaller one only hand over to each
# other: the inputs say which applies, and nothing is hidden.
_SIDE_BY_SIDE = 0.06
_LEAST_ROWS = 5.0  # with `LEAST_MASS`, the least that a track is assigned
_FLATNESS = 10.0  # the power in the exponent of a hump with a flat top
# In nats a row: experts follow the sharp edges of one better than it does.
_FLAT_ALLOWANCE = 0.05
_CHANCE = 1.5  # the nats that an expert gains over one hump by chance alone


def group(rows: Rows, fit: Fit, count: int | None = None) -> Ints:
    """Each expert's track, numbered from 0: as many as are apart, or else `count`."""
    groups = [[expert] for expert in range(len(fit.shares))]
    tracks = np.arange(len(fit.shares))
    grouping = _Grouping(rows, fit)
    all_near = True
    while len(groups) > (count or 1):
        pairs = itertools.combinations(groups, 2)
        distance, first, second = min(
            (grouping.distance(*pair), *pair) for pair in pairs
        )
        groups.remove(second)
        first += second
        all_near &= distance < _APART
        if count or all_near or grouping.is_one_hump(first):
            tracks[first] = first[0]
    return np.unique(tracks, return_inverse=True)[1]


@dataclasses.dataclass(frozen=True)
class _Grouping:
    rows: Rows
    fit: Fit

    def moments(self, experts: list[int] | slice) -> tuple[Floats, Floats, Floats]:
        """A group's weight `(n,)`, and its mean and variance `(d, n)`."""
        log_weights = self.fit.gate.log_weights[experts]
        loc = self.fit.loc[:, experts]
        shares = np.exp(NUMPY.log_softmax(log_weights, axis=0))
        variances = np.exp(2 * self.fit.log_scale[:, experts])
        mean, variance = mixture_moments(shares, loc, variances, NUMPY, axis=1)
        return np.exp(log_weights).sum(axis=0), mean, variance

    def distance(self, first: list[int], second: list[int]) -> float:
        """How many deviations apart two groups lie.

        If one of them could be no track, it is below `_APART`, and still lower the
        nearer they are.
        """
        moments = zip(self.moments(first), self.moments(second), strict=True)
        weight, mean, variance = map(np.array, moments)
        # A blur of half a step keeps neighbours on a grid near each other.
        _, _, whole_variance = self.moments(slice(None))
        blur = 3 * self.rows.blur[:, 0] ** 2 + _FINEST**2 * whole_variance
        squares = (mean[0] - mean[1]) ** 2 / (variance.mean(axis=0) + blur)
        gaps = np.sqrt(squares.sum(axis=0))
        both = weight.prod(axis=0) / weight.sum(axis=0) * self.rows.weights
        distance = np.average(np.minimum(gaps, _FURTHEST), weights=both)
        shares = (self.fit.shares[each].sum(axis=0) for each in (first, second))
        assigned = min((share > 0.5).sum() for share in shares)
        too_few = assigned < max(_LEAST_ROWS, LEAST_MASS * len(gaps))
        if too_few or both.sum() < _SIDE_BY_SIDE * (weight @ self.rows.weights).min():
            return float(1 / (1 / max(distance, SMALL) + 1 / _APART))
        return float(distance)

    def is_one_hump(self, experts: list[int]) -> bool:
        """Whether one hump, flat or correlated, fits their rows as well as they do.

        Experts can only slice such a hump, and the slices lie apart.
        """
        rows, fit = self.rows, self.fit
        counts = fit.shares[experts].sum(axis=0) * rows.weights
        weight, mean, variance = self.moments(experts)
        terms = rows.log_terms(fit)[experts]
        own = (
            NUMPY.logsumexp(terms, axis=0)
            - np.log(weight)
            + 0.5 * np.log(variance).sum(axis=0)
        )

        # Each row is moved by its blur, up and down in turn.
        signs = (-1) ** np.arange(len(weight))
        errors = rows.y[:, 0] - mean + rows.blur[:, 0] * signs
        z = errors / np.sqrt(variance)
        shares = counts / counts.sum()
        power = _FLATNESS
        covariance = z * shares @ z.T
        normal = -0.5 * np.linalg.slogdet(2 * np.pi * np.e * covariance)[1]
        width = (power * np.e * np.abs(z) ** power @ shares) ** (1 / power)
        flat = -np.log(2 * width * math.gamma(1 + 1 / power)).sum()
        least = shares @ own - _CHANCE * (len(experts) - 1) / counts.sum()
        return bool(max(normal, flat + _FLAT_ALLOWANCE) > least)
