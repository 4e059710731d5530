"""The rows that experts learn from."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from kdensity.arrays import NUMPY, TINY, Array, Floats, Ints
from kdensity.distribution import Mixture
from kdensity.distribution.mixture import as_batch
from kdensity.support.inference import heap_spacing

LEAST_ROWS, MOST_ROWS = 10, 6000  # more would cost time and change little
HEAVY_BOUND = 0.02  # a bound with less of the probability only cuts a curve's tail
_BLUR = 12**-0.5  # the deviation of a rounding error, in steps


class Sample(NamedTuple):
    """Distinct rows in random order, whose targets are known and on no point.

    Attributes:
        values: What a network makes of each row, shape `(n, m)`.
        inputs: Its inputs, shape `(n, features)`, if they are at hand.
        y: Latent values, shape `(n, d)`, as is `blur`: the deviation of their rounding.
        guesses: The branch and the component that the network puts each row in, shape
            `(n, 2)`.
        rows: Where each came from.
    """

    values: Floats
    inputs: Array
    y: Floats
    blur: Floats
    weights: Floats
    guesses: Ints
    rows: Ints

    @classmethod
    def of(
        cls,
        dist: Mixture,
        y: Floats,
        weights: Floats,
        values: Floats,
        inputs: Array,
    ) -> Sample:
        """From the network's prediction for n rows, and their targets `(n, d)`."""
        is_known = (weights > 0) & np.isfinite(y).all(axis=1)
        usable = is_known & ~np.isin(y[:, 0], points(dist))
        rows = np.random.default_rng(0).permutation(np.flatnonzero(usable))[:MOST_ROWS]
        y = y[rows]
        family = as_batch(dist).family
        guesses = np.c_[dist[rows].assign_branch(y), dist[rows].assign(y)]
        steps = np.stack([_resolution(column) for column in y.T], axis=1)
        # A count of zero has no log.
        y = np.where(y > family.lower_bound, y, steps / 4 + TINY)
        latent = family.to_latent(np.maximum(y, steps / 2), NUMPY)
        stretch = np.exp(family.log_jacobian(latent))
        sample = cls(
            values[rows].astype(float),
            None if inputs is None else inputs[rows].astype(float),
            family.to_latent(y, NUMPY),
            _BLUR * steps / np.maximum(stretch, TINY),
            weights[rows],
            guesses,
            rows,
        )
        return sample._without_copies() if len(rows) else sample

    def _without_copies(self) -> Sample:
        """Equal rows become one.

        A table that was repeated as a whole holds no more evidence.
        """
        keys = np.c_[self.values.round(5), self.y]
        _, firsts, places, copies = np.unique(keys, True, True, True, axis=0)
        # The harmonic mean is about 1 if some rows are rare, as among counts.
        repeats = np.round(1 / np.mean(1 / copies))
        weights = np.bincount(places.ravel(), self.weights) / repeats
        return self.take(firsts)._replace(weights=weights).take(firsts.argsort())

    def take(self, rows: Array) -> Sample:
        """Some of the rows."""
        return Sample._make(None if each is None else each[rows] for each in self)


def bounds(dist: Mixture) -> Floats:
    """Those of the `points` that are no atoms."""
    return np.setdiff1d(points(dist), as_batch(dist).kind.support.atoms)


def points(dist: Mixture) -> Floats:
    """The values of one target that no curve explains.

    On a grid, a bound is one more value.
    """
    kind = as_batch(dist).kind
    if kind.step.any():
        return np.intersect1d(kind.points, kind.support.atoms)
    return kind.points


def _resolution(y: Floats) -> Floats:
    """Each value's gap to its neighbours, or the unit that some were rounded to."""
    values, places = np.unique(y, return_inverse=True)
    if len(values) < 2:
        return np.zeros(len(y))
    gaps = np.pad(ndimage.median_filter(np.diff(values), 3, mode="mirror"), 1, "edge")
    nearer_gap = np.minimum(gaps[1:], gaps[:-1])
    return np.maximum(nearer_gap[places], heap_spacing(y))
