"""Tracks as groups of components, and as the points of a support."""

import dataclasses

import numpy as np

from kdensity.arrays import LEAST_LOG, NUMPY, Array, Bools, Floats, Ints, normalised
from kdensity.distribution import Mixture
from kdensity.distribution.batch import Batch
from kdensity.distribution.mixture import as_batch, as_mixture
from kdensity.experts import Experts, Sample
from kdensity.experts.experts import SEARCH_ROWS, SEARCH_TARGETS
from kdensity.experts.sample import HEAVY_BOUND, LEAST_ROWS, bounds, points
from kdensity.families import NORMAL
from kdensity.families.components import LEAST_MASS, prune_log_weights
from kdensity.families.lognormal import LOGNORMAL
from kdensity.families.moments import grouped_moments, mixture_moments

# The size of a log scale and of a weight in a fingerprint, beside a location.
_MINOR = 0.3
# Two sets of tracks are the same if they agree on this share of the probability.
_SAME = 0.97


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """A prediction's parameters, as features of the inputs that it came from.

    Attributes:
        steady: The components that never jump, as the cover for outliers does.
        unit: The spread of each target.
        scale_factor: The factor on the log scales. Where centres are fixed, they take
            their place.
    """

    steady: Ints
    unit: Floats
    scale_factor: float

    @classmethod
    def fit(cls, batch: Batch) -> Fingerprint:
        """An estimator's own experts tell all that is needed."""
        jumps = _cover(batch).any(axis=0)
        steady = np.flatnonzero(~jumps | jumps.all())
        loc = batch.loc.reshape(-1, batch.dim).T
        scale = batch.scale.reshape(-1, batch.dim).T
        weights = batch.weights.ravel() / len(batch)
        unit = np.sqrt(mixture_moments(weights, loc, scale**2, NUMPY)[1])
        scale_factor = _MINOR
        if not np.ptp(batch.loc, axis=0).any():
            scale_factor = 1 / max(np.log(batch.scale).std(axis=0).mean(), 1e-4)
        own = batch.experts if batch.members and batch.tracks else steady
        return cls(own, unit, scale_factor)

    def __call__(self, batch: Batch) -> Floats:
        """Shape `(n, values)`.

        Weights are squared, so that pruning hardly makes them jump.
        """
        steady = batch.select(self.steady)
        fields = (
            (steady.loc / self.unit)[..., :SEARCH_TARGETS],
            self.scale_factor * np.log(steady.scale[..., :SEARCH_TARGETS]),
            _MINOR * steady.weights[..., None] ** 2,
        )
        return by_row(np.concatenate(fields, axis=-1))


