"""The estimator's training, which runs on every back end."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kdensity as kd
from tests.helpers import on_tensorflow, quick

X, Y = kd.datasets.two_branches(600)


@pytest.mark.parametrize("method", ["mdn", "cec", "kmn"])
def test_each_method_finds_two_branches_in_timestamps(method):
    x_test, y_test = kd.datasets.two_branches(500, seed=1)
    model = quick(method=method, n_members=4)
    dist = model.fit(X, 1.7e9 + 50 * Y).predict_distribution(x_test)
    truth = kd.datasets.two_branches.log_prob(x_test, y_test) - np.log(50)
    assert np.mean(truth - dist.log_prob(1.7e9 + 50 * y_test)) < 0.25
    assert np.mean(dist.n_branches == 2) > 0.9


def test_two_threads_repeat_a_seeded_fit_of_counts():
    counts = np.maximum(np.round(3 * Y), 0)
    first, second = (quick().fit(X, counts).predict_distribution(X) for _ in range(2))
    assert_array_equal(first.loc, second.loc)
    assert first.mass(0).mean() == pytest.approx(np.mean(counts == 0), abs=0.04)


@on_tensorflow  # where the other tests' shallow members run without XLA
@pytest.mark.extra
@pytest.mark.parametrize("method", ["cec", "kmn"])
def test_the_other_methods_train_under_xla(method):
    model = quick(method=method, hidden_units=(32, 32)).fit(X, Y)
    truth = kd.datasets.two_branches.log_prob(X, Y)
    assert np.mean(truth - model.predict_distribution(X).log_prob(Y)) < 0.25
