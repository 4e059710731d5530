"""What the two heads share."""

from typing import Any

import keras

from kdensity.core.arrays import Array
from kdensity.core.checks import as_threshold


def wide_dtype(dtype: Any) -> str:
    """float32 or wider, whatever the policy: 16 bits cannot place a narrow component."""
    policy = keras.dtype_policies.get(dtype)
    return "float64" if policy.compute_dtype == "float64" else "float32"


def portable_activation(activation: Any) -> Any:
    """The named activation, but gelu in its tanh form: the exact one does not export to ONNX."""
    function = keras.activations.get(activation)
    return _tanh_gelu if function is keras.activations.gelu else function


def _tanh_gelu(values: Array) -> Array:
    return keras.ops.gelu(values, approximate=True)


class Head(keras.layers.Layer):
    """A last layer whose output is a mixture, pruned at inference by `threshold`.

    The threshold is configuration, not a weight, so that restoring a
    checkpoint's weights leaves it alone.
    """

    k: int

    def __init__(self, threshold: float = 0.0, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(dtype=wide_dtype(dtype), **kwargs)
        self.threshold = as_threshold(threshold)
        self.supports_masking = True
        self.input_spec = keras.InputSpec(min_ndim=2)

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of the output for one sample."""
        raise NotImplementedError

    def make_dense(self, units: int, activation: Any = None, **kwargs: Any) -> keras.layers.Layer:
        """Make one of the head's inner layers."""
        return keras.layers.Dense(
            units, portable_activation(activation), dtype=self.dtype_policy, **kwargs
        )

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], *self.event_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}
