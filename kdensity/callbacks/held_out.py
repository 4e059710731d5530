"""A head's predictions for rows that training has not seen, with their targets."""

from typing import Any, NamedTuple

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats
from kdensity.checks import as_floats
from kdensity.distribution import Mixture
from kdensity.layers import Head
from kdensity.sample_weights import read_weights
from kdensity.support.targets import EXACT, Recording


class HeldOut(NamedTuple):
    """Predictions for rows that training has not seen, with their targets.

    Attributes:
        y: Each target's least and greatest value, shape `(n, d, 2)`.
        head: The one that made them, if that is known.
        loss_weight: That of its output, as the model was compiled.
        values: If asked for and known, that head's input, shape `(n, features)`.
        inputs: Likewise the model's, if it is one plain matrix.
    """

    dist: Mixture
    y: Floats
    weights: Floats
    head: Head | None = None
    loss_weight: float = 1.0
    values: Array = None
    inputs: Array = None

    @classmethod
    def of(cls, dist: Mixture, y: Any, sample_weight: Any = None) -> HeldOut:
        """The rows of positive weight, along one axis."""
        y, weights = read_held_out_targets(y, sample_weight, dist.batch_shape, dist.dim)
        return cls(dist[weights > 0], y[weights > 0], weights[weights > 0])

    def prune(self, threshold: float) -> HeldOut:
        """The same rows, with their predictions pruned."""
        return self._replace(dist=self.dist.prune(threshold))

    def widen(self, factor: float) -> HeldOut:
        """The same rows, with their predictions widened."""
        return self._replace(dist=self.dist.widen(factor))

    def take(self, rows: Array) -> HeldOut:
        """Some of the rows, with the head's input."""
        y = self.y[rows]
        weights = self.weights[rows]
        values = self.values[rows]
        return HeldOut(self.dist[rows], y, weights, self.head, values=values)

    def log_probs(self) -> Floats:
        """Of each row."""
        return self.dist.log_prob(self.y, censored=True)

    def nll(self) -> float:
        """The mean negative log-likelihood."""
        return -float(np.average(self.log_probs(), weights=self.weights))


def read_held_out_targets(
    y: Any,
    sample_weight: Any,
    shape: tuple[int, ...],
    dim: int,
    recording: Recording = EXACT,
) -> tuple[Floats, Floats]:
    """`y` with shape `(*shape, dim, 2)`, and a weight for each row."""
    y = as_floats(y, "The validation y")
    weights = read_weights(sample_weight, shape)
    low, high = recording.ends(y, NUMPY)
    wanted = (*shape, dim)
    if low.shape not in (wanted, shape if dim == 1 else wanted):
        raise ValueError(
            f"The validation y has shape {y.shape}, but the head needs {wanted}."
        )
    low = low.reshape(wanted)
    high = high.reshape(wanted)
    recording.check(low, high, weights[..., None] > 0, "The validation y")
    return np.stack([low, high], axis=-1), weights
