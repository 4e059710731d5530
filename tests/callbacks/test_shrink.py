import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import small_model

X, Y = kd.datasets.two_branches(64)
X = 50 * X + 300


def pruned_model(first, prior="auto"):
    head = kd.MixtureHead(12, prior=prior, threshold=0.09).adapt(Y)
    model = keras.Sequential(
        [keras.Input((1,)), first, keras.layers.Dense(4, "tanh"), head]
    )
    bias = np.random.default_rng(0).normal(0, 0.1, head.projection.units)
    head.projection.bias.assign(bias - 2 * (np.arange(len(bias)) < 4))
    return model


def normalization():
    layer = keras.layers.Normalization()
    layer.adapt(X)
    return layer


def with_lora():
    model = pruned_model(keras.layers.Rescaling(0.01))
    for layer in model.layers[1], model.layers[2].projection:
        layer.enable_lora(1)
        layer.lora_kernel_b.assign(np.full(layer.lora_kernel_b.shape, 0.1))
    return model


MODELS = {
    "Normalization": lambda: pruned_model(normalization()),
    "without a prior": lambda: pruned_model(normalization(), None),
    "Lambda": lambda: pruned_model(keras.layers.Lambda(lambda x: x / 300)),
    "LoRA": with_lora,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_copy_predicts_the_same_and_leaves_the_original_whole(name):
    model = MODELS[name]()
    expected, small = kd.predict_distribution(model, X).log_prob(Y), kd.shrink(model, X)
    assert small.output_shape[1] < 12
    assert_allclose(kd.predict_distribution(small, X).log_prob(Y), expected, rtol=1e-4)
    small.compile("adam", kd.cec_nll())
    small.train_on_batch(X, Y)
    assert_allclose(kd.predict_distribution(model, X).log_prob(Y), expected)


def test_shrink_needs_a_pruned_model():
    with pytest.raises(ValueError, match="not pruned"):
        kd.shrink(small_model(kd.MixtureHead()), X)
