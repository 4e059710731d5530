"""The variables that a head keeps beside its trained weights."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from kdensity.arrays import Array, Floats
from kdensity.layers.keras_compat import ops


class State(keras.layers.Layer):
    """Named, non-trainable variables.

    Whatever changes a prediction lives here and not in Python, so that compiled
    functions see each change, and every way of saving keeps it. The variables
    are saved by name: one that a file lacks keeps the value that it has, and a number
    stands for a whole array.
    Values can be read and set before `build`, too.

    Attributes:
        on_load: If set, it is given the names that a file had, once they are loaded.
    """

    on_load: Callable[[set[str]], None] | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(name="state", **kwargs)
        self._values: dict[str, Any] = {}

    @property
    def names(self) -> list[str]:
        """Those of all the variables."""
        return list(self._values)

    def add(self, **initial: Any) -> None:
        """Declare variables, by their first values."""
        self._values.update(
            {name: np.array(value, float) for name, value in initial.items()}
        )

    def build(self, input_shape: Any = None) -> None:
        for name, value in list(self._values.items()):
            self._values[name] = self.add_weight(
                shape=value.shape,
                initializer=lambda shape, dtype, value=value: ops.array(value, dtype),
                trainable=False,
                # With this, a training step on several devices can assign it.
                aggregation="only_first_replica",
                name=name,
            )

    def __getitem__(self, name: str) -> Array:
        """The value as a tensor.

        On PyTorch it is a copy, or assigning would break the backward pass.
        """
        value = ops.convert_to_tensor(self._values[name])
        return ops.copy(value) if keras.backend.backend() == "torch" else value

    def __setitem__(self, name: str, value: Array) -> None:
        if self.built:
            self._values[name].assign(value)
        else:
            self._values[name] = np.array(value, float)

    def update(self, **values: Array) -> None:
        """Set several variables."""
        for name, value in values.items():
            self[name] = value

    def variable(self, name: str) -> keras.Variable:
        """The variable itself, once built."""
        return self._values[name]

    def numpy(self, name: str) -> Floats:
        """The value, from outside a compiled function."""
        return np.array(
            self._values[name].numpy() if self.built else self._values[name]
        )

    def save_own_variables(self, store: Any) -> None:
        for name, variable in self._values.items():
            store[name] = variable

    def load_own_variables(self, store: Any) -> None:
        for name in self._values.keys() & set(store.keys()):
            zeros = np.zeros(self._values[name].shape, np.float32)
            self[name] = np.array(store[name]) + zeros
        if self.on_load:
            self.on_load(set(store.keys()))
