"""Tracks that release 0.3.0 pickled, which still assign as they did.

They keep the branches of up to 1,000 rows as landmarks. A row takes its labels from the
landmark that is predicted most alike, and swaps two of them beyond a crossing.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import spatial, special

from kdensity.arrays import NUMPY, TINY, Bools, Floats, Ints, normalised
from kdensity.distribution import Mixture
from kdensity.distribution.branches.branching import Branching
from kdensity.distribution.mixture import as_batch
from kdensity.families.moments import mixture_moments
from kdensity.tracks.grouped import by_row

# The log ratio of weights up to which two rows have the same branches.
_MOST_UNLIKE = 0.7

_PURE = 0.9  # a branch with this share of its weight on a point is that point


class BranchTable(NamedTuple):
    """The `moments` of a `Branching`, and which bound or atom each branch is, or -1."""

    weight: Floats
    mean: Floats
    std: Floats
    point: Ints

    @classmethod
    def of(cls, dist: Mixture) -> BranchTable:
        """For a prediction with one batch axis."""
        batch = as_batch(dist)
        branching = Branching(batch)
        weight, mean, std = branching.moments
        point = np.full(weight.shape, -1)
        for rows, _, components in batch.blocks() if len(branching.points) else ():
            masses = batch.kind.on_points(components).sum(axis=-1)
            for i, mass in enumerate(masses.T):
                branch = rows, branching.labels[rows, dist.k + i]
                is_pure = mass > _PURE * weight[branch]
                point[branch] = np.where(is_pure, i, point[branch])
        return cls(weight, mean, std, point)


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of today's `Tracks`, from those of an old one."""
    old = Traced(state)
    return {
        "_model": old,
        "_kind": old.prints._kind,
        "n_tracks": old.count,
        "_wanted": None,
    }


class Crossing(NamedTuple):
    """The signed gap from track `second` to track `first`, along `direction`.

    Attributes:
        coefficients: Of the rows' features.
        reach: A smaller gap shows as one branch.
    """

    first: int
    second: int
    direction: Floats
    coefficients: Floats
    reach: float


class Fingerprints:
    """A row's place among the landmarks, and its features."""

    _kind: tuple[int, int, str]
    _unit: Floats
    _usage: Floats
    _smooth: Bools
    _means: tuple[Floats, Floats]
    _to_places: Floats
    _to_features: Floats

    def __call__(self, dist: Mixture) -> tuple[Floats, Floats]:
        """The places, and the features with a first column of ones."""
        batch = as_batch(dist)
        loc = as_batch(dist).loc / self._unit
        places = np.c_[np.sqrt(batch.weights), by_row(loc * self._usage[:, None])]
        fields = np.concatenate([loc, np.log(batch.scale)], axis=-1)[:, self._smooth]
        features = (by_row(fields) - self._means[1]) @ self._to_features
        return (places - self._means[0]) @ self._to_places, np.c_[
            np.ones(len(loc)),
            features,
        ]


