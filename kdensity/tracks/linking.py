"""Following branches from each row to its nearest neighbours.

A branch of one row is linked to the nearest branch of a row that is predicted alike.
Links are taken from the shortest, as in Kruskal's algorithm, but never join two
chains that lie side by side in the same rows: those are different tracks.
"""

import dataclasses
import itertools

import numpy as np
from scipy import spatial

from kdensity.core.arrays import Floats, Ints
from kdensity.distribution.solvers.branches import BranchTable


@dataclasses.dataclass(frozen=True)
class Settings:
    """The constants of linking.

    Attributes:
        side_by_side: Two chains that share this much of the shorter's rows never join.
        least_rows: The share of the rows that a track must be seen on, at `least_inputs`
            distinct inputs.
        weight_cost: On the log ratio of two branches' weights, beside their squared distance.
        most_unlike: The greatest such ratio at which two rows still have the same branches.
        least_agreement: In an ensemble, a branch that fewer members see is not followed.
        touching: Two tracks meet if their gap falls below this share of its root mean square.
    """

    neighbours: int = 8
    side_by_side: float = 0.05
    least_rows: float = 0.02
    least_inputs: int = 4
    weight_cost: float = 1.0
    most_unlike: float = 0.7
    least_agreement: float = 0.65
    touching: float = 0.5


SETTINGS = Settings()


def nearest_branches(ours: BranchTable, theirs: BranchTable) -> Ints:
    """For each branch of each row of `ours`, the one that continues it in that row of `theirs`.

    Points are left out on both sides. The result is -1 where there is none.
    """
    here, there = ours.is_curve, theirs.is_curve
    gaps = (ours.mean[:, :, None] - theirs.mean[:, None]) ** 2
    spreads = np.nan_to_num(ours.std[:, :, None] ** 2 + theirs.std[:, None] ** 2, posinf=1e300)
    # A branch that splits goes on in its heavier part, if that is about as near.
    log_weights = [np.log(np.maximum(table.weight, 1e-300)) for table in (ours, theirs)]
    cost = (gaps / np.maximum(spreads, 1e-200)).sum(axis=-1)
    unlike = np.abs(log_weights[0][:, :, None] - log_weights[1][:, None])
    cost += SETTINGS.weight_cost * unlike
    cost = np.where(there[:, None], cost, np.inf)
    if ours.mean.shape[-1] == 1:  # with the same branches, a common shift changes no order
        ranks = np.abs(here.cumsum(axis=1)[:, :, None] - there.cumsum(axis=1)[:, None])
        alike = here.sum(axis=1) == there.sum(axis=1)
        paired = (ranks == 0) & here[:, :, None] & there[:, None]
        alike &= (unlike * paired).max(axis=(1, 2)) < SETTINGS.most_unlike
        cost = np.where(alike[:, None, None] & there[:, None], ranks, cost)
    return np.where(here & there.any(axis=1, keepdims=True), cost.argmin(axis=-1), -1)


def link(places: Floats, table: BranchTable) -> Ints:
    """The chain of each branch, shape `(n, b)`; -1 for a point, or one too short to be a track."""
    n, most = table.weight.shape
    present = table.is_curve
    first, second = _neighbours(places, present.sum(axis=1))
    forth = nearest_branches(table.take(first), table.take(second))
    back = nearest_branches(table.take(second), table.take(first))
    mutual = (forth >= 0) & (np.take_along_axis(back, forth, axis=1) == np.arange(most))
    pairs, branch = np.nonzero(mutual)
    ends = first[pairs] * most + branch, second[pairs] * most + forth[mutual]

    owner = list(range(n * most))
    rows = [1 << (node // most) for node in owner]  # each chain's rows, as the bits of a number

    def root(node: int) -> int:
        while owner[node] != node:
            owner[node] = node = owner[owner[node]]
        return node

    for start, end in zip(*(each.tolist() for each in ends), strict=True):
        if (a := root(start)) != (b := root(end)):
            shorter = min(rows[a].bit_count(), rows[b].bit_count())
            if (rows[a] & rows[b]).bit_count() <= SETTINGS.side_by_side * shorter:
                owner[a], rows[b] = b, rows[a] | rows[b]
    chains = np.array([root(node) for node in range(n * most)]).reshape(n, most)
    sizes = np.bincount(chains[present], minlength=n * most)
    firsts = np.unique(places.round(9), axis=0, return_index=True)[1]
    inputs = np.bincount(chains[firsts][present[firsts]], minlength=n * most)
    long = (sizes >= SETTINGS.least_rows * n) & (inputs >= min(SETTINGS.least_inputs, inputs.max()))
    return _joined_through(np.where(present & long[chains], chains, -1), table)


def touch(gaps: Floats, least_rows: int = 20) -> bool:
    """Whether two tracks with these distances between them come together somewhere."""
    return len(gaps) >= least_rows and bool(
        gaps.min() < SETTINGS.touching * np.sqrt(np.mean(gaps**2))
    )


def _joined_through(chains: Ints, table: BranchTable) -> Ints:
    """Join two chains that are never side by side, and cross a third.

    They do if both meet it, or if one meets it and the other comes out on its far side.
    """

    def offsets(first: int, second: int) -> Floats:
        rows = np.flatnonzero((chains == first).any(axis=1) & (chains == second).any(axis=1))
        a, b = (table.mean[rows, (chains[rows] == each).argmax(axis=1)] for each in (first, second))
        return a - b

    names = np.unique(chains[chains >= 0]).tolist()
    for first, second in itertools.combinations(names, 2):
        for third in () if len(offsets(first, second)) else names:
            a, b = offsets(first, third), offsets(second, third)
            meets = sum(touch(np.linalg.norm(each, axis=-1)) for each in (a, b))
            if meets + (a.sum(axis=0) @ b.sum(axis=0) < 0) >= 2:
                chains = np.where(chains == second, first, chains)
    return chains


def _neighbours(places: Floats, counts: Ints) -> tuple[Ints, Ints]:
    """Pairs of rows, from the nearest. Spanning trees join all rows, and those of each count."""
    tree, n = spatial.KDTree(places), len(places)
    nearest = tree.query(places, np.arange(min(SETTINGS.neighbours + 1, n)) + 1)[1]
    pairs = [np.c_[np.repeat(np.arange(n), nearest.shape[1]), nearest.ravel()]]
    distance, kinds = spatial.distance.cdist(places, places), np.unique(counts)
    for rows in np.arange(n), *(np.flatnonzero(counts == c) for c in kinds if len(kinds) > 1):
        pairs.append(rows[_spanning_tree(distance[rows][:, rows])])
    ends = np.sort(np.concatenate(pairs), axis=1)
    first, second = np.divmod(np.unique(ends[:, 0] * n + ends[:, 1]), n)
    order = np.argsort(distance[first, second], kind="stable")
    return first[order], second[order]


def _spanning_tree(distance: Floats) -> Ints:
    """Its edges, by Prim's algorithm. SciPy's sorts all pairs, which is slower."""
    n, newest = len(distance), 0
    nearest, parent, inside = np.full(n, np.inf), np.zeros(n, np.intp), np.zeros(n, bool)
    for _ in range(n - 1):
        inside[newest], nearest[newest] = True, np.inf
        closer = (distance[newest] < nearest) & ~inside
        parent[closer], nearest[closer] = newest, distance[newest][closer]
        newest = int(nearest.argmin())
    return np.c_[np.arange(n), parent]
