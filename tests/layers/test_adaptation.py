"""A head that was never adapted takes the target's units from its first batches."""

import warnings

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import small_model, to_numpy, trained_model

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (4000, 1))
PRICES = 100_000 + 20_000 * X[:, 0] + RNG.normal(0, 8500, 4000)
ZERO = np.zeros((1, 1), "float32")


def frozen_model(head, **options):
    """Its training steps change nothing but the units."""
    model = keras.Sequential([keras.Input((1,)), head])
    model.compile(keras.optimizers.SGD(0.0), kd.mdn_nll(), **options)
    return model


def starts(head):
    return head.get_config()["scaling"]["start"]


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1e-9])
def test_raw_prices_fit_in_any_unit_without_a_warning(unit):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model = trained_model(kd.MixtureHead(), kd.cec_nll(), X[:2000], unit * PRICES)
    dist = kd.predict_distribution(model, X[2000:])
    assert -dist.log_prob(unit * PRICES[2000:]).mean() - np.log(unit) == pytest.approx(
        10.47, abs=0.1
    )


def test_the_first_rows_give_what_adapt_would():
    y, weights = (
        np.exp(RNG.normal([5, -3], 0.3, (1600, 2))),
        np.tile([1.0, 1, 1, 1, 0], 320),
    )
    y[::100, 1], y[weights == 0] = 1e-30, np.nan
    head = kd.MixtureHead(5, 2, "lognormal")
    model = frozen_model(head, jit_compile=keras.backend.backend() != "torch")
    model.fit(X[:1600], y, 80, sample_weight=weights, shuffle=False, verbose=0)
    expected = (
        kd.MixtureHead(5, 2, "lognormal").adapt(y[:1280], weights[:1280]).get_config()
    )
    for name in "start", "unit", "center", "reach":
        assert_allclose(
            head.get_config()["scaling"][name], expected["scaling"][name], rtol=0.03
        )


def test_only_training_adapts_and_only_once():
    head, adapted = (
        kd.MixtureHead(3),
        frozen_model(kd.MixtureHead(3).adapt([1.0, 2.0, 3.0])),
    )
    model, before = frozen_model(head), starts(head)
    model.evaluate(X, PRICES, 2000, verbose=0)
    assert_allclose(starts(head), before, atol=1e-6)
    model.set_weights(adapted.get_weights())
    model.train_on_batch(X, PRICES)
    assert_allclose(starts(head), [[1, 2, 3]], rtol=1e-6)


def test_targets_that_open_with_one_value_are_waited_for():
    head = kd.MixtureHead(3)
    frozen_model(head).fit(
        X, np.r_[np.zeros(2000), PRICES[:2000]], 500, shuffle=False, verbose=0
    )
    assert np.max(starts(head)) > 100_000


def test_units_are_learned_again_from_whole_epochs_of_far_narrower_targets():
    model = frozen_model(head := kd.MixtureHead(3))

    def unit_after(y, epochs=2):
        model.fit(X[: len(y)], y, 100, epochs, shuffle=False, verbose=0)
        return head.get_config()["scaling"]["unit"][0][0]

    y = np.random.default_rng(0).normal(size=4000)
    first = unit_after(y)
    assert first == pytest.approx(1, rel=0.1)
    mostly_flat = np.r_[y[:3000] / 1000, y[3000:]]
    assert unit_after(mostly_flat) == unit_after(y[:400] / 1000) == first
    assert unit_after(y[:400] / 1000, epochs=3) == pytest.approx(1e-3, rel=0.15)
    assert unit_after(y / 1e9, epochs=3) == pytest.approx(1e-9, rel=0.1)


def test_a_step_in_the_wrong_units_moves_no_weight():
    model = small_model(kd.MixtureHead(3))
    before = [to_numpy(variable) for variable in model.trainable_weights]
    assert model.train_on_batch(X, PRICES) > 1e9
    for variable, old in zip(model.trainable_weights, before, strict=True):
        assert_allclose(to_numpy(variable), old)
    assert model.evaluate(X, PRICES, 4000, verbose=0) < 14


def test_a_far_row_moves_the_weights_but_not_without_limit():
    model = frozen_model(head := kd.MixtureHead(3))
    model.train_on_batch(X[:1024], PRICES[:1024])
    places, bias = starts(head), head.projection.bias.numpy().copy()
    model.optimizer.learning_rate.assign(1.0)
    assert model.train_on_batch(X[:1024], np.r_[1e10, PRICES[1:1024]]) > 1e8
    assert 1 < np.abs(head.projection.bias.numpy() - bias).max() < 1e4
    assert starts(head) == places


@pytest.mark.parametrize(
    ("offset", "spread", "message"),
    [(1.7e9, 50, "Subtract"), (1.7e9, 1, "Subtract"), (0, 1e25, "Rescale")],
)
def test_targets_that_float32_cannot_hold_are_refused_by_prediction(
    offset, spread, message
):
    model = frozen_model(kd.MixtureHead(3))
    model.train_on_batch(X, RNG.normal(offset, spread, 4000))
    with pytest.raises(ValueError, match=f"float32 cannot hold.*{message}"):
        kd.predict_distribution(model, ZERO)
