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


@pytest.mark.parametrize(
    ("name", "file"), [("absurd", "absurd.kd"), ("absurd_head", "absurd_head.keras")]
)
def test_absurd_means_are_mended_and_nothing_else_moves(name, file):
    dist, grid, means = prediction(file), THEN[f"{name}_grid"], THEN[f"{name}_mean"]
    sane = means < grid.max() / 2
    assert means.max() > 10 * grid.max()
    assert dist.mean().max() < 2 * grid.max()
    assert_allclose(dist.mean()[sane], means[sane], rtol=0.01)
    assert_allclose(dist.cdf_grid(grid), THEN[f"{name}_cdf"], atol=0.002)
    assert np.isfinite([dist.crps(1), dist.quantile(0.9999)]).all()


def test_a_mended_estimator_saves_anew(tmp_path):
    old = kd.MixtureDensityRegressor.load(SAVED / "format_2_absurd.kd")
    old.save(tmp_path / "model")
    assert old.support_ == kd.Support(0, step=1)
    assert_allclose(kd.MixtureDensityRegressor.load(tmp_path / "model").predict(X), old.predict(X))


def test_pickled_tracks_assign_as_they_did():
    tracks = pickle.loads((SAVED / "format_2_tracks.pickle").read_bytes())
    found = tracks.probabilities(prediction("prior.keras"), X[:, 0])
    assert_allclose(found, THEN["tracks"], atol=1e-4)
