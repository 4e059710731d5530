"""The estimator under Keras's global settings, and in other processes."""

import multiprocessing

import keras
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import QUICKLY, on_tensorflow, quick, run_python

X, Y = kd.datasets.two_branches(300)


@pytest.mark.extra
def test_a_global_float64_changes_no_prediction():
    expected = quick().fit(X, Y).predict_distribution(X).log_prob(Y)
    keras.config.set_floatx("float64")
    try:
        found = quick().fit(X, Y).predict_distribution(X).log_prob(Y)
    finally:
        keras.config.set_floatx("float32")
    assert_allclose(found.mean(), expected.mean(), atol=0.02)


DEVICES = """
import keras, tensorflow as tf, kdensity as kd
from kdensity.estimator.training import trainer
from tests.helpers import quick
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0],
    [tf.config.LogicalDeviceConfiguration()] * 3)
for number, scope in (1, tf.device), (2, keras.device):
    with scope(f"cpu:{number}"):
        quick(max_steps=25).fit(*kd.datasets.two_branches(50))
    for network in list(trainer._idle.values())[-2:]:
        assert network.flat[0].value.device.endswith(f"CPU:{number}")
"""


@pytest.mark.extra
@on_tensorflow
def test_the_networks_train_on_the_device_of_the_scope():
    run_python("-c", QUICKLY + DEVICES)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_in_a_forked_child_is_refused_rather_than_hanging():
    quick().fit(X, Y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        fit = pool.apply_async(quick().fit, (X, Y))
        with pytest.raises(ValueError, match="spawn"):
            fit.get(timeout=30)
