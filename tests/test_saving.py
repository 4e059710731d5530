"""Saved and exported models, each read in a process of its own."""

import importlib.util

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdensity as kd
from tests.helpers import ROOT, on_tensorflow, run_python

pytestmark = on_tensorflow
SAVED = ROOT / "tests" / "saved"
X = np.linspace(-9, 9, 16, dtype="float32")[:, None]
CENTERS = [0.0, 1.0, 3.0]


def three_heads():
    """A trained and pruned model with every kind of object that is saved."""
    y = np.random.default_rng(0).lognormal(size=(16, 2))
    inputs = keras.Input((1,), name="x")
    heads = [
        kd.MixtureHead(4).adapt(y[:, 0]),
        kd.MixtureHead(3, 2, "student_t", "full").adapt(y),
        kd.KernelMixtureHead(CENTERS, [4], [4]),
    ]
    model = keras.Model(inputs, [head(inputs) for head in heads])
    metrics = [
        [kd.metrics.CRPS()],
        [kd.metrics.NLL()],
        [kd.metrics.Coverage(0.5, centers=CENTERS)],
    ]
    model.compile(
        "adam", [kd.cec_nll(4), kd.mdn_nll(), kd.kmn_nll(CENTERS)], metrics=metrics
    )
    model.fit(X, [y[:, 0], y, y[:, 0]], verbose=0, callbacks=[kd.ComponentPruner(0.24)])
    return model


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)
    return three_heads()


def assert_same_predictions(outputs, model):
    expected = kd.predict_distribution(model, X)
    for output, dist, centers in zip(
        outputs, expected, (None, None, CENTERS), strict=True
    ):
        found = kd.Mixture.from_output(output, centers)
        assert dist.n_components.min() < dist.k
        assert_array_equal(found.n_components, dist.n_components)
        assert_array_equal(found.n_branches, dist.n_branches)
        for name in "weights", "loc", "scale":
            assert_allclose(
                getattr(found, name), getattr(dist, name), rtol=1e-4, atol=1e-5
            )


def run_and_load(script, folder, **environment):
    np.save(folder / "x.npy", X)
    script = "import sys, numpy as np\nx = np.load('x.npy')\n" + script
    script += "\nnp.savez('out.npz', *outputs)"
    run_python("-c", script, cwd=folder, **environment)
    return list(np.load(folder / "out.npz").values())


RELOAD = """
import kdensity, keras
model = keras.saving.load_model('model.keras')
outputs = model.predict(x, verbose=0)
y = np.ones((16, 2))
assert np.isfinite(model.fit(x, [y[:, 0], y, y[:, 0]], verbose=0).history['loss'][0])
"""


@pytest.mark.extra
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_a_saved_model_predicts_the_same_and_trains_on(model, backend, tmp_path):
    if not importlib.util.find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    model.save(tmp_path / "model.keras")
    # A None in sys.modules makes an import fail, as if the package were not installed.
    absent = ["tensorflow_probability", "matplotlib", "sklearn"] + ["tensorflow"] * (
        backend != "tensorflow"
    )
    script = f"sys.modules.update(dict.fromkeys({absent}))" + RELOAD
    assert_same_predictions(
        run_and_load(script, tmp_path, KERAS_BACKEND=backend), model
    )


RUNTIMES = {
    "tf_saved_model": (
        "tensorflow",
        "model",
        "loaded = tensorflow.saved_model.load('model')\noutputs = loaded.serve(x)",
    ),
    "litert": (
        "ai_edge_litert.interpreter",
        "model.tflite",
        "loaded = ai_edge_litert.interpreter.Interpreter('model.tflite')\n"
        "run = loaded.get_signature_runner()\n"
        "outputs = [value for _, value in sorted(run(x=x).items())]",
    ),
    "onnx": (
        "onnxruntime",
        "model.onnx",
        "outputs = onnxruntime.InferenceSession('model.onnx').run(None, {'x': x})",
    ),
}


@pytest.mark.extra
@pytest.mark.parametrize("kind", RUNTIMES)
def test_an_exported_model_predicts_the_same_without_kdensity(model, kind, tmp_path):
    module, name, script = RUNTIMES[kind]
    if not importlib.util.find_spec(module.split(".")[0]):
        pytest.skip(f"{module} is not installed")
    model.export(str(tmp_path / name), format=kind, verbose=False)
    script = f"sys.modules['kdensity'] = None\nimport {module}\n{script}"
    assert_same_predictions(run_and_load(script, tmp_path), model)


@pytest.mark.extra
def test_importing_needs_no_heavy_package():
    # Keras imports these itself where it finds them, so they are made to look absent.
    absent = ["tensorflow_probability", "matplotlib", "sklearn"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    script += "; import kdensity.plots"
    run_python(
        "-c", script + "; kdensity.plots.row, kdensity.Mixture([1], [0], [1]).mode()"
    )


def test_a_model_of_format_1_still_opens():
    outputs = np.load(SAVED / "format_1.npz")
    model = keras.saving.load_model(SAVED / "format_1.keras")
    assert_same_predictions([outputs[f"arr_{i}"] for i in range(3)], model)


def test_weights_of_format_1_predict_the_same_in_heads_with_a_prior(model):
    outputs, model = np.load(SAVED / "format_1.npz"), keras.models.clone_model(model)
    model = keras.Model(model.input, model.output)  # without the optimiser
    kd.predict_distribution(model, X)  # so that it has a compiled function to go stale
    model.load_weights(SAVED / "format_1.keras")
    assert_same_predictions([outputs[f"arr_{i}"] for i in range(3)], model)


@pytest.mark.extra
@pytest.mark.parametrize("kind", RUNTIMES)
def test_a_support_travels_with_an_exported_model(kind, tmp_path):
    module, name, script = RUNTIMES[kind]
    if not importlib.util.find_spec(module.split(".")[0]):
        pytest.skip(f"{module} is not installed")
    inputs, support = keras.Input((1,), name="x"), kd.Support(0, step=0.1, atoms=[0.3])
    head = kd.MixtureHead(3, family="lognormal", support=support, threshold=0.34)
    model = keras.Model(inputs, head(inputs))
    expected = kd.predict_distribution(model, X)
    model.export(str(tmp_path / name), format=kind, verbose=False)
    script = f"import {module}\n{script}\n"
    script += "outputs = [np.reshape(outputs, (16, 3, 1, 3, 5, 1))]"
    found = kd.Mixture.from_output(run_and_load(script, tmp_path)[0])
    assert found.support == support
    assert_allclose(found.mass(0.3), expected.mass(0.3), rtol=1e-4)
