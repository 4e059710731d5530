"""Reading training targets from arrays, tables and streams."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kdensity.arrays import NUMPY, Array, Floats, Namespace
from kdensity.checks import as_floats, refuse_rows, require_same_order
from kdensity.sample_weights import read_weights

STREAM_SAMPLE = 500_000  # values kept from a stream, which bounds the memory used
_INFINITE = -1  # tf.data's cardinality for a dataset that repeats for ever
_FROM_EVENTS = "For a time and an event flag, pass kd.right_censored(time, event)."


def right_censored(time: ArrayLike, event: ArrayLike) -> Floats:
    """Survival data as the `y` that `censored=True` takes.

    Args:
        time: Shape `(n,)`: when the event happened, or else when follow-up ended.
        event: Shape `(n,)`: true or 1 where it happened, and false or 0 where it had
            not yet.

    Returns:
        Shape `(n, 2)`: the least and the greatest time that the event can have had.

    Example:
        >>> kd.right_censored([3.0, 5.0], [True, False])
        array([[ 3.,  3.],
               [ 5., inf]])
    """
    require_same_order(time, event, "event", "time")
    times = as_floats(time, "time")
    events = as_floats(event, "event")
    if times.shape != events.shape:
        raise ValueError(
            f"time and event need one value a row, but have {times.shape} and "
            f"{events.shape}."
        )
    cure = "Pass the time first, and then a flag such as status == 2."
    refuse_rows(
        (events != 0) & (events != 1),
        "event must be true or false, but is not",
        cure,
    )
    refuse_rows(~np.isfinite(times), "time holds NaN or inf", "Drop those rows.")
    return np.stack([times, np.where(events == 1, times, np.inf)], axis=-1)


@dataclasses.dataclass(frozen=True)
class Recording:
    """How `y` states the targets.

    Attributes:
        censored: Whether its last axis holds each target's least and greatest value.
        allow_missing: Whether NaN means that nothing is known of a target.
    """

    censored: bool = False
    allow_missing: bool = False

    @property
    def is_exact(self) -> bool:
        """Whether every target is one number."""
        return not (self.censored or self.allow_missing)

    def ends(self, y: Array, xp: Namespace) -> tuple[Array, Array]:
        """The least and the greatest value of each target, as two arrays."""
        if self.censored and tuple(y.shape[-1:]) != (2,):
            raise ValueError(
                "With censored=True, y needs a last axis of 2: the least and the "
                "greatest value that the target can have had. It has shape "
                f"{tuple(y.shape)}. {_FROM_EVENTS}"
            )
        low, high = (y[..., 0], y[..., 1]) if self.censored else (y, y)
        if not self.allow_missing:
            return low, high
        low = xp.where(xp.isnan(low), -np.inf, low)
        return low, xp.where(xp.isnan(high), np.inf, high)

    def check(
        self,
        low: Floats,
        high: Floats,
        counted: Array,
        name: str,
        first: int = 0,
    ) -> None:
        """Refuse the `counted` rows that are no observation."""
        bad = ~((low < np.inf) & (high > -np.inf))
        cure = "Drop those rows, or give them a sample_weight of 0."
        if low.shape[-1] > 1:
            cure += (
                " If NaN means that one of several targets is missing, pass "
                "allow_missing=True."
            )
        if self.censored:
            cure = "Write an open end as -inf on the left, or inf on the right."
        refuse_rows(counted & bad, f"{name} holds NaN or inf", cure, first)
        problem = f"The least value of {name} is above its greatest"
        cure = (
            f"{_FROM_EVENTS} Swap the columns only if they are the ends of an interval."
        )
        refuse_rows(counted & (low > high), problem, cure, first)


EXACT = Recording()


@dataclasses.dataclass(frozen=True)
class Targets:
    """The rows that count, or a uniform sample of them if they came as a stream.

    Attributes:
        values: Shape `(n, d)`: each target, or its least value if it is censored.
        high: Its greatest value.
        weights: Shape `(n,)`, all positive.
        bounds: The least and the greatest value of all rows, sampled or not.
        rows: Their number.
    """

    values: Floats
    high: Floats
    weights: Floats
    bounds: tuple[float, float]
    rows: int

    def refuse_event_flags(self) -> None:
        """Raise if the two ends are a flag and a time, posing as an interval."""
        for pair in zip(self.values.T, self.high.T, strict=True):
            flags, times = sorted(map(np.unique, pair), key=len)
            is_flag = len(flags) <= 2 and np.isin(flags, (0, 1, 2)).all()
            if is_flag and len(times) > 2 and np.isfinite(times).all():
                raise ValueError(
                    "With censored=True, y holds the least and the greatest value of "
                    f"each target, but one of its columns has only {flags.tolist()}. "
                    f"{_FROM_EVENTS}"
                )

    @property
    def ends(self) -> Floats:
        """Both of those, shape `(n, d, 2)`."""
        return np.stack([self.values, self.high], axis=-1)


def read_targets(
    y: Any,
    dim: int,
    sample_weight: Any = None,
    recording: Recording = EXACT,
) -> Targets:
    """Check `y` and drop its rows of weight 0.

    A stream is a `tf.data.Dataset`, a `PyDataset`, a PyTorch `DataLoader` or an
    iterator. Its batches are `y`, `(x, y)` or `(x, y, sample_weight)`.
    """
    if not _is_stream(y):
        values, high, weights = _read_batch(
            as_floats(y, "y"),
            sample_weight,
            dim,
            recording,
        )
        bounds = (values.min(initial=np.inf), values.max(initial=-np.inf))
        targets = Targets(values, high, weights, bounds, len(values))
    elif sample_weight is None:
        targets = _sample_stream(y, dim, recording)
    else:
        raise ValueError(
            "A stream carries its own weights: yield (x, y, sample_weight)."
        )
    if not targets.rows:
        raise ValueError("y has no rows of positive weight. Pass the training targets.")
    if recording.censored:
        targets.refuse_event_flags()
    return targets


def _is_stream(y: Any) -> bool:
    """Whether `y` yields batches.

    A list is one array, unless it holds batches `(x, y)`.
    """
    if isinstance(y, list | tuple):
        return bool(y) and _holds_arrays(y[0])
    is_builtin = isinstance(y, str | bytes | range | Mapping | Set)
    array_like = is_builtin or hasattr(y, "__array__")
    return not array_like and (isinstance(y, Iterable) or hasattr(y, "__getitem__"))


def _holds_arrays(batch: Any) -> bool:
    """Whether this is `(x, y)` or `(x, y, sample_weight)`, and not a few numbers."""
    pair = isinstance(batch, list | tuple) and len(batch) in (2, 3)
    return pair and bool(getattr(batch[1], "shape", ()))


def _read_batch(
    y: Floats,
    sample_weight: Any,
    dim: int,
    recording: Recording,
    first_row: int = 0,
) -> tuple[Floats, Floats, Floats]:
    low, high = recording.ends(y, NUMPY)
    shape = low.shape
    if dim == 1 and (
        len(shape) < 2 or (shape[-1] != 1 and np.shape(sample_weight) == shape)
    ):
        shape = (*(shape or (1,)), 1)
    if shape[-1:] != (dim,):
        raise ValueError(
            f"Expected {dim} target(s) on the last axis of y, but y has shape "
            f"{y.shape}. For d targets use MixtureHead(dim=d); for sequences of one "
            "target pass y[..., None]; for the ends of intervals, pass censored=True."
        )
    low, high = np.atleast_2d(low.reshape(shape), high.reshape(shape))
    weights = read_weights(sample_weight, low.shape[:-1])
    recording.check(low, high, weights[..., None] > 0, "y", first_row)
    return low[weights > 0], high[weights > 0], weights[weights > 0]


def iterate_batches(stream: Any) -> Iterator[Any]:
    """A stream's batches, as it holds them."""
    if hasattr(stream, "as_numpy_iterator"):
        return iter(stream.as_numpy_iterator())
    # A PyDataset, which need not raise IndexError at its end.
    if hasattr(stream, "num_batches"):
        return map(
            stream.__getitem__,
            itertools.islice(itertools.count(), stream.num_batches),
        )
    return iter(stream)


