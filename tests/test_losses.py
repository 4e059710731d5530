import keras
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import kdensity as kd
from tests.helpers import (
    FAMILIES,
    after_one_step,
    lively_output,
    on_tensorflow,
    oracle_terms,
    small_model,
    to_numpy,
)

CENTERS = np.array([-1.0, 0.5, 2.0])
X = np.random.default_rng(0).normal(size=(8, 1)).astype("float32")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("dim", "covariance"), [(1, "diag"), (1, "full"), (3, "diag"), (3, "full")]
)
def test_losses_equal_scipys(family, dim, covariance):
    output = lively_output(kd.MixtureHead(4, dim, family, covariance))
    dist = kd.Mixture.from_output(output)
    y = dist.sample(1, seed=0)[0].astype("float32")
    terms = oracle_terms(dist, y)
    for loss, expected in (
        (kd.mdn_nll, special.logsumexp(terms, 1)),
        (kd.cec_nll, terms.max(1)),
    ):
        assert_allclose(
            to_numpy(loss(4, reduction=None)(y, output)), -expected, atol=2e-4
        )


@on_tensorflow
def test_mdn_loss_equals_tensorflow_probabilitys():
    from tensorflow_probability import distributions as tfd

    output, y = (
        lively_output(kd.MixtureHead(4)),
        np.linspace(-2, 2, 12, dtype="float32"),
    )
    log_weights, loc, scale = np.moveaxis(output, -1, 0)
    mixture = tfd.MixtureSameFamily(
        tfd.Categorical(log_weights), tfd.Normal(loc, scale)
    )
    assert_allclose(
        kd.mdn_nll(reduction=None)(y, output), -mixture.log_prob(y), rtol=1e-5
    )


def test_kernel_losses_equal_scipys():
    output, y = lively_output(kd.KernelMixtureHead(CENTERS)), np.linspace(-2, 2, 12)
    terms = output[:, :3] * stats.norm.pdf(y[:, None], CENTERS, np.sqrt(output[:, 3:]))
    for loss, expected in (
        (kd.kmn_nll, terms.sum(1)),
        (kd.mdn_nll, terms.sum(1)),
        (kd.cec_nll, terms.max(1)),
    ):
        value = loss(centers=CENTERS, reduction=None)(y, output)
        assert_allclose(to_numpy(value), -np.log(expected), rtol=1e-5)


def hand_built():
    inputs = keras.Input((1,))
    parts = [keras.layers.Dense(3, name)(inputs) for name in ("softmax", "softplus")]
    model = keras.Model(inputs, keras.layers.Concatenate()(parts))
    model.compile("adam", kd.kmn_nll(CENTERS))
    return model


MODELS = {
    "mdn": lambda: small_model(kd.MixtureHead(3), kd.mdn_nll()),
    "cec": lambda: small_model(kd.MixtureHead(3)),
    "student_t": lambda: small_model(kd.MixtureHead(3, family="student_t")),
    "lognormal": lambda: small_model(kd.MixtureHead(3, family="lognormal")),
    "kernel": lambda: small_model(
        kd.KernelMixtureHead(CENTERS, [4], [4]), kd.kmn_nll(CENTERS)
    ),
    "by hand": hand_built,
}


@pytest.mark.parametrize("name", MODELS)
def test_far_targets_and_extreme_outputs_keep_gradients_finite(name):
    model = MODELS[name]()
    model.compile(keras.optimizers.SGD(1e-30), model.loss)
    for extreme in 0, 200, -200, [-200, 200, 0]:
        for variable in model.trainable_weights:
            if variable.name == "bias" and variable.shape[0] not in (4, 32):
                variable.assign(np.resize(extreme, variable.shape))
        assert np.isfinite(model.train_on_batch(X, np.full(8, 3000.0)))
        assert all(np.isfinite(weights).all() for weights in model.get_weights())


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_31_targets_in_wild_units(covariance):
    y = np.random.default_rng(0).normal(size=(8, 31)) * np.geomspace(1e-5, 1e5, 31)
    model = small_model(
        kd.MixtureHead(3, 31, covariance=covariance).adapt(y), kd.mdn_nll()
    )
    loss, change = after_one_step(model, X, y)
    assert loss == pytest.approx(
        -kd.predict_distribution(model, X).log_prob(y).mean(), rel=1e-4
    )
    assert np.isfinite(change).all()


@pytest.mark.parametrize("k", [1, 3])
def test_every_form_of_y_gives_the_same_loss(k):
    model, y = small_model(kd.MixtureHead(k)), np.arange(8)
    dist = kd.predict_distribution(model, X)
    expected = -oracle_terms(dist, y).max(axis=1).mean()
    for form in y, y[:, None], y.astype(float), pd.Series(y), pd.DataFrame(y):
        assert model.evaluate(X, form, verbose=0) == pytest.approx(expected, rel=1e-5)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        stream = tf.data.Dataset.from_tensor_slices((X, y)).batch(4)
        assert model.evaluate(stream, verbose=0) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["cec", "lognormal", "kernel"])
