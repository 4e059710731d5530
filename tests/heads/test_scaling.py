import numpy as np
import pytest
from numpy.testing import assert_allclose

from kdensity.arrays import NUMPY
from kdensity.heads.scaling import Scaling

RNG = np.random.default_rng(0)


def fit(y, weights=None):
    y = y.reshape(len(y), -1)
    return Scaling.fit(y, np.ones(len(y)) if weights is None else weights, 10, NUMPY)


@pytest.mark.parametrize("share", [0.001, 0.01, 0.2])
@pytest.mark.parametrize("stray", [-9999, 1e12])
def test_strays_get_one_component_and_change_nothing_else(share, stray):
    y = RNG.normal(size=5000)
    clean, scaling = fit(y), fit(np.where(np.arange(5000) < share * 5000, stray, y))
    assert_allclose(scaling.unit, clean.unit, rtol=0.03)
    assert_allclose(scaling.start[np.abs(scaling.start) > 4], [stray])
    assert scaling.floor < 0.002


@pytest.mark.parametrize(
    "y",
    [
        RNG.lognormal(0, 2, 5000),
        np.where(RNG.random(5000) < 0.94, 0, RNG.lognormal(7, 1.2, 5000)),
        RNG.normal(size=5000) + 60 * (RNG.random(5000) < 0.25),
    ],
    ids=["a heavy tail", "mostly zeros", "a far branch"],
)
def test_what_belongs_to_the_data_sets_the_unit(y):
    assert_allclose(
        fit(y).unit, y.clip(*np.quantile(y, [0.005, 0.995])).std(), rtol=0.05
    )


def test_weights_count_as_repeated_rows():
    y, counts = RNG.normal(size=(400, 1)), RNG.integers(0, 4, 400)
    weighted, repeated = fit(y, 1.0 * counts), fit(np.repeat(y, counts, axis=0))
    for name in "start", "unit", "center":
        assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=0.02)
