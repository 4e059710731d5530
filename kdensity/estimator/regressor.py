"""The scikit-learn estimator."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from kdensity.arrays import Floats, Seed, runs
from kdensity.checks import as_level, refuse_rows
from kdensity.distribution import Mixture, Region
from kdensity.distribution.mixture import target_indices
from kdensity.estimator import format_1, storage
from kdensity.estimator.conformal import Calibration
from kdensity.estimator.model import Fitted
from kdensity.estimator.rows import Rows, read_rows
from kdensity.estimator.scorer import log_likelihood_scorer
from kdensity.support.support import Support, SupportLike, Supports, shown
from kdensity.support.targets import Recording
from kdensity.tables.frames import TableLike, as_frame, has_names
from kdensity.tracks import Tracks

_PREDICTED_ROWS = 20_000  # at a time, where only a summary of each is kept


class MixtureDensityRegressor(RegressorMixin, BaseEstimator):
    """Predicts the whole distribution of a table's target, with no network to design.

    It takes a table as it comes: raw units, strings, categories, booleans,
    dates and missing values. It trains a small ensemble of mixture networks,
    each stopped and calibrated on its own held-out rows, and pools their
    components into one `Mixture`.

    Args:
        method: `"mdn"`, `"cec"` or `"kmn"`.
        k: Components in each member. By default 4 to 16, by its design, or 40
            centres for `"kmn"`.
        random_state: An integer or a NumPy generator. Global seeds are left alone.
        family: As for `MixtureHead`. `"auto"` is `"lognormal"` where log y fits
            left-out rows clearly better, and otherwise `"normal"`.
        covariance: As for `MixtureHead`.
        support: A `Support`, a list with one for each target, `"auto"` to infer it
            from `y`, or None for the whole line.
        censored: If true, `y` is `(n, 2)`: the least and the greatest value that the
            target can have had, with ±inf for an open end. `right_censored` makes that.
        allow_missing: If true, a NaN target is unknown, and its row teaches the others.
        n_tracks: How many subpopulations `tracks_` has. By default the evidence
            decides.
        n_members: An even number. By default 8, or 16 below 500 independent rows.
        hidden_units: The width of each hidden layer. By default two of 64, or of 96
            from 6,000 rows.
        max_steps: The most optimiser steps. By default it grows with the rows.
        verbose: Whether a fit shows a progress bar once it has run for 15 seconds.

    Attributes:
        n_features_in_: The number of columns in `fit`.
        feature_names_in_: Their names, if all are strings.

    The other fitted attributes are `columns_`, `family_`, `support_`, `target_names_`
    and `tracks_`. The examples of the methods go on from the `model` below.

    Example:
        >>> x, y = kd.datasets.two_branches(500)
        >>> model = kd.MixtureDensityRegressor(max_steps=300, random_state=0).fit(x, y)
        >>> model.predict_distribution([[0.0]]).n_branches
        array([2])
    """

    _fitted: Fitted
    n_tracks: int | None = None  # which an older pickle lacks

    def __init__(
        self,
        method: Literal["mdn", "cec", "kmn"] = "mdn",
        k: int | None = None,
        random_state: Seed = None,
        *,
        family: Literal["auto", "normal", "student_t", "lognormal"] = "auto",
        covariance: Literal["diag", "full"] = "diag",
        support: SupportLike = "auto",
        censored: bool = False,
        allow_missing: bool = False,
        n_tracks: int | None = None,
        n_members: int | None = None,
        hidden_units: Sequence[int] | None = None,
        max_steps: int | None = None,
        verbose: bool = True,
    ) -> None:
        self.method = method
        self.k = k
        self.random_state = random_state
        self.family = family
        self.covariance = covariance
        self.support = support
        self.censored = censored
        self.allow_missing = allow_missing
        self.n_tracks = n_tracks
        self.n_members = n_members
        self.hidden_units = hidden_units
        self.max_steps = max_steps
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train the ensemble.

        Args:
            X: A pandas, Polars or Arrow table, an array or a sparse matrix, with n
                rows.
            y: Shape `(n,)` or `(n, d)`, with a last axis of 2 if censored.
            sample_weight: Shape `(n,)`. Rows of weight 0 are left out. Whole numbers
                count as that many equal rows.
            groups: Shape `(n,)`. Rows of one group, such as one patient's, are held out
                together. Repeated rows and subjects with fixed features need none,
                whatever key columns `X` has.

        Returns:
            The estimator itself.

        Example:
            >>> model.n_features_in_
            1
        """
        # Only fitting needs Keras.
        from kdensity.estimator.training.fit import fit_table

        rows = read_rows(X, as_frame(X), y, sample_weight, groups, self._recording)
        # Nothing is stored until here, so a fit that fails leaves the last one whole.
        return self._adopt(fit_table(rows, has_names(X), **self.get_params()))

    def predict(self, X: TableLike) -> Floats:
        """The mean. It can fall between branches.

        Args:
            X: A table with the columns of `fit`, in any order if they have names.

        Returns:
            Shape `(n,)` or `(n, d)`, like the training targets.

        Example:
            >>> model.predict([[0.0]]).shape
            (1,)
        """
        x, extra_spread = self._model.encode(X)
        parts = [
            self._model.predict(x[run], extra_spread[run]).mean()
            for run in runs(len(x), _PREDICTED_ROWS)
        ]
        means = np.concatenate(parts)
        return means.reshape(len(x), -1) if self._model.column_target else means

    def predict_distribution(self, X: TableLike) -> Mixture:
        """The whole distribution for each row: every member's components, pooled.

        Args:
            X: As for `predict`.

        Example:
            >>> model.predict_distribution([[0.0]]).n_branches
            array([2])
        """
        return self._model.predict(*self._model.encode(X))

    def score(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The R² of the mean, over the targets that are known. Higher is better.

        A censored target has no error to square, so with `censored=True` it is the mean
        log-likelihood, as from `log_likelihood_scorer`.

        Args:
            X: As for `predict`.
            y: The targets, as `fit` takes them.
            sample_weight: Shape `(n,)`.

        Example:
            >>> X, y = kd.datasets.two_branches(500, seed=1)
            >>> round(model.score(X, y)) + 0  # the mean lies between the branches
            0
        """
        if self.censored:
            return log_likelihood_scorer(self, X, y, sample_weight)
        rows = self._read_targets(X, y, sample_weight)
        means = self.predict(X).reshape(len(rows.counted), -1)[rows.counted]
        targets = rows.targets
        columns = zip(
            targets.values.T,
            means.T,
            np.isfinite(targets.values).T,
            strict=True,
        )
        scores = [
            r2_score(values[known], mean[known], sample_weight=targets.weights[known])
            for values, mean, known in columns
            if known.any()
        ]
        return float(np.mean(scores))

    def conformalize(self, X: TableLike, y: ArrayLike) -> Self:
        """Calibrate `predict_interval` and `predict_region` on new rows.

        `fit` must not have seen them.

        If those and later rows are exchangeable, as a random sample of one population
        is, they then cover at least `level` of the targets on average, however wrong
        the model is. A drift over time, or shared subjects, breaks that.

        Args:
            X: As for `predict`. The estimator keeps these rows, encoded.
            y: Their targets, as `fit` takes them. None may be censored or missing.

        Example:
            >>> model = model.conformalize(*kd.datasets.two_branches(200, seed=1))
            >>> lower, upper = model.predict_interval([[0.0]])
        """
        x, extra_spread = self._model.encode(X)
        targets = self._read_targets(X, y).targets
        refuse_rows(
            targets.values != targets.high,
            "conformalize needs exact targets, but y is censored or missing",
            "Leave those rows out only if chance alone picked them. Otherwise check "
            "the coverage with kd.plots.calibration.",
        )
        dist = self._model.predict(x, extra_spread)
        impossible = np.isinf(dist.log_prob(targets.values))
        problem = "y holds values that the stated support or family excludes"
        refuse_rows(impossible, problem, "Correct them, or fit with 'auto' for both.")
        calibration = Calibration(x, extra_spread, targets.values)
        return self._adopt(dataclasses.replace(self._model, calibration=calibration))

    def predict_interval(
        self,
        X: TableLike,
        level: float = 0.9,
        target: int | str | None = None,
    ) -> tuple[Floats, Floats]:
        """The central interval; conformal after `conformalize`.

        Args:
            X: As for `predict`.
            level: The share of the targets to cover.
            target: One of several targets, by its index or its name.

        Returns:
            The lower and the upper ends, each of shape `(n,)`. For several targets and
            no `target`, shape `(n, d)`: each covers its own, and `predict_region` all
            at once.

        Example:
            >>> lower, upper = model.predict_interval([[0.0]])
            >>> (lower < -1) & (upper > 1)
            array([ True])
        """
        dist = self.predict_distribution(X)
        level = as_level(level)
        targets = range(dist.dim) if target is None else target_indices(dist, target)
        ends = np.stack(
            [self._model.interval(dist, level, each) for each in targets],
            axis=-1,
        )
        lower, upper = ends if len(targets) > 1 else ends[..., 0]
        return lower, upper

    def predict_region(self, X: TableLike, level: float = 0.9) -> Region:
        """The highest-density region; conformal after `conformalize`.

        Args:
            X: As for `predict`.
            level: The share of the targets to cover.

        Example:
            >>> model.predict_region([[0.0]]).contains(0.0)
            array([False])
        """
        dist = self.predict_distribution(X)
        calibration = self._model.calibration
        if calibration is None:
            return dist.hdr(level)
        return calibration.region(dist, as_level(level), self._model.predict)

    @property
    def columns_(self) -> pd.DataFrame:
        """How each column was read: `kind`, `missing` share, `features`, `notes`.

        Example:
            >>> model.columns_["kind"].tolist()
            ['number']
        """
        columns = self._model.table.columns
        return pd.DataFrame(
            [each.describe() for each in columns],
            [each.name for each in columns],
        )

    @property
    def family_(self) -> str:
        """The family that was fitted.

        Example:
            >>> model.family_
            'normal'
        """
        return self._model.ensemble.units.family

    @property
    def support_(self) -> Support | Supports | None:
        """The stated or inferred `Support`: a tuple for several targets, or None.

        Example:
            >>> print(model.support_)
            None
        """
        return shown(self._model.support)

    @property
    def target_names_(self) -> tuple[str, ...] | None:
        """The names of the columns of `y`, which predictions keep; or None.

        Example:
            >>> print(model.target_names_)
            None
        """
        return self._model.target_names

    @property
    def tracks_(self) -> Tracks:
        """The `Tracks` of the training rows.

        Example:
            >>> model.tracks_.n_tracks
            2
        """
        return self._model.tracks

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file of JSON and arrays. If that fails, an older file stays whole.

        The file holds up to 2,000 training rows and any calibration rows, encoded but
        recoverable, and every category's name: guard it as you do the data.

        Args:
            path: Any name, such as `"model.kd"`. A `random_state` that is no integer
                is saved as None.

        Example:
            >>> import tempfile
            >>> model.save(path := tempfile.mkdtemp() + "/model.kd")
        """
        parameters = self.get_params()
        if not isinstance(self.random_state, int | np.integer):
            parameters["random_state"] = None
        storage.write(path, {"parameters": parameters, "fitted": self._model})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a file from `save`. This runs no code from the file, and needs no Keras.

        Args:
            path: The file.

        Example:
            >>> import tempfile
            >>> model.save(path := tempfile.mkdtemp() + "/model.kd")
            >>> kd.MixtureDensityRegressor.load(path).family_
            'normal'
        """
        content = storage.read(path)
        return cls(**content["parameters"])._adopt(content["fitted"])

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        return state | {"_fitted": storage.to_state(state.get("_fitted"))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_fitted" in state:
            state = state | {"_fitted": storage.from_state(state["_fitted"])}
        else:
            state = format_1.migrate(state)
        self.__dict__.update(
            {name: value for name, value in state.items() if name != "_sklearn_version"}
        )

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_fitted", None) is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.string = inputs.sparse = True
        tags.target_tags.multi_output = self.method != "kmn"
        return tags

    @property
    def _recording(self) -> Recording:
        return Recording(self.censored, self.allow_missing)

    @property
    def _model(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._fitted

    def _read_targets(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: Any = None,
    ) -> Rows:
        """Those of new rows. A censored estimator also takes them as exact values."""
        shape = np.shape(y)
        dim = self._model.dim
        is_exact = shape[1:] == (dim,) or len(shape) == 1
        recording = Recording(self.censored and not is_exact, self.allow_missing)
        rows = read_rows(
            X,
            as_frame(X),
            y,
            sample_weight,
            None,
            recording,
            self.target_names_,
        )
        if rows.targets.values.shape[1] != dim:
            raise ValueError(
                f"y has shape {shape}, but this estimator has {dim} target(s)."
            )
        return rows

    def _adopt(self, fitted: Fitted) -> Self:
        names = [column.name for column in fitted.table.columns]
        self._fitted = fitted
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        return self
