"""What the two heads share."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import keras
import numpy as np

from kdensity.arrays import Array, Floats
from kdensity.checks import as_threshold
from kdensity.experts import Experts
from kdensity.families.components import SAFE_THRESHOLD, prune_log_weights
from kdensity.layers import keras_compat
from kdensity.layers.dense import Dense
from kdensity.layers.keras_compat import ops
from kdensity.layers.state import State

Shape = tuple[int | None, ...]
PriorName = Literal["auto"] | None


def wide_dtype(dtype: Any) -> str:
    """float32 or wider under any policy: 16 bits cannot place a narrow component."""
    policy = keras.dtype_policies.get(dtype)
    return "float64" if policy.compute_dtype == "float64" else "float32"


def portable_activation(activation: Any) -> Any:
    """The named activation; but gelu in its tanh form, which exports to ONNX."""
    function = keras.activations.get(activation)
    return _tanh_gelu if function is keras.activations.gelu else function


def _tanh_gelu(values: Array) -> Array:
    return ops.gelu(values, approximate=True)


class Source(NamedTuple):
    """Travels with a head's output, and tells a loss or a callback where it is from.

    Attributes:
        learning: Whether the head learns from a loss on this output.
        inputs: At inference, what the head was given.
        for_training: The output to train on in place of this one, if there is one.
    """

    head: Head
    learning: bool
    inputs: Array
    for_training: Array


class Head(keras.layers.Layer):
    """A last layer whose output is a mixture. At inference it is widened and pruned.

    Args:
        threshold: At inference, components of at most this weight are dropped.
        prior: `"auto"`, or None to train by the loss alone.
    """

    k: int

    def __init__(
        self,
        threshold: float = 0.0,
        prior: PriorName = "auto",
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dtype=wide_dtype(dtype), **kwargs)
        if prior not in ("auto", None):
            raise ValueError(f"prior must be 'auto' or None, but got {prior!r}.")
        self.prior = prior
        self.supports_masking = True
        self.input_spec = keras.InputSpec(min_ndim=2)
        self.state = State(dtype=self.dtype_policy)
        # The last two come from validation rows, and hold only until the head is
        # trained again.
        self.state.add(
            threshold=as_threshold(threshold),
            tuned_threshold=0,
            log_widening=0,
        )

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of the output for one sample."""
        raise NotImplementedError

    @property
    def threshold(self) -> float:
        """At inference, components of at most this weight are dropped."""
        value = np.maximum(
            self.state.numpy("threshold"),
            self.state.numpy("tuned_threshold"),
        )
        return float(str(value))  # 0.9, rather than its nearest float32

    @threshold.setter
    def threshold(self, value: float) -> None:
        self.state["threshold"] = as_threshold(value)
        self.state["tuned_threshold"] = 0.0

    def tune_threshold(self, value: float) -> None:
        """Set a threshold that suits today's weights.

        More training lowers it to the safe one.
        """
        self.state["threshold"] = min(value, SAFE_THRESHOLD)
        self.state["tuned_threshold"] = value

    @contextlib.contextmanager
    def unpruned(self) -> Iterator[None]:
        """Turn pruning off for a while."""
        before = {
            name: self.state.numpy(name) for name in ("threshold", "tuned_threshold")
        }
        self.threshold = 0.0
        try:
            yield
        finally:
            self.state.update(**before)

    @property
    def widening(self) -> float:
        """At inference, the factor on every scale.

        `KeepBest` sets it; more training clears it.
        """
        return math.exp(self.state.numpy("log_widening"))

    @widening.setter
    def widening(self, value: float) -> None:
        self.state["log_widening"] = math.log(value)

    def call(
        self,
        inputs: Array,
        training: bool | None = None,
        mask: Array = None,
    ) -> Array:
        inputs = ops.cast(inputs, self.compute_dtype)  # Keras casts only floats
        output = self.emit(inputs, mask, bool(training))
        for_training = None
        # Such a model calls us alike to train and to predict, so the loss gets both.
        untold = training is None and keras_compat.model_takes_no_training_flag()
        if untold and keras_compat.records_gradient(output):
            for_training = self.emit(inputs, mask, True)
            training = True
            keras_compat.set_mask(for_training, mask)
        learning = bool(training) and self.trainable
        source = Source(self, learning, None if training else inputs, for_training)
        keras_compat.set_source(output, source)
        return output

    def emit(self, inputs: Array, mask: Array, training: bool) -> Array:
        """The mixtures. In `training` they are neither widened nor pruned."""
        raise NotImplementedError

    def add_noise(self, log_weights: Array) -> Array:
        """The log weights that the CEC loss is to choose a winner by in training."""
        return log_weights

    def observe(self, y: Array, weights: Array) -> Array:
        """Learn from the loss what only it knows, inside a training step.

        Args:
            y: The targets, shape `(n, d)`.
            weights: The sample weights with any mask applied, shape `(n,)`.

        Returns:
            While the head's units may be wrong, what to scale a huge loss down to for
            its gradient; and otherwise None.
        """
        self.state["tuned_threshold"] = self.state["log_widening"] = 0.0
        return None

    def check(self) -> None:
        """Raise if training has shown that the head cannot predict these targets."""

    @property
    def most_experts(self) -> int:
        """How many experts the head can `adopt`; 0 for one in the form of its paper."""
        raise NotImplementedError

    def last_values(self, inputs: Floats) -> Floats:
        """What the last layer reads, for the head's inputs of shape `(n, features)`."""
        return inputs

    def adopt(self, experts: Experts, values: Floats) -> None:
        """Make the last layer predict as `experts` do, on these `last_values`."""
        raise NotImplementedError

    def make_dense(self, units: int, activation: Any = None, **kwargs: Any) -> Dense:
        """Make one of the head's inner layers."""
        return Dense(
            units,
            portable_activation(activation),
            dtype=self.dtype_policy,
            **kwargs,
        )

    def _pruned(self, log_weights: Array) -> Array:
        threshold = ops.maximum(self.state["threshold"], self.state["tuned_threshold"])
        return prune_log_weights(log_weights, threshold, ops)

    def _widening(self) -> Array:
        return ops.exp(self.state["log_widening"])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], *self.event_shape)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "threshold": self.threshold,
            "prior": self.prior,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = {"prior": None, **config}  # format 1 has no prior
        return cls(**config)
