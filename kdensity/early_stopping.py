"""What `KeepBest` and the estimator share, to judge weights on held-out rows.

They judge a running average of the weights, which cancels the optimiser's jitter. And
they first widen the scales to suit the rows: scales overfit long before locations do,
and plain early stopping would end training for their sake.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from kdensity.arrays import Array, Floats

MOST_WIDENING = 4.0  # a model that needs more has overfitted beyond repair
_LEAST_GAIN = 1e-3  # in nats a row; less does not renew the patience

type Weights = dict[str, np.ndarray]


def averaged(
    average: Weights,
    new: Weights,
    turn: int,
    memory: float,
    warm_up: int,
) -> Weights:
    """The running average, once it has taken in the weights of a turn counted from 0.

    Args:
        memory: The share of the average that outlives a turn.
        warm_up: Early weights move fast, so until this turn the share is under a half.
    """
    kept = min(memory, turn / (turn + warm_up))
    return {
        name: kept * average.get(name, values) + (1 - kept) * values
        for name, values in new.items()
    }


def better_widening(
    loss: Callable[[Floats], Floats],
    last: Floats,
    step: float,
    least: float,
) -> tuple[Floats, Floats]:
    """For each of m models, the best factor on its scales near the last, and its loss.

    Args:
        loss: From a factor for each model to a loss for each, both of shape `(m,)`.
        step: Factors are tried up to twice this far from the `last`, in their log.
    """
    moves = np.exp(step * np.array([-2, -1, 0, 1, 2]))
    trials = last * moves[:, None]
    trials = trials.clip(least, MOST_WIDENING)
    losses = np.array([loss(factors) for factors in trials])
    best = losses.argmin(axis=0), np.arange(len(last))
    return trials[best], losses[best]


@dataclasses.dataclass
class Patience:
    """When any of some models last gained, in any unit of time.

    Attributes:
        losses: Each model's, at its own last gain.
    """

    losses: Array = math.inf
    last_gain: float = 0

    def note(self, losses: Array, now: float) -> None:
        """Take in the latest loss of each model."""
        gained = np.less(losses, self.losses - _LEAST_GAIN)
        self.losses = np.where(gained, losses, self.losses)
        if gained.any():
            self.last_gain = now

    def has_run_out(self, now: float, least: float, share: float) -> bool:
        """After waiting the `least` time, and this share of what the last gain took."""
        return now - self.last_gain >= max(least, share * self.last_gain)
