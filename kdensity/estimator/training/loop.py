"""Training the members side by side, each judged on rows that it never sees."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
from keras import ops
from tqdm.auto import tqdm

from kdensity.core.arrays import NUMPY, Floats
from kdensity.core.components import Components
from kdensity.core.output_format import Layout, unpack_kernels
from kdensity.estimator.network import Architecture, start_wide, stored_variables
from kdensity.estimator.training.batches import SELECTIVE, STEPS_PER_ROUND, Rows, batches, hold_out
from kdensity.estimator.training.network_cache import borrow
from kdensity.layers.keras_compat import all_layers
from kdensity.layers.output_reader import LEAST_WEIGHT

WIDENINGS = np.exp(np.linspace(-1.4, 1.4, 15))  # from a quarter to four times, in steps of 22%
_LEARNING_RATE = 3e-3  # at its peak: with a warm-up and a decay, thrice the usual rate is stable
_AVERAGING = 0.75  # the share of the running average of the weights that outlives a round
_PATIENCE = 2000  # steps
_LEAST_GAIN = 1e-3  # nats a row; less does not renew the patience
_TRIAL_RUN = 128  # rows
_PROGRESS_DELAY = 15  # seconds


@dataclasses.dataclass(frozen=True)
class Trained:
    """Each member at its best.

    Attributes:
        weights: The values of the network's `stored_variables`.
        widening: For each member, the factor on its scales that its held-out rows ask for.
        output: Each member's output on its held-out rows, which are `held_out`.
    """

    weights: list[np.ndarray]
    widening: Floats
    output: np.ndarray
    held_out: Rows


def default_members(rows: int) -> int:
    """More where rows are few: members then differ most, so averaging gains most."""
    return 12 if rows < 500 else 6


def default_steps(rows: int) -> int:
    """Enough for precise data; noisy data stops earlier."""
    return int(np.interp(rows, [0, 250, 3000, 50_000, 500_000], [0, 5000, 6000, 12_000, 30_000]))


def read_components(architecture: Architecture, output: np.ndarray) -> Components:
    """The members' mixtures, with batch shape `(members, rows)`."""
    if architecture.centers is not None:
        return unpack_kernels(output, np.array(architecture.centers), NUMPY, LEAST_WEIGHT)
    layout = Layout.from_width(output.shape[-1])
    assert layout is not None
    return layout.unpack(output, NUMPY)


def widened(components: Components, factor: Any) -> Components:
    """The same mixtures with every scale multiplied by `factor`, one for all or for each member."""
    return components.widen(np.reshape(factor, (-1, 1, 1, 1)))


def train(
    architecture: Architecture,
    ramps: list[np.ndarray],
    rows: Rows,
    steps: int,
    rng: np.random.Generator,
    verbose: bool,
) -> Trained:
    """Fit a fresh ensemble."""
    held_out, seen = hold_out(len(rows.x), architecture.members, rng)
    rounds = max(math.ceil(steps / STEPS_PER_ROUND), 1)
    with borrow(architecture, training=True) as network:
        _reset(network, architecture.method, ramps, rows, rng)
        with tqdm(total=rounds, desc="Fitting", delay=_PROGRESS_DELAY, disable=not verbose) as bar:
            validation = _Validation(architecture, rows.take(held_out), rounds, bar)
            network.fit(
                batches(rows, seen, rng),
                epochs=rounds,
                steps_per_epoch=STEPS_PER_ROUND,
                callbacks=[validation],
                shuffle=False,
                verbose=0,
            )
        return validation.result()


def _reset(
    network: keras.Model, method: str, ramps: list[np.ndarray], rows: Rows, rng: np.random.Generator
) -> None:
    network.layers[0].set_weights(ramps)
    for layer in all_layers(network):
        if hasattr(layer, "reset"):
            layer.reset(rng)
    if method != "kmn":
        network.layers[-1].adapt(rows.y, rows.weights)
    if method == "mdn":  # under CEC, a wide start merges branches for good
        start_wide(network.layers[-1], SELECTIVE)
    for variable in network.optimizer.variables:
        variable.assign(np.zeros(variable.shape, variable.dtype))


class _Validation(keras.callbacks.Callback):
    """Sets the learning rate, averages the weights, and keeps each member's best average.

    A member is judged after its scales have been widened to suit its held-out
    rows. Scales overfit long before locations do, and plain early stopping would
    end training for their sake.
    """

    def __init__(self, architecture: Architecture, held_out: Rows, rounds: int, bar: tqdm) -> None:
        super().__init__()
        self.architecture, self.held_out = architecture, held_out
        self.rounds, self.bar = rounds, bar
        self.score = np.full(architecture.members, -np.inf)
        self.widening = np.ones(architecture.members)
        self.average: list[np.ndarray] = []
        self.best: list[np.ndarray] = []
        self.last_gain = self.next_trial = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        warm_up, cosine = min(1, (epoch + 1) / 3), (1 + math.cos(math.pi * epoch / self.rounds)) / 2
        self.model.optimizer.learning_rate.assign(_LEARNING_RATE * warm_up * cosine)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.bar.update()
        current = [ops.convert_to_numpy(variable) for variable in self.model.trainable_weights]
        kept = min(_AVERAGING, epoch / (epoch + 9))
        self.average = [
            kept * old + (1 - kept) * new
            for old, new in zip(self.average or current, current, strict=True)
        ]
        if epoch >= self.next_trial or epoch == self.rounds - 1:
            self.next_trial = epoch + 1 + min(epoch // 6, self.rounds // 30)
            self._load(self.average)
            self._judge(epoch)
            self._load(current)
        waited = (epoch - self.last_gain) * STEPS_PER_ROUND
        self.model.stop_training = waited > max(_PATIENCE, self.last_gain * STEPS_PER_ROUND)

    def _load(self, weights: list[np.ndarray]) -> None:
        for variable, value in zip(self.model.trainable_weights, weights, strict=True):
            variable.assign(value)

    def _output(self) -> np.ndarray:
        """On the held-out rows, in runs of one length, so that no table compiles anew."""
        count = self.held_out.x.shape[1]
        runs = np.resize(np.arange(count), (math.ceil(count / _TRIAL_RUN), _TRIAL_RUN))
        outputs = [self.model.predict_on_batch(self.held_out.x[:, run]) for run in runs]
        # Rows are innermost in memory, since NumPy is slow over a short last axis.
        output = np.concatenate(outputs, axis=1)[:, :count]
        return np.moveaxis(np.moveaxis(output, 1, -1).astype(np.float64, order="C"), -1, 1)

    def _judge(self, epoch: int) -> None:
        components = read_components(self.architecture, self._output())
        log_probs = np.array(
            [widened(components, c).log_prob(self.held_out.y, NUMPY) for c in WIDENINGS]
        )
        scores = np.average(log_probs, -1, np.broadcast_to(self.held_out.weights, log_probs.shape))
        score = scores.max(axis=0)
        better = score > self.score
        if (score > self.score + _LEAST_GAIN).any():
            self.last_gain = epoch
        self.score[better] = score[better]
        self.widening[better] = WIDENINGS[scores.argmax(axis=0)][better]
        self.best = self.best or [array.copy() for array in self.average]
        for best, average in zip(self.best, self.average, strict=True):
            best[better] = average[better]

    def result(self) -> Trained:
        self._load(self.best)
        weights = [variable.numpy() for variable in stored_variables(self.model)]
        return Trained(weights, self.widening, self._output(), self.held_out)
