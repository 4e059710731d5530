"""Ending a fit with the weights that suit the validation rows best."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np

from kdensity.arrays import Floats
from kdensity.callbacks.base import HeadCallback, has_diverged
from kdensity.callbacks.held_out import HeldOut
from kdensity.callbacks.running_fit import after_other_callbacks, running_fit
from kdensity.checks import as_count
from kdensity.early_stopping import (
    MOST_WIDENING,
    Patience,
    Weights,
    averaged,
    better_widening,
)
from kdensity.layers import Head

# About this many steps are averaged: enough to cancel the optimiser's jitter, and few
# enough not to lag behind.
_AVERAGED_STEPS, _WARM_UP_EPOCHS = 100, 9
# The score can stand still for this long, while the prior merges slices or parallel
# branches come apart. It stands for this many epochs at least, and at most.
_PATIENT_STEPS, _PATIENT_EPOCHS = 2000, (10, 200)
_WIDENING_STEP = 0.05
_MOST_CLIMBS = math.ceil(math.log(MOST_WIDENING) / _WIDENING_STEP)


@dataclasses.dataclass
class _Progress:
    """All that a fit has shown so far.

    Attributes:
        average: The running average of the trainable weights, by their place.
        best: All the model's weights at the best epoch, with the heads' widening.
        loss: Theirs, over every output; `nll` is that of the heads alone.
    """

    average: Weights = dataclasses.field(default_factory=dict)
    best: Weights = dataclasses.field(default_factory=dict)
    patience: Patience = dataclasses.field(default_factory=Patience)
    epochs: int = 0
    best_epoch: int = 0
    loss: float = math.inf
    nll: float = math.inf

    def save(self, path: Path) -> None:
        """As arrays, replacing an older file only once the new one is whole."""
        arrays: dict[str, Any] = {}
        for field, value in dataclasses.asdict(self).items():
            parts = value if isinstance(value, dict) else {"": value}
            arrays |= {f"{field}.{name}": part for name, part in parts.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(draft := path.with_suffix(".draft.npz"), **arrays)
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> _Progress:
        """The inverse of `save`."""
        fields: dict[str, Any] = {}
        with np.load(path) as arrays:
            for key, value in arrays.items():
                field, name = key.split(".")
                if name:
                    fields.setdefault(field, {})[name] = value
                else:
                    fields[field] = value.item()
        return cls(patience=Patience(**fields.pop("patience")), **fields)


class KeepBest(HeadCallback):
    """Ends a fit with the weights and the widening that suit the validation rows.

    After each epoch it scores a running average of the weights by the validation
    log-likelihood of the heads, plus the loss of any other output, each with its
    `loss_weights`. Scales overfit long before locations do,
    so it first widens them by the factor that scores best; `EarlyStopping` would
    end training for their sake. It stops a fit that no longer gains.

    The widening is saved with the model, and holds until the model is trained again.
    The best weights outlast those that another callback restores. With
    `BackupAndRestore` on a local folder, they outlast an interruption too.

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
        >>> options = {"validation_split": 0.15, "callbacks": [best], "verbose": 0}
        >>> _ = model.fit(x, y, epochs=3, **options)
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
        self.patience = (
            patience if patience == "auto" else as_count(patience, "patience", 0)
        )

    def on_train_begin(self, logs: Any = None) -> None:
        super().on_train_begin(logs)
        if self._validation.data is None:
            raise ValueError(
                "KeepBest needs validation rows. Give fit validation_split=0.15 or "
                "validation_data, or use KeepBest(validation_data=(x, y))."
            )
        self._backup = _backup_file()
        self._progress = _Progress()
        if self._backup and self._backup.exists():
            self._progress = _Progress.load(self._backup)
        self._widenings: dict[Head | None, float] = {}
        self._first_step = self._steps()
        self._publish()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._first_step = self._steps()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        model, progress = self.model, self._progress
        if has_diverged(model):
            model.stop_training = True  # no later epoch can recover
            return
        super().on_epoch_end(epoch, logs)
        steps = max(self._steps() - self._first_step, 1)
        memory = math.exp(-steps / _AVERAGED_STEPS)
        current = _values(model.trainable_weights)
        progress.average = averaged(
            progress.average,
            current,
            progress.epochs,
            memory,
            _WARM_UP_EPOCHS,
        )
        progress.epochs += 1

        _assign(model.trainable_weights, progress.average)
        try:
            self._judge(epoch)
        finally:
            _assign(model.trainable_weights, current)
        if self._backup:
            progress.save(self._backup)
        if self._has_waited_enough(steps):
            model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        if not self._progress.best:
            return
        restore = functools.partial(_assign, self.model.weights, self._progress.best)
        restore()
        after_other_callbacks(restore)  # one of them may restore weights of its own
        if self.verbose:
            epoch = self.best_epoch_ + 1
            print(f"Kept epoch {epoch}, whose validation NLL is {self.nll_:.3f}.")

    def _judge(self, epoch: int) -> None:
        """Score the weights that the model has now, and keep them if they are best."""
        heads, loss = self._validation.evaluate(self.model)
        if not heads:
            raise ValueError(
                "KeepBest found no validation rows of positive weight. Pass some."
            )
        progress, nll = self._progress, 0.0
        for rows in heads:
            last = self._widenings.get(rows.head, 1.0)
            self._widenings[rows.head], own = _best_widening(rows, last)
            nll = nll + own
            loss = loss + rows.loss_weight * own
        progress.patience.note(loss, progress.epochs)
        if loss < progress.loss:
            progress.loss = loss
            progress.nll = nll
            progress.best_epoch = epoch
            progress.best = self._widened_weights()
            self._publish()

    def _widened_weights(self) -> Weights:
        """All of them, as they would be if each head took its widening."""
        before = {head: head.widening for head in self._widenings if head}
        for head, widening in before.items():
            head.widening = widening * self._widenings[head]
        weights = _values(self.model.weights)
        for head, widening in before.items():
            head.widening = widening
        return weights

    def _has_waited_enough(self, steps_an_epoch: int) -> bool:
        patience = self._progress.patience
        now = self._progress.epochs
        if self.patience != "auto":
            return patience.has_run_out(now, max(self.patience, 1), share=0)
        epochs = np.clip(_PATIENT_STEPS / steps_an_epoch, *_PATIENT_EPOCHS)
        return patience.has_run_out(now, epochs, share=0.5)

    def _steps(self) -> int:
        return int(self.model.optimizer.iterations.numpy())

    def _publish(self) -> None:
        self.best_epoch_ = self._progress.best_epoch
        self.nll_ = self._progress.nll


