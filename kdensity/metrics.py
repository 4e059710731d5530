"""Keras metrics for either head.

Keras hands `sample_weight` only to the metrics in `compile(weighted_metrics=...)`.
Each metric takes `centers` after a kernel head, as the losses do.

Example:
    >>> model = keras.Sequential([keras.Input((3,)), kd.MixtureHead(k=5)])
    >>> model.compile(loss=kd.cec_nll(), metrics=[kd.metrics.NLL(), kd.metrics.MAE()])
"""

from typing import Any

import keras

from kdensity.core.arrays import Array
from kdensity.core.checks import as_level, as_threshold
from kdensity.core.components import SAFE_THRESHOLD, Components, prune_log_weights
from kdensity.families import NORMAL
from kdensity.layers.head import wide_dtype
from kdensity.layers.keras_compat import DirectedMean, ops
from kdensity.layers.output_reader import LEAST_WEIGHT, OutputReader, masked_weights

__all__ = ["CRPS", "MAE", "NLL", "RMSE", "ComponentCount", "Coverage"]

_register = keras.saving.register_keras_serializable(package="kdensity")


class MixtureMetric(DirectedMean):
    """The weighted mean of one value a sample."""

    default_name: str

    def __init__(self, centers: Any = None, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name=name or self.default_name, dtype=wide_dtype(dtype))
        self.reader = OutputReader(f"metrics.{type(self).__name__}", centers=centers)

    def update_state(self, y_true: Array, y_pred: Array, sample_weight: Array = None) -> None:
        y_pred = y_pred if ops.is_tensor(y_pred) else ops.convert_to_tensor(y_pred, self.dtype)
        y, weights = self.reader.hide_ignored(ops.cast(y_true, self.dtype), y_pred, sample_weight)
        weights = masked_weights(y_pred, weights, self.dtype)
        values = self.measure(self.reader.components(ops.cast(y_pred, self.dtype)), y)
        weights = ops.ones_like(values) * (1.0 if weights is None else weights)
        super().update_state(ops.reshape(values, (-1,)), ops.reshape(weights, (-1,)))

    def measure(self, components: Components, y: Array) -> Array:
        """The value for each sample, given `y` of shape `(..., d)`."""
        raise NotImplementedError

    def _require(self, components: Components, family_works: bool, query: str) -> None:
        if components.dim > 1:
            raise ValueError(
                f"{self.reader.owner} needs one target, but the head has {components.dim}. Use "
                f"metrics.NLL, or predict_distribution(model, x).marginal(0).{query}."
            )
        if not family_works:
            raise ValueError(
                f"{self.reader.owner} cannot be computed in the graph for family="
                f"{components.family.name!r}. Use predict_distribution(model, x).{query}."
            )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "centers": self.reader.listed_centers}


@_register
class NLL(MixtureMetric):
    """The mixture's negative log-likelihood, which the CEC loss only bounds. Named `nll`."""

    default_name = "nll"

    def measure(self, components: Components, y: Array) -> Array:
        return -components.log_prob(y, ops)


@_register
class CRPS(MixtureMetric):
    """The continuous ranked probability score, for normal components. Named `crps`."""

    default_name = "crps"

    def measure(self, components: Components, y: Array) -> Array:
        self._require(components, components.family.name == NORMAL.name, "crps(y)")
        return components.normal_crps(y, ops)


@_register
class MAE(MixtureMetric):
    """The mean absolute error of the mixture's mean. Named `mae`."""

    default_name = "mae"

    def measure(self, components: Components, y: Array) -> Array:
        return ops.mean(ops.abs(components.mean(ops) - y), axis=-1)


@_register
class RMSE(MixtureMetric):
    """The root mean squared error of the mixture's mean. Named `rmse`."""

    default_name = "rmse"

    def measure(self, components: Components, y: Array) -> Array:
        return ops.mean(ops.square(components.mean(ops) - y), axis=-1)

    def result(self) -> Array:
        return ops.sqrt(super().result())


@_register
class Coverage(MixtureMetric):
    """The share of targets inside the central interval of this `level`. Named `coverage`.

    Callbacks take higher for better, though the best value is `level` itself.
    """

    default_name = "coverage"
    higher_is_better = True

    def __init__(self, level: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.level = as_level(level)

    def measure(self, components: Components, y: Array) -> Array:
        self._require(components, components.family.cdf_in_graph, "interval(level)")
        inside = ops.abs(components.cdf(y, ops) - 0.5) <= self.level / 2
        return ops.where(ops.isnan(y[..., 0]), y[..., 0], ops.cast(inside, y.dtype))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "level": self.level}


@_register
class ComponentCount(MixtureMetric):
    """The mean number of components that pruning at `threshold` leaves. Named `n_components`."""

    default_name = "n_components"

    def __init__(self, threshold: float = SAFE_THRESHOLD, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.threshold = as_threshold(threshold)

    def measure(self, components: Components, y: Array) -> Array:
        log_weights = prune_log_weights(components.log_weights, self.threshold, ops)
        return ops.sum(ops.cast(ops.exp(log_weights) > 2 * LEAST_WEIGHT, y.dtype), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}
