"""What release 0.3.0 saved, with the predictions that it gave for `X`."""

import dataclasses
import pickle

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from kdensity.estimator import format_2
from kdensity.estimator.conformal import Calibration
from tests.helpers import ROOT

SAVED = ROOT / "tests" / "saved"
X = np.linspace(-2, 2, 9)[:, None]
THEN = dict(np.load(SAVED / "format_2_predictions.npz"))


def prediction(file):
    load = (
        keras.saving.load_model
        if file.endswith(".keras")
        else kd.MixtureDensityRegressor.load
    )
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


@pytest.mark.parametrize("file", ["absurd.kd", "absurd_head.keras", "heavy_tail.keras"])
def test_absurd_means_are_mended_and_nothing_else_moves(file):
    name = file.split(".")[0]
    dist, grid, means = prediction(file), THEN[f"{name}_grid"], THEN[f"{name}_mean"]
    sane = means < grid.max() / 2
    assert means.max() > 10 * grid.max()
    assert dist.mean().max() < 2 * grid.max()
    assert_allclose(dist.mean()[sane], means[sane], rtol=0.01)
    assert_allclose(dist.cdf_grid(grid), THEN[f"{name}_cdf"], atol=0.002)
    assert np.isfinite([dist.crps(1), dist.quantile(0.9999)]).all()


def test_wide_components_on_zeros_keep_their_cdf_under_a_cap():
    dist, grid = prediction("zeros.keras"), THEN["zeros_grid"]
    assert THEN["zeros_mean"].min() > 1e10
    assert dist.mean().max() < grid.max()
    assert_allclose(dist.cdf_grid(grid), THEN["zeros_cdf"], atol=1e-4)
    assert np.isfinite(dist.log_prob(1e3 * grid.max())).all()


def test_a_sane_estimator_keeps_its_cdf_far_beyond_the_data():
    found = prediction("few_rows.kd").cdf_grid(THEN["few_rows_grid"])
    assert_allclose(found, THEN["few_rows_cdf"], atol=0.002)


def test_the_cap_does_not_follow_an_absurd_component():
    dist = kd.Mixture([[0.99, 0.01]], [[0, 0]], [[1, 20]], family="lognormal")
    assert format_2._raised(100.0, dist) == 100


@pytest.mark.parametrize("name", ["zeros", "heavy_tail"])
def test_a_mended_head_saves_anew(name, tmp_path):
    keras.saving.load_model(SAVED / f"format_2_{name}.keras").save(
        tmp_path / "new.keras"
    )
    found = kd.predict_distribution(keras.saving.load_model(tmp_path / "new.keras"), X)
    assert_allclose(found.mean(), prediction(f"{name}.keras").mean())


def test_more_training_on_a_few_small_targets_sets_a_ceiling_above_the_old_ones():
    model = keras.saving.load_model(SAVED / "format_2_zeros.keras")
    model.compile(keras.optimizers.SGD(0.0), kd.mdn_nll())
    model.fit(X, np.ones(len(X)), verbose=0)
    dist = kd.predict_distribution(model, X)
    assert dist.support == kd.Support(0, step=1)
    assert dist.mean().max() < THEN["zeros_grid"].max()
    assert_allclose(dist.cdf_grid(THEN["zeros_grid"]), THEN["zeros_cdf"], atol=0.01)


def test_a_mended_estimator_saves_anew(tmp_path):
    old = kd.MixtureDensityRegressor.load(SAVED / "format_2_absurd.kd")
    old.save(tmp_path / "model")
    assert old.support_ == kd.Support(0, step=1)
    assert_allclose(
        kd.MixtureDensityRegressor.load(tmp_path / "model").predict(X), old.predict(X)
    )


def test_calibration_rows_far_beyond_the_range_still_widen_by_at_most_1_in_log_y():
    fitted = kd.MixtureDensityRegressor.load(SAVED / "format_2_lognormal.kd")._fitted
    unit = fitted.ensemble.units.unit
    rows = Calibration(fitted.sample[:2], np.array([0.5, 8]) / unit, np.ones((2, 1)))
    migrated = format_2.migrate(dataclasses.replace(fitted, calibration=rows))
    assert_allclose(migrated.calibration.extra_spread.ravel() * unit, [0.5, 1])


def test_pickled_tracks_assign_as_they_did():
    tracks = pickle.loads((SAVED / "format_2_tracks.pickle").read_bytes())
    found = tracks.probabilities(prediction("prior.keras"), X[:, 0])
    assert_allclose(found, THEN["tracks"], atol=1e-4)


def test_a_pickled_estimator_finds_its_support_in_the_old_module():
    model = pickle.loads((SAVED / "format_2_support.pickle").read_bytes())
    assert model.support == kd.Support(lower=-1.5)
    assert_allclose(model.predict_interval([[0.0]]), [[-1.1235172], [1.2550956]])
