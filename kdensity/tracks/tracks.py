"""The public face of tracks."""

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import spatial, special

from kdensity.core.arrays import Floats, Ints
from kdensity.distribution import Mixture, frames
from kdensity.distribution.solvers.branches import BranchTable
from kdensity.tables.frames import TableLike
from kdensity.tracks import drivers
from kdensity.tracks.crossings import Crossing, signed_gap
from kdensity.tracks.fingerprints import Fingerprints
from kdensity.tracks.linking import SETTINGS, link, nearest_branches

if TYPE_CHECKING:
    from keras import Model
    from sklearn.base import BaseEstimator

_LANDMARKS = 1000  # rows that the tracks are learned from, at a cost of their square
_RUN = 10_000  # rows at a time
_MOST_UNFOLLOWED = 0.1  # of the probability


class TracksError(ValueError, AttributeError):
    """A model's branches cannot be followed. `hasattr(estimator, "tracks_")` is then False."""


class _Placed(NamedTuple):
    """Some rows' branches, shared out among the tracks.

    Attributes:
        shares: Shape `(n, branches, tracks)`.
        offsets: Where tracks cross inside one branch, each one's distance from its mean:
            shape `(n, tracks, d)`.
    """

    table: BranchTable
    shares: Floats
    offsets: Floats


