"""Storage for many mixtures, and the loop that feeds solvers in bounded memory."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats, Ints, normalised, runs
from kdensity.checks import require_memory
from kdensity.distribution.kinds import kind_of
from kdensity.distribution.kinds.plain import Plain
from kdensity.families import Family
from kdensity.families.components import (
    Components,
    ParameterArrays,
    as_fields,
    cholesky_factors,
    lower_indices,
)
from kdensity.support.support import SupportArrays, Supports

BLOCK_VALUES = 2**16  # the size of a working array; small enough to stay in cache
_SORTED_VALUES = 2**21  # how many weights are grouped by their live count at a time


class Block(NamedTuple):
    """Rows with the same number of live components, the dead ones left out.

    Attributes:
        rows: Their places in the batch, shape `(n,)`.
        live: The index that each live component has in the batch, shape `(n, m)`.
    """

    rows: Ints
    live: Ints
    components: Components


@dataclasses.dataclass(frozen=True)
class Batch(ParameterArrays):
    """Checked parameters with one batch axis: `Components`, but with components second.

    Attributes:
        weights: Shape `(n, k)`, as are the parameters that `family` holds.
        loc: Shape `(n, k, d)`, as is `scale`, the Cholesky factor's diagonal.
        lower: Shape `(n, k, d(d-1)/2)`.
        atoms: Shape `(n, k, d·a)`.
        cover: Whether each component is there only to cover outliers, shape `(n, k)`.
        members: In a pooled ensemble, the member of each component; -1 for none.
        tracks: Where some components are fitted experts, the track of each; -1 for the
            others.
        track_points: With `tracks`, the points that are tracks too. Any other bound
            cuts a tail.
        zero_substitute: As for `Plain`.
        follow_up: For one right-censored target, the latent value past which nothing
            was seen.
        heaping: For one target, the unit that some rows were rounded to, or 0.
        names: Those of the targets, if they came with any.
    """

    family: Family
    weights: Floats
    loc: Floats
    scale: Floats
    lower: Array = None
    atoms: Array = None
    support: Supports | None = None
    cover: Array = None
    members: tuple[int, ...] | None = None
    zero_substitute: tuple[float, ...] | None = None
    follow_up: float | None = None
    heaping: float = 0.0
    tracks: tuple[int, ...] | None = None
    track_points: tuple[float, ...] = ()
    names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        arrays = {name: _frozen(array) for name, array in self.arrays().items()}
        vars(self).update(as_fields(self.family, arrays))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An unpickled array has a dtype object of its own, which takes NumPy off its
        # fast paths.
        vars(self).update(state)
        self.__post_init__()

    def with_factors(self, loc: Floats, factors: Floats) -> Batch:
        """With these locations, and Cholesky factors of shape `(n, k, d, d)`."""
        dim = loc.shape[-1]
        lower = factors[(..., *lower_indices(dim))] if dim > 1 else None
        return self.replace(loc=loc, scale=factors.diagonal(0, -2, -1), lower=lower)

    @classmethod
    def join(cls, parts: Iterable[Components], rows: int, **fields: Any) -> Batch:
        """Copy consecutive runs of `rows` mixtures in all, one run at a time."""
        arrays: dict[str, Any] = {}
        start = 0
        for part in parts:
            for name, values in part.arrays().items():
                run = np.moveaxis(values, -1, 1)
                if name not in arrays:
                    arrays[name] = np.empty((rows, *run.shape[1:]))
                arrays[name][start : start + len(run)] = run
            start += len(part.loc)
        weights = np.exp(arrays["log_weights"], out=arrays.pop("log_weights"))
        weights /= weights.sum(axis=1, keepdims=True)
        return cls(weights=weights, **as_fields(part.family, arrays), **fields)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def dim(self) -> int:
        """The number of targets."""
        return self.loc.shape[-1]

    @functools.cached_property
    def kind(self) -> Plain:
        """What answers the queries."""
        support = self.support and SupportArrays.of(self.support)
        return kind_of(support or None, self.zero_substitute)

    @property
    def experts(self) -> Ints:
        """The components that have a track."""
        return np.flatnonzero(np.array(self.tracks or ()) >= 0)

    @property
    def last_seen(self) -> float:
        """The y at which follow-up ends; inf if it does not."""
        if self.follow_up is None:
            return math.inf
        return self.family.from_latent(self.follow_up, NUMPY)

    def select(self, components: Ints) -> Batch:
        """Some of the components, with weights that sum to 1 unless all are 0."""
        chosen = self.map(lambda array: array[:, components])
        weights = normalised(chosen.weights)
        return chosen.replace(weights=weights, members=None, tracks=None)

    def factor(self) -> Floats:
        """The Cholesky factors, shape `(n, k, d, d)`."""
        require_memory((*self.loc.shape, self.dim), "The Cholesky factors")
        return cholesky_factors(self.scale, self.lower)

    def blocks(self, cost: Callable[[int], int] = int) -> Iterator[Block]:
        """Every row that has a live component, once.

        Args:
            cost: The size of a solver's working array for one row with this many
                components.
        """
        for span in runs(len(self), _SORTED_VALUES // self.weights.shape[1]):
            alive = self.weights[span] > 0
            counts = np.einsum("nk->n", alive, dtype=np.intp)
            for count in np.flatnonzero(np.bincount(counts)[1:]) + 1:
                rows = np.flatnonzero(counts == count)
                size = BLOCK_VALUES // (cost(int(count)) * self.dim)
                for run in runs(len(rows), size):
                    some = rows[run]
                    live = np.flatnonzero(alive[some]) % alive.shape[1]
                    yield self._block(span.start + some, live.reshape(-1, count))

    def _block(self, rows: Ints, live: Ints) -> Block:
        # Gather with the rows innermost in memory: NumPy is slow over a short last
        # axis.
        places = np.ascontiguousarray((rows[:, None] * self.weights.shape[1] + live).T)

        def gather(array: Floats) -> Floats:
            flat = array.reshape(-1, *array.shape[2:])
            return np.moveaxis(flat.take(places, axis=0), 0, -1)

        arrays = self.arrays()
        fields = {name: gather(arrays[name]) for name in arrays if name != "cover"}
        fields["log_weights"] = np.log(fields.pop("weights"))
        return Block(rows, live, Components(**as_fields(self.family, fields)))

    def solve(
        self,
        solver: Callable[[Components], Array],
        tail: tuple[int, ...] = (),
        cost: Callable[[int], int] = int,
    ) -> Array:
        """Collect the results of a solver, which gives shape `tail` for each row."""
        require_memory((len(self), *tail), "The result")
        result: Array = np.empty((len(self), *tail))
        for block in self.blocks(cost):
            result[block.rows] = solver(block.components)
        return result

    def solve_values(
        self,
        solver: Callable[[Block, Floats], Array],
        values: Floats,
        tail: tuple[int, ...] = (),
        cost: Callable[[int], int] = int,
        dtype: type = np.float64,
    ) -> Array:
        """Like `solve`, for a solver of a block and its `values`, `(m, n, ...)`."""
        require_memory((*values.shape[:2], *tail), "The result")
        result: Array = np.empty((*values.shape[:2], *tail), dtype)
        at_once = min(max(len(values), 1), 8)
        for block in self.blocks(lambda count: cost(count) * at_once):
            size = BLOCK_VALUES // (len(block.rows) * cost(block.live.shape[1]))
            for some in runs(len(values), size):
                result[some, block.rows] = solver(block, values[some, block.rows])
        return result

    def ask(
        self,
        query: Callable[[Components, Floats], Floats],
        values: Floats,
        cost: Callable[[int], int] = int,
    ) -> Floats:
        """Like `solve_values`, for a method of `kind` that gives one number a value."""
        return self.solve_values(lambda b, y: query(b.components, y), values, cost=cost)


def _frozen(array: Floats) -> Floats:
    array = np.ascontiguousarray(array).view(array.dtype.type)
    array.flags.writeable = False
    return array
