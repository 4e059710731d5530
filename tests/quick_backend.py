"""Settings under which a back end does many short fits quickly, for tests and docs.

Such a fit is nearly all tracing and compiling. None of these changes what a step
computes, but for its rounding.
"""

import functools
import os

ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "MPLBACKEND": "Agg",
    "XLA_FLAGS": "--xla_backend_optimization_level=1",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "TF_ENABLE_ONEDNN_OPTS": "0",  # which rewrites every graph
    # Each core has a worker already.
    "OMP_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
}


def speed_up():
    """Call this before Keras is imported."""
    os.environ.update(ENVIRONMENT | os.environ)
    import keras

    if keras.backend.backend() == "tensorflow":
        _skip_optimising()
        _skip_stack_traces()
        _skip_xla_for_shallow_members()
        _build_optimizers_first(keras.Model)


def _skip_optimising():
    """For a graph or a dataset that seldom runs, that takes longer than it saves."""
    import tensorflow as tf

    def options_without_autotuning(make=tf.data.Options):
        options = make()
        options.autotune.enabled = False
        return options

    tf.data.Options = options_without_autotuning
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


def _skip_stack_traces():
    """Each op of a graph would record the stack that made it."""
    from tensorflow.python.framework import ops

    ops._create_c_op = functools.partial(ops._create_c_op, extract_traceback=False)


def _skip_xla_for_shallow_members():
    """Those of `helpers.quick`. With two hidden layers, the default, XLA stays on."""
    from kdensity.estimator.training.trainer import Trainer

    def compile_if_deep(trainer, *arguments, jit_compile, **options):
        jit_compile &= len(trainer.architecture.hidden_units) > 1
        super(Trainer, trainer).compile(*arguments, jit_compile=jit_compile, **options)

    Trainer.compile = compile_if_deep


def _build_optimizers_first(model_class):
    """A step that makes variables is traced twice. The other back ends do this too."""
    make_train_function = model_class.make_train_function

    def with_built_optimizer(model, force=False):
        if model.built and model.optimizer and not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        make_train_function(model, force)

    model_class.make_train_function = with_built_optimizer
