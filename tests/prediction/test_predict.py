import keras
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import small_model
from tests.test_losses import CENTERS, X, hand_built


def test_it_takes_what_predict_takes_and_no_rows():
    model = small_model(kd.MixtureHead(3))
    expected = model.predict(X, verbose=0)[..., 1]
    for form in X, pd.DataFrame(X), X.tolist(), ((batch,) for batch in np.split(X, 2)):
        assert_allclose(kd.predict_distribution(model, form).loc, expected, atol=1e-6)
    assert kd.predict_distribution(model, X[:0]).loc.shape == (0, 3)


def test_a_network_built_by_hand_gets_its_centres_from_the_loss_or_the_call():
    model = hand_built()
    assert_allclose(kd.predict_distribution(model, X).loc[0], CENTERS)
    bare = keras.Model(model.input, model.output)
    assert_allclose(kd.predict_distribution(bare, X, CENTERS).loc[0], CENTERS)
    with pytest.raises(ValueError, match="pass centers"):
        kd.predict_distribution(bare, X)
    with pytest.raises(ValueError, match="softmax"):
        kd.predict_distribution(small_model(keras.layers.Dense(6)), X, CENTERS)


def test_a_head_and_a_loss_with_different_centres_are_refused():
    model = small_model(kd.KernelMixtureHead(CENTERS), kd.kmn_nll(CENTERS + 0.1))
    with pytest.raises(
        ValueError, match="KernelMixtureHead and the loss have different centers"
    ):
        kd.predict_distribution(model, X)


@pytest.mark.parametrize("compiled", [False, True])
def test_outputs_of_one_shape_are_told_apart(compiled):
    inputs = keras.Input((1,))
    layers = (
        kd.KernelMixtureHead(CENTERS),
        keras.layers.Dense(6),
        kd.KernelMixtureHead(2 * CENTERS),
    )
    model = keras.Model(
        inputs, {name: layer(inputs) for name, layer in zip("zab", layers, strict=True)}
    )
    if compiled:
        model.compile(
            "sgd", {"z": kd.kmn_nll(CENTERS), "a": "mse", "b": kd.kmn_nll(2 * CENTERS)}
        )
    outputs = kd.predict_distribution(model, X)
    assert_allclose(outputs["z"].loc[0], CENTERS)
    assert_allclose(outputs["b"].loc[0], 2 * CENTERS)
    assert isinstance(outputs["a"], np.ndarray)


def test_nan_inputs_are_named():
    with pytest.raises(ValueError, match=r"first in row 1.*NaN in x"):
        kd.predict_distribution(
            small_model(kd.MixtureHead(3, threshold=0.1)), np.array([[0], [np.nan]])
        )
