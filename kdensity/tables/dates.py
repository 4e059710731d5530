"""Dates in text, and the features that dates become."""

import numpy as np
import pandas as pd

from kdensity.core.arrays import Floats

DAY_FIRST = [f"%d{s}%m{s}{year}" for year in ("%Y", "%y") for s in "/-."]
MONTH_FIRST = [f"%m{s}%d{s}{year}" for year in ("%Y", "%y") for s in "/-."]
_YEAR_FIRST = ["%y-%m-%d", "%y/%m/%d"]
# These can be read in one way only, so any column may hold them. Commas are removed first.
_PLAIN = [f"%Y{s}%m{s}%d" for s in "-/."] + ["%Y-%m", "%Y/%m", "%m/%Y", "%Ym%m"]
_PLAIN += [
    form.replace("%b", month)
    for month in ("%b", "%B")
    for form in (
        *(f"%d{s}%b{s}{year}" for year in ("%Y", "%y") for s in (" ", "-", "", "/")),
        *(
            "%b %d %Y",
            "%b-%d-%Y",
            "%b %d %y",
            "%b-%d-%y",
            "%Y-%b-%d",
            "%Y %b",
            "%b %Y",
            "%b-%Y",
            "%b-%y",
            "%b%Y",
        ),
    )
]
# A date, a time, its half of the day, and its offset from UTC.
_CLOCK = (
    r"^(.*?)(?:(?:^|[ t:])(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)"
    r" ?([ap]m)? ?(?:z|utc|gmt)? ?([-+]\d\d(?::?\d\d)?)?)?$"
)
_DECORATION = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(?:st|nd|rd|th)\b|,|(?<=[a-z])\."
_QUARTER = r"^(\d{4})[ -]?q([1-4])$"
_DATE_LIKE = r"\d+[-/.m]\d+(?:[-/.]\d+)?|.*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*"
_VERSION_LIKE = r"(?!\d\d\.\d\d\.\d\d$)\d\d?\.\d\d?\.\d\d"  # a short dotted date has all its zeros
_YEARS = (1678, 2261)  # beyond these, a date such as 9999-12-31 stands for none
_TRIED = 200  # distinct texts that tell dates from codes
_CYCLES = (365.2425, 7, 1)  # in days
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")


def settle_formats(texts: pd.Series) -> list[str] | None:
    """The formats of distinct tidy texts, beside the plain ones; None if they are no dates."""
    sample = _split(texts[:: -(-len(texts) // _TRIED)])[0]
    if not sample.str.fullmatch(_DATE_LIKE).mean() > 0.5:
        return None
    days = _split(texts)[0].drop_duplicates()
    left = days[np.isnan(_parse(days, _PLAIN))]
    orders = [DAY_FIRST, MONTH_FIRST, _YEAR_FIRST]
    readings = np.array([_parse(left, order) for order in orders])
    read = np.isfinite(readings).sum(axis=1)
    if len(left) - np.isfinite(readings).any(axis=0).sum() >= len(days) / 2:
        return None
    if not read.any():
        return []
    whole = np.flatnonzero(read == np.isfinite(readings).any(axis=0).sum())
    spans = np.array([np.nanmax(readings[i]) - np.nanmin(readings[i]) for i in whole])
    # Days taken for years spread over decades, which settles where the year stands.
    if len(whole) == 2 and whole[1] == 2 and spans.max() > max(3 * spans.min(), 3650):
        whole = whole[[spans.argmin()]]
    if len(whole) != 1:
        raise ValueError(
            f"its dates, like {left[np.isfinite(readings).any(axis=0)].iloc[0]!r}, do not show "
            "whether the day or the month comes first, or where the year stands. Write them like "
            "2024-12-31, or convert them with pandas.to_datetime; if they are not dates, make "
            "the column a category."
        )
    return orders[whole[0]]


def text_to_days(texts: pd.Series, formats: list[str]) -> Floats:
    """Days since 1970 in UTC, or NaN, for tidy texts."""
    days, fraction = _split(texts)
    codes, distinct = pd.factorize(days)
    found = _parse(pd.Series(distinct, dtype=object), [*formats, *_PLAIN])
    other = pd.Series(distinct, dtype=object)[np.isnan(found)]
    if not formats and len(doubtful := other[np.isfinite(_parse(other, DAY_FIRST + MONTH_FIRST))]):
        raise ValueError(f"{doubtful.iloc[0]!r} could start with the day or the month.")
    return found[codes] + fraction


def is_date_like(texts: pd.Series) -> pd.Series:
    """Which tidy texts have the look of a date, possible or not."""
    return _split(texts)[0].str.fullmatch(_DATE_LIKE).astype(bool)


def clock_seconds(texts: pd.Series) -> Floats:
    """The seconds since midnight of texts that are a time alone, and else NaN."""
    days, fraction = _split(texts)
    return np.where((days == "") & (texts != ""), fraction * 86400, np.nan)


def to_days(column: pd.Series) -> Floats:
    """Days since 1970 in UTC, or NaN, for a column of dates or periods."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    time = pd.to_datetime(column, utc=True, errors="coerce")
    time = time.where(time.dt.year.between(*_YEARS))
    return ((time - _EPOCH) / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)


def date_features(days: Floats) -> Floats:
    """The time in days, then the sines and cosines of its place in the year, week and day."""
    angles = 2 * np.pi * np.column_stack([days % cycle / cycle for cycle in _CYCLES])
    return np.column_stack([days, np.sin(angles), np.cos(angles)])


def _split(texts: pd.Series) -> tuple[pd.Series, Floats]:
    """The date without its decoration, and the time of day in UTC, in days."""
    parts = texts.str.extract(_CLOCK).fillna("").astype(object)
    days = (
        parts[0].str.replace(_DECORATION, "", regex=True).str.replace("sept ", "sep ").str.strip()
    )
    days = days.str.replace(_QUARTER, lambda m: f"{m[1]}-{3 * int(m[2]) - 2}", regex=True)
    clock, half, zone = parts[1], parts[2], parts[3].str.replace(":", "").str.ljust(5, "0")
    clock = clock.where(clock.str.count(":") != 1, clock + ":00").replace("", "0:00:00")
    hours = pd.to_timedelta(clock, errors="coerce").dt.total_seconds().to_numpy() / 3600
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    offset = zone.astype(int).to_numpy()
    return days, (hours - np.trunc(offset / 100) - np.fmod(offset, 100) / 60) / 24


def _parse(days: pd.Series, formats: list[str]) -> Floats:
    """By the first of `formats` that fits each."""
    found = np.full(len(days), np.nan)
    left = ~days.str.fullmatch(_VERSION_LIKE).to_numpy(bool)
    for form in formats:
        if left.any():
            found[left] = to_days(pd.to_datetime(days[left], format=form, errors="coerce"))
            left &= np.isnan(found)
    return found
