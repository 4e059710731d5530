"""The experts alone, on random features in place of a network's."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.cluster import hierarchy
from sklearn.metrics import adjusted_rand_score

import kdensity as kd
from kdensity.arrays import NUMPY
from kdensity.distribution.batch import Batch
from kdensity.distribution.mixture import as_mixture
from kdensity.experts import Experts, Sample, moves
from kdensity.experts.basis import Features
from kdensity.experts.em import Rows
from kdensity.experts.regression import regress

Curves = kd.datasets.Curves


def hidden(x):
    rng, x = np.random.default_rng(1), (x - x.mean(axis=0)) / x.std(axis=0)
    return np.tanh(x @ rng.normal(0, 0.8, (x.shape[1], 48)) + rng.normal(size=48))


def search(x, y):
    """From a prediction of one branch: the experts, their tracks, and each row's."""
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    dist = kd.Mixture(
        np.ones((len(y), 1)), np.zeros((len(y), 1, y.shape[1])), y.std() + 1
    )
    experts = Experts.search(Sample.of(dist, y, np.ones(len(y)), hidden(x), x))
    parts, tracks = experts.predict(hidden(x)), np.array(experts.tracks)
    return parts, tracks, tracks[parts.log_terms(y, NUMPY).argmax(axis=1)]


def test_the_regression_is_that_of_one_joint_normal(rng):
    x, y = rng.normal(size=(4, 30)), rng.normal(size=(3, 30))
    precisions, variances = rng.uniform(0.5, 2, (3, 30)), rng.uniform(0.2, 2, (2, 4))
    found = regress(Features(x, 1), y, precisions, variances)
    prior = np.kron(np.ones((3, 3)), np.diag(variances[0])) + np.diag(
        np.tile(variances[1], 3)
    )
    design = np.kron(np.eye(3), x.T)
    covariance = design @ prior @ design.T + np.diag(1 / precisions.ravel())
    mean = prior @ design.T @ np.linalg.solve(covariance, y.ravel())
    assert_allclose(found.coefficients.ravel(), mean)
    likelihood = stats.norm.logpdf(y, found.coefficients @ x, precisions**-0.5).sum()
    evidence = stats.multivariate_normal(cov=covariance).logpdf(y.ravel())
    assert likelihood - found.cost == pytest.approx(evidence)


@pytest.mark.parametrize(
    "shape",
    [
        Curves(lambda x: [(1, 2 * x, 0.06), (1, -2 * x, 0.06), (1, 0.9, 0.06)]),
        Curves(lambda x: [(1, side * np.sin(3 * x), 0.07) for side in (-1, 1)]),
        Curves(lambda x: [(1, 30 * x + i, 0.1) for i in range(3)]),
        kd.datasets.rare_branch,
    ],
    ids=["three lines", "sines", "steep", "rare"],
)
def test_each_curve_is_one_track(shape):
    x, y, curve = shape.labelled(600)
    _, tracks, labels = search(x, y)
    assert tracks.max() == curve.max()
    assert (
        adjusted_rand_score(curve[shape.is_clear(x)], labels[shape.is_clear(x)]) > 0.98
    )


@pytest.mark.parametrize("seed", range(3))
def test_tracks_do_not_cross_between_a_few_distinct_inputs(seed):
    rng = np.random.default_rng(seed)
    length, upper = rng.choice(np.geomspace(100, 10_000, 7), 600), rng.random(600) < 0.4
    y = length**1.1 / 15 * 1.12**upper * rng.normal(1, 0.01, 600)
    assert adjusted_rand_score(upper, search(np.log(length), y)[2]) > 0.98


@pytest.mark.parametrize(
    ("distance", "noise", "meet"),
    [
        (np.abs, lambda x: 0.03, True),
        (np.ones_like, lambda x: 0.13 * 4**x, False),
        (lambda x: 1.1 + x, lambda x: 0.05 * (1.1 + x), False),
    ],
    ids=["touching", "noise that grows", "a fan"],
)
def test_only_curves_that_meet_may_trade_rows(distance, noise, meet, rng, monkeypatch):
    monkeypatch.setattr(moves, "_sides", lambda *_: [x > 0])
    x, upper = rng.uniform(-1, 1, 600), rng.random(600) < 0.5
    y = (upper * distance(x) + noise(x) * rng.normal(size=600))[None, None]
    rows = Rows(Features(np.array([x**0, x, np.abs(x)]), 2), y, 0 * y, np.ones(600))
    fit = rows.fit(np.array([upper, ~upper], float), 20)
    assert len(list(moves.swaps(rows, fit))) == meet


def test_a_search_links_the_rows_once_for_lines_and_once_for_curves():
    with mock.patch.object(hierarchy, "single", wraps=hierarchy.single) as single:
        search(*kd.datasets.cross(300))
    assert single.call_count == 2


def test_two_lines_that_a_bent_trend_could_hide():
    from sklearn.datasets import load_iris

    flowers, species = load_iris(return_X_y=True)
    assert (
        adjusted_rand_score(species == 0, search(flowers[:, 0], flowers[:, 1])[2])
        > 0.85
    )


NOISES = {
    "flat": lambda x, rng: rng.uniform(-1, 1, len(x)),
    "skewed": lambda x, rng: rng.gamma(2, size=len(x)),
    "heavy": lambda x, rng: rng.standard_t(2, len(x)),
    "a jump": lambda x, rng: 5 * (x > 0) + rng.normal(0, 0.1, len(x)),
    "counts": lambda x, rng: rng.poisson(0.7, len(x)) * 1.0,
    "correlated": lambda x, rng: (
        rng.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], len(x)).T
    ),
}


@pytest.mark.parametrize("noise", NOISES)
def test_one_population_is_one_track(noise, rng):
    x = rng.uniform(-1, 1, 1000)
    assert (
        search(x, (np.sin(2 * x) * (noise != "counts") + NOISES[noise](x, rng)).T)[
            1
        ].max()
        == 0
    )


def test_the_slices_of_flat_noise_are_one_branch():
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 1000)
    parts, tracks, _ = search(x, np.sin(2 * x) + NOISES["flat"](x, rng))
    batch = dataclasses.replace(Batch.join([parts], 1000), tracks=tuple(tracks))
    assert as_mixture(batch).n_branches.max() == 1


def test_a_repeated_table_is_no_more_evidence():
    x, y = kd.datasets.one_branch(100)
    once, often = (search(np.tile(x, (n, 1)), np.tile(y, n))[0] for n in (1, 20))
    assert_allclose(often.loc[:100], once.loc, atol=1e-3)


def test_a_branch_ends_near_its_last_row():
    x, y = kd.datasets.steps(400)
    counts, clear = (
        (search(x, y)[0].log_weights > np.log(0.005)).sum(1),
        kd.datasets.steps.is_clear(x),
    )
    assert np.mean(counts[clear] == kd.datasets.steps.n_branches(x)[clear]) > 0.85
