"""XLA, and more than one device or process."""

import importlib.util

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdensity as kd
from tests.helpers import QUICKLY, on_tensorflow, run_python, small_model

pytestmark = on_tensorflow
X, Y = kd.datasets.two_branches(128)
HEADS = {
    "cec": lambda: (kd.MixtureHead(5), kd.cec_nll(), Y),
    "full t": lambda: (
        kd.MixtureHead(5, 2, "student_t", "full"),
        kd.mdn_nll(),
        np.c_[Y, -Y],
    ),
    "kernel": lambda: (kd.KernelMixtureHead([-1, 1], [4], [4]), kd.kmn_nll([-1, 1]), Y),
}


@pytest.mark.extra
@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
@pytest.mark.parametrize("name", HEADS)
def test_a_training_step_compiles_whole_and_once(name, policy):
    import tensorflow as tf

    keras.config.set_dtype_policy(policy)
    head, loss, y = HEADS[name]()
    model = small_model(
        head, loss, weighted_metrics=[kd.metrics.MAE(centers=loss.reader.centers)]
    )
    # This fails on any op that XLA lacks.
    step = tf.function(model.train_step, jit_compile=True)
    batch = tuple(tf.constant(part, "float32") for part in (X, y, np.ones(128)))
    first, traces = float(step(batch)["loss"]), step.experimental_get_tracing_count()
    assert min(float(step(batch)["loss"]) for _ in range(20)) < first
    assert step.experimental_get_tracing_count() == traces


@pytest.mark.parametrize("name", ["cec", "full t"])
def test_the_gradient_at_the_output_is_the_eager_one_in_a_graph(name):
    import tensorflow as tf

    head, loss, y = HEADS[name]()
    head.adapt(y).build((None, 1))

    def gradient():
        with tf.GradientTape() as tape:
            output = head(X, training=True)
            value = loss(y, output) + tf.reduce_sum(output) / 1000
        return tape.gradient(value, output)

    assert_allclose(tf.function(gradient)(), gradient(), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("loss", [kd.cec_nll, kd.mdn_nll])
def test_the_tensors_of_a_step_grow_no_faster_than_k(loss):
    import tensorflow as tf

    def values(k):
        model = small_model(kd.MixtureHead(k), loss())
        batch = tf.constant(X, "float32"), tf.constant(Y, "float32")
        graph = tf.function(model.train_step).get_concrete_function(batch).graph
        shapes = [
            tensor.shape for op in graph.get_operations() for tensor in op.outputs
        ]
        return sum(shape.num_elements() or 0 for shape in shapes)

    assert 5 < values(1000) / values(100) <= 10


def test_a_steady_loop_traces_nothing_again(monkeypatch):
    model = small_model(kd.MixtureHead(5).adapt(Y), metrics=[kd.metrics.NLL()])

    def loop(*sizes):
        for size in sizes:
            model.fit(X[:size], Y[:size], verbose=0)
            kd.predict_distribution(model, X[:size])

    loop(40, 50, 64)
    monkeypatch.setattr(kd.MixtureHead, "components", None)  # which tracing would call
    loop(70, 100, 40)


TWO_DEVICES = """
import contextlib, keras, numpy as np, kdensity as kd
x, y = kd.datasets.two_branches(256)
{setup}
results = []
for scope in contextlib.nullcontext(), spread.scope():
    with scope:
        keras.utils.set_random_seed(0)
        head = kd.MixtureHead(5, prior=None).adapt(y)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(8), head])
        model.compile("sgd", kd.cec_nll())
        pruner = kd.ComponentPruner(0.2, validation_data=(x, y))
        history = model.fit(x, y, 64, 2, 0, [pruner], shuffle=False).history
        counts = kd.predict_distribution(model, x).n_components
    assert counts.max() < 5
    results.append([*history["loss"], pruner.report_.nll, counts.mean()])
np.testing.assert_allclose(*results, rtol=1e-4)

with spread.scope():
    layers = [keras.Input((1,)), keras.layers.Dense(8), kd.MixtureHead(5)]
    model = keras.Sequential(layers)
    model.compile("adam", kd.cec_nll())
    prices = 1e5 + 1e4 * y
    callbacks = [kd.KeepBest(), kd.ComponentPruner()]
    model.fit(x, prices, 64, 10, 0, callbacks, validation_split=0.25)
    assert kd.predict_distribution(model, x).log_prob(prices).mean() > -11
"""
SETUPS = {
    "tensorflow": """
import tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0],
    [tf.config.LogicalDeviceConfiguration()] * 2)
spread = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
""",
    "jax": """
spread = keras.distribution.DataParallel(devices=keras.distribution.list_devices("cpu"))
assert spread.device_mesh.shape == (2,)
""",
}


@pytest.mark.extra
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_two_devices_give_the_losses_of_one_and_learn_the_units(backend):
    if not importlib.util.find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    script = QUICKLY + TWO_DEVICES.format(setup=SETUPS[backend])
    run_python(
        "-c",
        script,
        KERAS_BACKEND=backend,
        JAX_NUM_CPU_DEVICES="2",
        JAX_PLATFORMS="cpu",
    )


@pytest.mark.extra
def test_two_processes_end_with_the_same_weights_and_pruning(tmp_path):
    run_python("examples/two_workers.py", "--epochs", 3, "--out", tmp_path)
    first, second = (
        keras.saving.load_model(tmp_path / f"worker_{i}.keras") for i in range(2)
    )
    for ours, theirs in zip(first.get_weights(), second.get_weights(), strict=True):
        assert_array_equal(ours, theirs)
    assert first.layers[-1].threshold == second.layers[-1].threshold > 0
    assert kd.predict_distribution(first, X).log_prob(Y).mean() > -0.6
