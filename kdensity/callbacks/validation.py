"""Running a model on validation rows, or on a sample of its training rows."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import keras

from kdensity.arrays import runs
from kdensity.callbacks.batches import (
    Data,
    as_arrays,
    count_rows,
    sample_rows,
    take_rows,
)
from kdensity.callbacks.collector import Collector
from kdensity.callbacks.held_out import HeldOut
from kdensity.callbacks.running_fit import running_fit
from kdensity.prediction.keras_models import fitting_batch_size, recurrent_states
from kdensity.prediction.model_outputs import unpruned
from kdensity.support.targets import iterate_batches

_MOST_ROWS = 20_000  # more would cost time and change no choice
_FROM_A_BATCH = 100  # rows, so that a sample of a long epoch comes from many places
_SPENT_GENERATOR = (
    "validation_data is a generator, which can be read only once, but the callbacks "
    "need it again and again. Pass arrays, a tf.data.Dataset or a PyDataset; or an "
    "endless generator, with validation_steps."
)


@dataclasses.dataclass(frozen=True)
class Validation:
    """Validation data in any form that `fit` takes, or none.

    Attributes:
        steps: The number of a dataset's batches to read, if not all.
        epoch: For training rows, the number of batches that a sample is spread over,
            since they may be sorted.
    """

    data: Any = None
    steps: int | None = None
    epoch: int | None = None

    @classmethod
    def given(cls, data: Any) -> Validation:
        """Refuse what is not None, a tuple of equally long arrays, or a dataset."""
        if isinstance(data, tuple | list) and 1 < len(data) <= 3:
            leaves = keras.tree.flatten(as_arrays(data))
            lengths = {leaf.shape[0] for leaf in leaves if leaf is not None}
            if len(lengths) > 1 or 0 in lengths:
                raise ValueError(
                    "validation_data needs rows, as many in x as in y, but has "
                    f"{sorted(lengths)}."
                )
        elif isinstance(data, tuple | list | Iterator) or hasattr(data, "shape"):
            raise ValueError(
                "validation_data must be (x, y), (x, y, sample_weight), or a dataset "
                "of such batches that can be read more than once, unlike a generator."
            )
        return cls(data)

    def or_that_of_fit(self) -> Validation:
        """This data if there is any, and otherwise that of the `fit` in progress."""
        if self.data is not None or (fit := running_fit()) is None:
            return self
        x, y, _ = keras.utils.unpack_x_y_sample_weight(fit.validation_data)
        if isinstance(x, Iterator) and fit.validation_steps is None:
            raise ValueError(_SPENT_GENERATOR)
        if y is None:  # a dataset, or arrays for a model that makes its own targets
            return Validation(None if hasattr(x, "shape") else x, fit.validation_steps)
        return Validation(fit.validation_data)

    @classmethod
    def training_rows(cls, model: keras.Model, most: int) -> Validation:
        """Those of the `fit` in progress, if they can be read again.

        Of arrays it takes at most `most`. A stateful model needs them in their order.
        """
        fit = running_fit()
        is_stateful = bool(recurrent_states(model))
        if fit is None or isinstance(fit.x, Iterator):
            return cls()
        if fit.y is None:  # a dataset, or arrays for a model that makes its own targets
            if hasattr(keras.tree.flatten(fit.x)[0], "shape"):
                return cls()
            epoch = None if is_stateful else fit.epoch_iterator.num_batches
            return cls(fit.x, epoch=epoch)
        data = as_arrays((fit.x, fit.y, fit.sample_weight))
        return cls(data if is_stateful else sample_rows(data, most))

    def check(self, model: keras.Model) -> None:
        """Fail now if `predict` would."""
        if not isinstance(self.data, Iterator):  # whose batch `fit` would miss
            self.predict(model, rows=1)

    def evaluate(self, model: keras.Model) -> tuple[list[HeldOut], float]:
        """As `predict`, and also the loss of the outputs that are no mixtures."""
        found = self._collect(model, _MOST_ROWS, with_inputs=False)
        return (found.held_out(), found.plain_loss()) if found else ([], 0.0)

    def predict(
        self,
        model: keras.Model,
        rows: int = _MOST_ROWS,
        with_inputs: bool = False,
    ) -> list[HeldOut]:
        """Each head's unpruned predictions for about this many rows."""
        found = self._collect(model, rows, with_inputs)
        return found.held_out() if found else []

    def _collect(
        self,
        model: keras.Model,
        rows: int,
        with_inputs: bool,
    ) -> Collector | None:
        """From the first rows, or from a sample of all the batches of an `epoch`.

        Calling the model is quicker here than `predict`, which compiles first, and it
        also works inside a multi-worker strategy.
        """
        collector = None
        rows_due = 0.0
        rows_a_batch = rows / (self.epoch or 1)
        with unpruned(model), _keeping_states(model):
            for batch in self._batches(model):
                rows_due += rows_a_batch
                if rows_due <= 0:
                    continue
                if self.epoch:
                    batch = sample_rows(batch, max(int(rows_a_batch), _FROM_A_BATCH))
                x, y, weights = batch
                outputs = model(x, training=False)
                collector = collector or Collector(model, outputs, with_inputs)
                taken = collector.add(x, outputs, y, weights)
                rows = rows - taken
                rows_due = rows_due - taken
                if rows <= 0:
                    break
        if collector is None and isinstance(self.data, Iterator):
            raise ValueError(_SPENT_GENERATOR)
        return collector

    def _batches(self, model: keras.Model) -> Iterator[Data]:
        if isinstance(self.data, tuple | list):
            data = as_arrays(self.data)
            size = fitting_batch_size(model, data[0])
            end = count_rows(data)
            if recurrent_states(model):  # which take only whole batches
                end -= end % size
            for run in runs(end, size):
                yield take_rows(data, run)
        elif self.data is not None:
            for batch in itertools.islice(iterate_batches(self.data), self.steps):
                if isinstance(batch, tuple | list) and len(batch) > 1:
                    yield take_rows(as_arrays(batch), slice(None))


@contextlib.contextmanager
def _keeping_states(model: keras.Model) -> Iterator[None]:
    """Let a stateful model go on afterwards from where it was."""
    states = [(state, state.numpy()) for state in recurrent_states(model)]
    try:
        yield
    finally:
        for state, value in states:
            state.assign(value)
