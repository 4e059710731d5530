"""Sample weights that need care: counts, and a few very heavy rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from kdensity.arrays import Bools, Floats, Ints
from kdensity.estimator.folds import Folds
from kdensity.estimator.table import Cells
from kdensity.sample_weights import are_counts, effective_rows
from kdensity.support.targets import Targets

# Rows that counts are repeated to; the rest of a count stays a weight.
_MOST_REPEATS = 30_000
# Weights are trimmed below this many rows, and this share.
_FEW_EFFECTIVE, _UNEVEN = 500, 0.25
# The least cap, as a share of the mean weight. Rows that were meant to count for
# nothing then still do.
_LEAST_CAP = 0.1
_BY_CHANCE = 0.005  # how often weights that are mere noise are taken to mean something


class Folded(NamedTuple):
    """The training rows, with weights of mean 1, and their folds."""

    cells: list[Cells]
    targets: Targets
    folds: Folds


def fold_rows(
    cells: list[Cells],
    targets: Targets,
    groups: Any,
    rng: np.random.Generator,
) -> Folded:
    """Draw the folds, with each row whose weight is a count repeated that often.

    Holding out such a row would hide every row of its kind. Where its copies would only
    be held out together, it stays one row.
    """

    def repeated(times: Ints) -> Folded:
        rows = np.arange(targets.rows).repeat(times)
        low = targets.values[rows]
        high = targets.high[rows]
        weights = (targets.weights / times)[rows]
        taken = [each.take(rows) for each in cells]
        numbers = [each.numbers for each in taken if each.numbers.size]
        labels = [each.labels for each in taken if each.labels is not None]
        own_groups = None if groups is None else groups[rows]
        folds = Folds.draw(numbers, labels, low, own_groups, rng)
        return Folded(
            taken,
            Targets(low, high, weights / weights.mean(), targets.bounds, len(rows)),
            folds,
        )

    weights = targets.weights
    if are_counts(weights) and weights.max() > 1:
        share = min(_MOST_REPEATS / weights.sum(), 1)
        folded = repeated(np.ceil(share * weights).astype(np.intp))
        if folded.folds.independent_rows > targets.rows:
            return folded
    return repeated(np.ones(targets.rows, np.intp))


def trim_weights(
    weights: Floats,
    x: np.ndarray,
    y: Floats,
    on_atoms: Bools,
) -> tuple[Floats, Floats]:
    """Keep members from learning by heart a few rows that hold most of the weight.

    Weights are trimmed to the median, unless the heavy rows differ from the others by
    more than chance. What rows on an atom lose goes to that atom, at every input.

    Args:
        on_atoms: Whether each row is on each atom, shape `(n, d·a)`.

    Returns:
        The weights, of mean 1, and each atom's share of the weight that no row holds.
    """
    if effective_rows(weights) > min(_FEW_EFFECTIVE, _UNEVEN * len(weights)):
        return weights, np.zeros(on_atoms.shape[1])
    cap = max(np.median(weights), _LEAST_CAP * weights.mean())
    excess = np.maximum(weights - cap, 0)
    on_any = on_atoms.any(axis=1)
    cut = np.zeros(len(weights))
    ranks = y.argsort(axis=0).argsort(axis=0) / len(y) - 0.5
    x = x - x.mean(axis=0)
    inputs = np.c_[x, np.abs(x)]
    traits = np.c_[inputs, ranks, np.abs(ranks), x * ranks[:, :1]]
    for rows, columns in (on_any, inputs), (~on_any, traits):
        own = excess[rows]
        if own.any() and not _stand_apart(columns[rows], own, columns):
            cut[rows] = own
    # The other rows keep their sum, and so the atoms keep their shares.
    kept = weights - cut
    if not on_any.all():
        kept[~on_any] *= weights[~on_any].sum() / kept[~on_any].sum()
    return kept / kept.mean(), cut @ on_atoms / weights.sum()


def _stand_apart(some: Floats, weights: Floats, whole: Floats) -> bool:
    """Whether the weighted mean of `some` rows is far from the whole, in any column."""
    difference = np.average(some, axis=0, weights=weights) - whole.mean(axis=0)
    error = whole.std(axis=0) / effective_rows(weights) ** 0.5
    limit = -special.ndtri(_BY_CHANCE / 2 / whole.shape[1])
    return bool((np.abs(difference) > limit * error + 1e-6).any())
