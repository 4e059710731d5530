"""Numbers and labels as features of unit scale."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from kdensity.arrays import TINY, Bools, Floats, Ints
from kdensity.estimator.folds import Folds
from kdensity.heads.scaling import CLIPPED_TAIL

REACH = 5.0  # every encoded value lies within ±REACH
_WIDEST = 3.0  # times the interquartile range: a wider spread is that of a far cluster
_ENDS = 3.0  # spreads from the centre to an ordinary feature's ends
_KNOTS = np.linspace(0, 1, 17)
# Ranks spread a skewed feature out, and the value keeps a trend straight.
_RANK_SHARE = 0.5
# A column with more levels than the first number keeps a feature only for the
# commonest, as many as the second.
_MOST_LEVELS, _COMMON_LEVELS = 127, 32


def squash(z: Floats) -> Floats:
    """Nearly z for a few spreads, and never beyond `REACH`."""
    return z / np.hypot(1, z / REACH)


@dataclasses.dataclass(frozen=True)
class Scale:
    """A number becomes a blend of its standardised value and its rank.

    Attributes:
        fill: Stands for a missing value.
        knots: Quantiles, and below them their standardised ranks: shape `(2, q)`, or
            `(2, 0)`.
        flag: The second feature for a value that is present and one that is not, if any
            was.
        bounds: The least and the greatest value of each stretch that training covers. A
            wide gap ends a stretch, so that a stray value vouches for nothing but
            itself.
        end_spreads: The unit of distance past each of those. A trend cannot have kept
            its slope all along a long tail, so there it is more than `spread`, the
            default.
    """

    fill: float
    center: float
    spread: float
    knots: Floats
    flag: tuple[float, float] | None
    bounds: tuple[float, ...] = (-np.inf, np.inf)
    end_spreads: tuple[float, ...] | None = None

    @classmethod
    def fit(cls, values: Floats) -> Scale:
        """For one column, with NaN where it is missing."""
        known = np.sort(values[~np.isnan(values)])
        flag = (0.0, 2.0) if 0 < len(known) < len(values) else None
        if not len(known) or known[0] == known[-1]:
            value = known[:1].sum()  # 0 if there is none
            return cls(value, value, np.inf, np.empty((2, 0)), flag)
        tail = int(CLIPPED_TAIL * len(known)) + (len(known) > 20)
        fill = float(np.median(known))
        clipped = known.clip(known[tail], known[-1 - tail])
        clipped = clipped if clipped[0] < clipped[-1] else known
        quartiles = np.ptp(np.quantile(known, [0.25, 0.75]))
        spread = min(clipped.std(), _WIDEST * quartiles or np.inf)
        center = clipped.mean() if spread == clipped.std() else fill
        places = np.unique(np.quantile(known, _KNOTS, method="nearest"))
        twice_ranks = known.searchsorted(places) + known.searchsorted(places, "right")
        knots = np.stack([places, (twice_ranks / len(known) - 1) * 3**0.5])
        stretches = _stretches(known, center, spread)
        return cls(fill, center, spread, knots, flag, *stretches)

    @property
    def width(self) -> int:
        """The number of features."""
        return 1 + (self.flag is not None)

    def encode(self, values: Floats) -> Floats:
        """Shape `(n, width)`."""
        missing = np.isnan(values)
        values = np.where(missing, self.fill, values)
        z = squash((values - self.center) / self.spread)
        if self.knots.size:
            z += _RANK_SHARE * (np.interp(values, *self.knots) - z)
        if self.flag is None:
            return z[:, None]
        return np.c_[z, np.take(self.flag, missing)]

    def beyond(self, values: Floats) -> Floats:
        """The distance from the nearest stretch, in spreads; 0 for a missing value."""
        is_outside = np.searchsorted(self.bounds, values) % 2 == 0
        rows = np.flatnonzero(is_outside & ~np.isnan(values))
        apart = np.abs(values[rows, None] - self.bounds)
        units = np.array(self.end_spreads or (self.spread, self.spread))
        distance = np.zeros(len(values))
        distance[rows] = apart.min(axis=1) / units[apart.argmin(axis=1)]
        return distance


@dataclasses.dataclass(frozen=True)
class Levels:
    """A label becomes a one-hot vector.

    Where levels are many, it also becomes their mean target.

    Attributes:
        common: The labels with a feature of their own.
        has_other: Whether the rare and the unseen share one more.
        known: Where levels are many, all of them.
        statistics: For each of those and then an unseen one, its shrunk mean of each
            target, and how sure that is.
    """

    common: list[str]
    has_other: bool
    known: list[str]
    statistics: Floats

    @classmethod
    def fit(
        cls,
        labels: np.ndarray,
        y: Floats,
        weights: Floats,
        folds: Folds,
    ) -> tuple[Levels, np.ndarray]:
        """Also the training rows' features, whose means leave out each row's own fold.

        A feature of its own would be untrained for a level that is held out all at
        once. So a subject's ID becomes only the mean of the subject's other rows, and
        that is hidden in half of the rows: members learn to predict both known subjects
        and new ones.
        """
        codes, distinct = pd.factorize(labels, sort=True)
        counts = np.bincount(codes)
        shared = folds.span_groups(codes)
        many = shared.sum() > _MOST_LEVELS
        is_id = shared.sum() < (counts > 1).sum() / 2
        most = _COMMON_LEVELS if many else _MOST_LEVELS
        order = np.argsort(-counts, kind="stable")[:most]
        common = distinct[np.sort(order[shared[order]])].tolist()
        levels = cls(common, len(common) < len(distinct), [], np.empty((1, 0)))
        if not many and not is_id:
            return levels, levels.encode(labels)
        own = np.empty((len(y), y.shape[1] + 1))
        parts = folds.within if is_id else folds.labels
        for fold in np.unique(parts):
            held = parts == fold
            level = -1 if is_id and fold % 2 else codes[held]
            own[held] = _level_statistics(codes, y, weights * ~held)[level]
        whole = dataclasses.replace(
            levels,
            known=distinct.tolist(),
            statistics=_level_statistics(codes, y, weights),
        )
        return whole, np.c_[levels.encode(labels), own]

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.common) + self.has_other + self.statistics.shape[1]

    @functools.cached_property
    def _indexes(self) -> tuple[pd.Index, pd.Index]:
        return pd.Index(self.common, object), pd.Index(self.known, object)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Shape `(n, width)`."""
        common, known = (
            index.get_indexer(pd.Index(labels, object)) for index in self._indexes
        )
        count = len(self.common)
        one_hot = np.eye(count + 1, count + self.has_other, dtype=np.float32)
        return np.concatenate(
            [one_hot[common], self.statistics[known]],
            axis=1,
            dtype=np.float32,
        )

    def are_new(self, labels: np.ndarray) -> Bools:
        """Which labels have no feature or mean of their own."""
        return self._indexes[bool(self.known)].get_indexer(pd.Index(labels, object)) < 0

    def describe(self) -> str:
        """In a few words."""
        if self.known:
            return f"{len(self.known)} levels, by their mean target"
        if not self.common:
            return "not used: no value repeats"
        return (
            f"{len(self.common)} levels"
            + ", and the rare ones together" * self.has_other
        )


