"""Each cell is read as what it means, or refused."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from kdensity.tables.columns import Reader

NUMBERS = np.random.default_rng(0).uniform(1, 99, 50).round(1)
TIMES = pd.Series(pd.date_range("2023-01-01 09:00", periods=60, freq="7D"))
DAYS = TIMES.dt.strftime("%Y-%m-%d").tolist()
ZONED = TIMES.dt.tz_localize(datetime.timezone(datetime.timedelta(hours=-5)))


def written(form, values=NUMBERS):
    return [form.format(value) for value in values]


def read(training, new=None):
    reader = Reader.settle(pd.Series(training, name="a"))
    return reader.values(pd.Series(training if new is None else new, name="a"))


def days(dates):
    return (pd.DatetimeIndex(dates) - pd.Timestamp(0)) / pd.Timedelta(days=1)


@pytest.mark.parametrize(
    "form",
    [
        "{} km/h",
        "USD {}",
        "{} mg/dL",
        "{} years",
        "{} m²",
        "${}/hr",
        "pH {}",
        "{} beats per minute",
    ],
)
def test_a_shared_prefix_or_suffix_is_removed(form):
    assert_allclose(read(written(form)), NUMBERS)
    assert_allclose(read(written(form), [form.format(7), "?"]), [7, np.nan])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["£1,234", "£647"], [1234, 647]),
        (["USD 1,234", "USD 647"], [1234, 647]),
        (["1.234 €", "6,47 €"], [1234, 6.47]),
        (["1 year", "34 Years"], [1, 34]),
        (["1.234 years", "12.345 years"], [1.234, 12.345]),
        ([*written("${}"), "$10k", "about 5"], [*NUMBERS, np.nan, np.nan]),
        (["5 kg", "6 KG"], [5, 6]),
        (["08:30", "09:00:10"], [30_600, 32_410]),
        (["Q2 2023", "2023Q1"], days(["2023-04-01", "2023-01-01"])),
        (["3-Sept-2024", "4 June 2024"], days(["2024-09-03", "2024-06-04"])),
        (["30.12.24", "31.12.24"], days(["2024-12-30", "2024-12-31"])),
    ],
)
def test_another_cell_or_the_currency_settles_what_is_meant(cells, expected):
    assert_allclose(read(cells), expected)


@pytest.mark.parametrize(
    ("first", "last"), [(1955, 2004), (1925, 2015), (1930, 1965), (2020, 2075)]
)
def test_short_years_stay_together(first, last):
    dates = pd.date_range(f"{first}-02-13", f"{last}-07-01", periods=200).normalize()
    first_moved = dates - pd.DateOffset(years=100 * (first + last > 2 * 2045))
    assert_allclose(read(dates.strftime("%d/%m/%y")), days(first_moved))


@pytest.mark.parametrize(
    "cells",
    [
        written("P{:03d}", range(50)),
        written("P{}", range(100, 150)),
        written("Store {}", range(50)),
        written("{:05d}", range(990, 1040)),
        [f"{year}-{(year + 1) % 100:02d}" for year in range(2000, 2020)],
        [f"{major}.11.{patch}" for major in range(10, 16) for patch in (10, 11, 12)],
        [f"{row}{seat}" for row in range(1, 30) for seat in "AB"],
        ["1st", "2nd", "3rd", *written("{}th", range(4, 20))],
        ["1 day", "1 week", "2 weeks"],
        pd.Categorical(written("{}")),
        pd.Categorical(DAYS),
    ],
)
def test_names_and_categories_are_labels(cells):
    assert Reader.settle(pd.Series(cells)).kind == "label"


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (written("{} mW"), "5 MW"),
        (written("{} MW"), "5 mW"),
        (written("{} kg"), "3 lb"),
        (written("{}k"), "500"),
        (written("${}"), "€5"),
        (written("{}", NUMBERS / 100), "12%"),
        (written("{}%"), "0.59"),
        (written("{}"), "10²"),
        (["1:02:10", "1:15:00", "2:01:33"], "59:30"),
        (["1:02:10", "1:15:00", "2:01:33"], "12:30"),
        (["11:02:10", "12:15:07"], "59:30"),
        (["45:10", "59:30"], "1:02:10"),
        (DAYS, "today"),
        (ZONED.astype(str).tolist(), "2023-02-01 09:00"),
        (TIMES.astype(str).tolist(), "2023-02-01 09:00+02:00"),
    ],
)
def test_a_cell_that_may_mean_something_else_is_refused_in_training_and_later(
    usual, odd
):
    assert np.isfinite(read(usual)).all()
    for training, new in ([*usual, odd], None), (usual, [odd]):
        with pytest.raises(ValueError, match=r"Column 'a'.*'.+'"):
            read(training, new)


@pytest.mark.parametrize(
    "cells",
    [["1.234 €", "647 €"], [*written("{} kg"), *written("{} lb"), *written("{} g")]],
)
def test_a_column_that_could_be_read_two_ways_is_refused(cells):
    with pytest.raises(ValueError, match=r"Column 'a'.*(ambiguous|mixes units)"):
        read(cells)


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (DAYS, ["market closed"]),
        (DAYS, ["45123.5"]),
        (DAYS, ["2020.5"]),
        (DAYS, ["3 Feb"]),
        (DAYS, ["14/02"]),
        (TIMES, [45123.5]),
        (ZONED, TIMES),
        (TIMES, ZONED),
        (TIMES - TIMES[0], [90.0]),
        (NUMBERS, TIMES - TIMES[0]),
        (NUMBERS / 100, ["12%"]),
    ],
)
def test_at_prediction_another_kind_of_cell_is_refused_but_a_placeholder_is_missing(
    training, new
):
    with pytest.raises(ValueError, match="Column 'a' must hold"):
        read(training, new)
    assert np.isnan(read(training, ["?", None])).all()


def test_any_zone_can_follow_another():
    for new in ZONED.dt.tz_convert("UTC"), ZONED.dt.tz_convert("UTC").astype(str):
        assert_allclose(read(ZONED, new), read(ZONED))


@pytest.mark.parametrize(
    ("saved", "cells", "expected"),
    [
        (Reader("number", ".", "mw"), ["5 MW", "6"], [5, 6]),
        (Reader("number", ".", "days"), ["5 days", "1 day"], [5, 1]),
        (Reader("number", ".", "€"), ["1.234 €", "1234,56"], [1.234, 1234.56]),
        (Reader("number"), pd.to_timedelta([1, 2], unit="min"), [60, 120]),
        (
            Reader("date", formats=("%d/%m/%Y", "%d-%m-%y")),
            ["01/02/2024", "01-02-69", "2024m2", "Thu, 1st Feb. 2024 1:00 am +01:00"],
            days(["2024-02-01", "1969-02-01", "2024-02-01", "2024-02-01"]),
        ),
    ],
)
def test_what_release_0_3_settled_still_reads(saved, cells, expected):
    assert_allclose(saved.values(pd.Series(cells)), expected)
