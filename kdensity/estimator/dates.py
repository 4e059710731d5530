"""Dates, as objects or in any common spelling, and the features that they become."""

import numpy as np
import pandas as pd

from kdensity.core.arrays import Floats

# A column's kind. A plain date is an object, or text that can be read in one way only.
PLAIN, DAY_FIRST, MONTH_FIRST = "date", "day-first date", "month-first date"

_YEAR_FIRST = r"\s*\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d)"
_YEAR_LAST = r"^\s*(\d\d?)[-/.](\d\d?)[-/.](?:\d{4}|\d\d)(?!\d)"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_NAMED = rf"(?i)\s*(?:[a-z]+,? )?(?:{_DAY}[- ]{_MONTH}[- ]|{_MONTH}[- ]{_DAY},?[- ])\d\d"
_TRIED = 1000  # distinct texts that are parsed to tell dates from codes
_CYCLES = (365.2425, 7, 1)  # in days


def spelled_as_dates(texts: pd.Series) -> pd.Series:
    """Which texts start like a year, a month and a day, in some order."""
    return texts.str.match(_YEAR_FIRST) | texts.str.match(_YEAR_LAST) | texts.str.match(_NAMED)


def date_kind(texts: pd.Series) -> str | None:
    """How to read a column of text, or None if it is not all dates."""
    texts = texts.drop_duplicates().reset_index(drop=True)
    if not spelled_as_dates(texts).all():
        return None
    fields = texts.str.extract(_YEAR_LAST).dropna().astype(int)
    # A field above 12 can only be a day.
    orders = [DAY_FIRST] * any(fields[0] > 12) + [MONTH_FIRST] * any(fields[1] > 12)
    kind = PLAIN if fields.empty else (orders or [MONTH_FIRST])[0]
    try:
        _parse(texts[:_TRIED], kind)
    except ValueError:  # codes such as 45-67-89
        return None
    if not fields.empty and len(orders) != 1:
        raise ValueError(
            f"Column {texts.name!r} holds dates like {texts[fields.index[0]]!r}, and they do "
            "not show whether the day or the month comes first. Write them like 2024-12-31, or "
            "convert them with pandas.to_datetime; if they are not dates, use astype('category')."
        )
    return kind


def date_features(column: pd.Series, kind: str) -> Floats:
    """The time in days, then the sines and cosines of its place in the year, week and day."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    time = _parse(column, kind)
    days = ((time - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(np.float64)
    angles = 2 * np.pi * np.column_stack([days % cycle / cycle for cycle in _CYCLES])
    return np.column_stack([days, np.sin(angles), np.cos(angles)])


def _parse(column: pd.Series, kind: str) -> pd.Series:
    if pd.api.types.is_datetime64_any_dtype(column):
        return pd.to_datetime(column, utc=True)
    texts = column.astype("string")
    if len(unread := texts[~spelled_as_dates(texts).fillna(True)]):
        raise ValueError(f"{unread.iloc[0]!r} is not one.")
    if kind == PLAIN and len(doubtful := texts[texts.str.match(_YEAR_LAST, na=False)]):
        raise ValueError(f"{doubtful.iloc[0]!r} could start with the day or the month.")
    if kind == DAY_FIRST:  # pandas' own `dayfirst` would also swap them in 2024-01-02
        texts = texts.str.replace(r"^\s*(\d\d?)([-/.])(\d\d?)(?=[-/.])", r"\3\2\1", regex=True)
    return pd.to_datetime(texts, format="mixed", utc=True)
