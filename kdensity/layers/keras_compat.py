"""Everything that kdensity needs from Keras and that its public API does not give.

No other file uses a private Keras name. Each use here has a test in
`tests/layers/test_keras_compat.py`, which fails if Keras changes under it.
"""

import importlib
from collections.abc import Callable
from typing import Any

import keras
from keras.src.backend.common import (
    global_state,
    masking,
    stateless_scope,
    tensor_attributes,
)
from keras.src.trainers import compile_utils

from kdensity.arrays import Array, Namespace

BACKEND = keras.backend.backend()
_MATH_MODULES = {"tensorflow": "tensorflow.math", "jax": "jax.lax", "torch": "torch"}
_SOURCE = "_kdensity_source"

get_mask, set_mask = masking.get_keras_mask, masking.set_keras_mask
as_loss = compile_utils.get_loss  # from what `compile` takes, a target and an output


class _Ops:
    """`keras.ops`, with the back end's `erfc` and `lgamma` where Keras has none."""

    def __getattr__(self, name: str) -> Any:
        if name in ("erfc", "lgamma") and not hasattr(keras.ops, name):
            return getattr(importlib.import_module(_MATH_MODULES[BACKEND]), name)
        return getattr(keras.ops, name)


ops: Namespace = _Ops()


class DirectedMean(keras.metrics.Mean):
    """A mean that tells `EarlyStopping` and `ModelCheckpoint` which way is better."""

    higher_is_better = False

    @property
    def _direction(self) -> str:
        return "up" if self.higher_is_better else "down"


def all_layers(model: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Every layer, however deeply nested, which `Model.layers` does not give."""
    return model._flatten_layers()


def compiled_metrics(model: keras.Model) -> list[Any]:
    """The `metrics` and `weighted_metrics`, as `compile` was given them."""
    compiled = getattr(model, "_compile_metrics", None)
    if compiled is None:
        return []
    return [compiled._user_metrics, compiled._user_weighted_metrics]


def compiled_loss_weights(model: keras.Model) -> Any:
    """The `loss_weights`, as `compile` was given them."""
    compiled = getattr(model, "_compile_loss", None)
    return None if compiled is None else compiled._user_loss_weights


def set_source(tensor: Array, source: Any) -> None:
    """Let `source` travel with this very tensor, as a mask does."""
    tensor_attributes.set_tensor_attr(tensor, _SOURCE, source)


def get_source(tensor: Array) -> Any:
    """What `set_source` was given for this tensor, or None."""
    return tensor_attributes.get_tensor_attr(tensor, _SOURCE)


def can_assign() -> bool:
    """Whether a variable may be assigned here. On JAX, no value may leave its trace."""
    return BACKEND != "jax" or stateless_scope.in_stateless_scope()


def records_gradient(tensor: Array) -> bool:
    """Whether a gradient can be taken through this tensor."""
    if BACKEND == "tensorflow":
        from tensorflow.python.eager import record

        return bool(record.should_record_backprop([tensor]))
    return hasattr(tensor, "primal") if BACKEND == "jax" else tensor.requires_grad


def when_differentiated(tensor: Array, action: Callable[[], None]) -> None:
    """Run `action` if this tensor is part of a training step, and not otherwise."""
    if not (records_gradient(tensor) and can_assign()):
        return
    if BACKEND == "torch":  # which records gradients whether or not they are taken
        tensor.register_hook(lambda gradient: action())
    else:
        action()


def calling_model() -> keras.Model | None:
    """From inside a layer's `call`, the outermost model that is being called."""
    context = global_state.get_global_attribute("current_call_ctx")
    model = context and context.entry_layer
    return model if isinstance(model, keras.Model) else None


def model_takes_no_training_flag() -> bool:
    """Whether the `calling_model` has a `call` without `training`.

    Keras does not tell the layers of such a model that they are in training.
    """
    model = calling_model()
    return model is not None and not model._call_has_training_arg


def current_device() -> Any:
    """What this thread's device scope names, for `keras.device` in another thread."""
    if BACKEND == "tensorflow":
        from tensorflow.python.eager import context

        return context.context().device_name
    device = keras.ops.zeros(()).device
    return device if BACKEND == "jax" else str(device)


def has_started_threads() -> bool:
    """Whether TensorFlow has started the threads that it computes in."""
    if BACKEND != "tensorflow":
        return False
    from tensorflow.python.eager import context

    return bool(getattr(context.context_safe(), "_initialized", False))
