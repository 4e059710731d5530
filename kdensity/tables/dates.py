"""Dates and times, typed or in text, and the features that dates become."""

import re

import numpy as np
import pandas as pd
from scipy import stats

from kdensity.arrays import Floats

# Formats are for a date as `_in_numbers` gives it, with `#` before a month that had a
# name.
DAY_FIRST, MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_ORDERS = ((), DAY_FIRST, MONTH_FIRST, ("%y %m %d",))
# These can be read in one way only, so any column may hold them.
_PLAIN = (
    "%Y %m %d,%Y %m,%m %Y,%Y #%m %d,%Y #%m,#%m %Y,#%m %y,%d #%m %Y,%d #%m %y,#%m %d "
    "%Y,#%m %d %y"
)
# A group for each month, since pandas would take the names from the locale. q2 starts
# in April.
_MONTH = (
    r"(?<![a-z])(?:(jan|january|q1)|(feb|february)|(mar|march)|(apr|april|q2)|(may)|(june?)"
    r"|(july?|q3)|(aug|august)|(sept?|september)|(oct|october|q4)|(nov|november)|(dec|december))"
    r"(?![a-z])"
)
# A date; hours, minutes and seconds; the half of the day; and hours and minutes ahead
# of UTC.
_CLOCK = (
    r"^(?=.)(.*?)(?:(?:^|[ t:])(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?"
    r" ?([ap]m)? ?(?:z|utc|gmt)? ?(?:([-+]\d\d):?(\d\d)?)?)?$"
)
_DECORATION = (
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(st|nd|rd|th)\b|(?<=^\d{4})m(?=\d)"
)
_NO_DATE = r"\D+|\d+[.,]\d+|[a-z]+[ .]*\d\d?|q\d.\d\d"  # today, 2020.5, May 12, Q1-10
# Numbers like those of a date with a year.
_DATE_LIKE = r"(?!#?\d\d? #?\d$|\d\d? #?\d\d$)(#?\d\d?|\d{4})( (#?\d\d?|\d{4})){1,2}"
# Some short dotted date would have a leading zero.
_VERSION_LIKE = r"[1-9]?\d(\.[1-9]?\d){2}"
_YEARS = (1678, 2261)  # beyond these, a date such as 9999-12-31 stands for none
_CYCLES = (365.2425, 7, 1)  # in days
_CENTURY = 36525
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")


def settle(texts: pd.Series) -> tuple[tuple[str, ...], int] | None:
    """The `formats` and `earliest` of distinct tidy texts; None if not dates."""
    are_versions = (
        texts.str.fullmatch(_VERSION_LIKE).mean() > 0.8 and texts.str[-2:].nunique() > 1
    )
    if are_versions or is_date_like(texts[:200]).mean() <= 0.5:
        return None
    days = _split(texts)[0].drop_duplicates()
    # No dot follows a short year.
    orders = _ORDERS[:3] if "." in texts.iloc[0][:3] else _ORDERS
    years = np.array([_parse(days, order) for order in orders]) // _CYCLES[0]
    dated = np.isfinite(years).any(axis=0)
    # A few dates can be impossible. More, as in the seasons 2011-12 and 2012-13, are no
    # dates.
    impossible = days[~dated].str.fullmatch(f"(?!0000|9999){_DATE_LIKE}").sum()
    if dated.mean() <= 0.5 or impossible > len(days) / 20 + 1:
        return None
    # NaN where an order does not fit every date.
    spans = np.ptp(years[:, dated], axis=1)
    # Days that are taken for years spread over decades.
    fitting = np.flatnonzero(spans <= 2 * np.fmin.reduce(spans) + 10)
    if len(fitting) != 1 and 0 not in fitting:
        raise ValueError(
            f"its dates, like {texts[days.index[dated][0]]!r}, do not show whether "
            "the day or the month comes first, or where the year stands. Write them "
            "like 2024-12-31, or convert them with pandas.to_datetime; if they are "
            "not dates, make the column a category."
        )
    # Short years stay together, in the hundred around their middle, which is from 1945
    # to 2044.
    middle = stats.circmean(np.unique(years[fitting[0], dated]), 75, -25)
    return orders[fitting[0]], round((middle - 49.5) * _CYCLES[0])


def text_to_days(texts: pd.Series, formats: tuple[str, ...], earliest: int) -> Floats:
    """As `to_days`, for tidy texts.

    A date in another order than `formats` is refused.
    """
    days, seconds = _split(texts)
    found = _parse(days, formats, earliest)
    for cell in texts[
        np.isfinite(_parse(days.where(np.isnan(found)), DAY_FIRST + MONTH_FIRST))
    ]:
        raise ValueError(
            f"{cell!r} could start with the day or the month. Write it like 2024-12-31."
        )
    return found + seconds / 86400


def to_days(column: pd.Series) -> Floats:
    """Days since 1970 in UTC, or NaN, for a column of dates or periods."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    time = pd.to_datetime(column, utc=True)
    known = time.where(time.dt.year.between(*_YEARS))
    return ((known - _EPOCH) / pd.Timedelta(days=1)).to_numpy()


def is_date_like(texts: pd.Series) -> pd.Series:
    """Which tidy texts have the look of a date, possible or not."""
    return _split(texts)[0].str.fullmatch(_DATE_LIKE)


def clock_seconds(texts: pd.Series) -> Floats:
    """The seconds since midnight of texts that are a time alone, and else NaN."""
    days, seconds = _split(texts)
    return np.where(days == "", seconds, np.nan)


def date_features(days: Floats) -> Floats:
    """The time in days, then sines and cosines of the year, the week and the day."""
    angles = 2 * np.pi * (days[:, None] % _CYCLES) / _CYCLES
    return np.c_[days, np.sin(angles), np.cos(angles)]


def _split(texts: pd.Series) -> tuple[pd.Series, Floats]:
    """The date in numbers, and the seconds since its midnight in UTC."""
    parts = texts.str.extract(_CLOCK).fillna({0: "?"})
    hour, minute, second, ahead, part = (
        parts[[1, 2, 3, 5, 6]].astype(float).fillna(0).values.T
    )
    hour = np.where(parts[4].isna(), hour, hour % 12 + 12 * (parts[4] == "pm"))
    days = (
        parts[0]
        .map({day: _in_numbers(day) for day in parts[0].unique()})
        .astype(object)
    )
    minutes = 60 * (hour - ahead) + minute - np.copysign(part, ahead)
    return days, 60 * minutes + second


def _in_numbers(day: str) -> str:
    day = (
        "?"
        if re.fullmatch(_NO_DATE, day)
        else re.sub(f"{_DECORATION}|[-/.,]", " ", day)
    )
    return " ".join(re.sub(_MONTH, lambda month: f" #{month.lastindex} ", day).split())


def _parse(days: pd.Series, formats: tuple[str, ...], earliest: int = 0) -> Floats:
    """By the first format that fits each.

    A short year is in the century from `earliest` on.
    """
    found = np.full(len(days), np.nan)
    for form in *formats, *_PLAIN.split(","):
        if (left := np.isnan(found) & days.notna()).any():
            time = pd.to_datetime(
                days[left],
                format=re.sub("[-/.]", " ", form),
                errors="coerce",
            )
            read = to_days(time)
            found[left] = (
                earliest + (read - earliest) % _CENTURY if "%y" in form else read
            )
    return found