@dataclasses.dataclass(frozen=True)
class Grouped:
    """Curves are groups of a prediction's components, or of `experts` fitted on it.

    Attributes:
        tracks: That of each of those, and then of each of the `points`.
        own: Which components, if there are no experts.
    """

    tracks: Ints
    points: Floats
    own: Array = None
    experts: Experts | None = None
    fingerprint: Fingerprint | None = None

    @classmethod
    def fit(cls, dist: Mixture, y: Array, count: int | None) -> Grouped:
        """For a prediction with one batch axis, and targets `(n, d)` or None."""
        heavy = heavy_points(dist)[: count and count - 1]
        curves = count and count - len(heavy)
        own = as_batch(dist).experts
        if y is None and len(own):
            tracks = np.array(as_batch(dist).tracks)[own]
            _, labels = np.unique(tracks, return_inverse=True)
            if curves in (None, labels.max() + 1):
                return cls(labels, heavy, own)._numbered(dist)
        is_drawn = y is None
        dist, y = _drawn(dist) if is_drawn else (dist, y)
        fingerprint = Fingerprint.fit(as_batch(dist))
        sample = Sample.of(dist, y, np.ones(len(y)), fingerprint(as_batch(dist)), None)
        if len(sample.y) < LEAST_ROWS and not is_drawn:
            return cls.fit(dist, None, count)
        if len(sample.y) < LEAST_ROWS:  # nearly all the mass is on points
            return cls(np.zeros(dist.k, int), heavy, np.arange(dist.k))._numbered(dist)
        experts = Experts.search(sample, curves)
        tracks = np.array(experts.tracks)
        fitted = cls(tracks, heavy, None, experts, fingerprint)._numbered(dist)
        return fitted._as_own_components(dist[sample.rows], y[sample.rows])

    @property
    def count(self) -> int:
        """The number of tracks."""
        return int(self.tracks.max()) + 1

    def _numbered(self, dist: Mixture) -> Grouped:
        """With a track for each point too, and all numbered by their mean height."""
        tracks = np.r_[self.tracks, self.count + np.arange(len(self.points))]
        weight, mean, _ = dataclasses.replace(self, tracks=tracks).moments(dist)
        heights = (normalised(weight, axis=0) * mean[..., 0]).sum(axis=0)
        return dataclasses.replace(self, tracks=heights.argsort().argsort()[tracks])

    def _as_own_components(self, dist: Mixture, y: Floats) -> Grouped:
        """The same tracks, if each of the prediction's components keeps to one of them.

        They then agree with the density exactly.
        """
        fitted = self.probabilities(dist, y)
        curves = len(self.tracks) - len(self.points)
        overlap = dist.responsibilities(y).T @ fitted
        tracks = np.r_[overlap.argmax(axis=1), self.tracks[curves:]]
        own = Grouped(tracks, self.points, np.arange(dist.k))
        # A bound cuts a component short.
        if len(set(tracks)) < self.count or len(points(dist)):
            return self
        common = np.minimum(own.probabilities(dist, y), fitted).sum(axis=0)
        return own if (common > _SAME * fitted.sum(axis=0)).all() else self

    def probabilities(self, dist: Mixture, y: Floats) -> Floats:
        """Of each track, shape `(n, tracks)`, once `y` of shape `(n, d)` is seen."""
        curves = self._curves(dist)
        on_points = y[:, :1] == self.points
        batch = as_batch(curves)
        if batch.family.is_logarithmic:  # a count of zero lies below every curve
            lowest = np.exp(batch.loc.min(axis=1).clip(LEAST_LOG, -LEAST_LOG))
            y = np.where(y > 0, y, lowest / 4)
        shares = curves.responsibilities(y) * ~on_points.any(axis=1, keepdims=True)
        return np.c_[shares, on_points] @ np.eye(self.count)[self.tracks]

    def moments(self, dist: Mixture) -> tuple[Floats, Floats, Floats]:
        """Each track's weight `(n, tracks)`, mean and deviation `(n, tracks, d)`."""
        curves = self._curves(dist)
        held = _masses(dist, self.points)
        off_points = (1 - held.sum(axis=1, keepdims=True)).clip(0)
        weights = np.c_[curves.weights * off_points, held]
        means, variances = np.zeros((2, len(dist), dist.dim, len(self.tracks)))
        means[..., curves.k :] = self.points
        batch = as_batch(curves)
        for rows, live, components in batch.blocks():
            own_means, own_variances = batch.kind.component_moments(components)
            means[rows[:, None], :, live] = own_means.mT
            variances[rows[:, None], :, live] = own_variances.mT
        weight, mean, std = grouped_moments(
            self.tracks,
            self.count,
            weights,
            means,
            variances,
        )
        with np.errstate(divide="ignore"):
            log_weight = prune_log_weights(np.log(weight), LEAST_MASS, NUMPY)
        return np.exp(log_weight), mean, std

    def _curves(self, dist: Mixture) -> Mixture:
        batch = as_batch(dist)
        if self.experts and self.fingerprint:
            family = LOGNORMAL if batch.family.is_logarithmic else NORMAL
            parts = self.experts.predict(self.fingerprint(batch))
            batch = Batch.join([parts.replace(family=family)], len(batch))
        else:
            weights = batch.weights * ~_cover(batch)
            weights[:, batch.experts] += 1e-250  # in case all of them were pruned
            batch = batch.replace(weights=weights, support=None, atoms=None)
            batch = batch.select(self.own)
        return as_mixture(batch)


def by_row(values: Floats) -> Floats:
    """Shape `(n, k, j)` as `(n, k·j)`, also for no rows."""
    return values.reshape(len(values), values.shape[1] * values.shape[2])


def heavy_points(dist: Mixture) -> Floats:
    """The atoms and bounds that are tracks, from the heaviest."""
    batch = as_batch(dist)
    candidates = points(dist)
    masses = _masses(dist, candidates).mean(axis=0)
    is_heavy = masses >= HEAVY_BOUND
    if batch.tracks:
        is_heavy = np.isin(candidates, batch.track_points)
    is_bound = np.isin(candidates, bounds(dist))
    is_track = np.where(is_bound, is_heavy, masses >= LEAST_MASS)
    return candidates[is_track][np.argsort(-masses[is_track])]


def _masses(dist: Mixture, values: Floats) -> Floats:
    masses = [dist.mass(value) for value in values]
    return np.reshape(masses, (len(values), len(dist))).T


def _cover(batch: Batch) -> Bools:
    """Which components only cover outliers, shape `(n, k)`."""
    return np.zeros(batch.weights.shape, bool) if batch.cover is None else batch.cover


def _drawn(dist: Mixture) -> tuple[Mixture, Floats]:
    """Enough rows, and targets drawn for them; NaN past the end of follow-up."""
    rows = max(len(dist), 2 * SEARCH_ROWS)
    dist = dist[np.arange(rows) % len(dist)]
    y = dist.sample(seed=2**31)[0].reshape(len(dist), dist.dim)
    y[y > as_batch(dist).last_seen] = np.nan
    return dist, y