def _best_widening(rows: HeldOut, last: float) -> tuple[float, float]:
    """The factor of at least 1 that gives the lowest NLL, and that NLL."""
    if rows.head is None:
        return 1.0, rows.nll()

    def loss(factors: Floats) -> Floats:
        return np.array([rows.widen(factors.item()).nll()])

    for _ in range(_MOST_CLIMBS):
        factor, nll = better_widening(loss, np.array([last]), _WIDENING_STEP, least=1)
        # Short of the furthest factor that was tried, the best one has been passed.
        if abs(math.log(factor.item() / last)) < 1.5 * _WIDENING_STEP:
            break
        last = factor.item()
    return factor.item(), nll.item()


def _backup_file() -> Path | None:
    """Beside those of the fit's `BackupAndRestore`, which deletes them all together."""
    fit = running_fit()
    for callback in fit.callbacks.callbacks if fit else ():
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            folder = str(callback.backup_dir)
            return None if "://" in folder else Path(folder) / "keep_best.npz"
    return None


def _values(variables: list[keras.Variable]) -> Weights:
    return {str(i): variable.numpy() for i, variable in enumerate(variables)}


def _assign(variables: list[keras.Variable], values: Weights) -> None:
    for variable, value in zip(variables, values.values(), strict=True):
        variable.assign(value)
