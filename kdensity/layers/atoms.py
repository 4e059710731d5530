"""The part of a head that predicts the atoms of its support."""

from typing import Any

import keras
import numpy as np

from kdensity.arrays import Array, Floats
from kdensity.heads.parameterization import atom_odds
from kdensity.layers.keras_compat import ops


class Atoms(keras.layers.Layer):
    """From `(..., features)` to log odds of shape `(..., atoms, k)`.

    Args:
        start: The log odds to start from, shape `(atoms, 1)`.
    """

    def __init__(self, start: Floats, k: int, **kwargs: Any) -> None:
        super().__init__(name="atoms", **kwargs)
        self.start, self.k = start, k
        self.supports_masking = True

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.kernel = self.add_weight(
            (input_shape[-1], len(self.start)),
            "zeros",
            name="kernel",
        )
        self.bias = self.add_weight((len(self.start), self.k), "zeros", name="bias")
        self.restart(self.start)

    def restart(self, start: Floats) -> None:
        """Start from these log odds."""
        self.start = start
        if hasattr(self, "bias"):
            self.bias.assign(np.repeat(start, self.k, axis=1))

    def call(self, inputs: Array) -> Array:
        return atom_odds(inputs, self.kernel, self.bias, ops)