class Traced:
    """Answers as `Grouped` does, from the attributes of an old `Tracks`."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.count = state["n_tracks"]
        self.prints = state["_prints"]
        self.points = state["_points"]
        self.places = state["_places"]
        self.table = state["_table"]
        self.labels = state["_labels"]
        self.crossings = state["_crossings"]

    def probabilities(self, dist: Mixture, y: Floats) -> Floats:
        """Of each track, once `y` is seen."""
        shares, offsets = self._place(dist)
        table = BranchTable.of(dist)
        errors = (y[:, None] - table.mean) / np.maximum(table.std, 1e-100) ** 2
        lean = np.einsum("nbd,ntd->nbt", errors, offsets)
        shares = special.softmax(np.where(shares > 0, lean, -1e300), axis=-1)
        found = np.einsum("nb,nbt->nt", dist.branch_probabilities(y), shares)
        return found / found.sum(axis=1, keepdims=True)

    def moments(self, dist: Mixture) -> tuple[Floats, Floats, Floats]:
        """Each track's weight, mean and deviation."""
        return _moments(BranchTable.of(dist), *self._place(dist))

    def _place(self, dist: Mixture) -> tuple[Floats, Floats]:
        """Each branch's shares in the tracks, and the offsets of tracks that meet."""
        places, features = self.prints(dist)
        table = BranchTable.of(dist)
        shares = np.eye(self.count)[self._label(places, table)]
        offsets = np.zeros((len(dist), self.count, dist.dim))
        for first, second, direction, coefficients, reach in self.crossings:
            pair = [first, second]
            gap = features @ coefficients
            weight, mean, _ = _moments(table, shares, offsets)
            seen = weight[:, pair] > 0
            swapped = seen.all(axis=1) & (
                (mean[:, first] - mean[:, second]) @ direction * gap < 0
            )
            as_one = (seen.sum(axis=1) == 1) & (np.abs(gap) < reach)
            both = np.where(
                swapped[:, None, None],
                shares[..., pair[::-1]],
                shares[..., pair],
            )
            shares[..., pair] = np.where(
                as_one[:, None, None],
                both.mean(-1, keepdims=True),
                both,
            )
            offsets[:, pair] += (as_one * gap)[:, None, None] * np.outer(
                [0.5, -0.5],
                direction,
            )
        return shares, offsets

    def _label(self, places: Floats, table: BranchTable) -> Ints:
        """Each branch's track, by the nearest landmark with as many branches."""
        ours = _is_curve(table).sum(axis=1)
        theirs = _is_curve(self.table).sum(axis=1)
        ours = np.minimum(ours, theirs.max())
        landmark = np.zeros(len(places), np.intp)
        for count in np.unique(ours):
            rich = np.flatnonzero(theirs >= count)
            rows = ours == count
            landmark[rows] = rich[
                spatial.KDTree(self.places[rich]).query(places[rows])[1]
            ]
        found = _nearest(
            table,
            BranchTable._make(each[landmark] for each in self.table),
        )
        labels = np.take_along_axis(self.labels[landmark], found, axis=1).clip(0)
        for point, track in self.points.items():
            labels[table.point == point] = track
        return labels


def _nearest(ours: BranchTable, theirs: BranchTable) -> Ints:
    """For each branch of `ours`, the one that continues it in that row of `theirs`."""
    here = _is_curve(ours)
    there = _is_curve(theirs)
    gaps = (ours.mean[:, :, None] - theirs.mean[:, None]) ** 2
    spreads = np.nan_to_num(
        ours.std[:, :, None] ** 2 + theirs.std[:, None] ** 2,
        posinf=1e300,
    )
    log_weights = [np.log(np.maximum(table.weight, TINY)) for table in (ours, theirs)]
    unlike = np.abs(log_weights[0][:, :, None] - log_weights[1][:, None])
    cost = (gaps / np.maximum(spreads, 1e-200)).sum(axis=-1) + unlike
    # With the same branches, a common shift changes no order.
    if ours.mean.shape[-1] == 1:
        ranks = np.abs(here.cumsum(axis=1)[:, :, None] - there.cumsum(axis=1)[:, None])
        alike = here.sum(axis=1) == there.sum(axis=1)
        paired = (ranks == 0) & here[:, :, None] & there[:, None]
        alike &= (unlike * paired).max(axis=(1, 2)) < _MOST_UNLIKE
        cost = np.where(alike[:, None, None], ranks, cost)
    continued = np.where(there[:, None], cost, np.inf).argmin(axis=-1)
    closest = np.where(theirs.weight[:, None] > 0, gaps[..., 0], np.inf).argmin(axis=-1)
    return np.where(here & there.any(axis=1, keepdims=True), continued, closest)


def _is_curve(table: BranchTable) -> Bools:
    return (table.weight > 0) & (table.point < 0)


def _moments(
    table: BranchTable,
    shares: Floats,
    offsets: Floats,
) -> tuple[Floats, Floats, Floats]:
    parts = table.weight[..., None] * shares
    mean, variance = mixture_moments(
        normalised(parts, 1)[..., None],
        table.mean[:, :, None],
        table.std[:, :, None] ** 2,
        NUMPY,
        1,
    )
    return parts.sum(axis=1), mean + offsets, np.sqrt(variance)
