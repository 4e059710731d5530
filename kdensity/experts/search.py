"""Choosing the experts, by moves that split and swap them.

Each round tries every move for a few steps, runs the best few to the end, and keeps the
one with the most evidence. That follows Ueda and Ghahramani, "Bayesian Model Search for
Mixture Models Based on Optimizing Variational Bounds" (2002), but without merges: a
search that grows from one expert gained nothing by them.
"""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from kdensity.arrays import Floats
from kdensity.experts import moves
from kdensity.experts.em import Fit, Rows
from kdensity.experts.grouping import group

_TRIAL_STEPS = 4  # for every move, of which _FINALISTS get _FINAL_STEPS more
_FINALISTS = 3
_FINAL_STEPS = 40
_ROUNDS = 10
_PRICE = 1.0  # the nats of evidence that an expert must add
_LEAP_PRICE = 5.0  # likewise for a crossing that no row shows
_LEAST_ROWS = 4.0  # an expert with fewer is not kept
# In nats a row. A round that gains less is the last.
_LEAST_GAIN = 0.005
# So is one that leaves this many more experts than tracks. Further rounds would only
# slice those finer.
_SPARE_EXPERTS = 3
_STRAIGHT_EXPERTS = 3  # the most that are sought before experts may bend
_CROSSING_LOSS = 1.0  # in nats a row, the most evidence that is given up for a crossing


def search(rows: Rows, starts: list[Floats], least: int, most: int) -> Fit:
    """From `least` to `most` experts.

    Straight ones are sought first, since a flexible trend can bend to hide a second
    group.

    Args:
        starts: More ways to share out the rows, each of shape `(k, n)`.
    """
    lines = dataclasses.replace(rows, features=rows.features.with_curves(0))
    few = min(most, _STRAIGHT_EXPERTS)
    clusters = [moves.clusters(lines, k) for k in range(2, few + 1)]
    straight = _Search(lines, 1, few).path(clusters)
    curved = _Search(rows, least, most)
    starts = starts + [fit.shares for fit in straight[1:]]
    return curved.crossed(curved.path(starts)[-1])


@dataclasses.dataclass(frozen=True)
class _Search:
    rows: Rows
    least: int
    most: int

    def path(self, starts: list[Floats]) -> list[Fit]:
        """One expert, and then the winner of each round."""
        rows = self.rows
        path = [rows.fit(np.ones((1, len(rows.weights))), _FINAL_STEPS)]
        for _ in range(_ROUNDS + self.least):
            last = path[-1]
            tried = [*starts, *moves.splits(rows, last), *moves.swaps(rows, last)]
            best = max([last, *self._race(tried, last)], key=self._score)
            starts = []
            gain = self._score(best) - self._score(last)
            path += [best] * (gain > 0)
            if gain <= _LEAST_GAIN * rows.weights.sum() or self._only_slices(best):
                break
        return path

    def _only_slices(self, fit: Fit) -> bool:
        count = len(fit.shares)
        if count <= max(self.least, _SPARE_EXPERTS):
            return False
        tracks = len(set(group(self.rows, fit)))
        return count - tracks >= _SPARE_EXPERTS

    def crossed(self, fit: Fit) -> Fit:
        """Let experts that meet cross, even at some loss.

        Curves that cross and curves that touch and turn back have the same density, and
        a network's features may favour the second. But that would be a coincidence.
        """
        least = fit.evidence - _CROSSING_LOSS * self.rows.weights.sum()
        for swapped in self._race(moves.swaps(self.rows, fit), fit):
            if len(swapped.shares) != len(fit.shares):
                continue
            if self._score(swapped) > least and moves.adds_a_crossing(fit, swapped):
                return self.crossed(swapped)
        return fit

    def _race(self, tried: Iterable[Floats], parent: Fit) -> Iterator[Fit]:
        """The most promising fits, leaving out those that have become the same."""
        allowed = (shares for shares in tried if len(shares) <= self.most)
        trials = [self.rows.fit(shares, _TRIAL_STEPS, parent) for shares in allowed]
        finalists: list[Fit] = []
        for fit in sorted(trials, key=self._score, reverse=True):
            if len(finalists) == _FINALISTS:
                break
            if not any(_alike(fit, other) for other in finalists):
                finalists.append(fit)
                yield self.rows.run(fit, _FINAL_STEPS)

    def _score(self, fit: Fit) -> float:
        sizes = fit.shares @ self.rows.weights
        too_small = (sizes < min(_LEAST_ROWS, sizes.max())).sum()
        used = len(np.unique(fit.shares.argmax(axis=0)))
        faults = 2 * too_small + max(self.least - used, 0)
        price = _PRICE * len(sizes) + _LEAP_PRICE * moves.leaps(fit)
        return float(fit.evidence - price - 1e9 * faults)


def _alike(first: Fit, second: Fit) -> bool:
    """Whether they share out the rows nearly alike, in any order of the experts."""
    distances = np.abs(first.shares[:, None] - second.shares).sum(axis=-1)
    misplaced = distances.min(axis=1) / first.shares.sum(axis=1)
    return len(first.shares) == len(second.shares) and bool(misplaced.max() < 0.2)
