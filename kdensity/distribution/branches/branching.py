"""From components to branches, and what each branch weighs and where it lies.

A branch is a group of parts. The parts are the components and, for one target with a
support, its points: the bounds and the atoms. A component's part is then only what
it puts between the bounds.
"""

import functools

import numpy as np
from scipy import special

from kdensity.arrays import LEAST_LOG, TINY, Array, Floats, Ints, normalised
from kdensity.distribution.batch import Batch, Block
from kdensity.distribution.branches import votes
from kdensity.distribution.branches.points import label_with_points
from kdensity.families.components import LEAST_MASS
from kdensity.families.moments import grouped_moments

_BLUR = 0.5  # in steps: no valley between neighbouring multiples of a step is real
# A branch with this share of its mass past follow-up was not seen to end.
_PAST_THE_END = 0.01


class Branching:
    """The branches of a batch.

    Attributes:
        labels: The branch of each component and then each point; -1 where pruned.
        counts: Shape `(n,)`.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.k = batch.weights.shape[1]
        self.points = batch.kind.points
        smooth = _smooth_part(batch)
        labels = votes.vote(smooth, lambda: self._member_labels)
        if batch.follow_up is not None:
            labels = _without_unseen_valleys(smooth, labels, batch.follow_up)
        self.labels = np.pad(labels, [(0, 0), (0, len(self.points))])
        for block in batch.blocks() if len(self.points) else ():
            own = labels[block.rows[:, None], block.live]
            self.labels[self._places(block)] = label_with_points(batch, block, own)
        self.counts = self.labels.max(axis=1).astype(np.intp) + 1
        self.most = int(self.counts.max(initial=1))

    @functools.cached_property
    def _member_labels(self) -> Array:
        return votes.group_members(_smooth_part(self.batch))

    def _places(self, block: Block) -> tuple[Ints, Ints]:
        points = self.k + np.arange(len(self.points))
        points = np.tile(points, (len(block.rows), 1))
        return block.rows[:, None], np.c_[block.live, points]

    @functools.cached_property
    def moments(self) -> tuple[Floats, Floats, Floats]:
        """Each branch's weight `(n, most)`, and its mean and deviation `(n, most, d)`.

        Branches are from the lowest, filled up with a weight of 0.
        """
        dim = self.batch.dim
        weight = np.zeros((len(self.batch), self.most))
        mean, std = np.zeros((2, *weight.shape, dim))
        for block in self.batch.blocks(lambda k: k * dim):
            labels = self.labels[self._places(block)]
            parts = self.batch.kind.parts(block.components)
            moments = grouped_moments(labels, self.most, *parts)
            weight[block.rows], mean[block.rows], std[block.rows] = moments
        return weight, mean, std

    def posterior(self, block: Block, y: Floats) -> Floats:
        """The probability that `y` came from each branch, shape `(m, n, most)`."""
        shares = self.batch.kind.part_shares(block.components, y)
        labels = self.labels[self._places(block)]
        sums = [(shares * (labels == i)).sum(axis=-1) for i in range(self.most)]
        return np.stack(sums, axis=-1)

    def agreement(self) -> Floats:
        """The share of an ensemble's weight that sees each branch, `(n, most)`.

        A member sees the branch that the heaviest component of one of its own lies in.
        """
        batch = self.batch
        rows = np.arange(len(self.batch))
        agreeing = np.zeros((len(batch), self.most))
        total = np.zeros((len(batch), 1))
        on_points = self._on_points()
        for columns in votes.member_columns(batch):
            own = self._member_labels[:, columns]
            weights = batch.weights[:, columns]
            share = weights.sum(axis=1)
            sees = np.zeros(agreeing.shape, bool)
            for branch in range(own.max(initial=0) + 1):
                heaviest = columns[(weights * (own == branch)).argmax(axis=1)]
                sees[rows, self.labels[rows, heaviest]] |= (own == branch).any(axis=1)
            for part, mass in enumerate(on_points[..., columns].sum(axis=-1).T, self.k):
                sees[rows, self.labels[:, part]] |= mass >= LEAST_MASS * share
            agreeing += share[:, None] * sees
            total += share[:, None]
        return agreeing / np.maximum(total, TINY)

    def _on_points(self) -> Floats:
        """What each component puts on each point, shape `(n, points, k)`."""
        batch = self.batch
        masses = np.zeros((len(batch), len(self.points), self.k))
        for rows, live, components in batch.blocks() if len(self.points) else ():
            masses[rows[:, None], :, live] = batch.kind.on_points(components).mT
        return masses


@np.errstate(over="ignore")
def _smooth_part(batch: Batch) -> Batch:
    """The mixtures to seek valleys in: without atoms, and blurred by any rounding."""
    step = np.maximum(batch.kind.step, batch.heaping)
    if step.any():
        slope = np.exp(batch.family.log_jacobian(batch.loc))
        slope = np.maximum(slope, batch.family.is_logarithmic * step + TINY)
        batch = batch.replace(scale=np.hypot(batch.scale, _BLUR * step / slope))
    if batch.atoms is not None and batch.dim == 1:
        odds = np.exp(np.minimum(batch.atoms, -LEAST_LOG)).sum(axis=-1)
        batch = batch.replace(weights=normalised(batch.weights / (1 + odds)))
    return batch.replace(atoms=None, support=None)


def _without_unseen_valleys(batch: Batch, labels: Array, end: float) -> Array:
    """Join the branches above the first one that reaches the `end` of follow-up."""
    past_the_end = special.ndtr((batch.loc - end) / batch.scale)[..., 0]
    last = labels.max(axis=1)
    for branch in reversed(range(labels.max(initial=0))):
        shares = normalised(batch.weights * (labels == branch))
        reaches = (shares * past_the_end).sum(axis=1) > _PAST_THE_END
        last = np.where(reaches, branch, last)
    return np.minimum(labels, last[:, None]).astype(labels.dtype)
