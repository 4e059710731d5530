"""Branches where fitted experts, or an ensemble's members, speak for the rest.

A pooled density has a valley wherever members disagree a little, and none where some of
them blur two branches. So each member groups its own components, and they vote.
"""

from collections.abc import Callable

import numpy as np

from kdensity.arrays import NUMPY, TINY, Array, Floats, Ints, normalised
from kdensity.distribution.batch import Batch, Block
from kdensity.distribution.branches.valleys import label_branches, numbered
from kdensity.families.moments import mixture_moments

# A row has as many branches as members with this share of the weight see. It is below a
# half, since a member that stopped early misses a branch more often than another
# invents one.
QUORUM = 0.4
_LEAST_SHARE = 1e-6  # experts with less of the weight did badly on held-out rows
# Tracks are known to differ, so they stay two branches until half as far apart.
_NARROWING = 0.5
# The slices of one track's hump can leave a valley, so it has to be clearer.
_WIDENING = 1.1


def group(batch: Batch) -> Array:
    """Each component's branch by the valleys, shape `(n, k)`; -1 where pruned."""
    labels = np.full(batch.weights.shape, -1, np.int16)
    cost = int if batch.dim == 1 else lambda k: max(k**2 * batch.dim // 8, k)
    for block in batch.blocks(cost):
        labels[block.rows[:, None], block.live] = label_branches(block.components)
    return labels


def group_members(batch: Batch) -> Array:
    """The same, for each member by itself; -1 for a component of no member."""
    labels = np.full(batch.weights.shape, -1, np.int16)
    for columns in member_columns(batch):
        labels[:, columns] = group(batch.select(columns))
    return labels


def member_columns(batch: Batch) -> list[Ints]:
    """The components of each member."""
    members = np.array(batch.members)
    return [
        np.flatnonzero(members == member) for member in np.unique(members[members >= 0])
    ]


def vote(batch: Batch, own: Callable[[], Array]) -> Array:
    """Each component's branch by the experts, or else the members, or the valleys.

    Args:
        own: Gives `group_members`, which is slow, and not needed where the experts
            speak.
    """
    speak = batch.weights[:, batch.experts].sum(axis=1) > _LEAST_SHARE
    if not (speak.any() or batch.members):
        return group(batch)
    votes = batch.members and not speak.all()
    given = _by_members(batch, own()) if votes else np.full(batch.weights.shape, -1)
    if len(rows := np.flatnonzero(speak)):
        given[rows] = -1
        given[rows[:, None], batch.experts] = _by_tracks(batch.take(rows))
    labels = np.where(batch.weights > 0, 0, -1).astype(np.int16)
    rows = np.flatnonzero(given.max(axis=1) > 0)
    for block in batch.take(rows).blocks(lambda k: 4 * k):
        places = rows[block.rows[:, None]], block.live
        labels[places] = _nearest_branch(block, given[places])
    return labels


def _by_members(batch: Batch, own: Array) -> Array:
    """The labels of the heaviest member that sees the winning count; else -1."""
    members = member_columns(batch)
    counts = np.stack([own[:, each].max(axis=1) + 1 for each in members], axis=1)
    shares = np.stack([batch.weights[:, each].sum(axis=1) for each in members], axis=1)
    needed = QUORUM * shares.sum(axis=1)
    winner = np.ones(len(batch), np.intp)
    for count in range(2, counts.max(initial=0) + 1):
        winner[(shares * (counts >= count)).sum(axis=1) > needed] = count
    speaker = (shares * (counts == winner[:, None])).argmax(axis=1)
    names = np.array(batch.members)
    speaker_name = np.unique(names[names >= 0])[speaker]
    return np.where(names == speaker_name[:, None], own, -1)


def _by_tracks(batch: Batch) -> Array:
    """The experts' branches.

    Those of one track go with its heaviest, up to a clear valley.
    """
    tracks = np.array(batch.tracks)[batch.experts]
    experts = batch.select(batch.experts)
    branches = group(experts.replace(scale=_NARROWING * experts.scale))
    if len(set(tracks)) == len(tracks):
        return branches
    humps = group(experts.replace(scale=_WIDENING * experts.scale))
    same_track = tracks[:, None] == tracks
    together = same_track & (humps[..., None] == humps[:, None])
    heaviest = np.where(together, experts.weights[:, None], -1).argmax(axis=-1)
    return np.take_along_axis(branches, heaviest, axis=1)


def _nearest_branch(block: Block, given: Array) -> Ints:
    """Give each unlabelled component the branch that best explains its location."""
    loc = block.components.loc
    variances = block.components.scale**2
    weights: Floats = np.exp(block.components.log_weights)
    scores = []
    for branch in range(given.max() + 1):
        own = weights * (given == branch)
        mean, variance = mixture_moments(
            normalised(own)[:, None],
            loc,
            variances,
            NUMPY,
        )
        variance = variance[..., None] + 1e-100
        squares = (loc - mean[..., None]) ** 2
        misfit = (squares / variance + np.log(variance)).sum(axis=1)
        total = own.sum(axis=1, keepdims=True)
        score = np.log(total + TINY) - misfit / 2
        scores.append(np.where(total > 0, score, -np.inf))
    labels = np.where(given >= 0, given, np.argmax(scores, axis=0))
    return numbered(labels.T, weights.T, (weights * loc[:, 0]).T)
