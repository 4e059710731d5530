"""The layer inside the heads."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from kdensity.arrays import Floats


class Dense(keras.layers.Dense):
    """A Dense layer that stays in float, since Keras quantizes no subclass.

    It has to keep its name: a file keys the layers in a list by that of their class.

    Attributes:
        convert: If set, it rewrites the kernel and the bias that are loaded next.
        optional: Whether a file may have no weights for it.
    """

    optional = False
    convert: Callable[[Floats, Floats], tuple[Floats, Floats]] | None = None

    def load_own_variables(self, store: Any) -> None:
        convert, self.convert = self.convert, None
        if self.optional and not len(store.keys()):
            return
        if convert is not None:
            kernel, bias = convert(np.array(store["0"]), np.array(store["1"]))
            store = {"0": kernel, "1": bias}
        super().load_own_variables(store)
