import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from kdensity.estimator.folds import Folds
from kdensity.estimator.table import Cells, Table
from kdensity.tables.columns import Reader
from kdensity.tables.frames import as_frame

DATES = pd.Series(pd.date_range("2020-01-01", periods=6, freq="40D"))
DAYS = pd.Series(pd.date_range("2023-01-01", periods=400))
NUMBERS = np.random.default_rng(0).uniform(500, 20_000, 50).round(1)


def fitted(table):
    frame = as_frame(table)
    readers = {name: Reader.settle(column) for name, column in frame.items()}
    columns = {name: (r, Cells.read(r, frame[name])) for name, r in readers.items()}
    rows = np.arange(len(frame))
    folds = Folds(rows % 10, rows, np.ones_like(rows), rows % 10)
    return Table.fit(
        columns, True, np.zeros((len(rows), 1)), np.ones(len(rows)), folds
    )[0]


def encode(training, new=None):
    frame = pd.DataFrame({"a": training if new is None else new})
    return fitted(pd.DataFrame({"a": training})).encode(frame, True).x


def read(cells):
    column = pd.Series(cells, name="a")
    return Reader.settle(column).values(column)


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
    for spelling in (
        DATES.dt.strftime("%Y-%m-%d"),
        DATES.dt.date,
        DATES.dt.tz_localize("UTC"),
    ):
        assert_allclose(encode(spelling), encode(DATES), atol=1e-6)
    assert_allclose(encode(1.7e9 + np.arange(5)), encode(np.arange(5)), atol=1e-6)
    assert_array_equal(
        encode(pd.Categorical([1, 1, 2, 2]), [2.0, np.nan]), [[0, 1], [0, 0]]
    )


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%Y/%m/%d %H:%M",
        "%b %d, %Y",
        "%d-%b-%y",
        "%A, %d %B %Y",
        "%d%b%Y",
        "%Y-%m-%d %H:%M:%S UTC",
        "%m/%d/%Y %I:%M %p",
    ],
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
        (["24-02-13", "23-03-14"], None),
    ],
)
def test_dates_in_a_doubtful_order_are_refused(training, new):
    with pytest.raises(ValueError, match=r"Column 'a'.*the day or the month"):
        encode(training, new)


@pytest.mark.parametrize(
    ("period", "spelling"), [("M", "%Y %b"), ("Q", "%Y Q%q"), ("Q", "%YQ%q")]
)
def test_a_year_with_its_month_or_quarter_is_a_date_and_no_number_with_a_unit(
    period, spelling
):
    periods = pd.period_range("1981", periods=120, freq=period)
    assert_array_equal(
        encode(periods.strftime(spelling)), encode(periods.to_timestamp())
    )


@pytest.mark.parametrize(
    "labels", [["45-67-89", "20-00-00"], ["May", "June"], ["1.13.11", "1.2.10"]]
)
def test_labels_that_resemble_dates_stay_labels(labels):
    assert encode(labels * 2).shape == (4, 2)


@pytest.mark.parametrize(
    "values", [np.arange(20) / 4, pd.date_range("2020", periods=20)]
)
def test_a_placeholder_among_numbers_or_dates_is_a_missing_value(values):
    assert_array_equal(
        encode([*map(str, values), "?", "?"]), encode([*values, None, None])
    )


def test_an_unseen_category_joins_the_rare_ones():
    assert_array_equal(*encode(["a", "a", "b", "b", "rare"], ["rare", "new"]))


def test_an_outlier_does_not_flatten_the_rest():
    assert encode(np.r_[np.linspace(0, 1, 99), 1e9])[:99].std() > 0.5


@pytest.mark.parametrize("new", [["high"], [np.inf], DATES])
def test_a_column_of_the_wrong_kind_is_named(new):
    with pytest.raises(ValueError, match="Column 'a' must hold numbers"):
        encode([1.0, 2.0], new)


