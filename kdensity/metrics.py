"""Keras metrics for either head.

Keras hands `sample_weight` only to the metrics in `compile(weighted_metrics=...)`.
Each metric takes `centers` after a kernel head, as the losses do.

Example:
    >>> model = keras.Sequential([keras.Input((3,)), kd.MixtureHead(k=5)])
    >>> model.compile(loss=kd.cec_nll(), metrics=[kd.metrics.NLL(), kd.metrics.MAE()])
"""

import dataclasses
import math
from typing import Any

import keras
from numpy.typing import ArrayLike

from kdensity.arrays import Array
from kdensity.checks import as_level, as_threshold
from kdensity.families.components import SAFE_THRESHOLD, Components, prune_log_weights
from kdensity.layers.head import wide_dtype
from kdensity.layers.keras_compat import DirectedMean, ops
from kdensity.layers.output_reader import LEAST_WEIGHT, OutputReader, masked_weights
from kdensity.support.targets import Recording

__all__ = ["CRPS", "MAE", "NLL", "RMSE", "ComponentCount", "Coverage"]

_register = keras.saving.register_keras_serializable(package="kdensity")


class MixtureMetric(DirectedMean):
    """The weighted mean of one value a sample."""

    default_name: str

    def __init__(
        self,
        centers: ArrayLike | None = None,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(name=name or self.default_name, dtype=wide_dtype(dtype))
        self.reader = OutputReader(f"metrics.{type(self).__name__}", centers=centers)

    def update_state(
        self,
        y_true: Array,
        y_pred: Array,
        sample_weight: Array = None,
    ) -> None:
        if not ops.is_tensor(y_pred):
            y_pred = ops.convert_to_tensor(y_pred, self.dtype)
        y, weights = self.reader.hide_ignored(
            ops.cast(y_true, self.dtype),
            y_pred,
            sample_weight,
        )
        values = self.measure(y, ops.cast(y_pred, self.dtype))
        weights = masked_weights(y_pred, weights, values)
        super().update_state(ops.reshape(values, (-1,)), ops.reshape(weights, (-1,)))

    def measure(self, y: Array, output: Array) -> Array:
        """The value for each sample, given `y` of shape `(..., d)`."""
        raise NotImplementedError

    def _one_target(self, output: Array, query: str) -> Components:
        components = self.reader.components(output)
        if components.dim > 1:
            raise ValueError(
                f"{self.reader.owner} needs one target, but the head has "
                f"{components.dim}. Use metrics.NLL, or predict_distribution(model, "
                f"x).marginal(0).{query}."
            )
        return components

    def _mean(self, output: Array) -> Array:
        return self.reader.kind(output).mean(self.reader.components(output), ops)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "centers": self.reader.listed_centers}


@_register
class NLL(MixtureMetric):
    """The mixture's negative log-likelihood, which the CEC loss only bounds.

    Named `nll`.

    It is the mean of -log Σ p_i f_i(y).

    Args:
        centers: The centres, after a kernel head.
        censored: As for the losses.
        allow_missing: As for the losses.

    Example:
        >>> output = np.array([[[0.0, 1.0, 2.0]]])  # log weight 0, location 1, scale 2
        >>> round(float(kd.metrics.NLL()(np.array([4.0]), output)), 3)
        2.737
    """

    default_name = "nll"

    def __init__(
        self,
        centers: ArrayLike | None = None,
        name: str | None = None,
        dtype: str | None = None,
        *,
        censored: bool = False,
        allow_missing: bool = False,
    ) -> None:
        super().__init__(centers, name, dtype)
        self.reader.recording = Recording(censored, allow_missing)

    def measure(self, y: Array, output: Array) -> Array:
        return -self.reader.log_prob(y, output)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | dataclasses.asdict(self.reader.recording)


