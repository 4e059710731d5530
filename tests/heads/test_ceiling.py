import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from kdensity.arrays import NUMPY
from kdensity.families import get_family
from kdensity.families.components import Components
from kdensity.heads.ceiling import empty_extent, under_ceiling

LOGNORMAL = get_family("lognormal")


def wild_components(rng, full):
    loc, scale = rng.normal(0, 1, (2, 200, 2, 6)) * 10 ** rng.uniform(
        -2, 3, (2, 200, 2, 6)
    )
    lower = rng.normal(0, 30, (200, 1, 6)) if full else None
    return Components(
        LOGNORMAL, np.log(rng.dirichlet(np.ones(6), 200)), loc, abs(scale), lower
    )


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("least", "greatest"), [(1e-3, 1e6), (100, 110), (1e-9, 3e-9)])
def test_no_parameters_take_a_mean_two_ranges_above_the_data(least, greatest, full):
    extent = np.log(np.repeat([least, greatest], 2)).reshape(2, 2, 1)
    bounded = under_ceiling(
        wild_components(np.random.default_rng(0), full), extent, NUMPY
    )
    deviation = bounded.scale.copy()
    if full:
        deviation[:, 1] = np.hypot(deviation[:, 1], bounded.lower[:, 0])
    assert (deviation > 0).all()
    assert (
        bounded.loc + deviation**2 / 2 < np.log(greatest + 2 * (greatest - least))
    ).all()


@pytest.mark.parametrize("sigma", [0.01, 1, 3])
def test_the_lognormal_that_the_data_came_from_is_left_alone(sigma):
    logs = stats.norm(5, sigma).ppf([0.001, 0.999]).reshape(2, 1, 1)
    truth = Components(
        LOGNORMAL, np.zeros(1), np.full((1, 1), 5.0), np.full((1, 1), sigma)
    )
    bounded = under_ceiling(truth, logs, NUMPY)
    assert_allclose([bounded.loc, bounded.scale], [truth.loc, truth.scale])


def test_no_targets_set_no_ceiling():
    wide = Components(
        LOGNORMAL, np.zeros(1), np.full((1, 1), 80.0), np.full((1, 1), 9.0)
    )
    bounded = under_ceiling(wide, empty_extent(1), NUMPY)
    assert_array_equal([bounded.loc, bounded.scale], [wide.loc, wide.scale])
