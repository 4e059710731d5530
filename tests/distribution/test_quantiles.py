import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kdensity as kd
from tests.helpers import FAMILIES, oracle, random_mixture


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("q", [1e-12, 1e-10, 1e-3, 0.3, 0.5])
def test_both_tails_invert_scipys_cdf(family, q):
    dist = random_mixture(family, n=300, k=20)
    assert_allclose(oracle(dist, "cdf", dist.quantile(q)), q, rtol=1e-8)
    assert_allclose(oracle(dist, "sf", dist.quantile(1 - q)), 1 - (1 - q), rtol=1e-8)


def test_the_lower_tail_is_right_as_far_as_floats_go():
    dist = random_mixture(n=100)
    assert_allclose(oracle(dist, "cdf", dist.quantile(1e-250)), 1e-250, rtol=1e-7)


def test_a_pruned_component_plays_no_part():
    levels = [1e-9, 0.2, 0.99]
    dist = kd.Mixture([[1, 0]], [[3, 50]], [[2, 1]])
    assert_allclose(dist.quantile(levels)[0], stats.norm(3, 2).ppf(levels), rtol=1e-14)


def test_branches_far_apart():
    dist = kd.Mixture([0.5, 0.5], [-1000, 1000], 1.0)
    assert_allclose(dist.quantile([0.25, 0.5, 0.75]), [-1000, 0, 1000], atol=1e-9)


@pytest.mark.parametrize("q", [1e-12, 0.3, 0.5, 0.6, 1 - 1e-12])
def test_scales_a_billion_apart(q):
    dist = kd.Mixture([0.5, 0.5], [1, 0], [1e-6, 1e3])
    assert dist.cdf(dist.quantile(q)) == pytest.approx(q, rel=1e-8, abs=0)
