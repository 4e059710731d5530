"""Overstating k. `benchmarks/overstated_k.py` measures this in full."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import after_one_step, oracle_terms, small_model, to_numpy

Curves = kd.datasets.Curves


COMPILED = {}  # a model for each size, since compiling takes as long as a fit


def fresh_model(features, k, y):
    hidden = [keras.layers.Dense(64, "gelu") for _ in range(2)]
    head = kd.MixtureHead(k).adapt(y)
    fresh = keras.Sequential([keras.Input((features,)), *hidden, head])
    model = COMPILED.setdefault((features, k), fresh)
    if model is fresh:
        model.compile("adam", kd.cec_nll(), jit_compile=True, steps_per_execution=250)
    model.set_weights(fresh.get_weights())
    for variable in model.optimizer.variables:
        if variable.name != "learning_rate":
            variable.assign(np.zeros(variable.shape, variable.dtype))
    return model


def plain_recipe(x, y, epochs=100, k=20):
    """With its epochs joined into one, which is quicker, and with no refit.

    The result holds until the next fit.
    """
    model = fresh_model(x.shape[1], k, y)
    rng, mean, std = np.random.default_rng(0), x.mean(axis=0), x.std(axis=0)
    rows = np.concatenate([rng.permutation(len(y)) for _ in range(epochs)])
    pruner = kd.ComponentPruner(refit=False)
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
    head.state.update(steps=1500.0)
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
        if keras.backend.backend() == "torch":  # where a loss would train, with noise
            output = output.detach()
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


def charge(rows, steps, kernel=None, bias=None):
    """For five components. The columns are 5 of gates, locations and scales each, then
    the trend and the spread; all are 0 but those given."""
    head = kd.MixtureHead(5).adapt(kd.datasets.two_branches(rows)[1])
    head.build((None, 1))
    weights = list(map(np.zeros_like, head.projection.get_weights()))
    for values, given in zip(weights, (kernel, bias), strict=True):
        for column, value in (given or {}).items():
            values[..., column] = value
    head.projection.set_weights(weights)
    head.state["steps"] = float(steps)
    head(X, training=True)
    return float(sum(map(to_numpy, head.losses)))


def test_sharing_a_mixture_as_narrow_as_the_jitter_is_charged_after_merging():
    assert charge(2000, 3500, bias={16: -6}) - charge(2000, 3500) > 0.5 * np.log(5)


@pytest.mark.parametrize("column", [0, 5, 10, 15, 16])
def test_whatever_follows_the_input_pays_and_more_as_the_charges_grow(column):
    early, late = (
        charge(400, steps, kernel={column: 1}) - charge(400, steps)
        for steps in (100, 1000)
    )
    assert late > 0.01
    assert early < 0.2 * late


def test_a_narrow_component_pays_on_few_rows_alone():
    few, many = (charge(n, 999, bias={10: -3}) - charge(n, 999) for n in (60, 1000))
    assert few > 0.1 > 10 * many


def test_even_weights_pay_while_merging_which_begins_later_on_more_rows():
    assert charge(400, 1500) == pytest.approx(0.2 * np.log(5), abs=0.01)
    assert charge(400, 2500) < 0.01
    assert charge(4000, 1500) < 0.01
    assert charge(4000, 3000) == pytest.approx(0.2 * np.log(5), abs=0.01)


def test_an_open_gate_saturates_so_that_a_rare_branch_keeps_its_share():
    head = kd.MixtureHead(2).adapt(Y)
    head.build((None, 1))
    kernel, bias = map(np.zeros_like, head.projection.get_weights())
    kernel[0, 0] = 1
    head.projection.set_weights([kernel, bias])
    weights = kd.Mixture.from_output(head(np.array([[-3.0], [3.0], [9.0]]))).weights
    assert weights[0, 0] < 0.001
    assert weights[1, 0] == pytest.approx(weights[2, 0], abs=0.001)
    assert weights[2, 1] > 0.4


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
        head.state.update(rows=float(rows), steps=float(rows))
        dist = kd.Mixture.from_output(head(np.zeros((1, 1))))
        assert dist.n_branches == 1
        scores.append(dist.log_prob(dist.loc[:, 0] + [12, 0] * dist.scale[:, 0])[0])
    assert scores[1] > scores[0] + 50
    assert scores[2] == pytest.approx(scores[0])


def test_pruning_keeps_a_light_component_that_carries_the_tail():
    head = kd.MixtureHead(3, threshold=0.001).adapt(Y)
    head.build((None, 1))
    head.projection.bias.assign([0, -1.6, -1.6, 0, 0, 0, 0, 0, 20, 0, 0])  # 0.0003 each
    head.state.update(rows=5000.0, steps=1.0)
    assert_allclose(
        kd.Mixture.from_output(head(np.zeros((1, 1)))).weights[0, 1:],
        [0, 0.0015],
        atol=1e-5,
    )
