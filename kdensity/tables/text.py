"""Cells as text, and the numbers in it. pandas parses; what is ambiguous is refused."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

PLACEHOLDER = r"\W*|\W?(n\.?/?a\.?|nan|nat|null|none|missing|unknown)"
# Where these are spent, a comma parts thousands. With the others, `1.234` can mean
# 1234.
_POINT_MONEY = (
    r"(?:us|[acs]|au|ca|nz|hk)?\$|[£¥₹₩₪₱₦฿]|rs\.?"
    r"|usd|gbp|jpy|cny|inr|krw|aud|cad|nzd|hkd|sgd|mxn|aed|thb|myr|ngn"
)
_OTHER_MONEY = (
    r"r\$|[€₽₺₫₴]|eur(?:os?)?|chf|sek|nok|dkk|pln|czk|huf|rub|zar|brl|ars|idr|rp"
    r"|kr\.?|zł"
)
_MONEY = f"{_POINT_MONEY}|{_OTHER_MONEY}"
NAME = rf"(?!(?:{_MONEY}) )[^\W\d]+ \d[\w ]*"  # Store 7, but not pH 7.2
_AMOUNT = (
    rf"^(?P<open>\()?[-+]?\s*(?P<prefix>{_MONEY}|[^\W\d]+(?= ))?\s*[-+]?"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[ '’](?=\d{3}))*(?:e[-+]?\d+)?)(?!(?:st|nd|rd|th)$)"
    r"\s*(?P<suffix>(?:/?[^\W\d_]|[$£¥₠-₿%‰°^])[^\s)]*(?: [a-z]+){0,2})?(?(open)\))$"
)
_WITH_POINT = r"(?:\d*|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?(?:e[-+]?\d+)?"


def spelled(value: Any) -> str:
    """A missing cell makes floats of integers, but 3.0 is still category 3."""
    return str(
        int(value)
        if isinstance(value, float | np.floating) and value.is_integer()
        else value
    )


def tidy(values: Iterable[Any]) -> pd.Series:
    """Distinct values as comparable text: one case, and no spaces around it."""
    # Python's strings, since Arrow's regular expressions lack what the patterns here
    # use.
    texts = pd.Series(map(spelled, values), dtype=object)
    return texts.str.normalize("NFKC").str.strip().str.casefold().str.replace("−", "-")


def singular(unit: str) -> str:
    """`years` and `year` are one unit, but `ms` and `m` are two."""
    return re.sub("(?<=..)s$", "", unit)


def find_amounts(values: Iterable[Any]) -> pd.DataFrame:
    """A line for each value that is a number, by its place among them.

    It has the `text`, its `unit`, and what it means with a decimal `point` and a
    decimal `comma`.
    """
    # Tidied as it is, 10² would be 102.
    texts = tidy(
        re.sub("(?<=[0-9])(?=[¹²³⁰-⁹])", "^", spelled(value)) for value in values
    )
    parts = texts.str.extract(_AMOUNT).fillna("")
    digits = parts.digits.str.replace("[ '’]", "", regex=True)
    units = (parts.prefix + parts.suffix).map(singular)
    signs = np.where(texts.str.match(r"\D*[-(]"), -1.0, 1.0)
    point, comma = (
        pd.to_numeric(
            each.where(each.str.fullmatch(_WITH_POINT), "").str.replace(",", ""),
            "coerce",
        )
        for each in (digits, digits.str.translate(str.maketrans(".,", ",.")))
    )
    table = {
        "text": texts,
        "unit": units,
        "point": signs * point,
        "comma": signs * comma,
    }
    return pd.DataFrame(table).dropna(thresh=3)


def decimal_mark(amounts: pd.DataFrame, default: str | None = ".") -> str | None:
    """The mark that the cells or their currency show; None for none or both.

    Args:
        default: The mark to take where only the point in a plain `1.234` is in doubt.
    """
    comma = amounts.point.isna()
    point = amounts.comma.isna() | (amounts.unit.str.fullmatch(_POINT_MONEY) & ~comma)
    if point.any() != comma.any():
        return "." if point.any() else ","
    is_open = (
        _doubtful(amounts)
        .str.contains(f",|(?<![a-z])(?:{_OTHER_MONEY})(?![a-z])")
        .any()
    )
    return None if is_open or comma.sum() > point.sum() else default


def to_numbers(amounts: pd.DataFrame, mark: str | None) -> pd.Series:
    """A cell that only the other mark fits is read by that."""
    if not mark and len(doubtful := _doubtful(amounts)):
        raise ValueError(
            f"{doubtful.iloc[0]!r} is ambiguous: its mark could be decimal or part "
            "thousands. Write the numbers with a decimal point, no separator and no "
            "currency."
        )
    return (
        amounts.comma.fillna(amounts.point)
        if mark == ","
        else amounts.point.fillna(amounts.comma)
    )


def _doubtful(amounts: pd.DataFrame) -> pd.Series:
    return amounts.text[abs(amounts.point - amounts.comma) > 0]
