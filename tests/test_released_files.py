"""What release 0.3.0 saved, with the predictions that it gave for `X`."""

import pickle

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import ROOT

SAVED = ROOT / "tests" / "saved"
X = np.linspace(-2, 2, 9)[:, None]
THEN = dict(np.load(SAVED / "format_2_predictions.npz"))


def prediction(file):
    load = keras.saving.load_model if file.endswith(".keras") else kd.MixtureDensityRegressor.load
    return kd.predict_distribution(load(SAVED / f"format_2_{file}"), X)


@pytest.mark.parametrize(
    ("name", "file"),
    [(name, f"{name}.keras") for name in ("prior", "support", "lognormal", "kernel")]
    + [("estimator", "lognormal.kd")],
)
def test_a_saved_model_keeps_its_cdf_and_its_means(name, file):
    dist = prediction(file)
    assert_allclose(dist.cdf_grid(THEN[f"{name}_grid"]), THEN[f"{name}_cdf"], atol=1e-4)
    assert_allclose(dist.mean(), THEN[f"{name}_mean"], rtol=1e-3, atol=1e-5)


def test_pickled_tracks_assign_as_they_did():
    tracks = pickle.loads((SAVED / "format_2_tracks.pickle").read_bytes())
    found = tracks.probabilities(prediction("prior.keras"), X[:, 0])
    assert_allclose(found, THEN["tracks"], atol=1e-4)
