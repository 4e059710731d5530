"""From components to branches, and what each branch weighs and where it lies.

A branch is a group of parts. The parts are the components and, for one target with a
support, its points: the bounds and the atoms. A component's part is then only what
it puts between the bounds.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from kdensity.arrays import NUMPY, Array, Floats, Ints
from kdensity.distribution.batch import Batch, Block
from kdensity.distribution.solvers import densities, moments, votes
from kdensity.distribution.solvers.grouping import LEAST_MASS, numbered
from kdensity.distribution.solvers.recorded import Recorded
from kdensity.support.support import SupportArrays, point_values

_BLUR = 0.5  # in steps: no valley between neighbouring multiples of a step is real
_PAST_THE_END = 0.01  # a branch with this share of its mass past follow-up was not seen to end


class BranchTable(NamedTuple):
    """Each row's branches, from the lowest, filled up with a weight of 0.

    Attributes:
        weight: Shape `(n, b)`.
        mean: Shape `(n, b, d)`, as is `std`.
        point: The index of the bound or atom that a branch is, or -1.
    """

    weight: Floats
    mean: Floats
    std: Floats
    point: Ints


class Branching:
    """The branches of a batch.

    Attributes:
        labels: The branch of each component and then each point; -1 where pruned.
        counts: Shape `(n,)`.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch, self.k, smooth = batch, batch.weights.shape[1], _smooth_part(batch)
        self.points = point_values(batch.support[0]) if batch.support and batch.dim == 1 else ()
        self.labels = votes.vote(smooth, lambda: self._own)
        if batch.follow_up is not None:
            self.labels = _without_unseen_valleys(smooth, self.labels, batch.follow_up)
        if len(self.points):
            self.labels = np.pad(self.labels, [(0, 0), (0, len(self.points))])
            for block in batch.blocks():
                places = self._places(block)
                self.labels[places] = _with_points(block, self.labels[places], _tail_ends(batch))
        self.counts = self.labels.max(axis=1).astype(np.intp) + 1
        self.most = int(self.counts.max(initial=1))

    @functools.cached_property
    def _own(self) -> Array:
        return votes.group_members(_smooth_part(self.batch))

    def _places(self, block: Block) -> tuple[Ints, Ints]:
        points = np.tile(self.k + np.arange(len(self.points)), (len(block.rows), 1))
        return block.rows[:, None], np.c_[block.live, points]

    @functools.cached_property
    def table(self) -> BranchTable:
        """The weight, mean and deviation of each branch."""
        shape, dim = (len(self.batch), self.most), self.batch.dim
        table = BranchTable(
            np.zeros(shape), np.zeros((*shape, dim)), np.zeros((*shape, dim)), np.full(shape, -1)
        )
        for block in self.batch.blocks(lambda k: k * self.batch.dim):
            labels, (weights, means, variances) = (
                self.labels[self._places(block)],
                self._parts(block),
            )
            found = moments.grouped_moments(labels, self.most, weights, means, variances)
            table.weight[block.rows], table.mean[block.rows], table.std[block.rows] = found
            for point, part in enumerate(range(block.live.shape[1], weights.shape[1])):
                at = block.rows, labels[:, part]
                is_pure = weights[:, part] > 0.9 * table.weight[at]
                table.point[at] = np.where(is_pure, point, table.point[at])
        return table

    def _parts(self, block: Block) -> tuple[Floats, Floats, Floats]:
        """Weights of shape `(n, parts)`, and means and variances of shape `(n, d, parts)`."""
        if not len(self.points):
            return np.exp(block.components.log_weights), *moments.component_moments(block)
        (inside, on_points), own = Recorded(block).component_masses(), moments.between_bounds(block)
        mass, points = np.maximum(own.mass, 1e-9), np.tile(self.points, (len(inside), 1, 1))
        with np.errstate(invalid="ignore"):
            variances = np.maximum(own.second / mass - (own.first / mass) ** 2, 0)
        means = np.concatenate([own.centre + own.first / mass, points], axis=-1)
        return (
            np.c_[inside, on_points.sum(axis=-1)],
            means,
            np.concatenate([variances, 0 * points], -1),
        )

    def posterior(self, block: Block, y: Floats) -> Floats:
        """The probability that `y` came from each branch, shape `(m, n, most)`."""
        terms, labels = densities.log_terms(block, y), self.labels[self._places(block)]
        shares = np.exp(NUMPY.log_softmax(terms))
        if len(self.points):
            held = Recorded(block).component_masses()[1].sum(axis=-1)
            value = densities.nearest_possible(block, y)
            total = np.maximum(densities.pdf(block, value), 1e-300)
            of_points = (value == self.points) * held / total[..., None]
            shares = np.concatenate(
                [shares * (1 - of_points.sum(-1, keepdims=True)).clip(0), of_points], -1
            )
        return np.stack([(shares * (labels == i)).sum(axis=-1) for i in range(self.most)], axis=-1)

    def agreement(self) -> Floats:
        """The share of an ensemble's weight whose members see each branch, shape `(n, most)`.

        A member sees the branch that the heaviest component of one of its own lies in.
        """
        batch, rows = self.batch, np.arange(len(self.batch))
        held = np.zeros((len(batch), len(self.points), self.k))
        for block in batch.blocks() if len(self.points) else ():
            on_points = Recorded(block).component_masses()[1]
            held[block.rows[:, None], :, block.live] = on_points.swapaxes(1, 2)
        result, total = np.zeros((len(batch), self.most)), np.zeros((len(batch), 1))
        for columns in votes.member_columns(batch):
            own, weights = self._own[:, columns], batch.weights[:, columns]
            share, seen = weights.sum(axis=1, keepdims=True), np.zeros(result.shape, bool)
            for branch in range(own.max(initial=0) + 1):
                heaviest = columns[(weights * (own == branch)).argmax(axis=1)]
                seen[rows, self.labels[rows, heaviest]] |= (own == branch).any(axis=1)
            for i, heavy in enumerate((held[..., columns].sum(axis=-1) >= LEAST_MASS * share).T):
                seen[rows, self.labels[:, self.k + i]] |= heavy
            result, total = result + share * seen, total + share
        return result / np.maximum(total, 1e-300)


