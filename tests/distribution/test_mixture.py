import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import kdensity as kd
from tests.helpers import (
    FAMILIES,
    oracle,
    oracle_log_prob,
    oracle_terms,
    random_mixture,
)

KINDS = [
    (family, dim, full) for family in FAMILIES for dim, full in [(1, 0), (3, 0), (3, 1)]
]


@pytest.mark.parametrize(("family", "dim", "full"), KINDS)
def test_density_and_assignment_agree_with_scipy_and_tfp(family, dim, full):
    dist = random_mixture(family, dim=dim, full=full)
    y = dist.sample(1, seed=0)[0]
    terms = oracle_terms(dist, y)
    assert_allclose(dist.log_prob(y), oracle_log_prob(dist, y), rtol=1e-9)
    assert_allclose(dist.log_prob(y), dist.to_tfp().log_prob(y), rtol=1e-9)
    assert_allclose(
        dist.responsibilities(y), special.softmax(terms, axis=1), atol=1e-10
    )
    assert_array_equal(dist.assign(y), terms.argmax(axis=1))


@pytest.mark.parametrize("family", FAMILIES)
def test_cdf_grids_and_ranges_agree_with_scipy(family):
    dist, grid = random_mixture(family), np.array([-np.inf, -1, 0, 0.5, 2, 30, np.inf])
    assert_allclose(
        dist.cdf_grid(grid), oracle(dist, "cdf", grid[:, None]).T, rtol=1e-10
    )
    assert_allclose(
        dist.pdf_grid(grid), oracle(dist, "pdf", grid[:, None]).T, rtol=1e-10
    )
    assert_allclose(dist.probability(0.5, 2), dist.cdf(2) - dist.cdf(0.5), atol=1e-14)
    assert_allclose(dist.probability(lower=25), oracle(dist, "sf", 25), rtol=1e-9)


