"""Every query for a recorded target, against brute force on a fine latent grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kdensity as kd
from tests.helpers import FAMILIES, oracle, random_mixture

SUPPORTS = [
    kd.Support(lower=0.5, upper=3),
    kd.Support(-4, 6, step=0.5),
    kd.Support(-3, 9, step=0.01, atoms=[1]),
    kd.Support(0, 5.2, step=1, atoms=[0, 2.5]),
    kd.Support(-5, 7, atoms=[0.3, 2]),
]
cases = pytest.mark.parametrize(
    ("family", "support"), [(f, s) for f in FAMILIES for s in SUPPORTS]
)


def recorded(family, support):
    """The mixtures; then every value that they can take, and each row's mass on it."""
    latent, rng = random_mixture(family, n=6, k=3), np.random.default_rng(1)
    atoms = rng.uniform(0, 0.3, (6, len(support.atoms)))
    dist = kd.Mixture(
        latent.weights, latent.loc, latent.scale, family, latent.df,
        support=support, atom_weights=atoms if support.atoms else None,
    )  # fmt: skip
    step, (low, high) = support.step or 2e-4, support.bounds
    grid = np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step
    cdf = np.c_[
        np.zeros(6), oracle(latent, "cdf", grid[:-1, None] + step / 2).T, np.ones(6)
    ]
    values, places = np.unique(
        np.r_[grid.clip(low, high), support.atoms].round(9), return_inverse=True
    )
    masses = np.c_[np.diff(cdf) * (1 - atoms.sum(axis=1, keepdims=True)), atoms]
    return dist, values, np.array([np.bincount(places, row) for row in masses])


