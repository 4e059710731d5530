"""XLA, a GPU, and more than one device or process."""

import importlib.util

import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdensity as kd
from tests.helpers import on_tensorflow, run_python, small_model

pytestmark = on_tensorflow
X, Y = kd.datasets.two_branches(128)
HEADS = {
    "cec": lambda: (kd.MixtureHead(5), kd.cec_nll(), Y),
    "full t": lambda: (kd.MixtureHead(5, 2, "student_t", "full"), kd.mdn_nll(), np.c_[Y, -Y]),
    "kernel": lambda: (kd.KernelMixtureHead([-1, 1], [4], [4]), kd.kmn_nll([-1, 1]), Y),
}


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
@pytest.mark.parametrize("name", HEADS)
def test_a_training_step_compiles_whole_and_once(name, policy):
    import tensorflow as tf

    keras.config.set_dtype_policy(policy)
    head, loss, y = HEADS[name]()
    model = small_model(head, loss, weighted_metrics=[kd.metrics.MAE(centers=loss.reader.centers)])
    step = tf.function(model.train_step, jit_compile=True)  # which fails on any op that XLA lacks
    batch = tuple(tf.constant(part, "float32") for part in (X, y, np.ones(128)))
    first, traces = float(step(batch)["loss"]), step.experimental_get_tracing_count()
    assert min(float(step(batch)["loss"]) for _ in range(20)) < first
    assert step.experimental_get_tracing_count() == traces


def test_it_trains_on_a_gpu():
    import tensorflow as tf

    if not tf.config.list_physical_devices("GPU"):
        pytest.skip("there is no GPU")
    with tf.device("GPU:0"):
        model = small_model(kd.MixtureHead(5).adapt(Y), jit_compile=True)
        losses = model.fit(X, Y, epochs=30, verbose=0).history["loss"]
        assert "GPU" in model(X).device
    assert losses[-1] < losses[0] - 0.5


TWO_DEVICES = """
import contextlib, keras, numpy as np, kdensity as kd
x, y = kd.datasets.two_branches(256)
{setup}
results = []
for scope in contextlib.nullcontext(), spread.scope():
    with scope:
        keras.utils.set_random_seed(0)
        head = kd.MixtureHead(5).adapt(y)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(8), head])
        model.compile("sgd", kd.cec_nll())
        pruner = kd.ComponentPruner(0.2, validation_data=(x, y))
        history = model.fit(x, y, 64, 2, shuffle=False, verbose=0, callbacks=[pruner]).history
        counts = kd.predict_distribution(model, x).n_components
    assert counts.max() < 5
    results.append([*history["loss"], pruner.report_.nll, counts.mean()])
np.testing.assert_allclose(*results, rtol=1e-4)
"""
SETUPS = {
    "tensorflow": """
import tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
spread = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
""",
    "jax": """
spread = keras.distribution.DataParallel(devices=keras.distribution.list_devices("cpu"))
assert spread.device_mesh.shape == (2,)
""",
}


@pytest.mark.parametrize("backend", SETUPS)
def test_two_devices_give_the_losses_of_one(backend):
    if not importlib.util.find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    script = TWO_DEVICES.format(setup=SETUPS[backend])
    run_python("-c", script, KERAS_BACKEND=backend, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")


def test_two_processes_end_with_the_same_weights_and_pruning(tmp_path):
    run_python("examples/two_workers.py", "--epochs", 3, "--out", tmp_path)
    first, second = (keras.saving.load_model(tmp_path / f"worker_{i}.keras") for i in range(2))
    for ours, theirs in zip(first.get_weights(), second.get_weights(), strict=True):
        assert_array_equal(ours, theirs)
    assert first.layers[-1].threshold == second.layers[-1].threshold > 0
    assert kd.predict_distribution(first, X).log_prob(Y).mean() > -0.6
