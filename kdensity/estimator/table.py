"""From a table as it comes to a matrix of unit-scale numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from kdensity.core.arrays import Floats
from kdensity.core.checks import refuse_rows
from kdensity.estimator import dates

REACH = 5.0  # every encoded value lies within ±REACH
_MOST_CATEGORIES = 128  # each takes a feature, so the rarer ones share one
_CLIP = 0.005  # of the rows at each end, which do not set the scale
_READABLE_SHARE = 0.9  # of the distinct texts: the rest are then placeholders, such as "?"
_MISSING = "\0missing"


class Table:
    """Learns each column's kind, and encodes it.

    A number is standardised, with a flag where it was missing. A date becomes
    its time and its place in the year, the week and the day. Anything else is a
    category, one-hot encoded, with the rare and the unseen sharing a column.
    """

    placeholders: Mapping[int, list[str]] = {}  # by column; a saved table may lack its own

    def __init__(self, frame: pd.DataFrame) -> None:
        self.placeholders = {i: _placeholders(c) for i, (_, c) in enumerate(frame.items())}
        self.kinds = [_kind(column) for column in self._columns(frame)]
        numbers, labels = self._read(frame)
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        self.numbers = make_pipeline(imputer, StandardScaler()).set_output(transform="default")
        if numbers.size:
            filled = imputer.fit_transform(numbers)
            # Outliers would squeeze all other values together, so they do not set the scale.
            low = np.quantile(filled, _CLIP, axis=0, method="higher")
            high = np.quantile(filled, 1 - _CLIP, axis=0, method="lower")
            self.numbers[1].fit(np.where(high > low, filled.clip(low, high), filled))
        self.labels = OneHotEncoder(
            handle_unknown="infrequent_if_exist",
            min_frequency=2,
            max_categories=_MOST_CATEGORIES,
            sparse_output=False,
            dtype=np.float32,
        ).set_output(transform="default")
        if labels.size:
            self.labels.fit(labels)

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The float32 matrix for a table with the same columns."""
        numbers, labels = self._read(frame)
        parts = [self.labels.transform(labels)] if labels.size else []
        if numbers.size:
            z = self.numbers.transform(numbers)
            parts.append(z / np.hypot(1, z / REACH))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _columns(self, frame: pd.DataFrame) -> list[pd.Series]:
        """The columns, with NaN for their placeholders."""
        return [
            column.mask(column.isin(words)) if (words := self.placeholders.get(i)) else column
            for i, (_, column) in enumerate(frame.items())
        ]

    def _read(self, frame: pd.DataFrame) -> tuple[Floats, np.ndarray]:
        numbers, labels = [np.empty((len(frame), 0))], [np.empty((len(frame), 0), object)]
        for kind, column in zip(self.kinds, self._columns(frame), strict=True):
            try:
                if kind == "label":
                    labels.append(_read_labels(column))
                elif kind == "number":
                    numbers.append(_read_numbers(column))
                else:
                    numbers.append(dates.date_features(column, kind))
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"Column {column.name!r} must hold {kind}s, as in training: {error}"
                ) from error
        return np.column_stack(numbers), np.column_stack(labels)


def _placeholders(column: pd.Series) -> list[str]:
    """The few words, such as "?", that would turn a column of numbers or dates into labels."""
    if isinstance(column.dtype, pd.CategoricalDtype) or not types.is_string_dtype(column.dtype):
        return []
    texts = column.dropna().astype(str).drop_duplicates()
    number, date = pd.to_numeric(texts, errors="coerce").notna(), dates.spelled_as_dates(texts)
    readable = max(number, date, key=np.sum)
    return texts[~readable].tolist() if readable.mean() >= _READABLE_SHARE else []


def _kind(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "label"
    present = column.dropna()
    inferred = types.infer_dtype(present)
    if inferred == "complex":
        raise ValueError(f"Complex data not supported: split column {column.name!r} in two.")
    if inferred.startswith(("date", "period")):
        return dates.PLAIN
    if inferred == "string" and len(present) and (kind := dates.date_kind(present)):
        return kind
    if inferred.startswith("timedelta") or pd.to_numeric(present, errors="coerce").notna().all():
        return "number"
    return "label"


def _read_numbers(column: pd.Series) -> Floats:
    if types.infer_dtype(column).startswith("timedelta"):
        column = pd.to_timedelta(column).dt.total_seconds()
    elif types.is_datetime64_any_dtype(column):
        raise TypeError("it holds dates.")
    values = pd.to_numeric(column.astype(object) if column.dtype == "category" else column)
    numbers = values.to_numpy(np.float64, na_value=np.nan)
    refuse_rows(np.isinf(numbers), "it holds inf", "Replace it with NaN.")
    return numbers


def _read_labels(column: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(column)
    return np.array([*map(_label, distinct), _MISSING], object)[codes]


def _label(value: Any) -> str:
    """One missing cell turns a column of integers into floats; 3.0 is still category 3."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
