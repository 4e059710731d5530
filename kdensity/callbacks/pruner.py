"""Dropping the components that training has left without weight."""

import warnings
from collections.abc import Iterable
from typing import Any, Literal

import keras
from numpy.typing import ArrayLike

from kdensity.callbacks.base import HeadCallback, has_diverged
from kdensity.callbacks.held_out import HeldOut
from kdensity.callbacks.refit import refit_heads
from kdensity.callbacks.running_fit import after_other_callbacks
from kdensity.callbacks.threshold import PruningReport, choose_threshold
from kdensity.callbacks.validation import Validation
from kdensity.checks import as_threshold
from kdensity.distribution import Mixture
from kdensity.families.components import SAFE_THRESHOLD
from kdensity.prediction.model_outputs import find_heads


class ComponentPruner(HeadCallback):
    """Drops, at each input, the components that weigh at most a threshold.

    This is Algorithm 1 of the CEC-MMR paper. As a callback it prunes the model
    itself when `fit` ends, after every other callback, so saved and exported
    copies are pruned too. The heaviest component always stays, and training is
    never pruned.

    Under `"auto"` it first refits the head's last layer on the training rows, as the
    few components that their evidence calls for. It keeps those weights unless the
    validation rows show them to be worse.

    Args:
        threshold: A weight, or `"auto"`: as high as the validation rows show to be
            safe, and 0.001 without any. Later training lowers an automatic
            threshold to 0.001, and leaves one that you set alone.
        validation_data: `(x, y)`, `(x, y, sample_weight)`, or a dataset of such
            batches; its first 20,000 rows are used. By default, those of `fit`.
        verbose: Whether to print the report.
        refit: False leaves the weights as they were trained.

    Attributes:
        threshold_: The value used, for every head of the model.
        refitted_: Whether the last `fit` kept a refit.
        report_: A `PruningReport`: the counts, and the cost in validation likelihood.

    Example:
        >>> dist = kd.Mixture([[0.7, 0.28, 0.02]], [[0.0, 5.0, 9.0]], [[1.0, 1.0, 1.0]])
        >>> kd.ComponentPruner(0.05).prune(dist).weights.round(2)
        array([[0.71, 0.29, 0.  ]])
    """

    threshold_: float
    refitted_ = False
    report_: PruningReport

    def __init__(
        self,
        threshold: float | Literal["auto"] = "auto",
        validation_data: Iterable[object] | None = None,
        verbose: bool = False,
        refit: bool = True,
    ) -> None:
        super().__init__(validation_data, verbose)
        self.refit = refit
        if isinstance(threshold, str) and threshold != "auto":
            raise ValueError(
                f"threshold must be 'auto' or a weight, but got {threshold!r}."
            )
        self.threshold = threshold if threshold == "auto" else as_threshold(threshold)

    def apply(self, model: keras.Model) -> keras.Model:
        """Prune a trained model in place, such as one from a checkpoint. Returns it.

        Args:
            model: A Keras model with one or more heads.

        Example:
            >>> model = keras.Sequential([keras.Input((3,)), kd.MixtureHead(k=5)])
            >>> kd.ComponentPruner(0.05).apply(model).layers[-1].threshold
            0.05
        """
        self._require_heads(model)
        self._prune_model(model, Validation(self.validation_data).predict(model))
        return model

    def prune(self, dist: Mixture, y: ArrayLike | None = None) -> Mixture:
        """Prune predictions rather than a model.

        Under `"auto"` the threshold is chosen from the held-out targets `y`, if
        given; otherwise it is the one last used, or else 0.001.

        Args:
            dist: The predictions for n rows.
            y: Their targets, `(n,)` or `(n, d)`.

        Example:
            >>> dist = kd.Mixture([[0.9995, 0.0005]], [[0.0, 5.0]], 1.0)
            >>> kd.ComponentPruner().prune(dist).n_components
            array([1])
        """
        if not isinstance(dist, Mixture):
            raise ValueError(
                f"prune takes a Mixture, but got {type(dist).__name__}. Get one from "
                "predict_distribution, or prune a model with apply(model)."
            )
        if y is not None or not hasattr(self, "threshold_"):
            self._choose([] if y is None else [HeldOut.of(dist, y)])
        return dist.prune(self.threshold_)

    def on_train_end(self, logs: Any = None) -> None:
        # Another callback may yet restore earlier weights, and with them an earlier
        # threshold. `KeepBest` waits for the others before it does, so the pruner waits
        # twice.
        after_other_callbacks(lambda: after_other_callbacks(self._finish))

    def _finish(self) -> None:
        model = self.model
        if not has_diverged(model):
            if self.refit and self.threshold == "auto":
                self.refitted_ = refit_heads(model, self._validation)
            self._prune_model(model, self._validation.predict(model))
            return
        warnings.warn(
            "Training diverged, so the validation data cannot be used. Look for NaN "
            "in x and y, or lower the learning rate.",
            stacklevel=2,
        )
        self._prune_model(model, [])

    def _prune_model(self, model: keras.Model, heads: list[HeldOut]) -> None:
        self._choose(heads)
        for head in find_heads(model):
            if self.threshold == "auto":
                head.tune_threshold(self.threshold_)
            else:
                head.threshold = self.threshold_

    def _choose(self, heads: list[HeldOut]) -> None:
        if isinstance(self.threshold, str):
            self.threshold_ = min(map(choose_threshold, heads), default=SAFE_THRESHOLD)
        else:
            self.threshold_ = self.threshold
        self.report_ = PruningReport.measure(self.threshold_, heads)
        if self.verbose:
            print(self.report_)
