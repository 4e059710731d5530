"""Grouping components into branches, by the valleys in the mixture's density.

Neighbouring components are linked into a tree, and the density is probed along
each link for its lowest point. Links are then taken from the shallowest valley
to the deepest, and each joins the two groups at its ends unless the valley
really parts them. This is clustering by persistence, as in Chazal et al.,
"Persistence-Based Clustering in Riemannian Manifolds" (2013).

Every component counts as a normal on the latent axis, so that the answer
depends on neither the family's tails nor its transform.
"""

import dataclasses

import numpy as np

from kdensity.arrays import NUMPY, SMALL, Bools, Floats, Ints
from kdensity.families import NORMAL
from kdensity.families.components import LEAST_MASS, Components


@dataclasses.dataclass(frozen=True)
class ValleyRule:
    """A valley parts two groups if it is deep, and each has enough mass above it.

    The depths are the most that its floor may be, as a share of the lower peak.

    Attributes:
        even: Between groups of like weight and width. Equal ones then part at 3.1σ.
        uneven: Beside a much lighter group, which rests on few rows and so must
            stand clearer: a 2% group parts at 5.5σ.
        balance: The ratios of the weights at which `uneven` and `even` hold.
        hump: Beside a group that is `hump_width` times wider than the other, whose own
            slope fills the valley. A spike then parts from a hump 1σ from its middle.
        ripple: Groups always join if their means are within this
            many deviations of either one's component locations. The two halves of
            a flat hump of kernels are 3.5 apart.
    """

    even: float = 0.58
    uneven: float = 0.2
    balance: tuple[float, float] = (0.12, 0.4)
    hump: float = 0.62
    hump_width: float = 3.0
    ripple: float = 4.0

    def parts(self, floor: Floats, peaks: Floats, weights: Floats) -> Bools:
        """For log densities `floor` `(n,)` and `peaks` `(2, n)`, and `weights`."""
        balance = weights.min(axis=0) / weights.max(axis=0)
        depth = np.interp(balance, self.balance, (self.uneven, self.even))
        log_widths = np.log(weights) - peaks
        lower_is_wider = (log_widths[0] - log_widths[1]) * np.sign(peaks[1] - peaks[0])
        likeness_to_hump = np.clip(lower_is_wider / np.log(self.hump_width), 0, 1)
        depth += (self.hump - depth) * likeness_to_hump
        deep = floor < peaks.min(axis=0) + np.log(depth)
        return deep & (_mass_above(floor, peaks, weights).min(axis=0) > LEAST_MASS)

    def is_ripple(self, sums: Floats) -> Bools:
        """For two groups' `_sums`, shape `(3, 2, n)`."""
        mean, square = sums[1:] / sums[0]
        variance = (square - mean**2).min(axis=0)
        return (mean[1] - mean[0]) ** 2 < self.ripple**2 * variance


_ONE_TARGET = ValleyRule()
# Diagonal components that line up along one correlated branch leave deeper valleys
# between them, so here equal groups part at 4σ. A ripple is not looked for.
_SEVERAL_TARGETS = ValleyRule(even=0.28, ripple=0.0)
# In its own scales: where a narrow component has given way to a wide neighbour.
_FOOT = 3.8
# Of a short link: where the valley before a much lighter neighbour lies.
_FURTHEST_FOOT = 0.62


def label_branches(components: Components) -> Ints:
    """Each component's branch, shape `(n, k)`, numbered up the first target."""
    n, dim, k = components.loc.shape
    if k == 1:
        return np.zeros((n, 1), np.intp)
    normals = components.replace(family=NORMAL)
    links = _chain(normals) if dim == 1 else _spanning_tree(normals)
    peaks = np.array([normals.log_prob(normals.loc[..., i], NUMPY) for i in range(k)])
    floors = np.array([_lowest_point(normals, link) for link in links])
    rule = _ONE_TARGET if dim == 1 else _SEVERAL_TARGETS
    sums = _sums(normals)
    owner = _join(links, floors, peaks, sums.copy(), rule)
    return numbered(owner, *sums[:2])


def _sums(normals: Components) -> Floats:
    """The weight times 1, the first location and its square: shape `(3, k, n)`."""
    loc = (normals.loc[:, 0] - normals.loc[:, 0, :1]).T
    return np.exp(normals.log_weights.T) * np.array([np.ones_like(loc), loc, loc**2])


