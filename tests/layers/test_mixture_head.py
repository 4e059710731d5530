import keras
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import on_tensorflow, small_model, to_numpy, trained_model

RNG = np.random.default_rng(0)
ZERO = np.zeros((1, 2), "float32")


def starting_output(head):
    return to_numpy(head(ZERO))[0]


def least_scale(y):
    head = kd.MixtureHead(1).adapt(y)
    head(ZERO)
    head.projection.bias.assign([0, 0, -1e4, 0, 0])
    return starting_output(head)[0, 2]


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_trains_as_well(policy):
    (x, y), shape = kd.datasets.two_branches(2000), kd.datasets.two_branches
    keras.config.set_dtype_policy(policy)
    model = trained_model(
        kd.MixtureHead(5).adapt(y + 500), kd.mdn_nll(), x, y + 500, steps=400
    )
    assert model.predict(x[:2], verbose=0).dtype == "float32"
    assert (
        np.mean(
            shape.log_prob(x, y) - kd.predict_distribution(model, x).log_prob(y + 500)
        )
        < 0.1
    )


@on_tensorflow
def test_float64_holds_timestamps():
    y = RNG.normal(1.7e9, 50, 64)
    model = small_model(
        kd.MixtureHead(3, dtype="float64").adapt(y), kd.mdn_nll(dtype="float64")
    )
    assert np.isfinite(model.train_on_batch(np.zeros((64, 1)), y))
    assert kd.predict_distribution(model, np.zeros((1, 1))).std() == pytest.approx(
        50, rel=0.5
    )


def test_the_scale_stops_at_a_floor():
    smooth = RNG.normal(size=5000)
    tied = np.where(RNG.random(5000) < 0.2, 0, smooth)
    assert least_scale(RNG.poisson(3, 500)) == pytest.approx(0.4)
    assert least_scale(smooth.round(1)) == pytest.approx(0.04)
    assert least_scale(tied) >= 0.999e-3 * tied.std()
    assert least_scale(np.full(9, 7)) > 0.25
    assert 0 < least_scale(np.zeros(9) + 1e-9) < 1e-10
    assert least_scale(smooth) < 1e-3


def test_adapt_takes_every_form_before_or_after_building():
    y = RNG.normal(50, 5, (60, 2))
    expected = starting_output(kd.MixtureHead(4, 2).adapt(y))
    assert_allclose(expected[:, 1:3].mean(), 50, atol=5)
    padded, weights = np.r_[y, np.full((4, 2), np.nan)], np.arange(64) < 60
    forms = [
        (pd.DataFrame(y),),
        (y.reshape(6, 10, 2),),
        (padded, weights),
        (iter(np.split(y, 3)),),
    ]
    for form in forms:
        head = kd.MixtureHead(4, 2)
        head(ZERO)
        assert_allclose(starting_output(head.adapt(*form)), expected)


@on_tensorflow
def test_adapt_reads_datasets():
    import tensorflow as tf

    y, weights = np.r_[RNG.normal(50, 5, 60), np.nan], 1.0 * (np.arange(61) < 60)
    expected, slices = (
        starting_output(kd.MixtureHead(4).adapt(y[:60])),
        tf.data.Dataset.from_tensor_slices,
    )
    for data in (
        slices(y[:60]),
        slices((y[:60], y[:60])).batch(7),
        slices((y, y, weights)).batch(7),
    ):
        assert_allclose(starting_output(kd.MixtureHead(4).adapt(data)), expected)
    with pytest.raises(ValueError, match="row 60"):
        kd.MixtureHead().adapt(slices(y).batch(7))
    with pytest.raises(ValueError, match="never ends"):
        kd.MixtureHead().adapt(slices(y).repeat())


def test_an_outlier_does_not_set_the_unit():
    assert (
        starting_output(kd.MixtureHead(3).adapt(np.r_[RNG.normal(size=999), 1e9]))[0, 2]
        < 1
    )


def test_sigmoid_caps_the_scale():
    head = kd.MixtureHead(3, scale_activation="sigmoid")
    scales = to_numpy(head(RNG.normal(0, 1e4, (50, 2))))[..., 2]
    assert scales.max() == pytest.approx(1, abs=1e-5)


def test_clones_and_copied_weights_stay_adapted():
    model, x = (
        small_model(kd.MixtureHead(3).adapt(RNG.normal(900, 5, 50))),
        np.zeros((1, 1)),
    )
    assert kd.predict_distribution(keras.models.clone_model(model), x).mean() > 800
    fresh = small_model(kd.MixtureHead(3))
    fresh.set_weights(model.get_weights())
    assert_allclose(fresh.predict(x, verbose=0), model.predict(x, verbose=0))


def test_quantizing_leaves_the_head_in_float_and_the_model_loads(tmp_path):
    model, x = (
        small_model(kd.MixtureHead(3).adapt(RNG.normal(size=50))),
        RNG.normal(size=(9, 1)),
    )
    model.quantize("int8")
    model.save(tmp_path / "small.keras")
    loaded = keras.saving.load_model(tmp_path / "small.keras")
    assert_allclose(loaded.predict(x, verbose=0), model.predict(x, verbose=0))
    assert loaded.layers[0].kernel.dtype == "int8"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kd.MixtureHead(0), "k must be"),
        (lambda: kd.MixtureHead(2.5), "k must be"),
        (lambda: kd.MixtureHead(prior="strong"), "'auto' or None"),
        (lambda: kd.MixtureHead(covariance="tied"), "diag"),
        (
            lambda: kd.MixtureHead().adapt([1, 2, np.nan, np.inf]),
            "2 values, the first in row 2",
        ),
        (lambda: kd.MixtureHead().adapt(pd.Series([1, None], dtype="Int64")), "row 1"),
        (lambda: kd.MixtureHead().adapt(np.ones((9, 2))), "dim=d"),
        (lambda: kd.MixtureHead(dim=2).adapt(np.ones(9)), "Expected 2"),
        (lambda: kd.MixtureHead().adapt([1, 2], [1, -1]), "negative"),
        (
            lambda: kd.MixtureHead().adapt(RNG.normal(1.7e9, 50, 99)),
            "float32.*Subtract",
        ),
        (
            lambda: kd.MixtureHead(family="lognormal").adapt([1, 0, 2, -1]),
            r"row 1 \(then 3\)",
        ),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
