import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kdensity.estimator.table import Table

DATES = pd.Series(pd.date_range("2020-01-01", periods=6, freq="40D"))


def encode(training, new=None):
    table = Table(pd.DataFrame({"a": training}))
    return table.encode(pd.DataFrame({"a": training if new is None else new}))


@pytest.mark.parametrize(
    "column",
    [
        [1.0, None, 3, 4],
        pd.array([1, None, 3, 4], "Int64"),
        pd.array([True, None, False, True], "boolean"),
        ["a", None, "b", "a"],
        pd.Categorical(["a", None, "b", "a"]),
        [1, "b", None, 1],
        [DATES[0], pd.NaT, DATES[2], DATES[3]],
        pd.to_timedelta([1, None, 3, 4], "h"),
        pd.period_range("2020", periods=4, freq="M"),
    ],
)
def test_every_kind_of_column_tells_its_values_apart(column):
    encoded = encode(column)
    assert np.isfinite(encoded).all()
    assert (encoded[0] != encoded[1]).any()
    assert (encoded[0] != encoded[2]).any()


@pytest.mark.parametrize("column", [[7, 7, 7], [np.nan] * 3, [None] * 3, ["x"] * 3])
def test_constant_and_empty_columns_are_harmless(column):
    assert_array_equal(np.ptp(encode(column), axis=0), 0)


def test_spellings_of_one_column_agree():
    for spelling in DATES.dt.strftime("%Y-%m-%d"), DATES.dt.date, DATES.dt.tz_localize("UTC"):
        assert_allclose(encode(spelling), encode(DATES), atol=1e-6)
    assert_allclose(encode(1.7e9 + np.arange(5)), encode(np.arange(5)), atol=1e-6)
    assert_array_equal(encode(pd.Categorical([1, 1, 2, 2]), [2.0, np.nan]), [[0, 1], [0, 0]])


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y/%m/%d %H:%M", "%b %d, %Y", "%d-%b-%y", "%A, %d %B %Y"],
)
def test_dates_read_the_same_however_they_are_written(spelling):
    texts, expected = DATES.dt.strftime(spelling), encode(DATES)
    assert_array_equal(encode(texts), expected)
    # Alone, 10/02/2020 could be either order: training has settled which.
    for new in texts, DATES, DATES.dt.strftime("%Y-%m-%d"):
        assert_array_equal(encode(texts, new[1:2]), expected[1:2])


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (["01/02/2024", "03/04/2024"], None),
        (["13/02/2024", "03/14/2024"], None),
        (DATES, ["1/2/24"]),
    ],
)
def test_dates_in_a_doubtful_order_are_refused(training, new):
    with pytest.raises(ValueError, match=r"Column 'a'.*the day or the month"):
        encode(training, new)


@pytest.mark.parametrize("labels", [["45-67-89", "20-00-00"], ["May", "June"], ["1.2.3", "1.2.10"]])
def test_labels_that_resemble_dates_stay_labels(labels):
    assert encode(labels * 2).shape == (4, 2)


@pytest.mark.parametrize("values", [np.arange(20) / 4, pd.date_range("2020", periods=20)])
def test_a_placeholder_among_numbers_or_dates_is_a_missing_value(values):
    assert_array_equal(encode([*map(str, values), "?", "?"]), encode([*values, None, None]))


def test_an_unseen_category_joins_the_rare_ones():
    assert_array_equal(*encode(["a", "a", "b", "b", "rare"], ["rare", "new"]))


def test_an_outlier_does_not_flatten_the_rest():
    assert encode(np.r_[np.linspace(0, 1, 99), 1e9])[:99].std() > 0.5


@pytest.mark.parametrize("new", [["high"], [np.inf], DATES])
def test_a_column_of_the_wrong_kind_is_named(new):
    with pytest.raises(ValueError, match="Column 'a' must hold numbers"):
        encode([1.0, 2.0], new)
