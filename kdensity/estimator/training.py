"""Training the members side by side, each judged on rows that it never sees."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import special
from tqdm.auto import tqdm

from kdensity.arrays import NUMPY, Floats, Ints
from kdensity.components import Components
from kdensity.estimator.network import Architecture
from kdensity.estimator.pool import STEPS_PER_ROUND, borrow
from kdensity.layout import Layout, unpack_kernels
from kdensity.reading import LEAST_WEIGHT

DESIGNS = 2  # members 2i and 2i + 1 differ in design, and hold out the same rows
WIDENINGS = np.exp(np.linspace(-0.8, 1.4, 12))
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 3000
_LEARNING_RATE = 3e-3
_AVERAGING = 0.75  # the share of the running average of the weights that outlives a round
_PATIENCE = 2000  # steps
_PROGRESS_DELAY = 15  # seconds


@dataclasses.dataclass(frozen=True)
class Rows:
    """Encoded features, standardised targets `(n, d)`, and weights that average 1."""

    x: np.ndarray
    y: Floats
    weights: Floats


@dataclasses.dataclass(frozen=True)
class Trained:
    """Each member at its best.

    Attributes:
        weights: The network's.
        widening: For each member, the factor on its scales that its held-out rows ask for.
        output: Each member's output on its held-out rows, which are `held_out`.
    """

    weights: list[np.ndarray]
    widening: Floats
    output: np.ndarray
    held_out: Ints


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
    factor = np.reshape(factor, (-1, 1, 1, 1))
    lower = None if components.lower is None else components.lower * factor
    return dataclasses.replace(components, scale=components.scale * factor, lower=lower)


def log_likelihood(components: Components, y: Floats) -> Floats:
    """Each member's log density of each row."""
    return special.logsumexp(components.log_terms(y, NUMPY), axis=-1)


def train(
    architecture: Architecture,
    ramps: list[np.ndarray],
    rows: Rows,
    steps: int,
    rng: np.random.Generator,
    verbose: bool,
) -> Trained:
    """Fit a fresh ensemble."""
    held_out, seen = _split(len(rows.x), architecture.members, rng)
    rounds = max(math.ceil(steps / STEPS_PER_ROUND), 1)
    with borrow(architecture, training=True) as network:
        _reset(network, ramps, rows, rng)
        with tqdm(total=rounds, desc="Fitting", delay=_PROGRESS_DELAY, disable=not verbose) as bar:
            coach = _Coach(architecture, rows, held_out, rounds, bar)
            batches = _batches(
                rows, seen, 64 if len(rows.x) < 3000 else 128 if len(rows.x) < 12_000 else 256, rng
            )
            coach.set_model(network)
            coach.run(batches)
        return coach.result()


def _split(count: int, members: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """For each member, the rows that it holds out and those that it trains on."""
    size = int(np.clip(round(_HELD_OUT_SHARE * count), 1, _MOST_HELD_OUT))
    order = rng.permutation(count)
    turned = np.stack([np.roll(order, -size * (i // DESIGNS)) for i in range(members)])
    return turned[:, :size], turned[:, size:]


def _reset(
    network: keras.Model, ramps: list[np.ndarray], rows: Rows, rng: np.random.Generator
) -> None:
    network.layers[0].set_weights(ramps)
    for layer in network._flatten_layers():
        if hasattr(layer, "reset"):
            layer.reset(rng)
    if hasattr(network.layers[-1], "adapt"):
        network.layers[-1].adapt(rows.y, rows.weights)
    for variable in network.optimizer.variables:
        variable.assign(np.zeros(variable.shape, variable.dtype))


def _batches(
    rows: Rows, seen: Ints, size: int, rng: np.random.Generator
) -> Iterator[tuple[Any, ...]]:
    """Endless batches of `size` rows for each member."""
    y, weights = rows.y.astype(np.float32), rows.weights.astype(np.float32)
    copies = -(-size * STEPS_PER_ROUND // seen.shape[1])
    while True:
        order = np.concatenate([rng.permuted(seen, axis=1) for _ in range(copies)], axis=1)
        for start in range(0, order.shape[1] - size + 1, size):
            batch = order[:, start : start + size]
            yield rows.x[batch], y[batch], weights[batch]


class _Coach(keras.callbacks.Callback):
    """Sets the learning rate, averages the weights, and keeps each member's best average.

    A member is judged after its scales have been widened to suit its held-out
    rows. Scales overfit long before locations do, and plain early stopping would
    end training for their sake.
    """

    def __init__(
        self, architecture: Architecture, rows: Rows, held_out: Ints, rounds: int, bar: Any
    ) -> None:
        super().__init__()
        self.architecture, self.held_out, self.rounds, self.bar = (
            architecture,
            held_out,
            rounds,
            bar,
        )
        self.x, self.y, self.row_weights = (
            rows.x[held_out],
            rows.y[held_out],
            rows.weights[held_out],
        )
        self.score = np.full(architecture.members, -np.inf)
        self.widening = np.ones(architecture.members)
        self.average: list[np.ndarray] = []
        self.best: list[np.ndarray] = []
        self.last_gain = self.next_trial = 0

    def run(self, batches: Iterator[tuple[Any, ...]]) -> None:
        self.model.fit(
            batches, epochs=self.rounds, steps_per_epoch=STEPS_PER_ROUND, callbacks=[self],
            shuffle=False, verbose=0,
        )  # fmt: skip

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
        return ops.convert_to_numpy(self.model(self.x, training=False)).astype(np.float64)

    def _judge(self, epoch: int) -> None:
        components = read_components(self.architecture, self._output())
        scores = np.array([
            np.average(log_likelihood(widened(components, c), self.y), 1, self.row_weights)
            for c in WIDENINGS
        ])  # fmt: skip
        better = scores.max(axis=0) > self.score
        self.score[better] = scores.max(axis=0)[better]
        self.widening[better] = WIDENINGS[scores.argmax(axis=0)][better]
        self.best = self.best or [array.copy() for array in self.average]
        for best, average in zip(self.best, self.average, strict=True):
            best[better] = average[better]
        self.last_gain = epoch if better.any() else self.last_gain

    def result(self) -> Trained:
        self._load(self.best)
        return Trained(self.model.get_weights(), self.widening, self._output(), self.held_out)
