"""Choosing the experts, by moves that split and swap them.

Each round tries every move for a few steps, runs the best few to the end, and keeps the one
with the most evidence. That follows Ueda and Ghahramani, "Bayesian Model Search for Mixture
Models Based on Optimizing Variational Bounds" (2002), but without merges: a search that
grows from one expert gained nothing by them.
"""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from kdensity.arrays import Floats
from kdensity.experts import moves
from kdensity.experts.em import Fit, Rows
from kdensity.experts.grouping import group


@dataclasses.dataclass(frozen=True)
class Settings:
    """The constants of the search.

    Attributes:
        trial_steps: For every move, of which `finalists` get `final_steps` more.
        price: The nats of evidence that an expert must add.
        leap_price: Likewise for a crossing that no row shows.
        least_rows: An expert with fewer is not kept.
        least_gain: In nats a row. A round that gains less is the last.
        spare_experts: So is one that leaves this many more experts than tracks. Further
            rounds would only slice those finer.
        straight_experts: The most that are sought before experts may bend.
        crossing_loss: In nats a row, the most evidence that is given up for a crossing.
    """

    trial_steps: int = 4
    finalists: int = 3
    final_steps: int = 40
    rounds: int = 10
    price: float = 1.0
    leap_price: float = 5.0
    least_rows: float = 4.0
    least_gain: float = 0.005
    spare_experts: int = 3
    straight_experts: int = 3
    crossing_loss: float = 1.0


SETTINGS = Settings()


def search(rows: Rows, starts: list[Floats], least: int, most: int) -> Fit:
    """From `least` to `most` experts.

    Straight ones are sought first, since a flexible trend can bend to hide a second group.

    Args:
        starts: More ways to share out the rows, each of shape `(k, n)`.
    """
    lines = dataclasses.replace(rows, features=rows.features.with_curves(0))
    few = min(most, SETTINGS.straight_experts)
    straight = _Search(lines, 1, few).path([moves.clusters(lines, k) for k in range(2, few + 1)])
    curved = _Search(rows, least, most)
    return curved.crossed(curved.path([*starts, *(fit.shares for fit in straight[1:])])[-1])


@dataclasses.dataclass(frozen=True)
class _Search:
    rows: Rows
    least: int
    most: int

    def path(self, starts: list[Floats]) -> list[Fit]:
        """One expert, and then the winner of each round."""
        rows = self.rows
        path = [rows.fit(np.ones((1, len(rows.weights))), SETTINGS.final_steps)]
        for _ in range(SETTINGS.rounds + self.least):
            last = path[-1]
            tried = [*starts, *moves.splits(rows, last), *moves.swaps(rows, last)]
            best, starts = max([last, *self._race(tried, last)], key=self._score), []
            gain = self._score(best) - self._score(last)
            path += [best] * (gain > 0)
            if gain <= SETTINGS.least_gain * rows.weights.sum() or self._only_slices(best):
                break
        return path

    def _only_slices(self, fit: Fit) -> bool:
        count, spare = len(fit.shares), SETTINGS.spare_experts
        return count > max(self.least, spare) and count - len(set(group(self.rows, fit))) >= spare

    def crossed(self, fit: Fit) -> Fit:
        """Let experts that meet cross, even at some loss.

        Curves that cross and curves that touch and turn back have the same density, and a
        network's features may favour the second. But that would be a coincidence.
        """
        least = fit.evidence - SETTINGS.crossing_loss * self.rows.weights.sum()
        for swapped in self._race(moves.swaps(self.rows, fit), fit):
            same = len(swapped.shares) == len(fit.shares) and self._score(swapped) > least
            if same and moves.adds_a_crossing(fit, swapped):
                return self.crossed(swapped)
        return fit

    def _race(self, tried: Iterable[Floats], parent: Fit) -> Iterator[Fit]:
        """The most promising fits, leaving out those that have become the same."""
        allowed = (shares for shares in tried if len(shares) <= self.most)
        trials = [self.rows.fit(shares, SETTINGS.trial_steps, parent) for shares in allowed]
        finalists: list[Fit] = []
        for fit in sorted(trials, key=self._score, reverse=True):
            if len(finalists) < SETTINGS.finalists and not any(_alike(fit, f) for f in finalists):
                finalists.append(fit)
                yield self.rows.run(fit, SETTINGS.final_steps)

    def _score(self, fit: Fit) -> float:
        sizes = fit.shares @ self.rows.weights
        too_small = (sizes < min(SETTINGS.least_rows, sizes.max())).sum()
        faults = 2 * too_small + max(self.least - len(np.unique(fit.shares.argmax(axis=0))), 0)
        price = SETTINGS.price * len(sizes) + SETTINGS.leap_price * moves.leaps(fit)
        return float(fit.evidence - price - 1e9 * faults)


def _alike(first: Fit, second: Fit) -> bool:
    """Whether they share out the rows nearly alike, in whatever order of the experts."""
    distances = np.abs(first.shares[:, None] - second.shares).sum(axis=-1)
    misplaced = distances.min(axis=1) / first.shares.sum(axis=1)
    return len(first.shares) == len(second.shares) and bool(misplaced.max() < 0.2)
