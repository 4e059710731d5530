import ckwrap
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from benchmarks.centers import sum_of_squares

SAMPLES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 2, n),
    "tied": lambda rng, n: np.round(rng.lognormal(2, 1.5, n)),
    "outliers": lambda rng, n: rng.standard_cauchy(n),
}


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize(
    ("n", "k", "excess"), [(300, 7, 1e-9), (60_000, 20, 0.02), (60_000, 100, 0.05)]
)
def test_natural_breaks_are_near_the_exact_optimum(sample, n, k, excess):
    y = SAMPLES[sample](np.random.default_rng(0), n)
    centers = kd.make_centers(y, np.int64(k))
    assert len(centers) == k
    assert (np.diff(centers) > 0).all()
    assert sum_of_squares(y, centers) <= (1 + excess) * sum_of_squares(
        y, ckwrap.ckmeans(y, k).centers
    )


def test_a_large_offset_moves_the_centres_and_nothing_else():
    y = np.random.default_rng(0).normal(0, 50, 500)
    assert_allclose(
        kd.make_centers(y + 1.7e9, 6) - 1.7e9, kd.make_centers(y, 6), atol=1e-5
    )


def test_small_cases():
    assert kd.make_centers([0, 9, 9, 9, 10, 10], 2).tolist() == [0, 9.4]
    assert kd.make_centers([3, 1, 1, 2], 3).tolist() == [1, 2, 3]
    assert kd.make_centers([1, 2, 6], 1).tolist() == [3]
    assert kd.make_centers(pd.Series([0, 1, 8]), 3, "uniform").tolist() == [0, 4, 8]


def test_a_long_stream_is_sampled_evenly_and_keeps_its_extremes(monkeypatch):
    monkeypatch.setattr("kdensity.support.targets.STREAM_SAMPLE", 3000)
    batches = np.linspace(0, 1, 50_000).reshape(50, -1)
    assert_allclose(kd.make_centers(iter(batches), 2), [0.25, 0.75], atol=0.02)
    assert kd.make_centers(iter(batches), 2, "uniform").tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 1, 2], 5), "5 centres on 2 distinct"),
        (([1, np.nan, np.inf], 1), "2 values, the first in row 1"),
        (([1, 2], 0), "at least 1"),
        (([1, 2], 2, "kmeans"), "jenks"),
        (([], 1), "no rows"),
        ((["a", "b"], 1), "real numbers"),
        ((np.ones((5, 2)), 1), "shape"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kd.make_centers(*arguments)


def test_many_centres_on_a_long_tail_of_integers_are_near_the_optimum():
    y = SAMPLES["tied"](np.random.default_rng(0), 1_000_000)
    values, counts = np.unique(y, return_counts=True)
    exact = ckwrap.ckmeans(values, 100, weights=counts.astype(float)).centers
    assert sum_of_squares(y, kd.make_centers(y, 100)) <= 1.05 * sum_of_squares(y, exact)


@pytest.mark.parametrize("n", [500, 5000])
@pytest.mark.parametrize("strays", [[-1e12], [1e15, -1e9, -1e9]])
def test_far_values_get_centres_of_their_own_and_move_no_other(n, strays):
    y, far = np.random.default_rng(0).normal(size=n), np.unique(strays)
    centers = kd.make_centers(np.r_[y, strays], 8 + len(far))
    assert_allclose(centers, np.sort(np.r_[far, kd.make_centers(y, 8)]), atol=0.005)
