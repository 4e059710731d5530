import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdensity as kd


@pytest.mark.parametrize("name", kd.datasets.SHAPES)
def test_draws_follow_the_stated_density(name):
    shape, grid = kd.datasets.SHAPES[name], np.linspace(-3, 9, 3001)
    x, y = shape(200, seed=1)
    assert_array_equal(y, shape(200, seed=1)[1])
    density = np.exp(
        shape.log_prob(np.repeat(x, len(grid)), np.tile(grid, 200))
    ).reshape(200, -1)
    assert np.median(density.sum(axis=1)) * 0.004 == pytest.approx(1, abs=0.01)
    ranks = (density * (grid < y[:, None])).sum(axis=1) * 0.004
    assert_allclose(np.sort(ranks), np.linspace(0, 1, 200), atol=0.13)


def test_inverse_sine_counts_its_intervals():
    shape, grid = kd.datasets.inverse_sine, np.linspace(-0.01, 1, 2000)
    for x in np.linspace(0, 1, 23):
        inside = np.isfinite(shape.log_prob(np.full(2000, x), grid))
        assert shape.n_branches(x) == (np.diff(inside.astype(int)) == 1).sum()


def test_only_undisputed_inputs_are_clear():
    assert kd.datasets.steps.is_clear([-0.55, -0.25, 0.09, 0.11]).tolist() == [
        0,
        1,
        0,
        1,
    ]
    assert kd.datasets.cross.is_clear([0.17, 0.19]).tolist() == [0, 1]
    assert kd.datasets.close_branches.is_clear(np.linspace(-1, 1, 99)).all()
