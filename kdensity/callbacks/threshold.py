"""Choosing a pruning threshold from held-out targets."""

import dataclasses

import numpy as np

from kdensity.arrays import Floats
from kdensity.callbacks.held_out import HeldOut
from kdensity.distribution.mixture import as_batch
from kdensity.families.components import SAFE_THRESHOLD
from kdensity.heads.cover import WIDE, widest_scale

# The highest threshold tried; above it, one of two even branches would go.
_HIGHEST = 0.4
_TRIALS = 27  # how many are tried, each about a quarter above the last
_HARM = 0.01  # in nats a row: less is lost in the noise of a validation set
_MARGIN = 3.0  # the least factor between the choice and the first harmful threshold
_LIGHT_WEIGHT = 0.2  # below this weight, that factor grows in proportion

# Outliers are too rare to count on meeting among the validation rows. So it is harm too
# if pruning takes the wide tail from more than this share of them. A refit always has
# such a component, which goes if the validation rows do better without it.
_TAIL_ROWS = 0.2
_ROWS_TO_TRUST = 300  # fewer may not have shown a 1% branch at all


def choose_threshold(held_out: HeldOut) -> float:
    """Stay well below the first threshold that harms the held-out likelihood.

    That one is about the weight of the lightest real component. At other
    inputs it may be lighter still, and the lighter it is, the fewer rows have
    shown it: so the margin grows from 3 as its weight falls. With few rows, a
    rare branch may not have been seen at all, so the threshold is capped.
    """
    nll = held_out.nll()
    is_refitted = bool(as_batch(held_out.dist).tracks)
    trials = np.geomspace(SAFE_THRESHOLD, _HIGHEST, _TRIALS)
    widest = _widest(held_out.prune(SAFE_THRESHOLD))

    def is_harmful(threshold: float) -> bool:
        pruned = held_out.prune(threshold)
        bare = widest > WIDE * _widest(pruned)
        if bare.mean() > _TAIL_ROWS:
            return not is_refitted or pruned.nll() > nll
        return pruned.nll() > nll + _HARM

    harmful = next(filter(is_harmful, trials), trials[-1])
    chosen = harmful * min(1 / _MARGIN, harmful / _LIGHT_WEIGHT)
    chosen = float(f"{chosen:.3g}")  # which a float32 variable gives back unchanged
    return chosen if len(held_out.y) >= _ROWS_TO_TRUST else min(chosen, SAFE_THRESHOLD)


def _widest(held_out: HeldOut) -> Floats:
    """The greatest scale among each row's live components."""
    dist = held_out.dist
    return widest_scale(dist.weights, dist.scale.reshape(*dist.weights.shape, -1))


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

    Example:
        >>> pruner = kd.ComponentPruner(0.05)
        >>> _ = pruner.prune(kd.Mixture([[0.98, 0.02]], [[0.0, 5.0]], 1.0), y=[0.1])
        >>> pruner.report_.components
        1.0
    """

    threshold: float
    components_before: float | None = None
    components: float | None = None
    branches: float | None = None
    nll: float | None = None
    cost: float | None = None

    @classmethod
    def measure(cls, threshold: float, heads: list[HeldOut]) -> PruningReport:
        """Prune each head's predictions, and compare."""
        if not heads:
            return cls(threshold)
        pruned = [head.prune(threshold) for head in heads]
        nll = sum(head.nll() for head in pruned)

        def mean(count: str, rows: list[HeldOut]) -> float:
            return float(np.mean([getattr(each.dist, count).mean() for each in rows]))

        return cls(
            threshold,
            components_before=mean("n_components", heads),
            components=mean("n_components", pruned),
            branches=mean("n_branches", pruned),
            nll=nll,
            cost=nll - sum(head.nll() for head in heads),
        )

    def __str__(self) -> str:
        if self.nll is None:
            return f"Pruned at {self.threshold:.3g}, without validation data."
        return (
            f"Pruned at {self.threshold:.3g}: {self.components:.1f} of "
            f"{self.components_before:.0f} components a row remain, in "
            f"{self.branches:.1f} branches. Validation NLL is {self.nll:.3f}, a "
            f"change of {self.cost:+.4f}."
        )
