"""Grouping components into branches, from the mixture alone.

A group is summed up by the normal with its weight, mean and covariance, whose
cost under cross-entropy clustering is p (½ log det Σ - log p). Two groups may
join if that raises the cost by less than a small charge, if no real valley parts
them, or if one is too light to be an answer of its own. The pair that costs
least joins first.
"""

from typing import NamedTuple

import numpy as np

from kdensity.core.arrays import Array, Bools, Floats, Ints
from kdensity.core.components import Components
from kdensity.distribution.batch import scale_matrices
from kdensity.distribution.solvers.moments import outer

_LEAST_WEIGHT = 0.005
# In nats for each unit of the pair's weight. Joining two equal normals 4σ apart
# costs 0.11, and a 1% branch 6σ from the rest 0.10, so both stay apart.
_CHARGE = 0.06
_SHALLOW = 0.6  # a valley above this share of the lower peak parts nothing
_APART = 5.0  # in scales of the wider group: from here on, the valley is deep
_ALONG = np.linspace(0, 1, 10)[:, None]


class _Groups(NamedTuple):
    """Arrays with the same leading axes, then `()`, `(d,)`, `(d, d)` and `()`."""

    weight: Floats
    mean: Floats
    covariance: Floats
    log_volume: Floats

    @classmethod
    def of(cls, weight: Floats, mean: Floats, covariance: Floats) -> "_Groups":
        if mean.shape[-1] == 1:
            return cls(weight, mean, covariance, 0.5 * np.log(covariance[..., 0, 0]))
        return cls(weight, mean, covariance, 0.5 * np.linalg.slogdet(covariance).logabsdet)

    def at(self, index: Array) -> "_Groups":
        return _Groups(*(field[index] for field in self))

    def join(self, other: "_Groups") -> "_Groups":
        weight = self.weight + other.weight
        share, offset = (other.weight / weight)[..., None], other.mean - self.mean
        within = self.covariance + share[..., None] * (other.covariance - self.covariance)
        between = (share * (1 - share))[..., None] * outer(offset)
        return _Groups.of(weight, self.mean + share * offset, within + between)

    def cost(self) -> Floats:
        return self.weight * (self.log_volume - np.log(self.weight))

    def squared_distance(self, offset: Floats) -> Floats:
        if offset.shape[-1] == 1:
            return offset[..., 0] ** 2 / self.covariance[..., 0, 0]
        return (offset * np.linalg.solve(self.covariance, offset[..., None])[..., 0]).sum(axis=-1)


def label_branches(components: Components) -> Ints:
    """Each component's branch, shape `(n, k)`, numbered by rising mean of the first target."""
    n, _, k = components.loc.shape
    if k == 1:
        return np.zeros((n, 1), np.intp)
    order = np.argsort(components.loc[:, 0], axis=1).T
    fields = (
        np.exp(components.log_weights),
        components.loc.swapaxes(1, 2),
        scale_matrices(components),
    )
    at = np.arange(n), order
    groups = _Groups.of(*(field[at] for field in fields))
    labels = np.empty((n, k), np.intp)
    labels[at] = _join_neighbours(groups) if components.dim == 1 else _join_any(groups)
    return labels


def _joining_cost(a: _Groups, b: _Groups) -> Floats:
    """The rise in cost from joining two groups, or inf if they must stay apart."""
    rise = a.join(b).cost() - a.cost() - b.cost()
    allowed = (rise < _CHARGE * (a.weight + b.weight)) | (
        np.minimum(a.weight, b.weight) < _LEAST_WEIGHT
    )
    offset = b.mean - a.mean
    far_a, far_b = a.squared_distance(offset), b.squared_distance(offset)
    near = ~allowed & (np.minimum(far_a, far_b) < _APART**2)
    allowed[near] = _no_valley(a.at(near), b.at(near), far_a[near], far_b[near])
    return np.where(allowed, rise, np.inf)


def _no_valley(a: _Groups, b: _Groups, far_a: Floats, far_b: Floats) -> Bools:
    """Whether the pair's density stays high along the line from one mean to the other."""
    height = np.logaddexp(
        np.log(a.weight) - a.log_volume - 0.5 * far_a * _ALONG**2,
        np.log(b.weight) - b.log_volume - 0.5 * far_b * (1 - _ALONG) ** 2,
    )
    return height.min(axis=0) > np.minimum(height[0], height[-1]) + np.log(_SHALLOW)


def _join_neighbours(groups: _Groups) -> Ints:
    """Labels for one target, where only neighbours can join. `groups` is `(k, n)`, sorted."""
    k, n = groups.weight.shape
    labels, rows = np.repeat(np.arange(k)[:, None], n, axis=1), np.arange(n)
    for count in range(k, 1, -1):
        cost = _joining_cost(groups.at(np.s_[:-1]), groups.at(np.s_[1:]))
        going = np.flatnonzero(cost.min(axis=0) < np.inf)
        if not len(going):
            break
        best, rows = cost[:, going].argmin(axis=0), rows[going]
        joined = groups.at((best, going)).join(groups.at((best + 1, going)))
        places = np.arange(count - 1)[:, None]
        groups = groups.at((places + (places > best), going))
        for field, value in zip(groups, joined, strict=True):
            field[best, np.arange(len(going))] = value
        labels[:, rows] -= labels[:, rows] > best
    return labels


def _join_any(groups: _Groups) -> Ints:
    """Labels for several targets, where any pair can join. `groups` is `(k, n)`."""
    k, n = groups.weight.shape
    places, rows = np.arange(k)[:, None], np.arange(n)
    owner = np.repeat(places, n, axis=1)
    cost, (a, b) = np.full((k, k, n), np.inf), np.triu_indices(k, 1)
    cost[a, b] = cost[b, a] = _joining_cost(groups.at(a), groups.at(b))
    while len(rows := rows[cost[..., rows].min(axis=(0, 1)) < np.inf]):
        a, b = np.divmod(cost[..., rows].reshape(k * k, -1).argmin(axis=0), k)
        joined = groups.at((a, rows)).join(groups.at((b, rows)))
        for field, value in zip(groups, joined, strict=True):
            field[a, rows] = value
        owner[:, rows] = np.where(owner[:, rows] == b, a, owner[:, rows])
        other, at = np.nonzero((owner[:, rows] == places) & (places != a))
        cost[b, :, rows] = cost[:, b, rows] = np.inf
        fresh = _joining_cost(joined.at(at), groups.at((other, rows[at])))
        cost[a[at], other, rows[at]] = cost[other, a[at], rows[at]] = fresh
    first_mean = np.where(owner == places, groups.mean[..., 0], np.inf)
    return np.take_along_axis(first_mean.argsort(axis=0).argsort(axis=0), owner, axis=0)
