"""Names for the doctests, and quiet, repeatable tests."""

import copy

from tests import quick_backend

quick_backend.speed_up()

# ruff: noqa: E402
import keras
import numpy as np
import pytest
from matplotlib import pyplot

import kdensity as kd


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and keras.backend.backend() == "torch":
        pytest.skip("PyTorch runs each step eagerly")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def example_estimator():
    """That of the class's docstring, which the examples of its methods go on from."""
    model = kd.MixtureDensityRegressor(max_steps=300, random_state=0)
    return model.fit(*kd.datasets.two_branches(500))


@pytest.fixture(autouse=True)
def _fresh_start(doctest_namespace, request):
    doctest_namespace.update(kd=kd, keras=keras, np=np)
    if ".MixtureDensityRegressor." in request.node.name:
        doctest_namespace["model"] = copy.copy(
            request.getfixturevalue("example_estimator")
        )
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")
    pyplot.close("all")
