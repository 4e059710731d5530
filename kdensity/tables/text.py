"""Numbers and labels in text. pandas does the parsing; what is ambiguous is refused."""

from typing import Any

import numpy as np
import pandas as pd

_MISSING = r"\W*|\W?(n\.?/?a\.?|nan|nat|null|none|missing|unknown)"
# A sign, a currency, the digits, and a currency, a percent sign or a unit.
_AMOUNT = (
    r"^(?P<open>\()?(?P<sign>[-+])?\s*(?P<before>[$€£¥₹])?\s*(?P<inner>[-+])?"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[ '’](?=\d{3}))*(?:e[-+]?\d+)?)"
    r"\s*(?P<after>[$€£¥₹%]|[^\W\d_°]{1,4}[23]?|°\w?)?(?(open)\))$"
)
_WITH_POINT = r"(?:\d*|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?(?:e[-+]?\d+)?"
_SWAPPED = str.maketrans(".,", ",.")


def tidy(values: Any) -> pd.Series:
    """Distinct values as comparable text: one case, and no spaces around it."""
    # Python's strings, since Arrow's regular expressions lack what the patterns here use.
    texts = pd.Series([spelled(value) for value in values], dtype=object)
    return texts.str.normalize("NFKC").str.strip().str.casefold().str.replace("−", "-")


def spelled(value: Any) -> str:
    """One missing cell turns a column of integers into floats; 3.0 is still category 3."""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)


def is_placeholder(texts: pd.Series) -> pd.Series:
    """Which tidy texts say that a value is missing, such as `?` or `n/a`."""
    return texts.str.fullmatch(_MISSING).astype(bool)


class Amounts:
    """The numbers among tidy texts, whichever their decimal mark.

    Attributes:
        found: Which texts are numbers.
    """

    def __init__(self, texts: pd.Series, unit: str | None = None) -> None:
        parts = texts.str.extract(_AMOUNT).fillna("").astype(object)
        digits = parts["digits"].str.replace(r"[ '’]", "", regex=True)
        negative = (parts["open"] + parts["sign"] + parts["inner"]).str.contains(r"[-(]")
        self._texts, self._units = texts, parts["before"] + parts["after"]
        self._point, self._comma = (
            pd.to_numeric(
                each.where(each.str.fullmatch(_WITH_POINT)).str.replace(",", ""), errors="coerce"
            ).astype(float)
            * np.where(negative, -1, 1)
            for each in (digits, digits.str.translate(_SWAPPED))
        )
        self.found = self._point.notna() | self._comma.notna()
        # Letters are a unit only if every number has some: else 10k would be read as 10.
        lettered = self._units.str.contains(r"[^\W\d]")
        if not (lettered[self.found].all() if unit is None else unit):
            self.found &= ~lettered

    @property
    def units(self) -> list[str]:
        """The distinct units, from the commonest."""
        return [unit for unit in self._units[self.found].value_counts().index if unit]

    @property
    def are_mostly_bare(self) -> bool:
        """Whether most numbers have no unit."""
        return bool((self._units[self.found] == "").mean() > 0.5)

    def example(self, unit: str) -> str:
        """A text with this unit."""
        return self._texts[self.found & (self._units == unit)].iloc[0]

    def decimal_mark(self, default: str | None = ".") -> str | None:
        """The mark that the texts show, or None if they show none or both.

        Args:
            default: The mark to take where only the point in `1.234` is in doubt.
        """
        point = (self._comma.isna() | (self._units == "$")) & self._point.notna() & self.found
        comma = self._point.isna() & self.found
        if point.any() != comma.any():
            return "." if point.any() else ","
        no_comma = not self._texts[self._doubtful].str.contains(",").any()
        return default if no_comma and point.sum() >= comma.sum() else None

    @property
    def _doubtful(self) -> pd.Series:
        return self.found & ((self._point - self._comma).abs() > 0)

    def values(self, mark: str | None) -> np.ndarray:
        """The numbers, and NaN for the other texts."""
        if mark is None and self._doubtful.any():
            raise ValueError(
                f"{self._texts[self._doubtful].iloc[0]!r} is ambiguous: its mark could be decimal "
                "or part thousands. Write the numbers with a decimal point and no separator."
            )
        first, second = (self._comma, self._point) if mark == "," else (self._point, self._comma)
        return first.fillna(second).where(self.found).to_numpy(float)