def _stretches(known: Floats, center: float, spread: float) -> list[tuple[float, ...]]:
    """The `bounds` and the `end_spreads` of sorted values."""
    units = np.maximum(np.abs(known - center) / _ENDS, spread)
    widest_gaps = _ENDS * np.minimum(units[:-1], units[1:])
    starts = 1 + np.flatnonzero(np.diff(known) > widest_gaps)
    firsts_and_lasts = np.r_[0, starts - 1, starts, len(known) - 1]
    ends = known[np.sort(firsts_and_lasts)]
    # A far cluster, such as a code 999, has widened the spread.
    spread = min(spread, max(np.split(known, starts), key=len).std() or spread)
    return [tuple(ends), tuple(np.maximum(np.abs(ends - center) / _ENDS, spread))]


def _level_statistics(codes: Ints, y: Floats, weights: Floats) -> Floats:
    """Means shrunk by empirical Bayes, and how uncertain each still is."""
    size = codes.max() + 2
    totals = np.bincount(codes, weights, size)
    y = y.clip(-REACH, REACH)
    y = y - weights @ y / max(weights.sum(), TINY)
    sums = np.stack(
        [np.bincount(codes, weights * column, size) for column in y.T],
        axis=1,
    )
    means = sums / np.maximum(totals, TINY)[:, None]
    seen = np.count_nonzero(totals)
    rows = max(weights.sum(), 1.0)
    within = weights @ (y - means[codes]) ** 2 / max(rows - seen, 1.0) + 1e-12
    between = np.maximum(weights @ y**2 / rows - within, 1e-3 * within)
    trust = totals[:, None] / (totals[:, None] + within / between)
    uncertainty = 2 * np.sqrt(1 - trust.mean(axis=1))
    return np.c_[squash(trust * means), uncertainty]
