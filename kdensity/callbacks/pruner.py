"""Dropping the components that training has left without weight."""

import math
import warnings
from typing import Any

import keras

from kdensity.callbacks.held_out import check_validation, counted_rows, predict_held_out
from kdensity.callbacks.threshold import HeldOut, PruningReport, choose_threshold
from kdensity.core.checks import as_threshold
from kdensity.core.components import SAFE_THRESHOLD
from kdensity.distribution import Mixture
from kdensity.prediction.model_outputs import find_heads, set_threshold

_VALIDATION_ROWS = 20_000  # more would cost time and not move the threshold


class ComponentPruner(keras.callbacks.Callback):
    """Drops, at each input, the components of weight at most a threshold, and renormalises.

    This is Algorithm 1 of the CEC-MMR paper. As a callback it prunes the model
    itself when `fit` ends, so saved and exported copies are pruned too. The
    heaviest component always stays, and training is never pruned.

    Args:
        threshold: A weight, or `"auto"`: as high as `validation_data` shows to
            be safe, and 0.001 without it.
        validation_data: `(x, y)`, `(x, y, sample_weight)`, or a dataset of such
            batches; its first 20,000 rows are used. List the pruner after
            `EarlyStopping`, so that it judges the restored weights.
        verbose: Whether to print the report.

    Attributes:
        threshold_: The value used, for every head of the model.
        report_: A `PruningReport`: the counts, and the cost in validation likelihood.

    Example:
        >>> dist = kd.Mixture([[0.7, 0.28, 0.02]], [[0.0, 5.0, 9.0]], [[1.0, 1.0, 1.0]])
        >>> kd.ComponentPruner(0.05).prune(dist).weights.round(2)
        array([[0.71, 0.29, 0.  ]])
    """

    threshold_: float
    report_: PruningReport

    def __init__(
        self, threshold: float | str = "auto", validation_data: Any = None, verbose: bool = False
    ) -> None:
        super().__init__()
        if isinstance(threshold, str) and threshold != "auto":
            raise ValueError(f"threshold must be 'auto' or a weight, but got {threshold!r}.")
        self.threshold = threshold if threshold == "auto" else as_threshold(threshold)
        self.validation_data = validation_data
        self.verbose = verbose
        self._checked = False
        if validation_data is not None:
            check_validation(validation_data)

    def apply(self, model: keras.Model) -> keras.Model:
        """Prune a trained model in place, such as one loaded from a checkpoint, and return it."""
        self._require_heads(model)
        self._prune_model(model, predict_held_out(model, self.validation_data, _VALIDATION_ROWS))
        return model

    def prune(self, dist: Mixture, y: Any = None) -> Mixture:
        """Prune predictions rather than a model.

        Under `"auto"` the threshold is chosen from the held-out targets `y`, if
        given; otherwise it is the one last used, or else 0.001.
        """
        if not isinstance(dist, Mixture):
            raise ValueError(
                f"prune takes a Mixture, but got {type(dist).__name__}. Get one from "
                "predict_distribution, or prune a model with apply(model)."
            )
        if y is not None or not hasattr(self, "threshold_"):
            self._choose([] if y is None else [counted_rows(dist, y, None)])
        return dist.prune(self.threshold_)

    def on_train_begin(self, logs: Any = None) -> None:
        set_threshold(self.model, 0.0)
        self._checked = False
        if self.model.built:
            self._check_wiring()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self._checked:
            self._check_wiring()

    def on_train_end(self, logs: Any = None) -> None:
        if math.isfinite((logs or {}).get("loss", 0.0)):
            self.apply(self.model)
            return
        # Raising here would keep a later callback from restoring good weights.
        warnings.warn(
            "The loss is not finite, so the validation data cannot be used. Look for NaN in x "
            "and y, or lower the learning rate.",
            stacklevel=2,
        )
        self._prune_model(self.model, [])

    def _check_wiring(self) -> None:
        """Fail before training does its work, not after."""
        self._require_heads(self.model)
        predict_held_out(self.model, self.validation_data, rows=1)
        self._checked = True

    @staticmethod
    def _require_heads(model: keras.Model) -> None:
        if not find_heads(model):
            raise ValueError(
                "ComponentPruner found no MixtureHead or KernelMixtureHead in the model. For a "
                "network of your own, prune its predictions: pruner.prune(dist)."
            )

    def _prune_model(self, model: keras.Model, heads: list[HeldOut]) -> None:
        self._choose(heads)
        set_threshold(model, self.threshold_)

    def _choose(self, heads: list[HeldOut]) -> None:
        if isinstance(self.threshold, str):
            self.threshold_ = min(map(choose_threshold, heads), default=SAFE_THRESHOLD)
        else:
            self.threshold_ = self.threshold
        self.report_ = PruningReport.measure(self.threshold_, heads)
        if self.verbose:
            print(self.report_)
