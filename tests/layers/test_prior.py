"""Overstating k. `benchmarks/overstated_k.py` measures this in full."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import after_one_step, oracle_terms, small_model, to_numpy

Curves = kd.datasets.Curves


def plain_recipe(x, y, epochs=100, k=20, refit=False):
    """With its epochs joined into one, which is quicker; by default with no refit."""
    hidden = [keras.layers.Dense(64, "gelu") for _ in range(2)]
    model = keras.Sequential(
        [keras.Input(x.shape[1:]), *hidden, kd.MixtureHead(k).adapt(y)]
    )
    model.compile("adam", kd.cec_nll(), jit_compile=True, steps_per_execution=250)
    rng, mean, std = np.random.default_rng(0), x.mean(axis=0), x.std(axis=0)
    rows = np.concatenate([rng.permutation(len(y)) for _ in range(epochs)])
    pruner = kd.ComponentPruner(refit=refit)
    model.fit(
        (x[rows] - mean) / std, y[rows], shuffle=False, verbose=0, callbacks=[pruner]
    )
    return lambda x: kd.predict_distribution(model, (x - mean) / std)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "rows", "epochs"),
    [
        (Curves(lambda x: [(1, 30 * x + i, 0.1) for i in range(2)]), 2000, 100),
        (kd.datasets.three_branches, 400, 400),
    ],
    ids=["steep", "few rows"],
)
def test_the_count_is_right(shape, rows, epochs):
    x = shape(500, seed=1)[0]
    dist = plain_recipe(*shape(rows), epochs)(x)
    assert np.mean(dist.n_branches == shape.n_branches(x)) > 0.9


@pytest.mark.slow
def test_nearly_exact_data_can_give_one_branch():
    """Two fits in three do, and which of them depends on the processor's rounding."""
    shape = Curves(lambda x: [(1, x, 1e-4)])
    fits = (plain_recipe(*shape(2000))(shape(500, seed=1)[0]) for _ in range(4))
    assert any(np.mean(dist.n_branches == 1) > 0.9 for dist in fits)


@pytest.mark.slow
def test_strays_leave_the_branches_sharp():
    shape = kd.datasets.two_branches
    (x, y), (x_test, y_test) = shape(2000), shape(1000, seed=1)
    y[::100] = -9999
    dist = plain_recipe(x, y, 60)(x_test)
    assert np.mean(shape.log_prob(x_test, y_test) - dist.log_prob(y_test)) < 0.1
    assert dist.probability(upper=-1000).mean() == pytest.approx(0.01, abs=0.006)


@pytest.mark.slow
def test_on_one_noisy_branch_twenty_components_cost_no_more_than_one():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2400, 8))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 2 + rng.normal(0, 0.3, 2400)
    one, many = (
        -plain_recipe(x[:400], y[:400], k=k)(x[400:]).log_prob(y[400:]).mean()
        for k in (1, 20)
    )
    assert many < one + 0.1


X, Y = kd.datasets.two_branches(64)


def well_into_training(head):
    model = small_model(head)
    head.state.update(steps=1500.0, competitive=1.0)
    return model


def test_only_training_is_charged_and_only_under_the_prior():
    for prior, charged in ("auto", True), (None, False):
        head = kd.MixtureHead(5, prior=prior).adapt(Y)
        model = well_into_training(head) if prior else small_model(head)
        formula = -oracle_terms(kd.predict_distribution(model, X), Y).max(axis=1).mean()
        assert model.evaluate(X, Y, verbose=0) == pytest.approx(formula, rel=1e-5)
        output = model(X, training=True)
        assert (sum(map(to_numpy, model.losses)) > 0.1) == charged
        formula = -oracle_terms(kd.Mixture.from_output(output), Y).max(axis=1).mean()
        assert float(to_numpy(kd.cec_nll()(Y, output))) == pytest.approx(
            formula, rel=1e-5
        )


def test_the_scale_of_the_sample_weights_does_not_change_the_balance():
    changes = []
    for weight in 1.0, 1e-3:
        keras.utils.set_random_seed(0)
        model = well_into_training(kd.MixtureHead(5).adapt(Y))
        model.compile(keras.optimizers.SGD(0.0), model.loss)
        model.train_on_batch(X, Y, np.full(64, weight))
        changes.append(after_one_step(model, X, Y, np.full(64, weight))[0] / weight)
    assert_allclose(*changes, rtol=1e-4)


def test_sharing_a_mixture_as_narrow_as_the_jitter_is_charged_after_merging():
    head = kd.MixtureHead(5).adapt(kd.datasets.two_branches(2000)[1])
    model, charges = small_model(head), []
    kernel, bias = map(np.zeros_like, head.projection.get_weights())
    for log_spread in 0, -6:
        head.state.update(steps=3500.0, competitive=1.0)
        head.projection.set_weights([kernel, np.r_[bias[:-1], log_spread]])
        model(X, training=True)
        charges.append(sum(map(to_numpy, model.losses)))
    assert charges[1] - charges[0] > 0.5 * np.log(5)


def test_a_large_table_is_not_charged():
    model = well_into_training(kd.MixtureHead(5).adapt(np.resize(Y, 30_000)))
    model(X, training=True)
    assert not model.losses


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_a_spare_component_covers_an_outlier_after_few_rows(covariance):
    head = kd.MixtureHead(3, 2, covariance=covariance, threshold=0.001).adapt(
        np.c_[Y, Y**2]
    )
    head.build((None, 1))
    head.projection.bias.assign(np.r_[0, -9, -9, np.zeros(head.projection.units - 3)])
    scores = []
    for rows in 0, 400, 4000:
        head.state["rows"] = float(rows)
        dist = kd.Mixture.from_output(head(np.zeros((1, 1))))
        assert dist.n_branches == 1
        scores.append(dist.log_prob(dist.loc[:, 0] + [12, 0] * dist.scale[:, 0])[0])
    assert scores[1] > scores[0] + 50
    assert scores[2] == pytest.approx(scores[0])


def test_pruning_keeps_a_light_component_that_carries_the_tail():
    head = kd.MixtureHead(3, threshold=0.001).adapt(Y)
    head.build((None, 1))
    head.projection.bias.assign([0, -1.6, -1.6, 0, 0, 0, 0, 0, 20, 0, 0])  # 0.0003 each
    head.state["rows"] = 5000.0
    assert_allclose(
        kd.Mixture.from_output(head(np.zeros((1, 1)))).weights[0, 1:],
        [0, 0.0015],
        atol=1e-5,
    )
