"""What is unknown at prediction widens it as much as it matters; nothing else does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, GroupKFold

import kdensity as kd
from tests.helpers import coverage, quick

pytestmark = [pytest.mark.slow, pytest.mark.extra]


def width(model, X):
    return np.median(np.subtract(*model.predict_interval(X)[::-1]), axis=0)


def towns(rng, rows=1000):
    x, town = rng.uniform(0, 10, rows), rng.integers(12, size=rows)
    table = pd.DataFrame(
        {"x": x, "town": [f"town {i}" for i in town], "idle": rng.random(rows)}
    )
    return table, 3 * x + 2 * town + rng.normal(size=rows)


@pytest.mark.parametrize("gaps", [0, 1])
def test_a_missing_number_or_a_new_label_widens_by_its_effect(gaps, rng, tmp_path):
    (table, y), (new, new_y) = towns(rng), towns(rng)
    table.loc[: gaps - 1, ["x", "town"]] = np.nan, "hamlet"
    quick(max_steps=600).fit(table, y).save(tmp_path / "model")
    model = kd.MixtureDensityRegressor.load(tmp_path / "model")
    assert width(model, new) < 4.5
    assert width(model, new.assign(idle=np.nan)) < 1.1 * width(model, new)
    for unknown in {"x": np.nan}, {"town": "new"}, {"x": "?", "town": None}:
        assert coverage(model, new.assign(**unknown), new_y) > 0.85
        assert width(model, new.assign(**unknown)) < 45


@pytest.mark.parametrize(("gaps", "widest"), [(25, 20), (300, 4)])
def test_a_gap_with_a_meaning_of_its_own_stays_narrow(gaps, widest, rng):
    x = np.r_[np.full(gaps, np.nan), rng.uniform(0, 10, 1000 - gaps)]
    model = quick(max_steps=600).fit(
        x[:, None], np.nan_to_num(3 * x) + rng.normal(size=1000)
    )
    assert width(model, [[np.nan]]) < widest


def test_columns_that_say_the_same_err_together_and_each_target_has_its_own_doubt(rng):
    x = rng.normal(size=(2000, 1)) + 0.1 * rng.normal(size=(2000, 6))
    y = np.c_[x.sum(axis=1), np.zeros(2000)] + rng.normal(size=(2000, 2))
    model = quick().fit(x[:1000], y[:1000])
    assert coverage(model, np.full((1000, 6), np.nan), y[1000:]) == pytest.approx(
        0.9, abs=0.05
    )
    assert width(model, np.full((1, 6), np.nan))[1] < 5


def test_a_skewed_target_widens_in_its_log(rng):
    x = rng.normal(size=(2000, 1))
    y = np.exp(2 * x[:, 0] + 0.2 * rng.normal(size=2000))
    assert coverage(quick().fit(x[:1000], y[:1000]), np.nan * x[1000:], y[1000:]) > 0.82


@pytest.mark.parametrize("strays", [[999], [-999, 50], [999] * 60])
def test_stray_values_do_not_vouch_for_the_gap_before_them(strays, rng):
    x = rng.uniform(0, 10, (600, 1))
    y = 3 * x[:, 0] + rng.normal(size=600)
    x[: len(strays), 0] = strays
    model = quick().fit(x, y)
    assert coverage(model, [[15], [-4]], np.array([45, -12])) == 1
    assert width(model, [[5]]) < 4.5


def test_a_stray_target_sets_no_effect(rng):
    x = np.r_[999, rng.uniform(0, 10, 199)][:, None]
    model = kd.MixtureDensityRegressor(random_state=0).fit(
        x, 3 * x[:, 0] + rng.normal(size=200)
    )
    assert width(model, [[np.nan]]) < 120


def test_a_counter_with_a_bend_is_no_key():
    step = np.arange(-50.0, 51)[:, None]
    assert quick().fit(step, step[:, 0] ** 2).predict([[52]]) > 1500


def test_a_season_without_a_trend_stays_sharp_next_year(rng):
    days = pd.DataFrame({"day": pd.date_range("2020", periods=1460)})
    y = 10 * np.sin(np.arange(1460) * 2 * np.pi / 365.25) + rng.normal(size=1460)
    assert width(quick(max_steps=600).fit(days[:1095], y[:1095]), days[1095:]) < 6


def test_a_new_label_may_lie_beyond_a_few_seen_ones(rng):
    y = np.tile([-5, 0, 5], 200) + rng.normal(0, 0.3, 600)
    model = quick().fit(pd.DataFrame({"town": [*"abc"] * 200}), y)
    assert (
        coverage(model, pd.DataFrame({"town": ["d", "d"]}), np.array([-8.5, 8.5])) == 1
    )


def test_a_column_that_moves_only_the_components_on_zeros_has_no_effect(rng):
    x = np.c_[
        rng.integers(2, size=900), rng.integers(8, 20, 900), rng.normal(size=(900, 3))
    ]
    model = kd.MixtureDensityRegressor(
        random_state=0, family="lognormal", support=kd.Support(0, step=1)
    )
    model.fit(x, x[:, 0] * x[:, 1])
    assert width(model, [[1, 16, 6, 6, 6]]) < 3


def subjects(rng, count, rows, first=0, slope=0):
    """A table, its targets, and other targets of the same subjects."""
    table = pd.DataFrame(
        rng.normal(size=(count, 4)).repeat(rows, axis=0), columns=[*"abcd"]
    )
    table["id"] = [f"P{first + i}" for i in np.arange(count).repeat(rows)]
    means = table["a"].to_numpy() + rng.normal(size=count).repeat(rows)
    if slope:
        table["dose"] = rng.normal(size=len(table))
        means = means + slope * table["dose"].to_numpy()
    return table, *(means + 0.3 * rng.normal(size=(2, len(table))))


@pytest.mark.parametrize(
    ("count", "slope", "grouped"),
    [(200, 0, False), (100, 0, False), (35, 0, False), (60, 1, False), (100, 1, True)],
)
def test_an_id_narrows_known_subjects_alone(count, slope, grouped, rng):
    table, y, again = subjects(rng, count, 10, slope=slope)
    model = kd.MixtureDensityRegressor(random_state=0)
    model.fit(table, y, groups=table["id"] if grouped else None)
    assert 0.85 < coverage(model, *subjects(rng, 1000, 1, count, slope)[:2]) < 0.99
    assert coverage(model, table, again) > 0.87
    assert width(model, table) < (2.3 if grouped else 1.6)


def test_a_search_by_groups_needs_no_routing_where_there_is_an_id(rng):
    table, y, _ = subjects(rng, 200, 10)
    search = GridSearchCV(quick(), {"max_steps": [600]}, cv=GroupKFold(2))
    model = search.fit(table, y, groups=table["id"]).best_estimator_
    assert 0.85 < coverage(model, *subjects(rng, 1000, 1, 200)[:2]) < 0.95


@pytest.mark.parametrize("key", [np.arange(1000), np.arange(1000) // 5])
def test_copies_behind_a_row_number_or_an_id_keep_their_coverage(key, rng):
    x = rng.normal(size=(1200, 4))
    y = x[:, 0] + rng.normal(size=1200)
    model = kd.MixtureDensityRegressor(random_state=0)
    model.fit(np.c_[x[:200].repeat(5, axis=0), key], y[:200].repeat(5))
    assert 0.86 < coverage(model, np.c_[x[200:], np.arange(5000, 6000)], y[200:]) < 0.96


def test_a_counter_with_a_trend_still_widens(rng):
    step = np.arange(600.0)
    y = step / 100 + rng.normal(size=600)
    assert (
        coverage(quick().fit(step[:300, None], y[:300]), step[300:, None], y[300:])
        > 0.8
    )


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        (["AA", "Aa", "aa"], object),
        (["AA", "Aa", "aa"], "category"),
        (["01", "001", "1"], "category"),
    ],
)
def test_spellings_can_differ(labels, dtype, rng):
    table = pd.DataFrame({"gene": pd.Series(labels * 200, dtype=dtype)})
    model = quick().fit(table, np.tile([0, 5, 10], 200) + rng.normal(size=600))
    assert_allclose(model.predict(pd.DataFrame({"gene": labels})), [0, 5, 10], atol=0.4)


def test_spellings_of_one_thing_cost_nothing(rng):
    town, effects = rng.integers(40, size=1800), rng.normal(0, 3, 40)
    y, errors = effects[town] + rng.normal(size=1800), []
    for forms in ["Ayr{}"], ["Ayr{}", "ayr{}", "AYR{}", "Ayr{} "]:
        table = pd.DataFrame(
            {"town": list(map(str.format, rng.choice(forms, 1800), town, strict=True))}
        )
        model = kd.MixtureDensityRegressor(random_state=0).fit(table[:800], y[:800])
        errors.append(model.predict_distribution(table[800:]).crps(y[800:]).mean())
    assert errors[1] < 1.02 * errors[0]


@pytest.mark.parametrize("empty", [np.nan, None, "?"])
def test_a_column_that_was_empty_is_ignored(empty, rng):
    table = pd.DataFrame({"x": rng.normal(size=100), "note": empty})
    model = quick(max_steps=25).fit(table, table["x"] + rng.normal(size=100))
    assert_array_equal(
        model.predict_interval(table.assign(note="late")), model.predict_interval(table)
    )
