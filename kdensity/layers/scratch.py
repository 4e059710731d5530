"""Variables that training needs, and that must not be saved."""

from typing import Any

import keras

from kdensity.arrays import Array
from kdensity.layers.keras_compat import ops


class Scratch(keras.metrics.Metric):
    """What a head that was not adapted remembers of the rows that it trains on.

    It is a metric because Keras carries a metric's variables through the compiled step,
    leaves them out of the weights and of every export, and resets them for each epoch.
    It reports nothing.

    Attributes:
        sample: Latent targets and then a weight, shape `(rows, d + 1)`.
        far_share: Of the latest rows, the share that lay far from every component.
        epoch_rows: How many rows this epoch has had so far.
        span: The least and the greatest latent targets of the latest epochs, shape
            `(2, d, 1)`.
        span_rows: How many rows those epochs have had.
    """

    def __init__(self, sample_rows: int, dim: int, dtype: str) -> None:
        super().__init__(name="kdensity_scratch", dtype=dtype)

        def zeros(*shape: int) -> keras.Variable:
            return self.add_variable(shape, "zeros", dtype, "only_first_replica")

        self.sample = zeros(sample_rows, dim + 1)
        self.far_share = zeros()
        self.epoch_rows = zeros()
        self.span = zeros(2, dim, 1)
        self.span_rows = zeros()

    def count_rows(self, rows: Array) -> Array:
        """Add a batch's rows, and give the epoch's so far.

        For an epoch's first batch that is 0, since `train_on_batch` makes every batch
        the first.
        """
        before = ops.copy(self.epoch_rows)
        self.epoch_rows.assign(before + rows)
        return ops.where(before > 0, before + rows, 0.0)

    def reset_state(self) -> None:
        self.epoch_rows.assign(0.0)

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """Nothing: a custom `train_step` may call this on every metric."""

    def result(self) -> dict[str, Array]:
        return {}

    def save_own_variables(self, store: Any) -> None:
        """Nothing, so that no file holds the user's rows."""

    def load_own_variables(self, store: Any) -> None:
        """Nothing."""
