"""What the `fit` in progress was given, which Keras does not show a callback.

This is the one place that reads the call stack.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import keras


class RunningFit(NamedTuple):
    """Some local variables of Keras's `fit`, under their own names.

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
    """The innermost `fit` that is running, or None in a custom training loop."""
    frame = inspect.currentframe()
    while frame is not None:
        in_keras = frame.f_globals.get("__name__", "").startswith("keras.")
        if in_keras and frame.f_code.co_name == "fit":
            return _from_locals(dict(frame.f_locals))
        frame = frame.f_back
    return None


def _from_locals(variables: dict[str, Any]) -> RunningFit:
    if missing := [name for name in RunningFit._fields if name not in variables]:
        raise RuntimeError(
            f"The callbacks of kdensity read {missing} from the running fit, which "
            f"Keras {keras.__version__} no longer has. Upgrade kdensity, or install "
            "Keras 3.16."
        )
    return RunningFit._make(variables[name] for name in RunningFit._fields)


def after_other_callbacks(action: Callable[[], None]) -> None:
    """From `on_train_end`: put `action` off until every other callback has ended."""
    if (fit := running_fit()) is None:
        action()
        return

    def act_once(logs: Any) -> None:
        # The user may hand this CallbackList to another fit.
        last.on_train_end = lambda logs: None
        action()

    last = keras.callbacks.LambdaCallback(on_train_end=act_once)
    fit.callbacks.callbacks.append(last)  # to the list that Keras is going through
