"""Branches in a pooled ensemble, by a vote among its members.

The pooled density has a valley wherever members disagree a little, and none where
some of them blur two branches. So each member groups its own components.
"""

import numpy as np

from kdensity.core.arrays import Array, Floats, Ints
from kdensity.distribution.batch import Batch, Block
from kdensity.distribution.solvers.grouping import label_branches, numbered

# A row has as many branches as members with this share of the weight see. It is below a half,
# since a member that stopped early misses a branch more often than another invents one.
QUORUM = 0.4


def group(batch: Batch) -> Array:
    """Each component's branch by the valleys of the density, shape `(n, k)`; -1 where pruned."""
    labels = np.full(batch.weights.shape, -1, np.int16)
    for block in batch.blocks(int if batch.dim == 1 else lambda k: max(k**2 * batch.dim // 8, k)):
        labels[block.rows[:, None], block.live] = label_branches(block.components)
    return labels


def group_members(batch: Batch) -> Array:
    """The same, with each member's branches numbered apart; -1 for a component of none."""
    labels = np.full(batch.weights.shape, -1, np.int16)
    for columns in member_columns(batch):
        labels[:, columns] = group(batch.select(columns))
    return labels


def member_columns(batch: Batch) -> list[Ints]:
    """The components of each member."""
    members = np.array(batch.members)
    return [np.flatnonzero(members == member) for member in np.unique(members[members >= 0])]


def vote(batch: Batch, own: Array) -> Array:
    """Group all components as the heaviest member does that sees the count which wins."""
    members = member_columns(batch)
    counts = np.stack([own[:, columns].max(axis=1) + 1 for columns in members], axis=1)
    shares = np.stack([batch.weights[:, columns].sum(axis=1) for columns in members], axis=1)
    needed, winner = QUORUM * shares.sum(axis=1), np.ones(len(batch), np.intp)
    for count in range(2, counts.max(initial=0) + 1):
        winner[(shares * (counts >= count)).sum(axis=1) > needed] = count
    labels = np.where(batch.weights > 0, 0, -1).astype(np.int16)
    rows = np.flatnonzero(winner > 1)
    speaker = (shares * (counts == winner[:, None]))[rows].argmax(axis=1)
    names = np.array(batch.members)
    speaks = names == names[[columns[0] for columns in members]][speaker, None]
    given = np.where(speaks, own[rows], -1)
    for block in batch.take(rows).blocks(lambda k: 4 * k):
        places = block.rows[:, None], block.live
        labels[rows[places[0]], block.live] = _nearest_branch(block, given[places])
    return labels


def _nearest_branch(block: Block, given: Array) -> Ints:
    """Give each component that has no label the branch that best explains its location."""
    loc, scale = block.components.loc, block.components.scale
    weights: Floats = np.exp(block.components.log_weights)
    scores = []
    for branch in range(given.max() + 1):
        own = (weights * (given == branch))[:, None]
        total = own.sum(axis=-1, keepdims=True) + 1e-300
        squares = (loc - (own * loc).sum(axis=-1, keepdims=True) / total) ** 2
        variance = (own * (squares + scale**2)).sum(axis=-1, keepdims=True) / total + 1e-100
        score = np.log(total[:, 0]) - 0.5 * (squares / variance + np.log(variance)).sum(axis=1)
        scores.append(np.where(own.any(axis=-1), score, -np.inf))
    labels = np.where(given >= 0, given, np.argmax(scores, axis=0))
    return numbered(labels.T, weights.T, (weights * loc[:, 0]).T)
