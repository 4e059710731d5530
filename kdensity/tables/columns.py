"""What a column holds, settled once, and reading it so ever after."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from kdensity.arrays import Floats
from kdensity.checks import refuse_rows
from kdensity.tables import dates, text
from kdensity.tables.clashes import find_habits, refuse_clashes

MISSING = "\0missing"  # the label of an empty cell
# With fewer distinct ones beside its words, a column loses nothing as labels.
_LEAST_NUMBERS = 11
_MOST_CODES = 32
# Amounts with no letters in their unit; and also those such as `3 lb` or `1.5m`, but
# not `12b`.
_UNLETTERED = r"[^a-z]*(\de[-+]?\d+)?"
_MEASURE = r"[^a-z]*([ .,]\d*[a-z]{1,4})?"
_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")
_TYPES = {"datetime64": "date", "period": "date", "timedelta64": "time"}


@dataclasses.dataclass(frozen=True)
class Reader:
    """How to read one column.

    Attributes:
        kind: `"number"`, `"date"`, `"time"` or `"label"`.
        mark: The decimal mark of numbers in text, if any were seen.
        unit: The currency or unit that they had.
        formats: Those of dates in text, beside the ones that can be read in one way
            only.
        codes: The words among numbers or dates, such as `<1`, which are labels of their
            own.
        exact: Whether labels keep their case and spaces.
        spellings: The other ways in which labels are often written, after each one's
            commonest.
        earliest: The first day, since 1970, that a date with a short year can be.
        habits: As from `find_habits`.
    """

    kind: str
    mark: str | None = None
    unit: str = ""
    formats: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    exact: bool = False
    spellings: tuple[str, ...] = ()
    earliest: int = -365  # 1969, as pandas has it
    habits: tuple[str, ...] = ()

    @classmethod
    def settle(cls, column: pd.Series, mark: str | None = ".") -> Reader:
        """Decide from all the cells.

        Args:
            mark: The decimal mark to take where `1.234` alone is in doubt; None to
                refuse it.
        """
        if column.dtype == "category":
            return cls("label", exact=not _as_labels(_distinct(column)[1]).is_unique)
        with _naming(column, "cannot be read"):
            if kind := _type_of(column.infer_objects()):
                return cls(
                    kind,
                    habits=find_habits(column.iloc[:: len(column) // 50 + 1].dropna()),
                )
            distinct = _distinct(column)[1]
            if reader := cls._of_text(distinct, mark):
                return dataclasses.replace(reader, habits=find_habits(distinct[:1000]))
        repeated = column[column.duplicated()].value_counts().index
        others = repeated[_as_labels(repeated).duplicated()]
        return cls("label", spellings=tuple(map(text.spelled, others)))

    @classmethod
    def _of_text(cls, distinct: np.ndarray, mark: str | None) -> Reader | None:
        texts = text.tidy(distinct)
        texts = texts[~texts.str.fullmatch(text.PLACEHOLDER)]
        if texts.empty:
            return cls("number")
        if np.isfinite(dates.clock_seconds(texts[:200])).mean() > 0.5:
            return cls(
                "time",
                codes=_as_codes(texts[np.isnan(dates.clock_seconds(texts))]),
            )
        if found := dates.settle(texts):
            codes = _as_codes(texts[~dates.is_date_like(texts)])
            return cls("date", formats=found[0], codes=codes, earliest=found[1])
        amounts = text.find_amounts(distinct)
        unit = min(amounts.unit.mode(), default="")
        # A few choices such as `1 day` and `1 week` are labels, but many mix their
        # units.
        others = _MEASURE if unit and len(texts) > _MOST_CODES else _UNLETTERED
        alike = amounts[(amounts.unit == unit) | amounts.text.str.fullmatch(others)]
        has_zeros = (
            texts.str.fullmatch(r"0\d\w*").any() and alike.text.str.isalnum().all()
        )
        needed = min(len(texts), max(len(texts) // 2 + 1, _LEAST_NUMBERS))
        if (
            len(alike) < needed
            or has_zeros
            or alike.text.str.fullmatch(text.NAME).all()
        ):
            return None
        # Among plain numbers or dollars, `10k` is a code. `3 lb` among kilograms gets
        # refused.
        codes = _as_codes(texts.drop((amounts if unit.islower() else alike).index))
        # This refuses an ambiguous amount.
        text.to_numbers(alike, mark := text.decimal_mark(alike, mark))
        return cls("number", mark, unit, codes=codes)

    def labels(self, column: pd.Series) -> np.ndarray:
        """Each cell as text that equal values share."""
        places, distinct = _distinct(column)
        texts = map(text.spelled, distinct) if self.exact else _as_labels(distinct)
        return np.array([*texts, MISSING], object)[places]

    def values(self, column: pd.Series) -> Floats:
        """Each cell as a number, seconds, or days since 1970; else NaN."""
        with _naming(column, f"must hold {self.kind}s"):
            match _type_of(column := column.infer_objects()), self.kind:
                case "number", "number":
                    values = column.to_numpy(float, na_value=np.nan)
                    refuse_rows(
                        np.isinf(values),
                        "it holds inf",
                        "Replace it with NaN.",
                    )
                    return values
                case ("date", "date") | ("time", "time" | "number"):
                    refuse_clashes(column.dropna().iloc[:1], self.habits)
                    if self.kind == "date":
                        return dates.to_days(column)
                    return column.dt.total_seconds().values
            places, distinct = _distinct(column)
            return np.r_[self._parse(distinct), np.nan][places]

    def _parse(self, distinct: np.ndarray) -> Floats:
        texts = text.tidy(distinct)
        excused = texts.str.fullmatch(text.PLACEHOLDER) | texts.isin(self.codes)
        refuse_clashes(distinct[~excused], self.habits)
        if self.kind == "date":
            values = dates.text_to_days(texts, self.formats, self.earliest)
            excused |= dates.is_date_like(texts)  # or impossible, as is 30 February
        elif self.kind == "time":
            values = dates.clock_seconds(texts)
        else:
            amounts = text.find_amounts(np.where(excused, "", distinct))
            units = ["", *([text.singular(self.unit)] if self.unit else "%$€£¥₹")]
            for cell in amounts.text[~amounts.unit.isin(units)]:
                raise ValueError(
                    f"it mixes units, as {cell!r} shows. Convert them to one."
                )
            numbers = text.to_numbers(amounts, self.mark or text.decimal_mark(amounts))
            values = numbers.reindex_like(texts).to_numpy(copy=True)
            typed = [isinstance(cell, int | float) for cell in distinct]
            values[typed] = distinct[typed]
        for cell in distinct[~np.isfinite(values) & ~excused]:
            raise ValueError(
                f"{cell!r} is not one. Correct it, empty the cell, or fit the column "
                "as a category."
            )
        return values


def _type_of(column: pd.Series) -> str | None:
    """None for text."""
    inferred = pd.api.types.infer_dtype(column)
    if inferred == "complex":
        raise ValueError("Complex data not supported. Split it in two.")
    return "number" if inferred in _NUMBERS else _TYPES.get(inferred)


def _distinct(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's place among the distinct values, or -1; and those values."""
    try:
        places, distinct = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            "Each argument must be a string, a number or a date, but column "
            f"{column.name!r} holds something else ({error}). Split it into plain "
            "columns."
        ) from error
    return places, np.asarray(distinct, object)


def _as_labels(distinct: np.ndarray) -> pd.Series:
    """A postal code is the same whether or not a spreadsheet has dropped its zeros."""
    return (
        text.tidy(distinct)
        .str.replace(r"^0+(?=\d+$)", "", regex=True)
        .replace("", MISSING)
    )


def _as_codes(words: pd.Series) -> tuple[str, ...]:
    """Any more get refused, as do the words that mean another date each time."""
    return tuple(sorted({*words} - {"today", "now"})[:_MOST_CODES])


@contextlib.contextmanager
def _naming(column: pd.Series, problem: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Column {column.name!r} {problem}: {error}") from error