@pytest.mark.parametrize(
    "spell",
    [
        "{:,.1f}".format,
        "${:,.2f}".format,
        "{} %".format,
        "{} kg".format,
        lambda value: f"{value}".replace(".", ","),
        lambda value: f"{value:,.1f}".translate(str.maketrans(",.", ".,")),
        lambda value: f"{value:,.1f}".translate(str.maketrans(",.", "\xa0,")),
    ],
)
def test_numbers_read_the_same_however_they_are_written(spell):
    assert_allclose(read([*map(spell, NUMBERS)]), NUMBERS)


def test_a_few_dressed_numbers_among_plain_ones_are_read():
    found = read([*NUMBERS, "12,345.6", "1234,56", "$12.00", "12 %", "(5.5)"])
    assert_allclose(found, [*NUMBERS, 12345.6, 1234.56, 12, 12, -5.5])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "647"], "'1,234' is ambiguous"),
        ([*map("{} kg".format, NUMBERS), "3 lb"], "mixes units.*'3 lb'"),
    ],
)
def test_doubtful_numbers_are_refused(cells, message):
    with pytest.raises(ValueError, match=f"Column 'a'.*{message}"):
        read(cells)


def test_a_placeholder_first_met_at_prediction_is_missing():
    assert_array_equal(encode(NUMBERS, ["?", "600"]), encode(NUMBERS, [np.nan, 600]))


def test_codes_among_numbers_keep_their_information():
    encoded = encode(
        [*NUMBERS, *["V10", "<1", "10+"] * 25], ["V10", "<1", "10+", None, 700]
    )
    assert len(np.unique(encoded, axis=0)) == 5


@pytest.mark.parametrize("cell", ["0000-00-00", "2023-02-30", "9999-12-31"])
def test_an_impossible_date_is_missing(cell):
    assert_array_equal(encode([*DAYS.astype(str), cell]), encode([*DAYS, pd.NaT]))


@pytest.mark.parametrize("spelling", ["%Y-%m", "%b %Y", "%b-%y"])
def test_months_are_dates(spelling):
    months = pd.Series(pd.date_range("2023", periods=20, freq="MS"))
    assert_array_equal(encode(months.dt.strftime(spelling)), encode(months))


def test_a_time_zone_in_text_counts():
    assert_allclose(
        read(["1970-01-02T06:00:00-06:00", "1970-01-02 05:30+0530"]), [1.5, 1]
    )


def test_labels_lose_case_spaces_and_leading_zeros():
    assert len(np.unique(encode(["Ayr", "ayr", "Ayr ", "Bath", "Bath"]), axis=0)) == 2
    codes = ["01234", "56789", "90210"] * 2
    assert_array_equal(encode(codes, [1234, 90210]), [[1, 0, 0], [0, 0, 1]])


def test_a_far_cluster_does_not_flatten_the_rest():
    assert encode(np.r_[np.linspace(0, 10, 950), 1e9 + np.arange(50)])[:950].std() > 0.4


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.table, lambda t: t.convert_dtypes(dtype_backend="pyarrow")],
)
def test_every_kind_of_table_is_read_alike_and_by_name(convert):
    table = pd.DataFrame(
        {"n": [1.5, None] * 3, "day": DATES, "town": ["a", "b", None] * 2}
    )
    table["kind"], table["flag"] = (
        pd.Categorical([1, 2] * 3).astype(str),
        [True, False] * 3,
    )
    expected = fitted(table).encode(table, True).x
    swapped = as_frame(convert(table.iloc[:, ::-1]))
    assert_array_equal(fitted(convert(table)).encode(swapped, True).x, expected)


def test_integer_names_are_matched_and_a_sparse_matrix_is_read():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)))
    expected = fitted(table).encode(table, True).x
    assert_array_equal(fitted(table).encode(table[[2, 0, 1]], True).x, expected)
    matrix = sparse.csr_array(table.to_numpy())
    assert_array_equal(fitted(matrix).encode(as_frame(matrix), False).x, expected)