@np.errstate(over="ignore")
def _smooth_part(batch: Batch) -> Batch:
    """The mixtures to look for valleys in: without atoms, and no sharper than their rounding."""
    if not batch.support and not batch.heaping:
        return batch
    step = np.maximum(SupportArrays.of(batch.support, batch.dim).step[:, 0], batch.heaping)
    stretch = np.exp(batch.family.log_jacobian(batch.loc))
    blur = _BLUR * step / np.maximum(stretch, batch.family.is_logarithmic * step + 1e-300)
    weights = batch.weights
    if batch.atoms is not None and batch.dim == 1:
        weights = weights / (1 + np.exp(np.minimum(batch.atoms, 200)).sum(axis=-1))
        weights /= weights.sum(axis=1, keepdims=True)
    scale = np.hypot(batch.scale, blur)
    return dataclasses.replace(batch, weights=weights, scale=scale, atoms=None, support=None)


def _without_unseen_valleys(batch: Batch, labels: Array, end: float) -> Array:
    """Join the branches above the first one that reaches the `end` of follow-up."""
    loc, scale, last = batch.loc[..., 0], batch.scale[..., 0], labels.max(axis=1)
    for branch in reversed(range(labels.max(initial=0))):
        weights = batch.weights * (labels == branch)
        shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        reaches = (shares * special.ndtr((loc - end) / scale)).sum(axis=1) > _PAST_THE_END
        last = np.where(reaches, branch, last)
    return np.minimum(labels, last[:, None]).astype(labels.dtype)


def _tail_ends(batch: Batch) -> set[float]:
    """The bounds that fitted tracks take in, so that they are no branches."""
    if not (batch.tracks and batch.support):
        return set()
    return set(batch.support[0].bounds) - {*batch.support[0].atoms, *batch.track_points}


def _with_points(block: Block, labels: Array, tail_ends: set[float]) -> Ints:
    """Make a branch of each point that weighs enough, and let light groups join the nearest."""
    recorded, (n, k) = Recorded(block), block.live.shape
    (inside, on_points), points, step = recorded.component_masses(), recorded.points, recorded.step
    groups = labels[:, :k].max() + 1
    owner = np.c_[labels[:, :k], np.tile(groups + np.arange(len(points)), (n, 1))]
    weights = np.c_[inside, on_points.sum(axis=-1)] + 1e-300
    centres = recorded.family.from_latent(block.components.loc[:, 0], NUMPY)
    values = np.c_[centres.clip(*recorded.support.bounds), np.tile(points, (n, 1))]
    member = owner[..., None] == np.arange(groups + len(points))
    weight = np.einsum("np,npg->ng", weights, member)
    middle = np.einsum("np,npg->ng", weights * values, member) / np.maximum(weight, 1e-300)
    real = weight >= LEAST_MASS
    distance = np.abs(middle[:, :, None] - middle[:, None])
    for i, point in enumerate(points):
        # On a grid, a bound is one more value: it must be a peak, and then takes its own slope.
        real[:, groups + i] &= recorded.is_peak(np.full(n, point), np.arange(n))
        real[:, groups + i] &= point not in tail_ends
        if step and point in recorded.support.bounds:
            real[:, :groups] &= ~(
                real[:, [groups + i]] & (distance[:, :groups, groups + i] <= step)
            )
    real[np.arange(n), weight.argmax(axis=1)] |= ~real.any(axis=1)
    # A point stays pure while there is another branch to join.
    distance[:, groups:, groups:] += (1 - np.eye(len(points))) * 1e3 * distance.max()
    nearest = np.where(real[:, None], distance, np.inf).argmin(axis=-1)
    owner = np.take_along_axis(np.where(real, np.arange(real.shape[1]), nearest), owner, axis=1)
    # The sliver puts a group that leans on a bound on the inner side of it.
    lean = np.c_[
        np.sign(values[:, :k] - centres) * 1e-9 * (1 + np.abs(values[:, :k])), 0 * on_points[..., 0]
    ]
    return numbered(owner.T, weights.T, (weights * (values + lean)).T)