@_register
class CRPS(MixtureMetric):
    """The continuous ranked probability score, for normal components. Named `crps`.

    It is the mean of E abs(Y - y) - ½ E abs(Y - Y′), for one target without a support.

    Args:
        centers: The centres, after a kernel head.

    Example:
        >>> output = np.array([[[0.0, 1.0, 2.0]]])  # log weight 0, location 1, scale 2
        >>> round(float(kd.metrics.CRPS()(np.array([4.0]), output)), 3)
        1.989
    """

    default_name = "crps"

    def measure(self, y: Array, output: Array) -> Array:
        components = self._one_target(output, "crps(y)")
        if not self.reader.kind(output).has_normal_crps(components.family):
            raise ValueError(
                "metrics.CRPS cannot be computed in the graph with a support, or for "
                f"any family but 'normal', and got family={components.family.name!r}. "
                "Use predict_distribution(model, x).crps(y)."
            )
        return components.normal_crps(y, ops)


@_register
class MAE(MixtureMetric):
    """The mean absolute error of the mixture's mean. Named `mae`.

    Args:
        centers: The centres, after a kernel head.

    Example:
        >>> output = np.array([[[0.0, 1.0, 2.0]]])  # log weight 0, location 1, scale 2
        >>> round(float(kd.metrics.MAE()(np.array([4.0]), output)), 3)
        3.0
    """

    default_name = "mae"

    def measure(self, y: Array, output: Array) -> Array:
        return ops.mean(ops.abs(self._mean(output) - y), axis=-1)


@_register
class RMSE(MixtureMetric):
    """The root mean squared error of the mixture's mean. Named `rmse`.

    Args:
        centers: The centres, after a kernel head.

    Example:
        >>> output = np.array([[[0.0, 1.0, 2.0]]])  # log weight 0, location 1, scale 2
        >>> round(float(kd.metrics.RMSE()(np.array([4.0]), output)), 3)
        3.0
    """

    default_name = "rmse"

    def measure(self, y: Array, output: Array) -> Array:
        return ops.mean(ops.square(self._mean(output) - y), axis=-1)

    def result(self) -> Array:
        return ops.sqrt(super().result())


@_register
class Coverage(MixtureMetric):
    """The share of targets inside the central interval of this `level`.

    Named `coverage`.

    Callbacks take higher for better, though the best value is `level` itself.

    Args:
        level: The share of the mass in the interval.
        **kwargs: `centers` after a kernel head, and `name`.

    Example:
        >>> output = np.array([[[0.0, 1.0, 2.0]]])  # log weight 0, location 1, scale 2
        >>> round(float(kd.metrics.Coverage(0.9)(np.array([4.0]), output)), 3)
        1.0
    """

    default_name = "coverage"
    higher_is_better = True

    def __init__(self, level: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.level = as_level(level)

    def measure(self, y: Array, output: Array) -> Array:
        components = self._one_target(output, "interval(level)")
        log_tail = self.reader.kind(output).log_nearer_tail(components, y, ops)
        inside = ops.cast(log_tail >= math.log((1 - self.level) / 2), y.dtype)
        return ops.where(ops.isnan(y[..., 0]), y[..., 0], inside)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "level": self.level}


@_register
class ComponentCount(MixtureMetric):
    """The mean number of components that pruning at `threshold` leaves.

    Named `n_components`.

    Args:
        threshold: Components of at most this weight are not counted.
        **kwargs: `centers` after a kernel head, and `name`.

    Example:
        >>> output = np.array([[[0.0, 1.0, 2.0]]])  # log weight 0, location 1, scale 2
        >>> round(float(kd.metrics.ComponentCount()(np.array([4.0]), output)), 3)
        1.0
    """

    default_name = "n_components"

    def __init__(self, threshold: float = SAFE_THRESHOLD, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.threshold = as_threshold(threshold)

    def measure(self, y: Array, output: Array) -> Array:
        log_weights = prune_log_weights(
            self.reader.components(output).log_weights,
            self.threshold,
            ops,
        )
        is_live = ops.exp(log_weights) > 2 * LEAST_WEIGHT
        return ops.sum(ops.cast(is_live, y.dtype), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}
