import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kdensity as kd
from tests.helpers import FAMILIES, lively_output, to_numpy


@pytest.mark.parametrize("family", FAMILIES)
def test_draws_in_the_graph_follow_the_distribution(family):
    output = lively_output(kd.MixtureHead(3, 3, family, "full"), (10_000, 4))
    model = keras.Sequential([keras.Input(output.shape[1:]), kd.MixtureSampler(seed=0)])
    draws, dist = model.predict(output, 5000, verbose=0), kd.Mixture.from_output(output)
    ranks = dist.condition({0: draws[:, 0], 1: draws[:, 1]}).cdf(draws[:, 2])
    assert stats.kstest(ranks, "uniform").pvalue > 0.001
    assert stats.kstest(dist.marginal(0).cdf(draws[:, 0]), "uniform").pvalue > 0.001


def test_a_seed_repeats_the_sequence_of_draws():
    output = lively_output(kd.MixtureHead(3))
    first, second = kd.MixtureSampler(seed=1), kd.MixtureSampler(seed=1)
    start = to_numpy(first(output))
    assert_array_equal(start, to_numpy(second(output)))
    assert (start != to_numpy(first(output))).all()


def test_zero_temperatures_give_the_heaviest_location():
    centers = np.array([0.0, 1.0, 5.0])
    output = lively_output(kd.KernelMixtureHead(centers), (2, 6, 4))
    sampler = kd.MixtureSampler.from_config(
        kd.MixtureSampler(0, 0, centers).get_config()
    )
    assert_allclose(
        to_numpy(sampler(output))[..., 0], centers[output[..., :3].argmax(axis=-1)]
    )
