"""The network as a Keras model, which is kept and lent again.

Compiling takes seconds, and TensorFlow never frees what XLA has compiled, so
building a model for every fit would be both slow and a leak.
"""

import contextlib
import functools
import itertools
import math
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from kdensity.arrays import NUMPY, Array, Namespace
from kdensity.estimator.network import Architecture, Weights
from kdensity.estimator.training.batches import mean_cost, unpack
from kdensity.families.components import Components, as_fields
from kdensity.layers.keras_compat import BACKEND, current_device, ops
from kdensity.support.intervals import log_likelihood

_KINDS = ("kernel", "bias", "fixed")
_LOOPS_IN_GRAPH = BACKEND == "tensorflow"  # where that halves a step
_KEPT = 16  # enough for a small grid search, in bounded memory
_WEIGHT_DECAY = 0.05  # mild, since stopping early does most of the work
_CLIP_NORM = 5.0  # so that one outlier's gradient cannot undo a member

_idle: dict[tuple[Any, ...], Trainer] = {}  # by all that a compiled network depends on
_lock = threading.Lock()


class Trainer(keras.Model):
    """From inputs of shape `(members, rows, features + 2d)` to the loss.

    They end with the `trend` and the `amounts` of `Examples`.

    The weights lie end to end in three variables. A step of so small a network is
    mostly overhead, and that grows with the number of variables.
    """

    train_step: Callable[[Any], Any]

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        super().__init__(dtype="float32")
        self.architecture = architecture
        self.seed_generator = keras.random.SeedGenerator(0)
        shapes: dict[str, dict[str, tuple[int, ...]]] = {kind: {} for kind in _KINDS}
        for name, value in weights.items():
            shapes[_kind(name)][name] = np.shape(value)
        self._shapes = lambda: shapes  # which Keras would otherwise wrap, to track it
        sizes = {kind: sum(map(math.prod, shapes[kind].values())) for kind in _KINDS}
        self.flat = [
            self.add_weight((size,), "zeros", trainable=kind != "fixed", name=kind)
            for kind, size in sizes.items()
        ]
        self.built = True
        optimizer = keras.optimizers.AdamW(
            beta_2=0.99,
            weight_decay=_WEIGHT_DECAY,
            global_clipnorm=_CLIP_NORM / architecture.members**0.5,
        )
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        optimizer.build(self.trainable_variables)
        self.compile(optimizer, jit_compile=BACKEND != "torch", auto_scale_loss=False)
        if _LOOPS_IN_GRAPH:
            import tensorflow as tf

            # There is no Python control flow to convert, and looking for it takes
            # seconds.
            steps = functools.partial(_run_steps, self.train_step)
            self.train_step = tf.autograph.experimental.do_not_convert(steps)

    def train_on_steps(self, *batches: np.ndarray) -> None:
        """For inputs, targets and weights with a first axis for the steps."""
        for batch in [batches] if _LOOPS_IN_GRAPH else zip(*batches, strict=True):
            self.train_on_batch(*batch)

    def restart(self, weights: Weights, rng: np.random.Generator) -> None:
        """Forget any earlier fit."""
        for variable, names in zip(self.flat, self._shapes().values(), strict=True):
            parts = [np.ravel(weights[name]) for name in names]
            variable.assign(np.concatenate(parts, dtype=np.float32))
        for variable in self.optimizer.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))
        self.seed_generator.state.assign(np.array([rng.integers(2**31), 0]))

    def trained(self) -> dict[str, np.ndarray]:
        """The values of the weights that change."""
        return self._named([variable.numpy() for variable in self.flat[:2]], NUMPY)

    def _named(self, flat: list[Array], xp: Namespace) -> dict[str, Array]:
        named: dict[str, Array] = {}
        for values, shapes in zip(flat, self._shapes().values(), strict=False):
            sizes = [math.prod(shape) for shape in shapes.values()]
            cuts = list(itertools.accumulate(sizes[:-1]))
            parts = xp.split(values, cuts) if cuts else [values]
            for (name, shape), part in zip(shapes.items(), parts, strict=True):
                named[name] = xp.reshape(part, shape)
        return named

    def call(self, inputs: Array) -> dict[str, Array]:
        weights = self._named(list(map(ops.convert_to_tensor, self.flat)), ops)
        features = self.architecture.features
        dim = self.architecture.dim
        x, trend, amounts = ops.split(inputs, [features, features + dim], axis=-1)
        # Members share the random numbers, which would otherwise cost as much as the
        # layer.
        widths = self.architecture.hidden_units or (1,)
        shape = ops.shape(inputs)[1], sum(widths)
        noise = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
        noises = iter(ops.split(noise, np.cumsum(widths).tolist(), axis=1))

        def dropout(values: Array) -> Array:
            rate = weights["dropout"]
            return ops.where(next(noises) < rate, 0.0, values / (1 - rate))

        components = self.architecture.forward(weights, x, trend, ops, dropout)
        outputs = components.arrays()
        if self.architecture.fits_mean:
            outputs["cost"] = mean_cost(components, amounts, weights, ops)
        return outputs

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Array:
        arrays = dict(y_pred)
        cost = arrays.pop("cost", 0.0)
        components = Components(**as_fields(self.architecture.layout.family, arrays))
        # Keras may have cast the batch to its global float type.
        observed = unpack(ops.cast(y, "float32"), components)
        if self.architecture.method == "cec":
            scores = observed.log_best_term(components, ops)
        else:
            scores = log_likelihood(observed, components, ops)
        return ops.mean((cost - scores) * ops.cast(sample_weight, "float32"))


def _run_steps(
    step: Callable[[Any], Any],
    batches: tuple[Array, ...],
) -> dict[str, Array]:
    def body(i: Array, count: Array) -> Array:
        step(tuple(values[i] for values in batches))
        return count

    return {"steps": ops.fori_loop(0, ops.shape(batches[0])[0], body, ops.zeros(()))}


def _kind(name: str) -> str:
    ending = name.rpartition("_")[2]
    return ending if ending in _KINDS and not name.startswith("ramp") else "fixed"


@contextlib.contextmanager
def borrow(architecture: Architecture, weights: Weights) -> Iterator[Trainer]:
    """A model for weights of these shapes, which no other thread holds."""
    key = architecture, current_device(), keras.config.floatx()
    with _lock:
        trainer = _idle.pop(key, None)
        if trainer is None:
            # Keras draws seeds from Python's global generator.
            state = random.getstate()
            trainer = Trainer(architecture, weights)
            random.setstate(state)
    yield trainer
    with _lock:
        _idle[key] = trainer
        if len(_idle) > _KEPT:
            del _idle[next(iter(_idle))]
