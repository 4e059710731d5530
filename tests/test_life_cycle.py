"""Random walks through what users do to a model, beside a record of what must hold."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd

X, Y = kd.datasets.two_branches(32)
X = X.astype("float32")
STEPS = ["fit", "prune", "save", "weights", "clone", "shrink"]


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def build(self, input_shape):
        self.hidden, self.head = parts()
        self.head(self.hidden(np.zeros((1, 1), "float32")))

    def call(self, inputs):
        return self.head(self.hidden(inputs))


def parts():
    head = kd.MixtureHead(6).adapt(Y)
    head.projection.bias_initializer = keras.initializers.RandomNormal(0, 0.2)
    return keras.layers.Dense(4, "tanh"), head


def make(kind):
    if kind == "subclassed":
        model = Subclassed()
        model(X)
        return model
    inputs, (hidden, head) = keras.Input((1,)), parts()
    if kind == "sequential":
        return keras.Sequential([inputs, hidden, head])
    last = head if kind == "functional" else keras.Sequential([keras.Input((4,)), head])
    return keras.Model(inputs, last(hidden(inputs)))


def predict(model):
    return kd.predict_distribution(model, X)


def copied(model, kind, step, folder):
    if step == "save":
        model.save(folder / "model.keras")
        return keras.saving.load_model(folder / "model.keras")
    if step == "shrink":
        return kd.shrink(model, X)
    fresh = make(kind) if kind == "subclassed" else keras.models.clone_model(model)
    predict(fresh)  # so that it has a compiled function to go stale
    kd.ComponentPruner(0.0).apply(fresh)
    if step == "clone":
        fresh.set_weights(model.get_weights())
    else:
        model.save_weights(folder / "model.weights.h5")
        fresh.load_weights(folder / "model.weights.h5")
    return fresh


@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
@pytest.mark.parametrize("kind", ["sequential", "functional", "subclassed", "nested"])
def test_a_model_predicts_as_it_should_after_any_sequence_of_steps(kind, tmp_path):
    rng = np.random.default_rng(list(kind.encode()))
    model, threshold = make(kind), 0.0
    for step in ["prune", *rng.permutation(STEPS + STEPS[:2])]:
        before = predict(model)
        if step == "fit":
            if not model.compiled:
                model.compile(keras.optimizers.SGD(0.01), kd.mdn_nll())
            assert np.isfinite(model.fit(X, Y, verbose=0).history["loss"]).all()
            assert np.abs(predict(model).loc - before.loc).max() > 0
        elif step == "prune":
            kd.ComponentPruner(0.0).apply(model)
            whole, threshold = predict(model), rng.uniform(0.15, 0.2)
            kd.ComponentPruner(threshold).apply(model)
            assert_allclose(
                predict(model).weights, whole.prune(threshold).weights, atol=1e-6
            )
        elif (step, kind) != ("shrink", "subclassed"):
            original, model = model, copied(model, kind, step, tmp_path)
            for each in model, original:
                assert_allclose(
                    predict(each).log_prob(Y), before.log_prob(Y), rtol=1e-4, atol=1e-5
                )
        weights = predict(model).weights
        assert weights[weights > 0].min() > threshold
