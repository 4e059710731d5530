"""What a column holds, settled once, and reading it so ever after."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from kdensity.core.arrays import Floats
from kdensity.core.checks import refuse_rows
from kdensity.tables import dates, text

MISSING = "\0missing"  # the label of an empty cell
_LEAST_NUMBERS = 10  # with fewer distinct ones beside its words, a column loses nothing as labels
_MOST_CODES = 32
_NUMBER_TYPES = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")


@dataclasses.dataclass(frozen=True)
class Reader:
    """How to read one column.

    Attributes:
        mark: The decimal mark of numbers in text, if any were seen.
        unit: The currency or unit that they had.
        formats: Those of dates in text, beside the ones that can be read in one way only.
        codes: The words among numbers or dates, such as `<1`, which are labels of their own.
        exact: Whether labels keep their case and spaces.
    """

    kind: Literal["number", "date", "time", "label"]
    mark: str | None = None
    unit: str = ""
    formats: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    exact: bool = False

    @classmethod
    def settle(cls, column: pd.Series, mark: str | None = ".") -> Reader:
        """Decide from all the cells.

        Args:
            mark: The decimal mark to take where `1.234` alone is in doubt; None to refuse it.
        """
        if isinstance(column.dtype, pd.CategoricalDtype):
            return cls("label")
        inferred = types.infer_dtype(column.dropna())
        if inferred == "complex":
            raise ValueError(f"Complex data not supported: split column {column.name!r} in two.")
        if inferred.startswith(("date", "period")):
            return cls("date")
        if inferred.startswith("timedelta") or inferred in _NUMBER_TYPES:
            return cls("number")
        with _naming(column, "cannot be read"):
            texts = text.tidy(_distinct(column)[1]).drop_duplicates()
            return cls._of_text(texts[~text.is_placeholder(texts)], mark)

    @classmethod
    def _of_text(cls, texts: pd.Series, default_mark: str | None) -> Reader:
        if texts.empty:
            return cls("label")
        amounts = text.Amounts(texts)
        words, count = texts[~amounts.found], amounts.found.sum()
        has_zeros = texts.str.fullmatch(r"0\d+").any() and texts[amounts.found].str.isdigit().all()
        if (words.empty or count > max(len(words), _LEAST_NUMBERS)) and not has_zeros:
            units = amounts.units
            if len(units) == 2 and "%" in units and amounts.are_mostly_bare:
                units = []  # a few cells that a spreadsheet has dressed
            if len(units) < 2:
                mark = amounts.decimal_mark(default_mark)
                amounts.values(mark)
                return cls("number", mark, "".join(units), codes=_as_codes(words, "number"))
            are_units = len(units) < 4 or " " in amounts.example(units[0])
            if count > 4 * _LEAST_NUMBERS and are_units and dates.settle_formats(texts) is None:
                raise ValueError(
                    f"it mixes units, as in {amounts.example(units[0])!r} and "
                    f"{amounts.example(units[1])!r}. Convert them to one, or make it a category."
                )
        if np.isfinite(dates.clock_seconds(texts[:100])).mean() > 0.5:
            return cls("time", codes=_as_codes(texts[np.isnan(dates.clock_seconds(texts))], "time"))
        if (formats := dates.settle_formats(texts)) is None:
            return cls("label")
        codes = _as_codes(texts[~dates.is_date_like(texts)], "date")
        return cls("date", formats=tuple(formats), codes=codes)

    def labels(self, column: pd.Series) -> np.ndarray:
        """Each cell as text that equal values share."""
        places, distinct = _distinct(column)
        if self.exact:
            return np.array([*map(text.spelled, distinct), MISSING], object)[places]
        # A postal code is the same whether or not a spreadsheet has dropped its zeros.
        texts = text.tidy(distinct).str.replace(r"^0+(?=\d+$)", "", regex=True)
        return np.array([*texts.replace("", MISSING), MISSING], object)[places]

    def values(self, column: pd.Series) -> Floats:
        """Each cell as a number, seconds, or days since 1970; NaN where missing or a code."""
        with _naming(column, f"must hold {self.kind}s, as in training"):
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.astype(object)
            inferred = types.infer_dtype(column.dropna() if column.dtype == object else column)
            if self.kind == "date" and inferred.startswith(("date", "period")):
                return dates.to_days(column)
            if inferred.startswith("timedelta"):
                column, inferred = pd.to_timedelta(column).dt.total_seconds(), "floating"
            if self.kind != "date" and inferred in _NUMBER_TYPES:
                values = column.to_numpy(np.float64, na_value=np.nan)
                refuse_rows(np.isinf(values), "it holds inf", "Replace it with NaN.")
                return values
            places, distinct = _distinct(column)
            return np.r_[self._parse(distinct), np.nan][places]

    def _parse(self, distinct: np.ndarray) -> Floats:
        if not len(distinct):
            return np.empty(0)
        texts = text.tidy(distinct)
        excused = text.is_placeholder(texts) | texts.isin(self.codes)
        if self.kind == "date":
            values = dates.text_to_days(texts, list(self.formats))
            excused |= dates.is_date_like(texts) & np.isnan(dates.text_to_days(texts, _ANY_ORDER))
        elif self.kind == "time":
            values = dates.clock_seconds(texts)
        else:
            amounts = text.Amounts(texts, self.unit)
            values = amounts.values(self.mark or amounts.decimal_mark()).copy()
            if self.unit and (others := set(amounts.units) - {self.unit}):
                raise ValueError(f"{amounts.example(others.pop())!r} is not in {self.unit}.")
            plain = np.array([isinstance(value, int | float) for value in distinct])
            values[plain] = distinct[plain]
        if (unread := ~np.isfinite(values) & ~excused.to_numpy(bool)).any():
            raise ValueError(f"{distinct[unread][0]!r} is not one. Correct it, or empty the cell.")
        return values


_ANY_ORDER = dates.DAY_FIRST + dates.MONTH_FIRST


def _distinct(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's place among the distinct values, or -1 if it is empty, and those values."""
    try:
        places, distinct = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"Each argument must be a string, a number or a date, but column {column.name!r} "
            f"holds something else ({error}). Split it into plain columns."
        ) from error
    return places, np.asarray(distinct, object)


def _as_codes(words: pd.Series, kind: str) -> tuple[str, ...]:
    if len(words) > _MOST_CODES and words.str.contains(r"\d").mean() > 0.5:
        raise ValueError(
            f"it mixes {kind}s with {len(words)} other texts, such as {words.iloc[0]!r}. Correct "
            "those, or make the column a category."
        )
    return tuple(sorted(words))


@contextlib.contextmanager
def _naming(column: pd.Series, problem: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Column {column.name!r} {problem}: {error}") from error
