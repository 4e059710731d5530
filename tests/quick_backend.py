"""Settings under which TensorFlow does many short fits quickly."""

import keras


def skip_autotuning():
    """Each epoch and each `predict` would end by waiting for the tuner of tf.data."""
    if keras.backend.backend() != "tensorflow":
        return
    import tensorflow as tf

    def options_without_autotuning(make=tf.data.Options):
        options = make()
        options.autotune.enabled = False
        return options

    tf.data.Options = options_without_autotuning


def skip_graph_optimisation():
    """For a graph that runs a few times, that takes longer than it saves."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
