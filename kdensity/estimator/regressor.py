"""The scikit-learn estimator."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from kdensity.core.arrays import NUMPY, Floats
from kdensity.core.centers import make_centers
from kdensity.core.checks import (
    as_choice,
    as_count,
    as_floats,
    as_widths,
    refuse_rows,
    require_memory,
)
from kdensity.core.components import Components
from kdensity.core.limits import LIMITS
from kdensity.core.targets import read_targets, read_weights
from kdensity.distribution import Mixture, Region
from kdensity.distribution.batch import Batch
from kdensity.estimator import conformal
from kdensity.estimator.ensemble import Ensemble
from kdensity.estimator.network import Architecture
from kdensity.estimator.ramps import design_ramps, pad_features, ramp_weights, shared_size
from kdensity.estimator.table import Table
from kdensity.estimator.training.batches import DESIGNS, Rows
from kdensity.estimator.training.loop import default_members, default_steps, train
from kdensity.estimator.units import Units
from kdensity.families import get_family

# A member needs few components, since all are pooled; fixed centres must cover the range.
_DEFAULT_K = {"mdn": 5, "cec": 5, "kmn": 40}


class MixtureDensityRegressor(RegressorMixin, BaseEstimator):
    """Predicts the whole distribution of a table's target, with no network to design.

    It takes a table as it comes: raw units, strings, categories, booleans,
    dates and missing values. It trains a small ensemble of mixture networks,
    each stopped and calibrated on its own held-out rows, and pools their
    components into one `Mixture`.

    Args:
        method: `"mdn"`, `"cec"` or `"kmn"`.
        k: Components in each member. By default 5, or 40 centres for `"kmn"`.
        family: As for `MixtureHead`.
        covariance: As for `MixtureHead`.
        n_members: An even number: half suit precise data, and half noisy data.
            By default 6, or 12 below 500 rows.
        hidden_units: The width of each hidden layer.
        max_steps: The most optimiser steps. By default it grows with the rows.
        random_state: An integer or a NumPy generator. Global seeds are left alone.
        verbose: Whether a fit shows a progress bar once it has run for 15 seconds.

    Example:
        >>> x, y = kd.datasets.two_branches(500)
        >>> model = kd.MixtureDensityRegressor(max_steps=300, random_state=0).fit(x, y)
        >>> model.predict_distribution([[0.0]]).n_branches
        array([2])
    """

    def __init__(
        self,
        method: str = "mdn",
        k: int | None = None,
        random_state: Any = None,
        *,
        family: str = "normal",
        covariance: str = "diag",
        n_members: int | None = None,
        hidden_units: Sequence[int] = (96, 96),
        max_steps: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.method = method
        self.k = k
        self.random_state = random_state
        self.family = family
        self.covariance = covariance
        self.n_members = n_members
        self.hidden_units = hidden_units
        self.max_steps = max_steps
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on a DataFrame or array `X`, and `y` of shape `(n,)` or `(n, d)`."""
        frame = _as_frame(X)
        validate_data(BaseEstimator(), frame, skip_check_array=True)  # fail before training
        targets, weights = self._read_y(y, len(frame), sample_weight)
        counted = weights > 0
        if counted.sum() < 2:
            raise ValueError("fit needs at least 2 rows of non-zero weight, but got 1 sample.")
        frame = frame if counted.all() else frame[counted]
        table, units = Table(frame), Units.fit(self.family, targets[counted])
        weights = weights[counted] / weights[counted].mean()
        ensemble = self._train(
            Rows(table.encode(frame), units.standardise(targets[counted]), weights), units
        )
        # Nothing is stored until here, so a fit that fails leaves the last one whole.
        validate_data(self, frame, skip_check_array=True)
        self.table_, self.units_, self.ensemble_ = table, units, ensemble
        self.calibration_: tuple[np.ndarray, Floats] | None = None
        self.format_version_ = 1
        self._column_target = np.asarray(y).ndim == 2
        return self

    def predict(self, X: Any) -> Floats:
        """The mean, shaped like the training `y`. It can fall between branches."""
        means = np.concatenate([part.mean(NUMPY) for part in self._components(self._encode(X))])
        return means if self._column_target else means[:, 0]

    def predict_distribution(self, X: Any) -> Mixture:
        """The whole distribution for each row: every member's components, pooled."""
        return self._mixture(self._encode(X))

    def conformalize(self, X: Any, y: Any) -> Self:
        """Calibrate `predict_interval` and `predict_region` on rows that `fit` has not seen.

        They then cover at least `level` of new targets, on average over rows
        and calibration sets, however wrong the model is.
        """
        x = self._encode(X)
        targets, _ = self._read_y(y, len(x), None)
        if targets.shape[1] != self.ensemble_.architecture.dim:
            raise ValueError(f"y has {targets.shape[1]} target(s), which is not as many as in fit.")
        self.calibration_ = x, targets.copy()
        return self

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of the central interval; conformal after `conformalize`."""
        dist = self.predict_distribution(X)
        if self.calibration_ is None:
            return dist.interval(level)
        return conformal.interval(
            dist, level, self._mixture(self.calibration_[0]), self.calibration_[1]
        )

    def predict_region(self, X: Any, level: float = 0.9) -> Region:
        """The highest-density region; conformal after `conformalize`."""
        dist = self.predict_distribution(X)
        if self.calibration_ is None:
            return dist.hdr(level)
        return conformal.region(
            dist, level, self._mixture(self.calibration_[0]), self.calibration_[1]
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = self.method != "kmn"
        return tags

    def _read_y(self, y: Any, rows: int, sample_weight: Any) -> tuple[Floats, Floats]:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        targets = as_floats(y, "y")
        if targets.ndim not in (1, 2) or len(targets) != rows or not targets.size:
            raise ValueError(
                f"X has {rows} rows, so y needs as many, but has shape {targets.shape}."
            )
        targets, weights = targets.reshape(rows, -1), read_weights(sample_weight, (rows,))
        if not weights.any():
            raise ValueError("Every sample_weight is zero. Give some rows a positive weight.")
        names = y.columns if isinstance(y, pd.DataFrame) else [getattr(y, "name", None) or "y"]
        for name, column in zip(
            np.resize(names, targets.shape[1]).tolist(), targets.T, strict=True
        ):
            missing = ~np.isfinite(column) & (weights > 0)
            refuse_rows(missing, f"The target {name!r} is missing (NaN) or inf", "Drop those rows.")
        read_targets(targets, targets.shape[1], weights, get_family(self.family))
        return targets, weights

    def _train(self, rows: Rows, units: Units) -> Ensemble:
        method = as_choice(self.method, "method", _DEFAULT_K)
        members = default_members(len(rows.x)) if self.n_members is None else self.n_members
        members = as_count(members, "n_members", DESIGNS, LIMITS.members)
        if members % DESIGNS:
            raise ValueError(f"n_members must be even, but got {members}.")
        if rows.x.shape[1] > LIMITS.features:
            raise ValueError(
                f"X encodes to {rows.x.shape[1]} features, and the limit is {LIMITS.features}. "
                "Select or compress them first, or put a MixtureHead on a network of your own."
            )
        steps = (
            default_steps(len(rows.x))
            if self.max_steps is None
            else as_count(self.max_steps, "max_steps")
        )
        rng = np.random.default_rng(self.random_state)
        designs = design_ramps(rows.x, rows.y, rng) * (members // DESIGNS)
        rows = dataclasses.replace(rows, x=pad_features(rows.x, shared_size(rows.x.shape[1])))
        ramps = ramp_weights(designs, rows.x)
        architecture = self._architecture(method, ramps[0].shape, rows.y, units.standard_family)
        trained = train(architecture, ramps, rows, steps, rng, self.verbose)
        return Ensemble.calibrate(architecture, trained)

    def _architecture(
        self, method: str, inputs: tuple[int, ...], y: Floats, family: str
    ) -> Architecture:
        centers = None
        k = _DEFAULT_K[method] if self.k is None else as_count(self.k, "k", 1, LIMITS.components)
        if method == "kmn":
            if y.shape[1] > 1 or family != "normal":
                raise ValueError(
                    "method='kmn' has normal or lognormal kernels for one target. For several "
                    "targets, or family='student_t', use 'mdn' or 'cec'."
                )
            k = min(k, len(np.unique(y))) if self.k is None else k
            centers = tuple(make_centers(y, k))
        hidden = tuple(as_widths(np.ravel(self.hidden_units), "hidden_units"))
        members, features, ramps = inputs
        shape = k, y.shape[1], family, self.covariance
        return Architecture(members, features, ramps, hidden, method, *shape, centers)

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "ensemble_")
        frame, names = _as_frame(X), getattr(self, "feature_names_in_", None)
        if isinstance(X, pd.DataFrame) and names is not None and set(names) == set(X.columns):
            frame = X[names]
        validate_data(self, frame, reset=False, skip_check_array=True)
        return self.table_.encode(frame)

    def _components(self, x: np.ndarray) -> Iterator[Components]:
        return map(self.units_.restore, self.ensemble_.predict(x))

    def _mixture(self, x: np.ndarray) -> Mixture:
        shape = self.ensemble_.architecture
        require_memory((len(x), shape.members * shape.k, 1 + 2 * shape.dim), "The mixtures")
        return Mixture._of(Batch.join(self._components(x), len(x)), (len(x),))


def log_likelihood_scorer(estimator: Any, X: Any, y: Any) -> float:
    """The mean log density of `y`, for `scoring=` in `cross_val_score` or `GridSearchCV`.

    `estimator` is a `MixtureDensityRegressor`, or a `Pipeline` that ends in one.
    """
    while isinstance(estimator, Pipeline):
        X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
    return float(estimator.predict_distribution(X).log_prob(y).mean())


def _as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        if X.empty:
            raise ValueError(f"X needs rows and columns, but has shape {X.shape}.")
        return X
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # rows of numbers and strings keep their types
    return pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False))
