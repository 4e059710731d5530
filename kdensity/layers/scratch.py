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
    """

    def __init__(self, sample_shape: tuple[int, int], dtype: str) -> None:
        super().__init__(name="kdensity_scratch", dtype=dtype)
        self.sample, self.far_share, self.epoch_rows = (
            self.add_variable(shape, "zeros", dtype, aggregation="only_first_replica")
            for shape in (sample_shape, (), ())
        )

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
