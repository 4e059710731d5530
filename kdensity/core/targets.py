"""Reading training targets from arrays, tables and streams."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from kdensity.core.arrays import Floats
from kdensity.core.checks import as_floats, refuse_rows
from kdensity.families import NORMAL, Family

STREAM_SAMPLE = 500_000  # values kept from a stream, which bounds the memory used
_INFINITE = -1  # tf.data's cardinality for a dataset that repeats for ever


@dataclasses.dataclass(frozen=True)
class Targets:
    """The rows that count, or a uniform sample of them if they came as a stream.

    Attributes:
        values: Shape `(n, d)`, all finite.
        weights: Shape `(n,)`, all positive.
        bounds: The least and the greatest value of all rows, sampled or not.
        rows: Their number.
    """

    values: Floats
    weights: Floats
    bounds: tuple[float, float]
    rows: int


def read_targets(y: Any, dim: int, sample_weight: Any = None, family: Family = NORMAL) -> Targets:
    """Check `y` and drop its rows of weight 0.

    A stream is a `tf.data.Dataset`, a `PyDataset`, a PyTorch `DataLoader` or an
    iterator. Its batches are `y`, `(x, y)` or `(x, y, sample_weight)`.
    """
    if not _is_stream(y):
        values, weights = _read_batch(as_floats(y, "y"), sample_weight, dim, family)
        bounds = (values.min(initial=np.inf), values.max(initial=-np.inf))
        targets = Targets(values, weights, bounds, len(values))
    elif sample_weight is None:
        targets = _sample_stream(y, dim, family)
    else:
        raise ValueError("A stream carries its own weights: yield (x, y, sample_weight).")
    if not targets.rows:
        raise ValueError("y has no rows of positive weight. Pass the training targets.")
    return targets


def _is_stream(y: Any) -> bool:
    """Whether `y` yields batches. A list is one array, unless it holds batches `(x, y)`."""
    if isinstance(y, list | tuple):
        return bool(y) and _holds_arrays(y[0])
    array_like = hasattr(y, "__array__") or isinstance(y, str | bytes | range | Mapping | Set)
    return not array_like and (isinstance(y, Iterable) or hasattr(y, "__getitem__"))


def _holds_arrays(batch: Any) -> bool:
    """Whether this is `(x, y)` or `(x, y, sample_weight)`, rather than a few numbers."""
    pair = isinstance(batch, list | tuple) and len(batch) in (2, 3)
    return pair and bool(getattr(batch[1], "shape", ()))


def _read_batch(
    y: Floats, sample_weight: Any, dim: int, family: Family, first_row: int = 0
) -> tuple[Floats, Floats]:
    if dim == 1 and (y.ndim < 2 or (y.shape[-1] != 1 and np.shape(sample_weight) == y.shape)):
        y = y.reshape(*(y.shape or (1,)), 1)
    if y.shape[-1:] != (dim,):
        raise ValueError(
            f"Expected {dim} target(s) on the last axis of y, but y has shape {y.shape}. For d "
            "targets use MixtureHead(dim=d); for sequences of one target pass y[..., None]."
        )
    y = np.atleast_2d(y)
    weights = read_weights(sample_weight, y.shape[:-1])
    counted = weights[..., None] > 0
    cure = "Drop those rows, or give them a sample_weight of 0."
    refuse_rows(counted & ~np.isfinite(y), "y holds NaN or inf", cure, first_row)
    problem = f"family={family.name!r} needs positive targets, but y is zero or less"
    impossible = counted & (y <= family.lower_bound)
    refuse_rows(impossible, problem, "Drop them, or use another family.", first_row)
    return y[weights > 0], weights[weights > 0]


def read_weights(sample_weight: Any, shape: tuple[int, ...]) -> Floats:
    """One checked weight for each sample of a batch of this shape."""
    if sample_weight is None:
        return np.ones(shape)
    weights = as_floats(sample_weight, "sample_weight")
    if weights.shape == (*shape, 1):
        weights = weights[..., 0]
    if weights.shape != shape[: weights.ndim]:
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but y needs {shape}: one weight a row."
        )
    bad = ~(np.isfinite(weights) & (weights >= 0))
    refuse_rows(bad, "sample_weight is negative, NaN or inf", "Use 0 to leave a row out.")
    return np.broadcast_to(
        weights.reshape(weights.shape + (1,) * (len(shape) - weights.ndim)), shape
    )


def iterate_batches(stream: Any) -> Iterator[Any]:
    """A stream's batches, as it holds them."""
    if hasattr(stream, "as_numpy_iterator"):
        return iter(stream.as_numpy_iterator())
    if hasattr(stream, "num_batches"):  # a PyDataset, which need not raise IndexError at its end
        return map(stream.__getitem__, itertools.islice(itertools.count(), stream.num_batches))
    return iter(stream)


def _batches(stream: Any) -> Iterator[tuple[Floats, Any]]:
    repeats = hasattr(stream, "cardinality") and stream.cardinality() == _INFINITE
    if repeats or getattr(stream, "num_batches", 0) is None:
        raise ValueError("This dataset never ends. Pass a part of it: dataset.take(1000).")
    for batch in iterate_batches(stream):
        if isinstance(batch, list) and len(batch) == 1 and np.ndim(batch[0]):
            batch = batch[0]  # a DataLoader's batch of y alone
        parts = list(batch) if isinstance(batch, tuple) or _holds_arrays(batch) else [None, batch]
        y, weights = [*parts, None, None][1:3]
        if y is None or isinstance(y, dict | tuple):
            raise ValueError(
                "Expected a stream of y, (x, y) or (x, y, sample_weight) with y one array. "
                "Pick this head's target first: dataset.map(lambda x, y: y['name'])."
            )
        yield as_floats(y, "y"), weights


def _sample_stream(stream: Any, dim: int, family: Family) -> Targets:
    """A reservoir sample. It is seeded, so every worker that reads one stream keeps the same."""
    rng, size = np.random.default_rng(0), max(STREAM_SAMPLE // dim, 1)
    kept = np.empty((size, dim + 1))
    seen, row, low, high = 0, 0, np.inf, -np.inf
    for y, sample_weight in _batches(stream):
        values, weights = _read_batch(y, sample_weight, dim, family, row)
        low, high = values.min(initial=low), values.max(initial=high)
        turn = seen + np.arange(len(values))
        slot = np.where(turn < size, turn, rng.integers(turn + 1))
        kept[slot[slot < size]] = np.column_stack([values, weights])[slot < size]
        seen += len(values)
        row += len(y) if y.ndim > (dim > 1) else 1
    return Targets(kept[:seen, :-1], kept[:seen, -1], (low, high), seen)
