"""The bounds and the atoms of one target, as branches or as parts of one."""

import numpy as np

from kdensity.arrays import NUMPY, SMALL, TINY, Array, Bools, Floats, Ints
from kdensity.distribution.batch import Batch, Block
from kdensity.distribution.branches.valleys import numbered
from kdensity.distribution.solvers.recorded import RecordedMixtures
from kdensity.families.components import LEAST_MASS


def label_with_points(batch: Batch, block: Block, labels: Array) -> Ints:
    """Make a branch of each point that weighs enough. Light groups join the nearest.

    Args:
        labels: The group of each live component, shape `(n, k)`.

    Returns:
        The branch of each of those and then of each point.
    """
    assert batch.support
    mixtures = RecordedMixtures(block.components, batch.support[0])
    n = len(labels)
    points = mixtures.points
    groups = labels.max() + 1
    own_groups = groups + np.arange(len(points))
    owner = np.c_[labels, np.tile(own_groups, (n, 1))]
    weights = np.c_[mixtures.interior_masses, mixtures.point_masses] + TINY
    centres = mixtures.family.from_latent(block.components.loc[:, 0], NUMPY)
    inside = centres.clip(*mixtures.support.bounds)
    values = np.c_[inside, np.tile(points, (n, 1))]

    is_member = owner[..., None] == np.arange(groups + len(points))
    weight = np.einsum("np,npg->ng", weights, is_member)
    moment = np.einsum("np,npg->ng", weights * values, is_member)
    middle = moment / np.maximum(weight, TINY)
    distance = np.abs(middle[:, :, None] - middle[:, None])
    is_branch = _are_branches(batch, mixtures, weight, distance)

    # A point stays pure while there is another branch to join.
    are_others = 1 - np.eye(len(points))
    distance[:, groups:, groups:] += are_others * 1e3 * distance.max()
    nearest = np.where(is_branch[:, None], distance, np.inf).argmin(axis=-1)
    joined = np.where(is_branch, np.arange(is_branch.shape[1]), nearest)
    owner = np.take_along_axis(joined, owner, axis=1)
    # A nudge puts a group that leans on a bound on the inner side of it.
    nudge = np.sign(inside - centres) * SMALL * (1 + abs(inside))
    values[:, : labels.shape[1]] += nudge
    return numbered(owner.T, weights.T, (weights * values).T)


def _are_branches(
    batch: Batch,
    mixtures: RecordedMixtures,
    weight: Floats,
    distance: Floats,
) -> Bools:
    """For each group of components and then each point, shape `(n, groups)`."""
    support = mixtures.support
    rows = np.arange(len(weight))
    is_branch = weight >= LEAST_MASS
    first_point = weight.shape[1] - len(mixtures.points)
    for i, point in enumerate(mixtures.points, first_point):
        is_branch[:, i] &= mixtures.is_peak(np.full(len(rows), point), rows)
        # Fitted tracks take in a bound that only cuts a tail.
        if batch.tracks and point not in (*support.atoms, *batch.track_points):
            is_branch[:, i] = False
        # On a grid, a bound that is a peak takes its own slope.
        if mixtures.step and point in support.bounds:
            is_slope = distance[:, :first_point, i] <= mixtures.step
            is_branch[:, :first_point] &= ~(is_branch[:, [i]] & is_slope)
    is_branch[rows, weight.argmax(axis=1)] |= ~is_branch.any(axis=1)
    return is_branch
