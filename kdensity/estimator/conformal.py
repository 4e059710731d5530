"""Split-conformal intervals and regions.

Each scores how far a calibration target lies outside the model's own interval
or region, and moves every edge by the score that a share `level` stay within.
For exchangeable rows, the coverage is then at least `level` on average.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from kdensity.core.arrays import NUMPY, Floats
from kdensity.core.support import SupportArrays
from kdensity.distribution import Mixture, Region

_SLACK = 1e-8  # so that rounding does not leave out the many rows that tie on an atom


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The calibration rows. What they ask for at each level is worked out once.

    Attributes:
        x: Encoded, as is `doubt`.
    """

    x: np.ndarray
    doubt: Floats
    y: Floats

    @functools.cached_property
    def _known(self) -> dict[object, object]:
        return {}

    def _once(self, key: object, compute: Callable[[], object]) -> object:
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def _bound(self, score: Callable[..., Floats], level: float, predict: "Predict") -> float:
        def compute() -> float:
            seen = self._once("mixture", lambda: predict(self.x, self.doubt))
            return _order_statistic(score(seen, level, self.y), level)

        return float(np.asarray(self._once((score, level), compute)))

    def interval(self, dist: Mixture, level: float, predict: "Predict") -> tuple[Floats, Floats]:
        """Central intervals, stretched by a share of their own width."""
        lower, upper, width = _interval(dist, level)
        margin = width * self._bound(_interval_scores, level, predict)
        lower, upper = lower - margin, upper + margin
        if dist.support is None:
            return lower, upper
        # Inwards to possible values, which leaves out no target.
        support = SupportArrays.of(dist._batch.support)
        slack = _SLACK * width + support.step[0] * (_SLACK - 0.5)
        lower, upper = support.record(np.array([lower - slack, upper + slack]), NUMPY)
        return np.minimum(lower, upper), upper

    def region(self, dist: Mixture, level: float, predict: "Predict") -> Region:
        """Highest-density regions, with their edges moved by one step in log density."""
        return dist.hdr(level, self._bound(_region_scores, level, predict) + _SLACK)


Predict = Callable[[np.ndarray, Floats], Mixture]


def _interval(dist: Mixture, level: float) -> tuple[Floats, Floats, Floats]:
    """The ends, and the width; for an interval that is one value, a typical scale instead."""
    lower, upper = dist.interval(level)
    if (upper > lower).all():
        return lower, upper, upper - lower
    log_scale = np.log(dist.scale) + dist._batch.family.log_jacobian(dist.loc)
    return (
        lower,
        upper,
        np.where(upper > lower, upper - lower, np.exp((dist.weights * log_scale).sum(axis=1))),
    )


def _interval_scores(dist: Mixture, level: float, y: Floats) -> Floats:
    lower, upper, width = _interval(dist, level)
    return np.maximum(lower - y[:, 0], y[:, 0] - upper) / width


def _region_scores(dist: Mixture, level: float, y: Floats) -> Floats:
    return dist.hdr(level).shortfall(dist._as_scored(y))


def _order_statistic(scores: Floats, level: float) -> float:
    rank = math.ceil(round((len(scores) + 1) * level, 9))
    if rank > len(scores):
        needed = math.ceil(round(level / (1 - level), 9))
        raise ValueError(
            f"A guarantee at level {level:g} needs at least {needed} calibration rows, but "
            f"conformalize got {len(scores)}. Give it more, or lower the level."
        )
    return float(np.sort(scores)[rank - 1])
