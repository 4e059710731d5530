"""Names for the doctests, and quiet, repeatable tests."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("MPLBACKEND", "Agg")

import keras
import numpy as np
import pytest

import kdensity as kd


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and keras.backend.backend() == "torch":
        pytest.skip("PyTorch runs each step eagerly")


@pytest.fixture(autouse=True)
def _fresh_start(doctest_namespace):
    doctest_namespace.update(kd=kd, keras=keras, np=np)
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")
