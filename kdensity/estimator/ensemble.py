"""A trained ensemble as plain arrays, and its members pooled into one mixture."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from keras import ops
from scipy import special

from kdensity.core.arrays import NUMPY, Floats
from kdensity.core.components import Components
from kdensity.estimator.network import Architecture, stored_variables
from kdensity.estimator.ramps import pad_features
from kdensity.estimator.training.batches import FINE, SELECTIVE
from kdensity.estimator.training.loop import Trained, read_components, widened
from kdensity.estimator.training.network_cache import borrow

_PREDICTED_VALUES = 2**21  # encoded inputs at a time, which bounds the working memory
_SHARES = np.linspace(0.05, 0.95, 19)  # tried for the fine design; neither design is ever dropped
# Tried on the scales; pooling mostly calls for narrowing.
_FACTORS = np.exp(np.linspace(-0.5, 0.2, 15))
_PRIOR_STRENGTH = 2.0  # as if each design had won two rows, so that few rows give an even split


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Everything that prediction needs, with no Keras object, so that it pickles.

    Attributes:
        widening: The factor on each member's scales.
        shares: Each member's weight in the pooled mixture.
    """

    architecture: Architecture
    weights: list[np.ndarray]
    widening: Floats
    shares: Floats

    @classmethod
    def calibrate(cls, architecture: Architecture, trained: Trained) -> "Ensemble":
        """Weigh the two designs, and narrow the scales, on the rows that both held out.

        Pooling adds the members' disagreement to the spread, which each
        member's own widening has allowed for already.
        """
        y, weights = trained.held_out.y, trained.held_out.weights[FINE]
        components = read_components(architecture, trained.output)
        splits = np.c_[_SHARES, 1 - _SHARES]
        evidence = np.empty((len(_FACTORS), len(splits)))
        for i, factor in enumerate(_FACTORS):
            scores = widened(components, trained.widening * factor).log_prob(y, NUMPY)
            fine, selective = scores[FINE], scores[SELECTIVE]
            for j, split in enumerate(np.log(splits)):
                evidence[i, j] = (
                    weights * np.logaddexp(split[0] + fine, split[1] + selective)
                ).sum()
        # A posterior mean, since a small table's held-out rows cannot settle either choice.
        posterior = special.softmax(evidence + _PRIOR_STRENGTH * np.log(splits).sum(axis=1))
        factor, split = posterior.sum(axis=1) @ _FACTORS, posterior.sum(axis=0) @ splits
        # Only pairs have held-out rows in common. Of n members' variance, pooling adds
        # 1 - 1/n to the spread, so the whole ensemble needs more narrowing than a pair.
        factor **= 2 * (1 - 1 / architecture.members)
        shares = np.resize(split, architecture.members)
        return cls(architecture, trained.weights, trained.widening * factor, shares / shares.sum())

    def predict(self, x: np.ndarray) -> Iterator[Components]:
        """The pooled mixtures, for a run of rows at a time."""
        members = self.architecture.members
        size = max(_PREDICTED_VALUES // (members * self.architecture.ramps), 1)
        with borrow(self.architecture, training=False) as network:
            for variable, value in zip(stored_variables(network), self.weights, strict=True):
                variable.assign(value)
            for start in range(0, len(x), size):
                rows = pad_features(x[start : start + size], self.architecture.features)
                inputs = np.repeat(rows[None], members, axis=0)
                output = ops.convert_to_numpy(network(inputs, training=False)).astype(np.float64)
                yield self._pool(widened(read_components(self.architecture, output), self.widening))

    def _pool(self, components: Components) -> Components:
        log_weights = components.log_weights + np.log(self.shares)[:, None, None]
        weighted = dataclasses.replace(components, log_weights=log_weights)
        return weighted.map(lambda members: np.concatenate(members, axis=-1))
