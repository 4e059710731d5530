"""What the two callbacks share: validation rows, and checks of the model."""

from typing import Any

import keras
import numpy as np

from kdensity.callbacks.validation import Validation
from kdensity.layers import keras_compat
from kdensity.losses import MixtureLoss
from kdensity.prediction.model_outputs import find_heads


class HeadCallback(keras.callbacks.Callback):
    """A callback that judges a model's heads on its own rows, or those of `fit`."""

    def __init__(self, validation_data: Any, verbose: bool) -> None:
        super().__init__()
        self.validation_data, self.verbose = validation_data, verbose
        self._validation = Validation.given(validation_data)
        self._checked = False

    def on_train_begin(self, logs: Any = None) -> None:
        self._validation = Validation(self.validation_data).or_that_of_fit()
        self._checked = False
        if self.model.built:
            self._check_once()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._check_once()

    def _check_once(self) -> None:
        """Fail before training does its work, not after."""
        if not self._checked:
            self._require_heads(self.model)
            _refuse_plain_metrics(self.model)
            self._validation.check(self.model)
            self._checked = True

    def _require_heads(self, model: keras.Model) -> None:
        if not find_heads(model):
            raise ValueError(
                f"{type(self).__name__} found no MixtureHead or KernelMixtureHead in "
                "the model. For a network of your own, use EarlyStopping, and prune "
                "its predictions: ComponentPruner().prune(dist)."
            )


def has_diverged(model: keras.Model) -> bool:
    """Whether any trained weight is NaN or infinite."""
    return not all(np.isfinite(each.numpy()).all() for each in model.trainable_weights)


def _refuse_plain_metrics(model: keras.Model) -> None:
    """Keras's own metrics would compare y with a mixture's raw parameters."""
    losses = model.loss if isinstance(model.loss, dict | list | tuple) else [model.loss]
    keys = list(losses) if isinstance(losses, dict) else list(range(len(losses)))
    names = getattr(model, "output_names", None) or keys
    for metrics in keras_compat.compiled_metrics(model):
        for key in keys:
            if not (metrics and isinstance(losses[key], MixtureLoss)):
                continue
            if len(keys) == 1 and len(names) == 1:
                own = metrics
            elif isinstance(metrics, dict):
                own = metrics.get(names[key] if isinstance(key, int) else key)
            else:
                own = metrics[key if isinstance(key, int) else names.index(key)]
            for metric in filter(_is_built_in, keras.tree.flatten(own)):
                raise ValueError(
                    f"The metric {getattr(metric, 'name', metric)!r} cannot read a "
                    "mixture. Use kd.metrics.MAE(), kd.metrics.RMSE() or another of "
                    "kd.metrics."
                )


def _is_built_in(metric: Any) -> bool:
    wraps_a_function = type(metric) is keras.metrics.MeanMetricWrapper
    from_keras = getattr(metric, "__module__", "").startswith("keras.")
    return isinstance(metric, str) or (from_keras and not wraps_a_function)
