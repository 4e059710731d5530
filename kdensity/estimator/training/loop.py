"""Training members side by side, each judged on rows that it never sees."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from kdensity.arrays import NUMPY, Floats, Ints
from kdensity.early_stopping import Patience, averaged, better_widening
from kdensity.estimator.members import Network
from kdensity.estimator.ramps import pad_features
from kdensity.estimator.training.batches import (
    STEPS_PER_CALL,
    Examples,
    batches,
    log_scores,
    mean_cost,
)
from kdensity.estimator.training.trainer import borrow
from kdensity.families.components import Components

_ROUNDS = 48  # the most times that the weights are averaged and the learning rate set
_AVERAGING = 0.6  # the share of the running average that outlives a round
_PATIENCE = 1000  # in steps; and at least as long as the last gain took
# A later average is kept if it scores within this many nats, over the root of the held-
# out rows, of the best. Few rows favour an early one by chance.
_TIE = 0.25
_WIDENING_STEP = 0.15
_LEAST_WIDENING = 0.05  # so far down for a target that the features fix
_WARM_UP_ROUNDS = 3  # of the learning rate
# The average is judged every round at first, and one less often after each such span.
_EARLY_ROUNDS, _MOST_UNJUDGED = 5, 3


@dataclasses.dataclass(frozen=True)
class Run:
    """How long and how fast to train.

    Attributes:
        rate: The peak of the learning rate, between a warm-up and a cosine decay.
        report: Is told the share of the steps that each round has made, and gives
            whether to stop.
    """

    steps: int
    batch_size: int
    rate: float
    report: Callable[[float], bool]


def train(
    start: Network,
    examples: Examples,
    held_out: list[Ints],
    seen: list[Ints],
    run: Run,
    rng: np.random.Generator,
) -> Network:
    """Each member at its best on its `held_out` rows, from training on those `seen`."""
    calls = math.ceil(run.steps / STEPS_PER_CALL)
    calls_per_round = math.ceil(calls / _ROUNDS)
    rounds = calls // calls_per_round
    patient_rounds = _PATIENCE // (calls_per_round * STEPS_PER_CALL) + 1
    x = pad_features(examples.x, start.architecture.features)
    examples = dataclasses.replace(examples, x=x)
    stream = batches(examples, seen, run.batch_size, rng)
    judge = _Judge(start, _stacked(examples, held_out))
    patience = Patience()
    average: dict[str, np.ndarray] = {}
    next_trial = 0
    with borrow(start.architecture, start.weights) as trainer:
        trainer.restart(start.weights, rng)
        for turn in range(rounds):
            trainer.optimizer.learning_rate.assign(run.rate * _rate_share(turn, rounds))
            for _ in range(calls_per_round):
                trainer.train_on_steps(*next(stream))
            average = averaged(
                average,
                trainer.trained(),
                turn,
                _AVERAGING,
                _EARLY_ROUNDS,
            )
            if turn >= next_trial or turn == rounds - 1:
                next_trial = turn + 1 + min(turn // _EARLY_ROUNDS, _MOST_UNJUDGED)
                patience.note(judge.consider(average), turn)
            is_stopped = run.report(1 / rounds)
            if is_stopped or patience.has_run_out(turn, patient_rounds, share=1):
                break
    return judge.best


def _rate_share(turn: int, rounds: int) -> float:
    """Of the peak learning rate: a warm-up, and then a cosine decay."""
    warm_up = min(1, (turn + 1) / min(_WARM_UP_ROUNDS, rounds))
    return warm_up * (1 + math.cos(math.pi * turn / rounds)) / 2


def _stacked(examples: Examples, rows: list[Ints]) -> Examples:
    """With shape `(members, rows)`, filled up with a weight of 0."""
    size = max(map(len, rows))
    stacked = examples.take(np.array([np.resize(each, size) for each in rows]))
    real = np.arange(size) < np.array([len(each) for each in rows])[:, None]
    return dataclasses.replace(stacked, weights=stacked.weights * real)


class _Judge:
    """Keeps each member's best average of its weights, and its widening."""

    def __init__(self, start: Network, held_out: Examples) -> None:
        weights = {n: np.array(value, np.float32) for n, value in start.weights.items()}
        self.best = dataclasses.replace(
            start,
            weights=weights,
            widening=start.widening.copy(),
        )
        self.held_out = held_out
        self.widening = start.widening
        self.least_loss = np.full(len(start.widening), np.inf)

    # A member that has diverged scores NaN, and is not kept.
    @np.errstate(all="ignore")
    def consider(self, average: dict[str, np.ndarray]) -> Floats:
        """Give each member's loss with these weights, and keep them where it is low."""
        rows = self.held_out
        weights = self.best.weights | average
        components = self.best.architecture.forward(weights, rows.x, rows.trend, NUMPY)
        self.widening, loss = better_widening(
            functools.partial(self._loss, components),
            self.widening,
            _WIDENING_STEP,
            _LEAST_WIDENING,
        )
        tie = _TIE / np.sqrt(np.count_nonzero(rows.weights, axis=1))
        keep = loss < self.least_loss + tie
        self.least_loss = np.fmin(loss, self.least_loss)
        self.best.widening[keep] = self.widening[keep]
        for name, values in average.items():
            self.best.weights[name][keep] = values[keep]
        return loss

    def _loss(self, components: Components, widening: Floats) -> Floats:
        rows = self.held_out
        components = self.best.widen(components, widening[:, None, None, None])
        losses = -log_scores(components, rows.y)
        if self.best.architecture.fits_mean:
            losses += mean_cost(components, rows.amounts, self.best.weights, NUMPY)
        return np.average(losses, axis=1, weights=rows.weights)