@pytest.mark.parametrize(("family", "dim", "full"), KINDS)
def test_moments_match_samples(family, dim, full):
    dist = random_mixture(family, n=2, dim=dim, full=full, seed=3)
    draws = dist.sample(200_000, seed=0)
    assert_allclose((draws.mean(axis=0) - dist.mean()) / dist.std(), 0, atol=0.01)
    assert_allclose(draws.std(axis=0), dist.std(), rtol=0.04)
    if dim > 1:
        unit = np.outer(dist.std()[0], dist.std()[0])
        assert_allclose(
            np.cov(draws[:, 0].T) / unit, dist.covariance()[0] / unit, atol=0.06
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_samples_follow_the_cdf(family):
    dist = random_mixture(family)
    assert (
        stats.kstest(dist.cdf(dist.sample(1000, seed=0)).ravel(), "uniform").pvalue
        > 0.01
    )


def test_scale_is_a_standard_deviation_and_seeds_repeat():
    dist = kd.Mixture([[1.0]], [[3.0]], [[2.0]])
    assert dist.sample(100_000, seed=1).std() == pytest.approx(2, rel=0.01)
    assert_array_equal(dist.sample(5, seed=1), dist.sample(5, seed=1))


def test_temperatures():
    dist = kd.Mixture([[0.2, 0.8]], [[-9.0, 9.0]], [[1.0, 1.0]])
    assert_array_equal(dist.sample(9, temperature=0, scale_temperature=0), 9)
    assert (dist.sample(50_000, 0, temperature=0.5) < 0).mean() == pytest.approx(
        1 / 17, abs=0.004
    )
    assert dist.sample(50_000, 0, 0, scale_temperature=3).std() == pytest.approx(
        3, rel=0.02
    )


def test_missing_moments_are_not_numbers():
    df = [[0.9, 9], [1.5, 9], [9, 0.5]]
    dist = kd.Mixture(
        [[0.5, 0.5], [0.5, 0.5], [1, 0]], np.zeros((3, 2)), 1.0, "student_t", df
    )
    assert_array_equal(dist.mean(), [np.nan, 0, 0])
    assert_allclose(dist.std(), [np.nan, np.inf, stats.t(9).std()])


def test_std_keeps_its_detail_under_a_large_offset():
    assert kd.Mixture([[0.5, 0.5]], [[1e12 - 3, 1e12 + 3]], 4.0).std() == pytest.approx(
        5
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_crps_agrees_with_quadrature(family):
    dist, y = random_mixture(family, n=3, k=3), np.array([-1.0, 0.7, 40.0])
    for row, value, score in zip(dist, y, dist.crps(y), strict=True):
        cuts = np.sort(
            np.r_[
                -np.inf, 0, row.quantile([1e-6, 0.1, 0.5, 0.9, 1 - 1e-6]), value, np.inf
            ]
        )

        def integrand(t, row=row, value=value):
            return oracle(row, "cdf" if t < value else "sf", t) ** 2

        pieces = [
            integrate.quad(integrand, *cuts[i : i + 2])[0] for i in range(len(cuts) - 1)
        ]
        assert score == pytest.approx(sum(pieces), rel=1e-6)


@pytest.mark.parametrize("shape", [(0,), (1,), (), (2, 3), (0, 3)])
@pytest.mark.parametrize("family", ["normal", "student_t"])
def test_every_query_keeps_the_batch_shape(shape, family):
    df = 5.0 if family == "student_t" else None
    loc = np.broadcast_to([-9.0, 9.0], (*shape, 2))
    dist, y = (
        kd.Mixture(np.full((*shape, 2), 0.5), loc, 1.0, family, df),
        np.full(shape, 9.0),
    )
    region = dist.hdr(0.9)
    for result in (
        *(
            query(y)
            for query in (
                dist.log_prob,
                dist.cdf,
                dist.crps,
                dist.assign,
                dist.assign_branch,
            )
        ),
        *(
            query()
            for query in (dist.mean, dist.std, dist.mode, dist.median, dist.probability)
        ),
        *(
            dist.n_components,
            dist.n_branches,
            region.width,
            region.contains(y),
            *dist.interval(),
        ),
    ):
        assert np.shape(result) == shape
    for result in (
        dist.quantile([0.1, 0.9]),
        dist.responsibilities(y),
        dist.pdf_grid([0, 1]),
    ):
        assert result.shape == (*shape, 2)
    assert dist.sample(4).shape == (4, *shape)
    for frame in dist.to_frame(), dist.modes(), dist.branches(), region.to_frame():
        assert_array_equal(frame["row"], np.repeat(np.arange(y.size), 2))


def test_answers_do_not_depend_on_how_rows_are_blocked(monkeypatch):
    dist = random_mixture(n=60)
    whole = dist.hdr(0.8).to_frame(), dist.branches(), dist.pdf_grid(np.arange(40.0))
    monkeypatch.setattr("kdensity.distribution.batch.BLOCK_VALUES", 16)
    monkeypatch.setattr("kdensity.distribution.batch._SORTED_VALUES", 100)
    pd.testing.assert_frame_equal(dist.hdr(0.8).to_frame(), whole[0])
    pd.testing.assert_frame_equal(dist.branches(), whole[1])
    assert_allclose(dist.pdf_grid(np.arange(40.0)), whole[2])


def test_indexing_is_like_an_arrays():
    dist = random_mixture("student_t", dim=2, full=True)
    for index in 3, slice(2, 9, 3), [4, 1], np.arange(20) > 12:
        assert_allclose(dist[index].mean(), dist.mean()[index])
    assert len(dist) == len(list(dist)) == 20
    assert "family='student_t', dim=2, covariance='full'" in repr(dist)


def test_y_may_be_a_column_a_series_or_one_value():
    dist, y = random_mixture(), np.ones(20)
    for form in y[:, None], pd.Series(y), 1, [1] * 20:
        assert_array_equal(dist.log_prob(form), dist.log_prob(y))


def test_a_mixture_keeps_its_own_copy_of_its_parameters():
    loc = np.zeros((1, 1))
    dist = kd.Mixture([[1.0]], loc, 1.0)
    loc += 5
    assert dist.mean() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0.5, 0.6]], [[0, 1]], 1), "sum to 1"),
        (([[1.5, -0.5]], [[0, 1]], 1), "negative"),
        (([[0.5, 0.5]], [[0, np.nan]], 1), "loc holds NaN"),
        (([[0.5, 0.5]], [[0, 1]], [[1, 0]]), "scale must be positive"),
        (([[0.5, 0.5]], [[0, 1, 2]], 1), "loc must have"),
        (([[0.5, 0.5]], [[0, 1]], 1, "student_t"), "Give df"),
        (([[0.5, 0.5]], [[0, 1]], 1, "cauchy"), "family must be one of"),
        (
            ([[1]], [[[0, 1]]], None, "normal", None, np.ones((1, 1, 2, 2))),
            "lower triangular",
        ),
    ],
)
def test_bad_parameters_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        kd.Mixture(*arguments)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda dist: dist.log_prob(np.zeros(7)), r"shape \(7,\).*\(20,\)"),
        (
            lambda dist: dist.cdf(np.r_[np.zeros(19), np.nan]),
            "1 value, the first in row 19",
        ),
        (lambda dist: dist.quantile([0.5, 1]), "between 0 and 1"),
        (lambda dist: dist.hdr(90), "write 0.9"),
        (lambda dist: dist.interval(0), "between 0 and 1"),
        (lambda dist: dist.probability(2, 1), "lower is above upper"),
        (lambda dist: dist.assign(np.inf), "can produce"),
        (lambda dist: dist.sample(10**12), r"160,000\.0 GB"),
        (lambda dist: dist.sample(1, temperature=-1), "temperature"),
    ],
)
def test_bad_questions_are_named(query, message):
    with pytest.raises(ValueError, match=message):
        query(random_mixture())


def test_an_unpickled_mixture_keeps_numpys_fast_paths():
    dist = pickle.loads(pickle.dumps(random_mixture("student_t")))
    for values in dist.weights, dist.loc, dist.scale, dist.df:
        assert values.dtype is np.dtype(float)  # an equal dtype is not enough
        assert not values.flags.writeable
