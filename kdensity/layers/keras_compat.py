"""Everything that kdensity needs from Keras and that its public API does not give.

No other file uses a private Keras name. Each use here has a test in
`tests/layers/test_keras_compat.py`, which fails if Keras changes under it.
"""

import importlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import keras
from keras.src.backend.common import masking, stateless_scope, tensor_attributes

from kdensity.arrays import Array, Namespace

_MATH_MODULES = {"tensorflow": "tensorflow.math", "jax": "jax.lax", "torch": "torch"}
_SOURCE = "_kdensity_source"


class _Ops:
    """`keras.ops`, and what an older Keras lacks: `erfc` and `lgamma` come from the back end."""

    def __getattr__(self, name: str) -> Any:
        if name in ("erfc", "lgamma") and not hasattr(keras.ops, name):
            return getattr(importlib.import_module(_MATH_MODULES[keras.backend.backend()]), name)
        return getattr(keras.ops, name)


ops: Namespace = _Ops()


class DirectedMean(keras.metrics.Mean):
    """A mean that tells `EarlyStopping` and `ModelCheckpoint` which way is better."""

    higher_is_better = False

    @property
    def _direction(self) -> str:
        return "up" if self.higher_is_better else "down"


def all_layers(model: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Every layer, however deeply nested: `Model.layers` stops at any that is not a model."""
    return model._flatten_layers()


def compiled_metrics(model: keras.Model) -> list[Any]:
    """The `metrics` and `weighted_metrics` that `compile` was given, as it was given them."""
    compiled = getattr(model, "_compile_metrics", None)
    return [] if compiled is None else [compiled._user_metrics, compiled._user_weighted_metrics]


def get_mask(tensor: Array) -> Array:
    """The mask that travels with a layer's output, or None."""
    return masking.get_keras_mask(tensor)


def set_source(tensor: Array, source: Any) -> None:
    """Let `source` travel with this very tensor, as a mask does. No gradient passes this way."""
    tensor_attributes.set_tensor_attr(tensor, _SOURCE, source)


def get_source(tensor: Array) -> Any:
    """What `set_source` was given for this tensor, or None."""
    return tensor_attributes.get_tensor_attr(tensor, _SOURCE)


def can_assign() -> bool:
    """Whether a variable may be assigned here. On JAX, no value may outlive its trace."""
    return keras.backend.backend() != "jax" or stateless_scope.in_stateless_scope()


def in_train_step() -> bool:
    """Whether a model's `train_step` is running.

    Keras does not tell the layers of a model whose `call` has no `training` argument.
    """
    return next(_model_frames("train_step"), None) is not None


class RunningFit(NamedTuple):
    """What the `fit` in progress was given. Keras shows a callback none of it.

    Attributes:
        x: With `y` and `sample_weight`, less any rows that `validation_split` took.
        validation_data: Also if it was split off by `validation_split`.
        epoch_iterator: Its `num_batches` is the length of an epoch, once that is known.
    """

    x: Any
    y: Any
    sample_weight: Any
    validation_data: Any
    validation_steps: int | None
    epoch_iterator: Any
    callbacks: keras.callbacks.CallbackList


def running_fit() -> RunningFit | None:
    """The innermost `fit` that is running, if any."""
    for frame in _model_frames("fit"):
        if frame.f_globals["__name__"].startswith("keras."):
            return RunningFit(*(frame.f_locals[name] for name in RunningFit._fields))
    return None


def after_other_callbacks(action: Callable[[], None]) -> None:
    """From `on_train_end`: put `action` off until every other callback has had its turn."""
    if (fit := running_fit()) is None:
        action()
        return
    queue = fit.callbacks.callbacks  # the list that Keras is going through

    def act_once(logs: Any) -> None:
        last.on_train_end = lambda logs: None  # the user may hand this CallbackList to another fit
        action()

    last = keras.callbacks.LambdaCallback(on_train_end=act_once)
    queue.append(last)


def _model_frames(method: str) -> Iterator[FrameType]:
    """The calls of this method of any model that are on the stack, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        # TensorFlow's autograph renames the functions that it converts.
        named = frame.f_code.co_name in (method, f"tf__{method}")
        if named and isinstance(frame.f_locals.get("self"), keras.Model):
            yield frame
        frame = frame.f_back
