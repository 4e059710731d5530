"""Ending a fit with the weights that suit the validation rows best."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Literal

import keras
import numpy as np
from scipy import optimize

from kdensity.callbacks.base import HeadCallback
from kdensity.callbacks.held_out import HeldOut
from kdensity.checks import as_count
from kdensity.layers import Head


@dataclasses.dataclass(frozen=True)
class Settings:
    """The constants of `KeepBest`.

    Attributes:
        averaged_steps: About this many steps are averaged: enough to cancel the
            optimiser's jitter, and few enough not to lag behind.
        most_widening: A model that needs more has overfitted beyond repair.
        least_gain: In nats a row; less does not renew the patience.
        patient_steps: The score can stand still for this long while the prior merges
            slices, or parallel branches come apart.
        patient_epochs: The least and the most epochs that those steps may stand for.
    """

    averaged_steps: int = 100
    most_widening: float = 4.0
    least_gain: float = 1e-3
    patient_steps: int = 2000
    patient_epochs: tuple[int, int] = (10, 200)


_SETTINGS = Settings()


class KeepBest(HeadCallback):
    """Ends a fit with the weights, and the widening of scales, that suit the validation rows best.

    After each epoch it scores a running average of the weights by the validation
    log-likelihood, summed over the heads. Scales overfit long before locations do,
    so it first widens them by the factor that scores best; `EarlyStopping` would
    end training for their sake. It stops a fit that no longer gains.

    The widening is saved with the model, and holds until the model is trained again.

    Args:
        validation_data: `(x, y)`, `(x, y, sample_weight)`, or a dataset of such
            batches; its first 20,000 rows are used. By default, those of `fit`.
        patience: The epochs to wait for a gain. `"auto"` waits 2,000 steps, but 10
            to 200 epochs, and at least half as long as the last gain took.
        verbose: Whether to print the result.

    Attributes:
        best_epoch_: The epoch that was kept, counted from 0.
        nll_: Its validation negative log-likelihood, after widening.

    Example:
        >>> x, y = kd.datasets.two_branches(200)
        >>> model = keras.Sequential([kd.MixtureHead(k=5).adapt(y)])
        >>> model.compile("adam", kd.cec_nll())
        >>> best = kd.KeepBest()
        >>> _ = model.fit(x, y, epochs=3, validation_split=0.15, callbacks=[best], verbose=0)
        >>> best.best_epoch_
        2
    """

    best_epoch_: int
    nll_: float

    def __init__(
        self,
        validation_data: Iterable[object] | None = None,
        patience: int | Literal["auto"] = "auto",
        verbose: bool = False,
    ) -> None:
        super().__init__(validation_data, verbose)
        self.patience = patience if patience == "auto" else as_count(patience, "patience", 0)

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        if self._validation.data is None:
            raise ValueError(
                "KeepBest needs validation rows. Give fit validation_split=0.15 or "
                "validation_data, or use KeepBest(validation_data=(x, y))."
            )
        self.nll_ = self._nll_at_last_gain = math.inf
        self._epochs = self._last_gain = 0
        self._first_step = int(self.model.optimizer.iterations.numpy())
        self._average: list[np.ndarray] = []
        self._best: list[np.ndarray] = []
        self._widenings: dict[Head, float] = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        model, current = self.model, [variable.numpy() for variable in self.model.trainable_weights]
        if not all(np.isfinite(values).all() for values in current):
            model.stop_training = True  # no later epoch can recover
            return
        super().on_epoch_end(epoch, logs)
        self._epochs += 1
        steps = (int(model.optimizer.iterations.numpy()) - self._first_step) / self._epochs
        # Early on the weights move fast, so the average forgets faster.
        kept = min(
            math.exp(-steps / _SETTINGS.averaged_steps), (self._epochs - 1) / (self._epochs + 8)
        )
        pairs = zip(self._average or current, current, strict=True)
        self._average = [kept * old + (1 - kept) * new for old, new in pairs]
        _assign(model.trainable_weights, self._average)
        try:
            self._judge(epoch)
        finally:
            _assign(model.trainable_weights, current)
        if self._epochs - self._last_gain >= max(self._patience(steps), 1):
            model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        if not self._best:
            return
        _assign(self.model.weights, self._best)
        for head, widening in self._widenings.items():
            head.widening = widening
        if self.verbose:
            print(f"Kept epoch {self.best_epoch_ + 1}, whose validation NLL is {self.nll_:.3f}.")

    def _judge(self, epoch: int) -> None:
        heads = self._validation.predict(self.model)
        if not heads:
            raise ValueError("KeepBest found no validation rows of positive weight. Pass some.")
        factors, scores = zip(*map(_best_widening, heads), strict=True)
        nll = sum(scores)
        if nll < self._nll_at_last_gain - _SETTINGS.least_gain:
            self._nll_at_last_gain, self._last_gain = nll, self._epochs
        if nll < self.nll_:
            self.nll_, self.best_epoch_, self._best = nll, epoch, self.model.get_weights()
            pairs = zip(heads, factors, strict=True)
            self._widenings = {rows.head: rows.head.widening * f for rows, f in pairs if rows.head}

    def _patience(self, steps: float) -> float:
        if self.patience != "auto":
            return self.patience
        epochs = np.clip(_SETTINGS.patient_steps / max(steps, 1), *_SETTINGS.patient_epochs)
        return max(float(epochs), self._last_gain / 2)


def _best_widening(held_out: HeldOut) -> tuple[float, float]:
    """The factor of at least 1 that gives the lowest NLL, and that NLL."""
    nll = held_out.nll()
    if held_out.head is None:
        return 1.0, nll
    found = optimize.minimize_scalar(
        lambda log_factor: held_out.widen(math.exp(log_factor)).nll(),
        bounds=(0, math.log(_SETTINGS.most_widening)),
        options={"xatol": 0.03},
    )
    return (math.exp(found.x), float(found.fun)) if found.fun < nll else (1.0, nll)


def _assign(variables: list[keras.Variable], values: list[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
