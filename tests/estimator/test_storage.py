import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdensity as kd
from kdensity.estimator import storage
from tests.helpers import ROOT, quick, run_python

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
SAVED = ROOT / "tests" / "saved"
TABLE = pd.DataFrame(
    {
        "size": [0.5, np.nan, -3.0],
        "town": ["Ayr", "ayr", "new"],
        "day": ["14/02/2020", "01/03/2020", None],
    }
)
Estimator = kd.MixtureDensityRegressor


@pytest.fixture(scope="module")
def model():
    return Estimator.load(SAVED / "format_2.kd")


def test_a_file_and_a_pickle_give_back_the_same_estimator(tmp_path):
    x, y = kd.datasets.two_branches(300)
    fresh = (
        quick(support=kd.Support(lower=-5), n_members=4).fit(x, y).conformalize(x, y)
    )
    fresh.save(tmp_path / "model")
    assert b"sklearn" not in pickle.dumps(fresh)
    for copy in Estimator.load(tmp_path / "model"), pickle.loads(pickle.dumps(fresh)):
        assert copy.get_params() == fresh.get_params()
        assert_array_equal(copy.predict_interval(x), fresh.predict_interval(x))
        labels = [m.tracks_.assign(m.predict_distribution(x), y) for m in (copy, fresh)]
        assert_array_equal(*labels)


def test_format_2_still_opens(model):
    assert_allclose(
        model.predict_interval(TABLE),
        np.load(SAVED / "format_2.npz")["interval"],
        rtol=1e-6,
    )


def test_format_1_still_opens():
    estimator = pickle.loads((SAVED / "format_1.pickle").read_bytes())
    expected = np.load(SAVED / "format_1.npz")["interval"]
    assert_allclose(
        estimator.predict_interval([[0.5, "a"], [np.nan, "b"]]), expected, rtol=1e-5
    )


@pytest.mark.parametrize("name", ["kmn", "student_t"])
def test_format_1_from_an_old_scikit_learn_opens_with_dates_and_saves_anew(
    name, tmp_path
):
    pickle.loads((SAVED / f"format_1_{name}.pickle").read_bytes()).save(
        tmp_path / "model"
    )
    estimator, expected = (
        Estimator.load(tmp_path / "model"),
        np.load(SAVED / "format_1_dates.npz"),
    )
    assert_allclose(estimator.predict_interval(TABLE), expected[name], rtol=1e-5)
    with pytest.raises(ValueError, match="Fit it again"):
        estimator.tracks_  # noqa: B018


def test_a_failed_save_leaves_the_old_file_whole(model, tmp_path, monkeypatch):
    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(storage.os, "fsync", None)
    with pytest.raises(TypeError):
        model.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_cut_foreign_or_newer_file_is_named(tmp_path):
    (tmp_path / "cut").write_bytes((SAVED / "format_2.kd").read_bytes()[:-500])
    for path in tmp_path / "cut", SAVED / "format_1.pickle", SAVED / "format_1.keras":
        with pytest.raises(ValueError, match="cut short, damaged, or not a file from"):
            Estimator.load(path)
    header = json.dumps({"kdensity_format": 99}).encode()
    np.savez(tmp_path / "newer.npz", header=np.frombuffer(header, np.uint8))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        Estimator.load(tmp_path / "newer.npz")
    with pytest.raises(ValueError, match="version 99"):
        Estimator().__setstate__({"format_version_": 99})


def test_a_loaded_estimator_needs_only_the_packages_that_the_docs_list(model):
    absent = [
        "keras",
        "tensorflow",
        "tensorflow_probability",
        "jax",
        "torch",
        "tqdm",
        "jenkspy",
    ]
    script = f"""
import sys
class Absent:
    def find_spec(name, *_):
        if name.split(".")[0] in {[*absent, "matplotlib", "pyarrow", "polars"]}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent)
import kdensity as kd
model = kd.MixtureDensityRegressor.load({str(SAVED / "format_2.kd")!r})
print(model.predict([[0.5, "Ayr", "14/02/2020"]])[0], model.tracks_.n_tracks)
"""
    mean, tracks = run_python("-c", script).stdout.split()
    assert (float(mean), int(tracks)) == pytest.approx(
        (model.predict(TABLE)[0], model.tracks_.n_tracks)
    )
