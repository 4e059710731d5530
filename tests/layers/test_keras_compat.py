"""One test for each thing that kdensity assumes of Keras beyond its public API."""

import re

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import kdensity as kd
from kdensity.callbacks.running_fit import after_other_callbacks, running_fit
from kdensity.layers import keras_compat
from tests.helpers import ROOT, on_tensorflow, to_numpy

X, Y = np.ones((20, 1), "float32"), np.arange(20, dtype="float32")


def plain_model(**options):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", **options)
    return model


def test_no_other_file_uses_a_private_name_of_keras():
    private = re.compile(
        r"keras\.src|_flatten_layers|\b_direction\b|_keras_mask|(model|layer)\._"
    )
    files = [
        path.name
        for path in (ROOT / "kdensity").rglob("*.py")
        if private.search(path.read_text())
    ]
    assert files == ["keras_compat.py"]


@pytest.mark.parametrize(
    ("name", "oracle"), [("erfc", special.erfc), ("lgamma", special.gammaln)]
)
def test_special_functions_work_without_those_of_keras(name, oracle, monkeypatch):
    monkeypatch.delattr(keras.ops, name, raising=False)
    values = np.array([0.3, 2.5], "float32")
    found = getattr(keras_compat.ops, name)(keras.ops.convert_to_tensor(values))
    assert_allclose(to_numpy(found), oracle(values), rtol=1e-5)


@pytest.mark.parametrize(
    ("metric", "better"), [(kd.metrics.NLL, -1), (kd.metrics.Coverage, 1)]
)
def test_early_stopping_knows_which_way_a_metric_improves(metric, better):
    model = keras.Sequential([keras.Input((1,)), kd.MixtureHead(2)])
    model.compile("sgd", kd.mdn_nll(), metrics=[metric(name="score")])
    stopper = keras.callbacks.EarlyStopping("score")
    model.fit(X, Y / 20, verbose=0, callbacks=[stopper])
    assert to_numpy(stopper.monitor_op(better, 0))


def test_layers_inside_layers_are_found():
    inner = keras.layers.Dense(1)
    model = keras.Sequential([keras.layers.TimeDistributed(inner)])
    assert keras_compat.all_layers(model)[0] is model
    assert inner in keras_compat.all_layers(model)


def test_the_compiled_metrics_are_as_given():
    model = plain_model(metrics=["mae"], weighted_metrics=["mape"])
    assert keras_compat.compiled_metrics(model) == [["mae"], ["mape"]]


def test_a_mask_and_a_source_travel_with_one_tensor():
    output = keras.layers.Masking()(np.array([[[1.0], [0.0]]]))
    assert_array_equal(to_numpy(keras_compat.get_mask(output)), [[True, False]])
    keras_compat.set_source(output, "here")
    assert keras_compat.get_source(output) == "here"
    assert keras_compat.get_source(output + 1) is None


def test_a_layer_can_tell_a_training_step_and_assign_in_it():
    class Model(keras.Model):
        def build(self, input_shape):
            self.weight = self.add_weight(shape=(), initializer="ones")
            self.steps = self.add_weight(shape=(), initializer="zeros", trainable=False)

        def call(self, inputs):
            output = inputs * self.weight
            if keras_compat.calling_model() is self:
                assert keras_compat.model_takes_no_training_flag()
                keras_compat.when_differentiated(output, self.count)
            return output

        def count(self):
            self.steps.assign(7.0)

    model = Model()
    model.compile("sgd", "mse")
    model(X)
    model.evaluate(X, X, verbose=0)
    assert model.steps.numpy() == 0
    model.train_on_batch(X, X)
    assert model.steps.numpy() == 7
    assert keras_compat.can_assign() == (keras.backend.backend() != "jax")


def test_the_loss_weights_are_as_given():
    assert keras_compat.compiled_loss_weights(plain_model(loss_weights=[2.0])) == [2.0]


def test_a_callback_can_see_the_rows_of_fit():
    seen = []
    look = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: seen.append(running_fit())
    )
    plain_model().fit(X, Y, validation_split=0.25, verbose=0, callbacks=[look])
    assert len(seen[0].x) == 15
    assert_array_equal(seen[0].validation_data[1], Y[15:])
    assert running_fit() is None


@on_tensorflow
def test_a_callback_can_see_the_length_of_an_epoch_that_only_its_end_showed():
    import tensorflow as tf

    seen, rows = (
        [],
        tf.data.Dataset.from_tensor_slices((X, Y)).filter(lambda *_: True).batch(5),
    )
    look = keras.callbacks.LambdaCallback(
        on_train_end=lambda _: seen.append(running_fit().epoch_iterator.num_batches)
    )
    plain_model().fit(rows, epochs=2, shuffle=False, verbose=0, callbacks=[look])
    assert seen in ([4], [5])  # Keras may count the step that found no batch


def test_an_action_can_wait_for_the_other_callbacks():
    order = []
    ends = [
        lambda _: after_other_callbacks(lambda: order.append("put off")),
        lambda _: order.append("listed later"),
    ]
    callbacks = [keras.callbacks.LambdaCallback(on_train_end=end) for end in ends]
    plain_model().fit(X, Y, verbose=0, callbacks=callbacks)
    assert order == ["listed later", "put off"]
