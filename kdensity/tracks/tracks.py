"""The public face of tracks."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kdensity.arrays import Floats, Ints
from kdensity.checks import as_count
from kdensity.distribution import Mixture, frames
from kdensity.distribution.mixture import as_batch, as_mixture, possible_targets
from kdensity.experts.experts import MOST_EXPERTS
from kdensity.experts.sample import MOST_ROWS
from kdensity.tables.frames import TableLike
from kdensity.tracks import drivers, format_2
from kdensity.tracks.grouped import Grouped

if TYPE_CHECKING:
    from keras import Model
    from sklearn.base import BaseEstimator


class TracksError(ValueError, AttributeError):
    """An estimator has no tracks. `hasattr(estimator, "tracks_")` is then False."""


class Tracks:
    """Finds the subpopulations behind a prediction, and gives each one label.

    `Mixture.assign_branch` gives a rank at one input, which swaps where curves cross
    and shifts where one begins. A track is a smooth curve with a spread and a weight,
    and keeps its label. Once fitted, tracks take any later prediction of the same
    model, and they pickle.

    Args:
        n_tracks: How many to find, up to 12. By default the evidence decides.

    Attributes:
        n_tracks: How many there are, once fitted. They are numbered by their mean
            height.

    Example:
        >>> x, y = kd.datasets.cross(400)
        >>> tracks = kd.Tracks().fit(kd.Mixture(*kd.datasets.cross.parameters(x)), y)
        >>> ends = kd.Mixture(*kd.datasets.cross.parameters([-0.9, 0.9]))
        >>> labels = tracks.assign(ends, [-0.9, 0.9])  # both lie on the rising line
        >>> tracks.n_tracks, bool(labels[0] == labels[1])
        (2, True)
    """

    _model: Grouped | format_2.Traced

    def __init__(self, n_tracks: int | None = None) -> None:
        self._wanted = self.n_tracks = as_track_count(n_tracks)

    def fit(self, dist: Mixture, y: ArrayLike | None = None) -> Self:
        """Fit the tracks to a model's predictions, and to what was observed.

        Args:
            dist: The prediction for the training rows. Up to 6,000 of them are used.
            y: Their targets, `(n,)` or `(n, d)`. Without them, as for censored ones,
                the tracks come from the prediction alone, and miss any group that it
                blurs.

        Raises:
            ValueError: If the rows are too few or too alike for `n_tracks`.

        Example:
            >>> x, y = kd.datasets.steps(400)
            >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
            >>> kd.Tracks().fit(dist, y).n_tracks
            4
        """
        flat = _flat(dist)
        if not len(flat):
            raise ValueError(
                "dist has no rows. Pass the predictions for the training inputs."
            )
        rows = np.random.default_rng(0).permutation(len(flat))[:MOST_ROWS]
        targets = None if y is None else possible_targets(dist, y)[rows]
        model = Grouped.fit(flat[rows], targets, self._wanted)
        if self._wanted not in (None, model.count):
            raise ValueError(
                f"These rows are too few or too alike for n_tracks={self._wanted}; "
                f"they hold {model.count}. Ask for fewer, or leave n_tracks out."
            )
        self._model = model
        self.n_tracks = model.count
        self._kind = dist.k, dist.dim, dist.family
        return self

    def probabilities(self, dist: Mixture, y: ArrayLike | None = None) -> Floats:
        """The probability that each row belongs to each track.

        Args:
            dist: A prediction of the model that the tracks were fitted for.
            y: The observed targets. Without them, it is the probability before seeing
                y.

        Returns:
            Shape `(n, n_tracks)`; each row sums to 1.

        Example:
            >>> x, y = kd.datasets.steps(400)
            >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
            >>> kd.Tracks().fit(dist, y).probabilities(dist[[x.argmax()]]).round(2)
            array([[0.25, 0.25, 0.25, 0.25]])
        """
        flat = self._checked(dist)
        model = self._model
        if y is None:
            found = model.moments(flat)[0]
        else:
            found = model.probabilities(flat, possible_targets(dist, y))
        return found.reshape(*dist.batch_shape, self._model.count)

    def assign(self, dist: Mixture, y: ArrayLike) -> Ints:
        """The track that each observation most likely belongs to.

        Args:
            dist: A prediction of the model that the tracks were fitted for.
            y: The observed targets, `(n,)` or `(n, d)`.

        Returns:
            Shape `(n,)`, from 0 to `n_tracks` - 1.

        Example:
            >>> x, y = kd.datasets.steps(400)
            >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
            >>> kd.Tracks().fit(dist, y).assign(dist[[x.argmax()] * 2], [0.3, 3.3])
            array([0, 3])
        """
        return self.probabilities(dist, y).argmax(axis=-1)

    def to_frame(self, dist: Mixture) -> pd.DataFrame:
        """A line for each track that is present in a row.

        Its columns are `row`, `track`, `weight`, `mean` and `std`.

        Args:
            dist: A prediction of the model that the tracks were fitted for.

        Example:
            >>> x, y = kd.datasets.steps(400)
            >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
            >>> kd.Tracks().fit(dist, y).to_frame(dist[[x.argmin()]]).round(2)
               row  track  weight  mean  std
            0    0      0     1.0  -0.3  0.1
        """
        weight, mean, std = self._moments(dist)
        columns = {"weight": weight, "mean": mean, "std": std}
        return frames.lines_where(weight > 0, "track", columns, dist.target_names)

    def drivers(self, model: "Model | BaseEstimator", X: TableLike) -> pd.DataFrame:
        """What drives the split: how far shuffling each feature moves the tracks.

        Args:
            model: The Keras model or the estimator that the tracks were fitted for.
            X: Its inputs, of shape `(n, features)`. Up to 500 rows are used.

        Returns:
            A line for each feature, by falling `probability`: the mean share of a row's
            probability that moves to other tracks. `location` is the mean distance
            that a track moves, in the target's units.

        Example:
            >>> X, y = kd.datasets.two_branches(500)
            >>> model = kd.MixtureDensityRegressor(max_steps=300, random_state=0)
            >>> model = model.fit(X, y)
            >>> list(model.tracks_.drivers(model, X))
            ['probability', 'location']
        """
        return drivers.drivers(lambda dist: self._moments(dist)[:2], model, X)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_prints" in state:
            state = format_2.migrate(state)
        vars(self).update(state)

    def _moments(self, dist: Mixture) -> tuple[Floats, Floats, Floats]:
        flat = self._checked(dist)
        return self._model.moments(flat)

    def _checked(self, dist: Mixture) -> Mixture:
        if not hasattr(self, "_model"):
            raise ValueError(
                "These Tracks are not fitted. Call kd.Tracks().fit(dist, y) first."
            )
        flat = _flat(dist)
        if (dist.k, dist.dim, dist.family) != self._kind:
            k, dim, family = self._kind
            raise ValueError(
                f"These Tracks were fitted for k={k}, {dim} target(s) and "
                f"family={family!r}, but got {dist!r}. Pass a prediction of the same "
                "model, or fit them again."
            )
        return flat


def as_track_count(value: Any) -> int | None:
    """A checked `n_tracks`."""
    return None if value is None else as_count(value, "n_tracks", most=MOST_EXPERTS)


def _flat(dist: Mixture) -> Mixture:
    if not isinstance(dist, Mixture):
        raise ValueError(
            f"Tracks take a Mixture, but got {type(dist).__name__}. Use "
            "predict_distribution."
        )
    return dist if len(dist.batch_shape) == 1 else as_mixture(as_batch(dist))