def _batches(stream: Any) -> Iterator[tuple[Floats, Any]]:
    repeats = hasattr(stream, "cardinality") and stream.cardinality() == _INFINITE
    if repeats or getattr(stream, "num_batches", 0) is None:
        raise ValueError(
            "This dataset never ends. Pass a part of it: dataset.take(1000)."
        )
    for batch in iterate_batches(stream):
        if isinstance(batch, list) and len(batch) == 1 and np.ndim(batch[0]):
            batch = batch[0]  # a DataLoader's batch of y alone
        y, weights = batch, None
        if isinstance(batch, tuple) or _holds_arrays(batch):
            y, weights = [*batch, None, None][1:3]
        if y is None or isinstance(y, dict | tuple):
            raise ValueError(
                "Expected a stream of y, (x, y) or (x, y, sample_weight) with y one "
                "array. Pick this head's target first: dataset.map(lambda x, y: "
                "y['name'])."
            )
        yield as_floats(y, "y"), weights


def _sample_stream(stream: Any, dim: int, recording: Recording) -> Targets:
    """A reservoir sample.

    It is seeded, so every worker that reads one stream keeps the same.
    """
    rng = np.random.default_rng(0)
    size = max(STREAM_SAMPLE // dim, 1)
    kept = np.empty((size, 2 * dim + 1))
    seen = 0
    row = 0
    low = np.inf
    high = -np.inf
    for y, sample_weight in _batches(stream):
        values, ends, weights = _read_batch(y, sample_weight, dim, recording, row)
        low = values.min(initial=low)
        high = values.max(initial=high)
        turn = seen + np.arange(len(values))
        slot = np.where(turn < size, turn, rng.integers(turn + 1))
        kept[slot[slot < size]] = np.column_stack([values, ends, weights])[slot < size]
        seen += len(values)
        row += len(y) if y.ndim > (dim > 1) + recording.censored else 1
    values, ends, weights = np.split(kept[:seen], [dim, -1], axis=1)
    return Targets(values, ends, weights[:, 0], (low, high), seen)