def _chain(normals: Components) -> Ints:
    """The links for one target, `(k - 1, 2, n)`: each component to the next one up."""
    order = np.argsort(normals.loc[:, 0], axis=1).T
    return np.stack([order[:-1], order[1:]], axis=1)


def _spanning_tree(normals: Components) -> Ints:
    """The links for several targets, by Prim's algorithm.

    A distance is measured in the narrower component's scale. Otherwise a wide
    component would be everyone's neighbour, and all links would run through it.
    """
    n, _, k = normals.loc.shape
    offsets = (normals.loc[..., [i]] - normals.loc for i in range(k))
    distance = np.array([_distances(normals, offset) for offset in offsets])
    distance = np.maximum(distance, distance.swapaxes(0, 2))
    rows = np.arange(n)
    nearest = np.full((n, k), np.inf)
    parent = np.zeros((n, k), np.intp)
    outside = np.ones((n, k), bool)
    newest = np.zeros(n, np.intp)
    links = []
    for _ in range(k - 1):
        outside[rows, newest] = False
        parent = np.where(distance[newest, rows] < nearest, newest[:, None], parent)
        nearest = np.minimum(nearest, distance[newest, rows])
        newest = np.where(outside, nearest, np.inf).argmin(axis=1)
        links.append((parent[rows, newest], newest))
    return np.array(links)


def _distances(normals: Components, offset: Floats) -> Floats:
    """The length of `offset` in each component's scale, shape `(n, k)`."""
    offset = np.broadcast_to(offset, normals.loc.shape)
    return np.sqrt(np.square(normals.whiten(offset, NUMPY)).sum(axis=-2))


def _lowest_point(normals: Components, link: Ints) -> Floats:
    """The lowest log density at three places along a link.

    Those are the foot of either end, and where both ends are equally far.
    """
    rows = np.arange(link.shape[1])
    start, end = normals.loc[rows, :, link]
    far = np.maximum(_distances(normals, (end - start)[..., None])[rows, link], SMALL)
    feet = np.minimum(_FOOT / far, _FURTHEST_FOOT)
    equally_far = far[1] / far.sum(axis=0)
    shares = np.array([feet[0], equally_far, 1 - feet[1]])
    places = start + shares[..., None] * (end - start)
    return normals.log_prob(places, NUMPY).min(axis=0)


def _mass_above(floor: Floats, peaks: Floats, weights: Floats) -> Floats:
    """Nearly the mass that a normal of this weight and peak has above `floor`."""
    return weights * np.expm1(floor - peaks) ** 2


def _join(
    links: Ints,
    floors: Floats,
    peaks: Floats,
    sums: Floats,
    rule: ValleyRule,
) -> Ints:
    """The component that stands for each one's group, shape `(k, n)`.

    Adds up `sums`.
    """
    k, n = peaks.shape
    rows = np.arange(n)
    owner = np.repeat(np.arange(k)[:, None], n, axis=1)

    def join(lesser: Ints, greater: Ints, where: Bools) -> None:
        sums[:, greater, rows] += where * sums[:, lesser, rows]
        np.copyto(owner, greater, where=where & (owner == lesser))

    floors = np.minimum(floors, peaks[links, rows].min(axis=1))
    for turn in np.argsort(-floors, axis=0):
        groups = owner[links[turn, :, rows].T, rows]
        floor = floors[turn, rows]
        sides = floor, peaks[groups, rows], sums[0, groups, rows]
        by_mass = _mass_above(*sides).argsort(axis=0)
        lesser, greater = np.take_along_axis(groups, by_mass, axis=0)
        join(lesser, greater, ~rule.parts(*sides))
    # A ripple shows only once its groups are whole.
    for link in links if rule.ripple else []:
        groups = owner[link, rows]
        if (apart := groups[0] != groups[1]).any():
            join(groups[0], groups[1], apart & rule.is_ripple(sums[:, groups, rows]))
    return owner


def numbered(owner: Ints, weights: Floats, weighted_loc: Floats) -> Ints:
    """Groups renumbered from 0 by their means, shape `(n, k)`."""
    k, n = owner.shape
    places = (owner * n + np.arange(n)).ravel()
    total = np.bincount(places, weights.ravel(), k * n)
    moment = np.bincount(places, weighted_loc.ravel(), k * n)
    means = np.divide(moment, total, out=np.full(k * n, np.inf), where=total > 0)
    ranks = means.reshape(k, n).argsort(axis=0).argsort(axis=0)
    return np.take_along_axis(ranks, owner, axis=0).T
