"""Training members side by side, each judged on rows that it never sees."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from kdensity.arrays import NUMPY, Floats, Ints
from kdensity.estimator.ensemble import Committee
from kdensity.estimator.ramps import pad_features
from kdensity.estimator.training.batches import (
    STEPS_PER_CALL,
    Examples,
    batches,
    log_likelihood,
    mean_cost,
)
from kdensity.estimator.training.trainer import borrow
from kdensity.families.components import Components


@dataclasses.dataclass(frozen=True)
class Settings:
    """The constants of the loop.

    Attributes:
        rounds: The most times that the weights are averaged and the learning rate set.
        averaging: The share of the running average that outlives a round.
        patience: In steps; and at least as long as the last gain took.
        least_gain: In nats a row; less does not renew the patience.
        tie: A later average is kept if it scores within this many nats, over the root of
            the held-out rows, of the best. Few rows favour an early one by chance.
    """

    rounds: int = 48
    averaging: float = 0.6
    patience: int = 1000
    least_gain: float = 1e-3
    tie: float = 0.25


_SETTINGS = Settings()
_WIDENINGS = np.exp(0.15 * np.arange(-2, 3))  # tried around the last choice
_WIDENING_RANGE = (0.05, 4.0)  # so far down for a target that the features fix


@dataclasses.dataclass(frozen=True)
class Run:
    """How long and how fast to train.

    Attributes:
        rate: The peak of the learning rate, between a warm-up and a cosine decay.
        report: Is told the share of the steps that each round has made, and gives whether to stop.
    """

    steps: int
    batch_size: int
    rate: float
    report: Callable[[float], bool]


def train(
    start: Committee,
    examples: Examples,
    held_out: list[Ints],
    seen: list[Ints],
    run: Run,
    rng: np.random.Generator,
) -> Committee:
    """Each member at its best, given the rows that judge it and those that it learns from."""
    calls = math.ceil(run.steps / STEPS_PER_CALL)
    calls_per_round = math.ceil(calls / _SETTINGS.rounds)
    rounds, steps_per_round = calls // calls_per_round, calls_per_round * STEPS_PER_CALL
    examples = dataclasses.replace(
        examples, x=pad_features(examples.x, start.architecture.features)
    )
    judge, stream = (
        _Judge(start, _stacked(examples, held_out)),
        batches(examples, seen, run.batch_size, rng),
    )
    average: dict[str, np.ndarray] = {}
    last_gain = next_trial = 0
    with borrow(start.architecture, start.weights) as trainer:
        trainer.restart(start.weights, rng)
        for turn in range(rounds):
            warm_up, cosine = min(1, (turn + 1) / min(3, rounds)), math.cos(math.pi * turn / rounds)
            trainer.optimizer.learning_rate.assign(run.rate * warm_up * (1 + cosine) / 2)
            for _ in range(calls_per_round):
                trainer.train_on_steps(*next(stream))
            kept = min(_SETTINGS.averaging, turn / (turn + 5))
            average = {
                name: kept * average.get(name, new) + (1 - kept) * new
                for name, new in trainer.trained().items()
            }
            if turn >= next_trial or turn == rounds - 1:
                next_trial = turn + 1 + min(turn // 5, 3)
                last_gain = turn if judge.has_gained(average) else last_gain
            waited = (turn - last_gain) * steps_per_round
            if run.report(1 / rounds) or waited > max(
                _SETTINGS.patience, last_gain * steps_per_round
            ):
                break
    return judge.best


def _stacked(examples: Examples, rows: list[Ints]) -> Examples:
    """With shape `(members, rows)`, filled up with a weight of 0."""
    size = max(map(len, rows))
    stacked = examples.take(np.array([np.resize(each, size) for each in rows]))
    real = np.arange(size) < np.array([len(each) for each in rows])[:, None]
    return dataclasses.replace(stacked, weights=stacked.weights * real)


class _Judge:
    """Keeps each member's best average of its weights.

    A member is judged after its scales have been widened to suit its held-out
    rows. Scales overfit long before locations do, and plain early stopping would
    end training for their sake.
    """

    def __init__(self, start: Committee, held_out: Examples) -> None:
        weights = {name: np.array(value, np.float32) for name, value in start.weights.items()}
        self.best = dataclasses.replace(start, weights=weights, widening=start.widening.copy())
        self.held_out, self.widening = held_out, start.widening
        self.score = np.full(len(start.widening), -np.inf)

    @np.errstate(all="ignore")  # a member that has diverged scores NaN, and is not kept
    def has_gained(self, average: dict[str, np.ndarray]) -> bool:
        """Score these weights, and give whether any member did clearly better than before."""
        rows, members = self.held_out, np.arange(len(self.score))
        weights = self.best.weights | average
        components = self.best.architecture.forward(weights, rows.x, rows.trend, NUMPY)
        factors = np.clip(self.widening * _WIDENINGS[:, None], *_WIDENING_RANGE)
        trials = (self.best.widen(components, each[:, None, None, None]) for each in factors)
        scores = np.array([np.average(self._scores(t), 1, rows.weights) for t in trials])
        score, self.widening = scores.max(axis=0), factors[scores.argmax(axis=0), members]
        gained = bool((score > self.score + _SETTINGS.least_gain).any())
        keep = score > self.score - _SETTINGS.tie / np.sqrt(np.count_nonzero(rows.weights, axis=1))
        self.score = np.fmax(score, self.score)
        self.best.widening[keep] = self.widening[keep]
        for name, values in average.items():
            self.best.weights[name][keep] = values[keep]
        return gained

    def _scores(self, components: Components) -> Floats:
        scores = log_likelihood(components, self.held_out.y, NUMPY)
        if self.best.architecture.fits_mean:
            scores -= mean_cost(components, self.held_out.amounts, self.best.weights, NUMPY)
        return scores
