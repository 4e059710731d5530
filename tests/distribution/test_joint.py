import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, stats

import kdensity as kd
from tests.helpers import FAMILIES, random_mixture


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("full", [False, True])
def test_joint_is_marginal_times_conditional(family, full):
    dist = random_mixture(family, dim=4, full=full)
    y = dist.sample(1, seed=0)[0]
    for known, rest in ([2], [0, 1, 3]), ([3, 0, 1], [2]):
        conditional = dist.condition({i: y[:, i] for i in known})
        parts = dist.marginal(known).log_prob(y[:, known]) + conditional.log_prob(
            y[:, rest]
        )
        assert_allclose(parts, dist.log_prob(y), rtol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_marginals_and_regions_match_samples(family):
    dist = random_mixture(family, n=4, dim=3, full=True)
    draws = dist.sample(20_000, seed=0)
    assert (
        stats.kstest(dist.marginal(2).cdf(draws[..., 2]).ravel(), "uniform").pvalue
        > 0.01
    )
    assert_allclose(dist.hdr(0.9).contains(draws).mean(axis=0), 0.9, atol=0.012)


@pytest.mark.parametrize("family", FAMILIES)
def test_modes_are_those_of_a_fine_grid(family):
    dist = random_mixture(family, n=5, k=4, dim=2, seed=2)
    side = (
        np.exp(np.linspace(-3, 3, 500))
        if family == "lognormal"
        else np.linspace(-7, 7, 500)
    )
    grid = np.stack(np.meshgrid(side, side, indexing="ij"), axis=-1).reshape(-1, 2)
    for (_, modes), density in zip(
        dist.modes().groupby("row"), dist.pdf_grid(grid), strict=True
    ):
        tops = ndimage.maximum_filter(density.reshape(500, 500), 5).ravel() == density
        expected = grid[tops & (density > 1e-9)]
        assert_allclose(modes[["value_0", "value_1"]], expected, atol=0.03, rtol=0.02)
        assert modes["mass"].sum() == pytest.approx(1)


def test_a_crossing_of_two_ridges_is_a_mode():
    dist = kd.Mixture([0.5, 0.5], [[1, 0], [0, 1]], [[1.2, 0.1], [0.1, 1.2]])
    assert len(dist.modes()) == 3
    assert_allclose(dist.mode(), 0, atol=0.02)


@pytest.mark.parametrize(
    "query",
    [
        lambda d: d.quantile(0.5),
        lambda d: d.cdf(0),
        lambda d: d.crps(0),
        lambda d: d.hdr().width,
    ],
)
def test_one_target_queries_name_marginal(query):
    with pytest.raises(ValueError, match="marginal"):
        query(random_mixture(dim=2, n=2))


@pytest.mark.parametrize("targets", [2, [0, 0], "price", []])
def test_bad_target_indices_are_refused(targets):
    with pytest.raises(ValueError, match="indices from 0 to 1"):
        random_mixture(dim=2).marginal(targets)
