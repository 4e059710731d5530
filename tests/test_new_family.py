"""A family is one class: nothing else in the package has to know of it."""

import math

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kdensity as kd
from kdensity.families import FAMILIES
from kdensity.families.normal import Normal


@pytest.fixture
def _stretched():
    class Stretched(Normal):
        """A normal that is `width` times as wide as its scale says."""

        name, number, parameter_names = "stretched", 3, ("width",)

        def constrain(self, xp):
            return self.with_parameters(width=1 + xp.exp(self.parameters["width"]))

        def log_density(self, r2, dim, xp):
            width = self.parameters["width"]
            return super().log_density(r2 / width**2, dim, xp) - dim * xp.log(width)

        def cdf(self, z, xp):
            return 0.5 * xp.erfc(-z / self.parameters["width"] / math.sqrt(2))

        def log_cdf(self, z, xp):
            return xp.log(self.cdf(z, xp))

    yield
    del FAMILIES[Stretched.name]


@pytest.mark.usefixtures("_stretched")
def test_a_new_family_with_a_parameter_of_its_own_trains_and_predicts():
    dist = kd.Mixture([[1.0]], [[1.0]], 2.0, "stretched", width=3.0)
    assert_allclose(dist.cdf(4.0), stats.norm(1, 6).cdf(4))
    with pytest.raises(ValueError, match="Give width with family='stretched'"):
        kd.Mixture([[1.0]], [[1.0]], 2.0, width=3.0)

    x, y = kd.datasets.two_branches(32)
    head = kd.MixtureHead(1, family="stretched").adapt(y)
    model = keras.Sequential([keras.Input((1,)), head])
    model.compile("sgd", kd.mdn_nll())
    model.fit(x, y, verbose=0)
    dist = kd.predict_distribution(model, x)
    scale = dist.scale * dist.family_parameters["width"]
    expected = stats.norm(dist.loc[:, 0], scale[:, 0]).logpdf(y)
    assert (dist.family, dist.support) == ("stretched", None)
    assert_allclose(dist.log_prob(y), expected)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(-expected.mean(), 1e-4)


def test_an_unknown_argument_is_no_parameter():
    with pytest.raises(TypeError, match="'scales'"):
        kd.Mixture(np.ones(1), [0.0], 1.0, scales=1.0)
