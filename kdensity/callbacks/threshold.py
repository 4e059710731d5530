"""Choosing a pruning threshold from held-out targets."""

import dataclasses
from typing import NamedTuple

import numpy as np

from kdensity.core.arrays import Floats
from kdensity.core.components import SAFE_THRESHOLD
from kdensity.distribution import Mixture

_TRIALS = np.geomspace(SAFE_THRESHOLD, 0.4, 27)
_HARM = 0.01  # nats a row
_MARGIN = 3.0
_LIGHT = 0.2
_ROWS_TO_TRUST = 300


class HeldOut(NamedTuple):
    """Predictions for rows that training has not seen, with their targets."""

    dist: Mixture
    y: Floats
    weights: Floats

    def prune(self, threshold: float) -> "HeldOut":
        """The same rows, with their predictions pruned."""
        return self._replace(dist=self.dist.prune(threshold))

    def nll(self) -> float:
        """The mean negative log-likelihood."""
        return -float(np.average(self.dist.log_prob(self.y), weights=self.weights))


def choose_threshold(held_out: HeldOut) -> float:
    """Stay well below the first threshold that harms the held-out likelihood.

    That one is about the weight of the lightest real component. At other
    inputs it may be lighter still, and the lighter it is, the fewer rows have
    shown it: so the margin grows from 3 as its weight falls. With few rows, a
    rare branch may not have been seen at all, so the threshold is capped.
    """
    limit = held_out.nll() + _HARM
    harmful = next((t for t in _TRIALS if held_out.prune(t).nll() > limit), _TRIALS[-1])
    chosen = float(harmful * min(1 / _MARGIN, harmful / _LIGHT))
    return chosen if len(held_out.y) >= _ROWS_TO_TRUST else min(chosen, SAFE_THRESHOLD)


@dataclasses.dataclass(frozen=True)
class PruningReport:
    """What pruning did to the validation rows. Without any, only `threshold` is known.

    Attributes:
        threshold: The weight at or below which components are dropped.
        components_before: The mean number of components a row had.
        components: The mean number that it keeps.
        branches: The mean number of branches that they form.
        nll: The validation negative log-likelihood after pruning, summed over heads.
        cost: How much of that is due to pruning; negative if pruning helped.
    """

    threshold: float
    components_before: float | None = None
    components: float | None = None
    branches: float | None = None
    nll: float | None = None
    cost: float | None = None

    @classmethod
    def measure(cls, threshold: float, heads: list[HeldOut]) -> "PruningReport":
        """Prune each head's predictions, and compare."""
        if not heads:
            return cls(threshold)
        pruned = [head.prune(threshold) for head in heads]
        nll = sum(head.nll() for head in pruned)
        return cls(
            threshold,
            components_before=float(np.mean([head.dist.n_components.mean() for head in heads])),
            components=float(np.mean([head.dist.n_components.mean() for head in pruned])),
            branches=float(np.mean([head.dist.n_branches.mean() for head in pruned])),
            nll=nll,
            cost=nll - sum(head.nll() for head in heads),
        )

    def __str__(self) -> str:
        if self.nll is None:
            return f"Pruned at {self.threshold:.3g}, without validation data."
        return (
            f"Pruned at {self.threshold:.3g}: {self.components:.1f} of "
            f"{self.components_before:.0f} components a row remain, in {self.branches:.1f} "
            f"branches. Validation NLL is {self.nll:.3f}, a change of {self.cost:+.4f}."
        )