@cases
def test_moments_cdf_and_crps_are_exact(family, support):
    dist, values, masses = recorded(family, support)
    mean, cdf = masses @ values, masses.cumsum(axis=1)
    assert_allclose(dist.mean(), mean, atol=1e-6)
    assert_allclose(dist.std(), np.sqrt(masses @ values**2 - mean**2), atol=1e-5)
    some = slice(0, None, len(values) // 9 + 1)
    assert_allclose(
        dist.cdf_grid(values[some]), cdf[:, some], atol=1e-9 if support.step else 2e-3
    )
    for y in values[0], values[len(values) // 3]:
        expected = ((cdf - (values >= y))[:, :-1] ** 2) @ np.diff(values)
        assert_allclose(dist.crps(y), expected, atol=1e-6)
    lines = dist.branches()
    assert_allclose(
        (lines["weight"] * lines["mean"]).groupby(lines["row"]).sum(), mean, atol=1e-5
    )
    assert (lines.groupby("row")["mean"].diff().dropna() > 0).all()


@cases
def test_quantiles_draws_and_masses_are_those_of_possible_values(family, support):
    dist, values, masses = recorded(family, support)
    levels = np.array([0.02, 0.3, 0.5, 0.77, 0.99])
    expected = values[(masses.cumsum(axis=1)[:, None] < levels[:, None]).sum(axis=-1)]
    assert_allclose(
        dist.quantile(levels), expected, atol=1e-9 if support.step else 3e-4
    )
    draws = dist.sample(4000, seed=0)
    assert np.isfinite(dist.log_prob(draws)).all()
    assert (np.abs(draws.mean(axis=0) - dist.mean()) < 0.07 * dist.std()).all()
    for point in *support.bounds, *support.atoms:
        assert_allclose(
            dist.mass(point), masses[:, np.isclose(values, point)][:, 0], atol=1e-3
        )
    assert not dist.mass(1.2345).any()
    assert np.isneginf(dist.log_prob(99)).all()


@cases
@pytest.mark.parametrize("level", [0.3, 0.9])
def test_a_region_is_the_smallest_that_holds_its_level(family, support, level):
    dist, values, masses = recorded(family, support)
    region = dist.hdr(level)
    inside = region.contains(np.repeat(values[:, None], 6, axis=1)).T
    held, lines = (masses * inside).sum(axis=1), region.to_frame()
    assert (held > level - 2e-3).all()
    assert_allclose(lines.groupby("row")["mass"].sum(), held, atol=2e-3)
    fewest = (np.sort(masses, axis=1)[:, ::-1].cumsum(axis=1) < level).sum(axis=1) + 1
    assert (inside.sum(axis=1) <= 1.02 * fewest + 4 * (len(values) > 1000)).all()
    if support.step:
        assert_allclose(dist.mode(), values[masses.argmax(axis=1)])


def test_an_atom_or_a_bound_is_a_branch_and_a_mode_where_it_weighs_enough():
    support, weights = kd.Support(lower=0, atoms=[52]), [[0.6], [0.001], [0.001]]
    dist = kd.Mixture(
        np.ones((3, 1)), [[55.0], [55], [5]], 5, support=support, atom_weights=weights
    )
    assert_array_equal(dist.n_branches, [2, 1, 2])
    assert_array_equal(dist.assign_branch([52, 52, 0]), [0, 0, 0])
    assert_array_equal(dist.assign_branch([51, 51, 0.1]), [1, 0, 1])
    assert_allclose(dist.modes()["value"], [52, 55, 55, 0, 5])
    assert_allclose(dist.mode(), [52, 55, 5])


def test_small_counts_are_one_branch():
    dist = kd.Mixture(
        np.ones((3, 1)), [[-1.0], [0.6], [2.5]], 1.2, support=kd.Support(0, step=1)
    )
    assert_array_equal(dist.n_branches, 1)


def test_what_an_inferred_support_excludes_is_the_less_likely_the_further_out():
    dist = kd.Mixture([1.0], [2.0], [1.0], support=kd.Support.infer([0, 1, 2, 5]))
    scores = dist.log_prob([0, -0.1, -3, -9999, -1e300])
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < -3).all()
    assert dist.log_prob(2.4) < dist.log_prob(2.1) < dist.log_prob(2) - 9
    assert dist.log_prob([-np.inf, -3], censored=True) == dist.log_prob(-3)
    assert not dist.mass([-3, 2.2]).any()
    assert not dist.pdf([-3, 2.2]).any()


@cases
def test_the_modes_share_out_all_the_mass(family, support):
    assert_allclose(
        recorded(family, support)[0].modes().groupby("row")["mass"].sum(), 1
    )


def test_censoring_is_exact_far_into_a_tail():
    dist = kd.Mixture([1.0], [0.0], [1.0])
    ends = [
        [40, np.inf],
        [-np.inf, -40],
        [40, 41],
        [1, 1],
        [-np.inf, np.inf],
        [2, 2 + 1e-9],
    ]
    tail, norm = stats.norm.logsf(40), stats.norm
    expected = [tail, tail, tail, norm.logpdf(1), 0, norm.logpdf(2) + np.log(1e-9)]
    assert_allclose(dist.log_prob(ends, censored=True), expected, rtol=1e-7)


def test_each_of_several_targets_has_its_own_support():
    latent, supports = (
        random_mixture(dim=2, n=4),
        [kd.Support(0, step=1), kd.Support(atoms=[1])],
    )
    dist = kd.Mixture(
        latent.weights, latent.loc, latent.scale, support=supports, atom_weights=[0.2]
    )
    draws = dist.sample(20_000, seed=0)
    assert_array_equal(draws[..., 0], draws[..., 0].round().clip(0))
    assert_allclose(dist.covariance()[0], np.cov(draws[:, 0].T), atol=0.1)
    assert_allclose(dist.log_prob([np.nan, 1], allow_missing=True), np.log(0.2))
    given = dist.condition({0: 2}).log_prob(0.5) + dist.marginal(0).log_prob(2)
    assert_allclose(dist.log_prob([2, 0.5]), given)
    assert_allclose(dist.hdr(0.9).contains(draws).mean(axis=0), 0.9, atol=0.03)