class Tracks:
    """Follows each branch across inputs, so that one label stands for one subpopulation.

    `Mixture.assign_branch` gives a rank at one input, which swaps where curves cross and
    shifts where one begins. A track keeps its label. Once fitted, tracks take any later
    prediction of the same model, and they pickle.

    Attributes:
        n_tracks: How many there are. They are numbered by their mean height.

    Example:
        >>> shape, x = kd.datasets.cross, np.linspace(-1, 1, 200)
        >>> tracks = kd.Tracks().fit(kd.Mixture(*shape.parameters(x)))
        >>> ends = kd.Mixture(*shape.parameters([-0.9, 0.9]))
        >>> labels = tracks.assign(ends, [-0.9, 0.9])  # both lie on the rising line
        >>> tracks.n_tracks, bool(labels[0] == labels[1])
        (2, True)
    """

    n_tracks: int

    def fit(self, dist: Mixture) -> Self:
        """Learn the tracks from a model's predictions.

        Args:
            dist: At many inputs that cover the data, such as the training rows. Up to
                1,000 of them are used.

        Raises:
            ValueError: If the branches cannot be followed, as a kernel head's cannot.

        Example:
            >>> x = np.linspace(-1, 1, 200)
            >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
            >>> kd.Tracks().fit(dist).n_tracks
            4
        """
        dist = _flat(dist)
        if not len(dist):
            raise ValueError("dist has no rows. Pass the predictions for the training inputs.")
        dist = dist[np.sort(np.random.default_rng(0).permutation(len(dist))[:_LANDMARKS])]
        table, prints = dist._branching.table, Fingerprints(dist)
        if not np.isfinite(table.mean).all():
            raise TracksError("Some branches have no mean, so they cannot be followed.")
        if prints.has_fixed_centres and _moves(table):
            raise TracksError(
                "These components have fixed centres, as a kernel head's do, so they cannot be "
                "followed across inputs. Use a MixtureHead, or method='mdn' or 'cec'; or use "
                "assign_branch for the rank at each input."
            )
        if dist._batch.members:
            sure = dist._branching.agreement() >= SETTINGS.least_agreement
            sure |= table.weight == table.weight.max(axis=1, keepdims=True)
            table = table._replace(
                weight=table.weight * sure, point=np.where(sure, table.point, -1)
            )
        places, features = prints(dist)
        chains = np.where(table.point >= 0, -2 - table.point, link(places, table))
        lost = table.weight[chains == -1].sum() / len(dist)
        if lost > _MOST_UNFOLLOWED:
            raise TracksError(
                f"The branches that hold {lost:.0%} of the probability cannot be followed from "
                "one input to the next. Fit on more rows, or train the model with KeepBest."
            )
        kept = np.unique(chains[chains != -1])
        heights = [
            np.average(table.mean[chains == c, 0], weights=table.weight[chains == c]) for c in kept
        ]
        numbers = np.argsort(np.argsort(heights))
        self._labels = np.where(chains == -1, -1, numbers[kept.searchsorted(chains)])
        self._points = {-2 - int(c): int(t) for c, t in zip(kept, numbers, strict=True) if c < 0}
        self._table = table._replace(weight=np.where(chains == -1, 0, table.weight))
        self._prints, self._places, self.n_tracks = prints, places, len(kept)
        self._crossings: list[Crossing] = []
        self._find_crossings(dist, features)
        return self

    def _find_crossings(self, dist: Mixture, features: Floats) -> None:
        curves = [track for track in range(self.n_tracks) if track not in self._points.values()]
        weight, mean, _ = _track_moments(self._place(dist))
        for first, second in itertools.combinations(curves, 2):
            seen = weight[:, [first, second]] > 0
            rows, merged = seen[:, 0] | seen[:, 1], ~(seen[:, 0] & seen[:, 1])
            if merged.all():
                continue
            gaps = np.where(merged[:, None], 0, mean[:, first] - mean[:, second])
            direction = np.linalg.svd(gaps, full_matrices=False)[2][0]
            gap = gaps @ direction
            if (coefficients := signed_gap(features[rows], gap[rows], merged[rows])) is not None:
                reach = 2 * np.quantile(np.abs(gap[~merged]), 0.02)
                self._crossings.append(Crossing(first, second, direction, coefficients, reach))
                weight, mean, _ = _track_moments(self._place(dist))

    def probabilities(self, dist: Mixture, y: ArrayLike | None = None) -> Floats:
        """The probability that each row belongs to each track.

        Args:
            dist: A prediction of the model that the tracks were fitted for.
            y: The observed targets. Without them, it is the probability before seeing y.

        Returns:
            Shape `(n, n_tracks)`; each row sums to 1.

        Example:
            >>> x = np.linspace(-1, 1, 200)
            >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
            >>> kd.Tracks().fit(dist).probabilities(dist[-1:]).round(2)
            array([[0.25, 0.25, 0.25, 0.25]])
        """
        flat = _flat(dist)
        placed = self._place(flat)
        shares, weights = placed.shares, placed.table.weight
        if y is not None:
            values, shape = dist._read_y(y)
            if shape != dist.batch_shape:
                raise ValueError(
                    f"y needs one value for each row, {dist.batch_shape}, not {shape}."
                )
            weights, table = flat.branch_probabilities(values[0]), placed.table
            errors = (values[0][:, None] - table.mean) / np.maximum(table.std, 1e-100) ** 2
            lean = np.einsum("nbd,ntd->nbt", errors, placed.offsets)
            shares = special.softmax(np.where(shares > 0, lean, -1e300), axis=-1)
        found = np.einsum("nb,nbt->nt", weights, shares)
        found /= found.sum(axis=1, keepdims=True)
        return found.reshape(*dist.batch_shape, self.n_tracks)

    def assign(self, dist: Mixture, y: ArrayLike) -> Ints:
        """The track that each observation most likely belongs to.

        Args:
            dist: A prediction of the model that the tracks were fitted for.
            y: The observed targets, `(n,)` or `(n, d)`.

        Returns:
            Shape `(n,)`, from 0 to `n_tracks` - 1.

        Example:
            >>> x = np.linspace(-1, 1, 200)
            >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
            >>> kd.Tracks().fit(dist).assign(dist[-2:], [0.3, 3.3])
            array([0, 3])
        """
        return self.probabilities(dist, y).argmax(axis=-1)

    def to_frame(self, dist: Mixture) -> pd.DataFrame:
        """A line for each track that is present in a row: `row`, `track`, `weight`, `mean`, `std`.

        Args:
            dist: A prediction of the model that the tracks were fitted for.

        Example:
            >>> x = np.linspace(-1, 1, 200)
            >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
            >>> kd.Tracks().fit(dist).to_frame(dist[:1])
               row  track  weight  mean  std
            0    0      0     1.0  -0.3  0.1
        """
        weight, mean, std = _track_moments(self._place(_flat(dist)))
        rows, track = at = np.nonzero(weight)
        return frames.tidy(
            {"row": rows, "track": track, "weight": weight[at], "mean": mean[at], "std": std[at]}
        )

    def drivers(self, model: "Model | BaseEstimator", X: TableLike) -> pd.DataFrame:
        """What drives the split: how much each feature moves the tracks, found by shuffling it.

        Args:
            model: The Keras model or the estimator that the tracks were fitted for.
            X: Its inputs, of shape `(n, features)`. Up to 500 rows are used.

        Returns:
            A line for each feature, by falling `probability`: the mean share of a row's
            probability that moves to other tracks. `location` is the mean distance
            that a track moves, in the target's units.

        Example:
            >>> X, y = kd.datasets.two_branches(500)
            >>> model = kd.MixtureDensityRegressor(max_steps=300, random_state=0).fit(X, y)
            >>> list(model.tracks_.drivers(model, X))
            ['probability', 'location']
        """
        return drivers.drivers(lambda dist: _track_moments(self._place(dist))[:2], model, X)

    def _place(self, dist: Mixture) -> _Placed:
        if not hasattr(self, "n_tracks"):
            raise ValueError("These Tracks are not fitted. Call kd.Tracks().fit(dist) first.")
        (places, features), table = self._prints(dist), dist._branching.table
        runs = np.array_split(np.arange(len(dist)), len(dist) // _RUN + 1)
        labels = np.concatenate([self._label(places[run], table.take(run)) for run in runs])
        shares = (labels[..., None] == np.arange(self.n_tracks)).astype(float)
        offsets = np.zeros((len(dist), self.n_tracks, dist.dim))
        for first, second, direction, coefficients, reach in self._crossings:
            pair, gap = [first, second], features @ coefficients
            weight, mean, _ = _track_moments(_Placed(table, shares, offsets))
            seen = weight[:, pair] > 0
            swapped = seen.all(axis=1) & ((mean[:, first] - mean[:, second]) @ direction * gap < 0)
            as_one = (seen.sum(axis=1) == 1) & (np.abs(gap) < reach)
            both = np.where(swapped[:, None, None], shares[..., pair[::-1]], shares[..., pair])
            shares[..., pair] = np.where(as_one[:, None, None], both.mean(-1, keepdims=True), both)
            offsets[:, pair] += (as_one * gap)[:, None, None] * np.outer([0.5, -0.5], direction)
        return _Placed(table, shares, offsets)

    def _label(self, places: Floats, table: BranchTable) -> Ints:
        """Each branch's track, from the nearest landmark that has at least as many branches."""
        ours, theirs = table.is_curve.sum(axis=1), self._table.is_curve.sum(axis=1)
        ours, landmark = np.minimum(ours, theirs.max()), np.zeros(len(places), np.intp)
        for count in np.unique(ours):
            rich, rows = np.flatnonzero(theirs >= count), ours == count
            landmark[rows] = rich[spatial.KDTree(self._places[rich]).query(places[rows])[1]]
        known = self._table.take(landmark)
        found = nearest_branches(table, known)
        # A branch that nothing continues, such as an atom not seen in `fit`, joins the nearest.
        gaps = np.abs(table.mean[:, :, None, 0] - known.mean[:, None, :, 0])
        found = np.where(
            found >= 0, found, np.where(known.weight[:, None] > 0, gaps, np.inf).argmin(axis=-1)
        )
        labels = np.take_along_axis(self._labels[landmark], found, axis=1).clip(0)
        for point, track in self._points.items():
            labels[table.point == point] = track
        return labels


def _flat(dist: Mixture) -> Mixture:
    if not isinstance(dist, Mixture):
        raise ValueError(
            f"Tracks take a Mixture, but got {type(dist).__name__}. Use predict_distribution."
        )
    return (
        dist
        if len(dist.batch_shape) == 1
        else Mixture._of(dist._batch, (math.prod(dist.batch_shape),))
    )


def _moves(table: BranchTable) -> bool:
    """Whether there are several branches, and the lowest does not keep to one place."""
    return (
        table.weight.shape[1] > 1
        and len(np.unique(table.mean[:, 0, 0].round(9))) > table.weight.shape[1]
    )


def _track_moments(placed: _Placed) -> tuple[Floats, Floats, Floats]:
    """Each track's weight `(n, t)`, and its mean and deviation `(n, t, d)`."""
    table, parts = placed.table, placed.table.weight[..., None] * placed.shares
    weight = parts.sum(axis=1)
    parts = (parts / np.maximum(weight, 1e-300)[:, None])[..., None]
    mean = (parts * table.mean[:, :, None]).sum(axis=1)
    squares = table.std[:, :, None] ** 2 + (table.mean[:, :, None] - mean[:, None]) ** 2
    return (
        weight,
        mean + placed.offsets,
        np.sqrt((parts * np.where(parts > 0, squares, 0)).sum(axis=1)),
    )
