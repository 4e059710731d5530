import pickle
import random
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import kdensity as kd
from kdensity import Mixture
from kdensity.estimator.training import trainer
from tests.helpers import quick

X, Y = kd.datasets.two_branches(600)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(X, Y)


@parametrize_with_checks(
    [quick(max_steps=100)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Batches are drawn by row.",
        "check_sample_weight_equivalence_on_sparse_data": "Batches are drawn by row.",
    },
)
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


def test_a_seed_repeats_the_fit_and_leaves_global_seeds_alone(fitted):
    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    quick(random_state=1, k=3).fit(X, -Y)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before  # noqa: NPY002
    assert (quick(random_state=1).fit(X, Y).predict(X) != fitted.predict(X)).all()
    assert_array_equal(clone(fitted).fit(X, Y).predict(X), fitted.predict(X))
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))


def test_sample_weights_count_and_zero_hides_a_row():
    weights = np.where(Y > 0, 9.0, 1.0)
    weights[:50] = 0
    dist = quick().fit(X, np.where(weights, Y, np.nan), weights).predict_distribution(X)
    assert dist.probability(lower=0).mean() == pytest.approx(0.9, abs=0.05)


def test_a_grid_search_over_a_pipeline_picks_by_likelihood():
    pipeline, grid = (
        make_pipeline(StandardScaler(), quick()),
        {"mixturedensityregressor__k": [1, 5]},
    )
    search = GridSearchCV(pipeline, grid, scoring=kd.log_likelihood_scorer, cv=2)
    assert search.fit(X, Y).best_index_ == 1
    weights = np.arange(len(Y)) % 3
    expected = np.average(
        kd.predict_distribution(search, X).log_prob(Y), weights=weights
    )
    hidden = np.where(weights, Y, np.nan)
    assert kd.log_likelihood_scorer(search, X, hidden, weights) == pytest.approx(
        expected
    )


def test_groups_and_weights_are_routed():
    with config_context(enable_metadata_routing=True):
        model = quick().set_fit_request(groups=True, sample_weight=True)
        params = {"groups": np.arange(len(Y)) // 4, "sample_weight": 1.0 * (Y > 0)}
        y = np.where(Y > 0, Y, -1e6)
        scores = cross_val_score(
            model, X, y, scoring=kd.log_likelihood_scorer, cv=2, params=params
        )
    assert (scores > 0).all()


def test_correlated_positive_targets():
    noise = np.random.default_rng(0).multivariate_normal(
        [0, 0], [[1, 0.9], [0.9, 1]], 600
    )
    y = np.exp(0.3 * noise + X) * [1, 1e6]
    dist = (
        quick(family="lognormal", covariance="full")
        .fit(X, y)
        .predict_distribution([[0.0]])
    )
    logs = np.log(dist.sample(5000, seed=0)[:, 0] / [1, 1e6])
    assert np.corrcoef(logs.T)[0, 1] == pytest.approx(0.9, abs=0.07)
    assert_allclose(logs.std(axis=0), 0.3, rtol=0.25)
    assert_allclose(logs.mean(axis=0), 0, atol=0.15)


def test_conformal_sets_cover_even_when_the_model_is_wrong(fitted):
    x, y = kd.datasets.two_branches(4000, seed=1)
    y += np.random.default_rng(0).normal(0, 0.5, 4000)
    assert fitted.predict_region(x).contains(y).mean() < 0.7
    model = pickle.loads(pickle.dumps(fitted)).conformalize(x[:2000], y[:2000])
    x, y = x[2000:], y[2000:]
    lower, upper = model.predict_interval(x)
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.025)
    assert model.predict_region(x).contains(y).mean() == pytest.approx(0.9, abs=0.025)
    with mock.patch.object(
        Mixture, "hdr", autospec=True, side_effect=Mixture.hdr
    ) as spy:
        model.predict_region(x[:3])
    # The calibration rows are not solved again.
    assert [len(call.args[0]) for call in spy.call_args_list] == [3]
    with pytest.raises(ValueError, match="at least 99 calibration rows"):
        model.conformalize(x[:50], y[:50]).predict_interval(x, 0.99)


def test_columns_are_matched_by_name_and_mistakes_are_named():
    table = pd.DataFrame({"a": X[:, 0], "b": np.where(Y > 0, "up", "down")})
    model = quick(max_steps=25).fit(table, Y)
    expected = model.predict(table)
    assert_array_equal(model.predict(table[["b", "a"]]), expected)
    with pytest.raises(ValueError, match=r"(?s)unseen.*- c.*missing.*- b"):
        model.predict(table.rename(columns={"b": "c"}))
    with pytest.raises(ValueError, match=r"'price' is missing.*row 3"):
        model.fit(X, pd.Series(Y, name="price").drop(3).reindex(range(600)))
    with pytest.raises(ValueError, match="index of X in another order"):
        model.fit(table, pd.Series(Y)[::-1])
    assert_array_equal(model.predict(table), expected)


def test_tables_of_other_widths_and_lengths_share_a_compiled_network():
    rng = np.random.default_rng(0)

    def networks_after(rows, features):
        quick(max_steps=25).fit(
            rng.normal(size=(rows, features)), rng.normal(size=rows)
        )
        return set(map(id, list(trainer._idle.values())[-2:]))

    assert networks_after(300, 12) == networks_after(1700, 17)


def test_on_noise_it_is_close_to_the_true_density():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6000, 5)), rng.normal(size=6000)
    dist = quick(n_members=4).fit(x[:1500], y[:1500]).predict_distribution(x[1500:])
    lower, upper = dist.interval(0.9)
    assert np.mean(stats.norm.logpdf(y[1500:]) - dist.log_prob(y[1500:])) < 0.02
    assert 0.87 < np.mean((lower <= y[1500:]) & (y[1500:] <= upper)) < 0.93


def test_members_can_do_without_hidden_layers():
    model = quick(hidden_units=()).fit(X, 2 * X[:, 0] + 0.1 * Y)
    assert model.score(X, 2 * X[:, 0]) > 0.95
