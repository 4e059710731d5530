"""Targets keep their names, and are never paired with the wrong column or row."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kdensity as kd
from tests.helpers import quick

pytestmark = pytest.mark.extra
NOISE = np.random.default_rng(0).normal(size=(3, 900))
X = pd.DataFrame(
    {"size": NOISE[0], "wait": pd.to_timedelta(np.arange(900), unit="min")}
)
Y = pd.DataFrame({"cost": NOISE[0] + NOISE[1], "$mass$": 100 - NOISE[0] + 5 * NOISE[2]})
SWAPPED = Y.iloc[:, ::-1]


@pytest.fixture(scope="module")
def model():
    return pickle.loads(pickle.dumps(quick().fit(X[::3], Y[::3])))


def test_predictions_keep_the_names(model):
    dist = model.predict_distribution(X[:5])
    assert model.target_names_ == dist[1:].target_names == ("cost", "$mass$")
    assert_array_equal(dist.marginal("$mass$").mean(), dist.marginal(1).mean())
    assert dist.condition({"cost": 0.0}).target_names == ("$mass$",)
    assert {"mean_cost", "std_$mass$"} < {*dist.branches()} & {
        *model.tracks_.to_frame(dist)
    }
    assert "loc_cost" in dist.to_frame()
    with pytest.raises(ValueError, match=r"or by \['cost'.*'price'"):
        dist.marginal("price")


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, pa.table, pa.record_batch]
)
def test_swapped_targets_are_matched_by_name(model, convert):
    dist, swapped = model.predict_distribution(X), convert(SWAPPED)
    assert model.score(X, swapped) == model.score(X, Y.to_numpy())
    assert_array_equal(dist.log_prob(swapped), dist.log_prob(Y.to_numpy()))
    assert_array_equal(dist.assign(swapped), dist.assign(Y.to_numpy()))
    with pytest.raises(ValueError, match="targets are"):
        model.score(X, convert(Y.rename(columns={"cost": "price"})))


def test_each_target_has_its_own_conformal_interval(model):
    wider = Y + NOISE[1:].T * [0, 10]
    model = pickle.loads(pickle.dumps(model)).conformalize(
        X[1::3], wider[1::3].iloc[:, ::-1]
    )
    lower, upper = model.predict_interval(X[2::3])
    assert_allclose(
        ((lower <= wider[2::3]) & (wider[2::3] <= upper)).mean(), 0.9, atol=0.06
    )
    assert_array_equal(
        model.predict_interval(X[2::3], target="$mass$"), [lower[:, 1], upper[:, 1]]
    )


def test_plots_name_the_target_that_they_show(model):
    dist, axes = model.predict_distribution(X[:1]), Figure().subplots(5)
    assert (
        kd.plots.profile(model, X, "size", target=1, ax=axes[0]).get_ylabel()
        == "$mass$"
    )
    ax = kd.plots.profile(model, X, "wait", SWAPPED, target="$mass$", ax=axes[1])
    assert ax.get_ylabel() == "$mass$"
    assert ax.collections[0].get_offsets()[:, 1].min() > 50
    assert kd.plots.row(dist.marginal("cost"), ax=axes[2]).get_xlabel() == "cost"
    assert kd.plots.contour(dist, ax=axes[3]).get_ylabel() == "$mass$"
    assert not any(ax.yaxis.label.get_parse_math() for ax in axes[[0, 1, 3]])


def test_a_record_batch_is_matched_by_name(model):
    assert_array_equal(
        model.predict(pa.record_batch(X.iloc[:, ::-1])), model.predict(X)
    )


def test_masked_cells_are_missing():
    x, y = np.ma.masked_greater(NOISE[:2].T, 1), NOISE[2]
    model = quick(max_steps=25, random_state=np.random.RandomState(0)).fit(x, y)
    assert (model.columns_["missing"] > 0.1).all()
    assert_array_equal(model.predict(x), model.predict(x.filled(np.nan)))
    with pytest.raises(ValueError, match="is missing"):
        model.fit(x, np.ma.masked_greater(y, 1))


def test_rows_in_another_order_are_refused(model):
    pipeline = make_pipeline(StandardScaler(), quick(max_steps=25)).fit(
        X[["size"]], Y["cost"]
    )
    for call in (
        lambda: model.score(X, Y[::-1]),
        lambda: kd.log_likelihood_scorer(pipeline, X[["size"]], Y["cost"][::-1]),
        lambda: kd.plots.profile(model, X, "size", Y[::-1], target=0),
    ):
        with pytest.raises(
            ValueError, match=r"another order.*Take both from one table"
        ):
            call()


def test_the_scorer_gets_weights_as_one_of_several():
    scoring = {"log": kd.log_likelihood_scorer, "r2": "r2"}
    search = GridSearchCV(
        quick(), {"max_steps": [25]}, scoring=scoring, refit=False, cv=2
    )
    counted = NOISE[1] > 0
    search.fit(X, np.where(counted, Y["cost"], 1e9), sample_weight=1.0 * counted)
    assert search.cv_results_["mean_test_log"] > -3
