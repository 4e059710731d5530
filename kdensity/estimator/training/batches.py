"""The rows as members see them, and the stream of batches that they train on."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from kdensity.core.arrays import Array, Floats, Ints, Namespace
from kdensity.core.components import Components
from kdensity.core.intervals import Intervals

STEPS_PER_CALL = 25  # to the back end


@dataclasses.dataclass(frozen=True)
class Examples:
    """Rows in the members' units.

    Attributes:
        y: Exact values of shape `(n, d)`; or `(n, d, 4 + atoms)`, as from `pack`.
        trend: The Gaussian process's prediction from other rows, shape `(n, d)`.
    """

    x: np.ndarray
    trend: Floats
    y: Floats
    weights: Floats

    def take(self, rows: Ints) -> "Examples":
        """These rows, in the shape of their indices."""
        return Examples(self.x[rows], self.trend[rows], self.y[rows], self.weights[rows])


def pack(intervals: Intervals, atoms: int) -> Floats:
    """As one array, with room for this many atoms."""
    hits = intervals.hits[..., 0]
    hits = np.pad(hits, [(0, 0), (0, 0), (0, atoms - hits.shape[-1])])
    return np.concatenate([*intervals[:4], hits], axis=-1)


def log_likelihood(components: Components, y: Array, xp: Namespace, best: bool = False) -> Array:
    """Of the `y` of some `Examples`; or the `best` term alone, as CEC has it."""
    if len(y.shape) == len(components.log_weights.shape):
        terms = components.log_terms(y, xp)
    else:
        *ends, hits = (y[..., i : i + 1] if i < 4 else y[..., 4:, None] for i in range(5))
        intervals = Intervals._make([*ends, hits])
        if best:
            return intervals.log_best_term(components, xp)
        terms = intervals.log_terms(components, xp)
    return xp.max(terms, axis=-1) if best else xp.logsumexp(terms, axis=-1)


def batches(
    examples: Examples, seen: list[Ints], size: int, rng: np.random.Generator
) -> Iterator[list[np.ndarray]]:
    """Inputs, targets and weights of shape `(steps, members, size, ...)`, from the rows `seen`."""
    inputs = np.concatenate([examples.x, examples.trend], axis=1, dtype=np.float32)
    arrays = inputs, examples.y.astype(np.float32), examples.weights.astype(np.float32)
    for orders in zip(*(_orders(rows, size, rng) for rows in seen), strict=True):
        yield [array.take(np.stack(orders, axis=1), axis=0) for array in arrays]


def _orders(rows: Ints, size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Row numbers of shape `(steps, size)`, reshuffled after each pass."""
    order, needed = rows[:0], STEPS_PER_CALL * size
    while True:
        while len(order) < needed:
            order = np.r_[order, rng.permutation(rows)]
        yield order[:needed].reshape(STEPS_PER_CALL, size)
        order = order[needed:]