def test_rows_of_weight_zero_change_nothing(name):
    model, weights = MODELS[name](), np.tile([1.0, 0.0], 4)
    clean = after_one_step(model, X, np.ones(8), weights)
    dirty = after_one_step(
        model, X, np.array([1, np.nan, 1, np.inf, 1, -1e30, 1, 0]), weights
    )
    assert dirty[0] == clean[0]
    assert_allclose(dirty[1], clean[1])
    assert np.abs(clean[1]).max() > 0


@pytest.mark.parametrize(
    "jit_compile", [False, "auto" if keras.backend.backend() == "torch" else True]
)
@pytest.mark.parametrize("loss", [kd.mdn_nll, kd.cec_nll])
def test_a_nan_target_that_counts_spoils_the_loss(loss, jit_compile):
    model = small_model(kd.MixtureHead(20), loss(), jit_compile=jit_compile)
    assert not np.isfinite(
        model.train_on_batch(X, np.r_[np.nan, np.ones(7)], np.ones(8))
    )


def sequence_model(*layers):
    model = keras.Sequential([keras.Input((None, 2)), *layers, kd.MixtureHead(3)])
    model.compile("sgd", kd.mdn_nll())
    return model


def padded_sequences():
    rng, real = np.random.default_rng(0), np.arange(4) < np.array([[4], [2], [1], [3]])
    return rng.normal(size=(4, 4, 2)) * real[..., None], rng.normal(size=(4, 4)), real


@pytest.mark.parametrize("layer", ["GRU", "Conv1D"])
def test_padded_steps_of_weight_zero_change_nothing(layer):
    options = (
        {"return_sequences": True}
        if layer == "GRU"
        else {"kernel_size": 2, "padding": "causal"}
    )
    model, (x, y, real) = (
        sequence_model(getattr(keras.layers, layer)(4, **options)),
        padded_sequences(),
    )
    clean = after_one_step(model, x, y, 1.0 * real)
    dirty = after_one_step(model, x, np.where(real, y, np.nan)[..., None], 1.0 * real)
    assert_allclose(dirty[1], clean[1], atol=1e-6)
    assert dirty[0] == pytest.approx(
        -(kd.predict_distribution(model, x).log_prob(y) * real).mean(), rel=1e-5
    )


def test_a_mask_hides_steps_and_one_weight_covers_a_sequence():
    model, (x, y, real) = sequence_model(keras.layers.Masking()), padded_sequences()
    weights, log_prob = (
        np.array([1.0, 2, 3, 4]),
        kd.predict_distribution(model, x).log_prob(y),
    )
    loss, change = after_one_step(model, x, np.where(real, y, np.nan), weights)
    assert loss == pytest.approx(-(log_prob * weights[:, None])[real].mean(), rel=1e-5)
    assert np.isfinite(change).all()


@pytest.mark.parametrize(
    ("head", "loss", "targets", "message"),
    [
        (
            lambda: kd.MixtureHead(3, 2),
            kd.cec_nll(k=5),
            1,
            r"cec_nll\(k=5\).*1 target.*k=3, dim=2",
        ),
        (lambda: kd.MixtureHead(5), kd.cec_nll(k=20), 1, "5 components"),
        (
            lambda: kd.MixtureHead(5, family="student_t"),
            kd.mdn_nll(),
            2,
            "dim that matches",
        ),
        (lambda: keras.layers.Dense(3), kd.cec_nll(), 1, "MixtureHead"),
        (lambda: kd.KernelMixtureHead(CENTERS), kd.cec_nll(), 1, "centers=centers"),
        (lambda: kd.MixtureHead(3), kd.kmn_nll(CENTERS), 1, "mdn_nll"),
        (
            lambda: kd.MixtureHead(3, family="lognormal"),
            kd.kmn_nll(CENTERS),
            1,
            "mdn_nll",
        ),
        (lambda: kd.KernelMixtureHead(CENTERS), kd.kmn_nll([0, 1]), 1, "4 wide"),
        (lambda: kd.KernelMixtureHead(CENTERS), kd.kmn_nll(CENTERS), 2, "describe one"),
    ],
)
def test_wrong_wiring_names_the_right_call(head, loss, targets, message):
    with pytest.raises(ValueError, match=message):
        loss(np.ones((8, targets)), head()(X))


def test_centres_in_place_of_k_are_refused():
    with pytest.raises(ValueError, match="centers=centers"):
        kd.cec_nll(CENTERS)
