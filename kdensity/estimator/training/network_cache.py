"""Networks that are kept and lent again.

Compiling takes seconds, and TensorFlow never frees what XLA has compiled, so
building a network for every fit would be both slow and a leak.
"""

import contextlib
import random
import threading
from collections.abc import Iterator

import keras

from kdensity.estimator.network import Architecture
from kdensity.estimator.training.batches import STEPS_PER_ROUND

_KEPT = 16  # enough for a small grid search, in bounded memory
_WEIGHT_DECAY = 0.05  # mild, since stopping early does most of the work
_CLIP_NORM = 5.0  # so that one outlier's gradient cannot undo a member

_idle: dict[tuple[Architecture, bool], keras.Model] = {}
_lock = threading.Lock()


@contextlib.contextmanager
def borrow(architecture: Architecture, training: bool) -> Iterator[keras.Model]:
    """A network with arbitrary weights, which no other thread holds."""
    key = architecture, training
    with _lock:
        network = _idle.pop(key, None)
        if network is None:
            # Keras seeds its initialisers from Python's global generator.
            state = random.getstate()
            network = _trainer(architecture) if training else _predictor(architecture)
            random.setstate(state)
    yield network
    with _lock:
        _idle[key] = network
        if len(_idle) > _KEPT:
            del _idle[next(iter(_idle))]


def _trainer(architecture: Architecture) -> keras.Model:
    network = architecture.build()
    optimizer = keras.optimizers.AdamW(
        beta_2=0.99,
        weight_decay=_WEIGHT_DECAY,
        global_clipnorm=_CLIP_NORM / architecture.members**0.5,
    )
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    optimizer.build(network.trainable_variables)
    backend = keras.backend.backend()
    # A kernel network holds its table's centres, so no other fit could reuse what XLA keeps of it.
    reusable = architecture.centers is None
    network.compile(
        optimizer,
        architecture.loss(),
        jit_compile=backend == "jax" or (backend == "tensorflow" and reusable),
        steps_per_execution=STEPS_PER_ROUND if backend == "tensorflow" else 1,
        auto_scale_loss=False,
    )
    return network


def _predictor(architecture: Architecture) -> keras.Model:
    """In float64 where there is one, so that a row's answer does not depend on its batch."""
    return architecture.build("float32" if keras.backend.backend() == "jax" else "float64")
