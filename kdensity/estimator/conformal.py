"""Split-conformal intervals and regions.

Each scores how far a calibration target lies outside the model's own interval
or region, and moves every edge by the score that a share `level` stay within.
For exchangeable rows, the coverage is then at least `level` on average.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kdensity.arrays import NUMPY, SMALL, Bools, Floats
from kdensity.distribution import Mixture, Region
from kdensity.distribution.mixture import as_batch
from kdensity.support.support import SupportArrays

_SLACK = 1e-8  # so that rounding does not leave out the many rows that tie on an atom


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The calibration rows. What they ask for at each level is worked out once.

    Attributes:
        x: Encoded, as is `extra_spread`.
    """

    x: np.ndarray
    extra_spread: Floats
    y: Floats

    @functools.cached_property
    def by_target(self) -> list[Calibration]:
        """The same rows, with each target alone."""
        return [dataclasses.replace(self, y=column[:, None]) for column in self.y.T]

    @functools.cached_property
    def _known(self) -> dict[object, Any]:
        return {}

    def _bound(
        self,
        score: Callable[..., Floats],
        level: float,
        predict: Predict,
    ) -> float:
        known = self._known
        if not known:
            known["mixture"] = predict(self.x, self.extra_spread)
        if (score, level) not in known:
            scores = score(known["mixture"], level, self.y)
            known[score, level] = _order_statistic(scores, level)
        return known[score, level]

    def interval(
        self,
        dist: Mixture,
        level: float,
        predict: Predict,
    ) -> tuple[Floats, Floats]:
        """Central intervals, stretched by a share of their own width."""
        lower, upper, width = _interval(dist, level)
        margin = width * self._bound(_interval_scores, level, predict)
        ends = np.array([lower - margin, upper + margin])
        # Inwards to possible values, which leaves out no target. A guessed bound that a
        # calibration row has passed is none.
        support = _support(dist)
        below, above = _passed_bounds(dist, self.y)
        support = support._replace(
            lower=np.where(below.any(), -np.inf, support.lower),
            upper=np.where(above.any(), np.inf, support.upper),
        )
        slack = _SLACK * width + support.step[0] * (_SLACK - 0.5)
        lower, upper = support.record(ends + np.array([-slack, slack]), NUMPY)
        return np.minimum(lower, upper), upper

    def region(self, dist: Mixture, level: float, predict: Predict) -> Region:
        """Highest-density regions, with all edges moved alike in log density."""
        return dist.hdr(level, self._bound(_region_scores, level, predict) + _SLACK)


Predict = Callable[[np.ndarray, Floats], Mixture]


def _interval(dist: Mixture, level: float) -> tuple[Floats, Floats, Floats]:
    """The ends and the width, which is a typical scale where the ends are equal."""
    lower, upper = dist.interval(level)
    if (upper > lower).all():
        return lower, upper, upper - lower
    batch = as_batch(dist)
    typical = batch.solve(lambda components: components.typical_scale(NUMPY)[:, 0])
    width = np.where(upper > lower, upper - lower, typical + batch.kind.step)
    return lower, upper, width


def _support(dist: Mixture) -> SupportArrays:
    """With the family's own lower bound."""
    batch = as_batch(dist)
    lower = np.maximum(batch.kind.support.lower, batch.family.lower_bound)
    return batch.kind.support._replace(lower=lower)


def _passed_bounds(dist: Mixture, y: Floats) -> Bools:
    """Whether each y is below the lower bound, and above the upper: `(2, n)`."""
    support = _support(dist)
    return np.array([y < support.lower, y > support.upper])[..., 0]


def _interval_scores(dist: Mixture, level: float, y: Floats) -> Floats:
    lower, upper, width = _interval(dist, level)
    support = _support(dist)
    # An interval ends on multiples of the step, so it must reach those on both sides of
    # y.
    least, greatest = support.multiples_around(y[:, 0])
    scores = np.maximum(lower - least, greatest - upper) / width
    # Had the only row past a bound been the new one, it would have been missed.
    passed = _passed_bounds(dist, y)
    return np.where(passed[passed.sum(axis=1) == 1].any(axis=0), scores.max(), scores)


def _region_scores(dist: Mixture, level: float, y: Floats) -> Floats:
    return dist.hdr(level).shortfall(y)


def _order_statistic(scores: Floats, level: float) -> float:
    rank = math.ceil((len(scores) + 1) * level - SMALL)
    if rank > len(scores):
        needed = math.ceil(level / (1 - level) - SMALL)
        raise ValueError(
            f"A guarantee at level {level:g} needs at least {needed} calibration "
            f"rows, but conformalize got {len(scores)}. Give it more, or lower the "
            "level."
        )
    return float(np.sort(scores)[rank - 1])
