"""From a table as it comes to a matrix of unit-scale numbers."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kdensity.arrays import Bools, Floats, Ints
from kdensity.estimator.encodings import Levels, Scale
from kdensity.estimator.folds import Folds
from kdensity.limits import LIMITS
from kdensity.tables.columns import MISSING, Reader
from kdensity.tables.dates import date_features


class Encoded(NamedTuple):
    """Rows as the members see them.

    Attributes:
        x: Shape `(n, features)`, in float32.
        beyond: For the features that any row takes beyond their training range, how far
            each row does, in that feature's spreads.
        unknown: Whether each cell is a missing number or a new label, shape
            `(n, columns)`.
    """

    x: np.ndarray
    beyond: dict[int, Floats]
    unknown: Bools


class Cells(NamedTuple):
    """One column, read: numbers of shape `(n, j)`, and labels unless it has none."""

    numbers: Floats
    labels: np.ndarray | None

    @classmethod
    def read(cls, reader: Reader, column: pd.Series) -> Cells:
        """A date is seven numbers. The labels of a number are its codes.

        A label's number says which of the reader's `spellings` it has, if any. So `Ayr`
        and `ayr` share all that is learned of them, and `AA` and `aa` can still differ.
        """
        if reader.spellings:
            written = Reader("label", exact=True).labels(column)
            places = pd.Index(reader.spellings).unique().get_indexer(written)
            return cls(1.0 * places[:, None], reader.labels(column))
        if reader.kind == "label":
            return cls(np.empty((len(column), 0)), reader.labels(column))
        values = reader.values(column)
        numbers = date_features(values) if reader.kind == "date" else values[:, None]
        if not reader.codes:
            return cls(numbers, None)
        return cls(numbers, np.where(np.isnan(values), reader.labels(column), ""))

    def take(self, rows: Ints) -> Cells:
        """Some of the rows."""
        return Cells(
            self.numbers[rows],
            None if self.labels is None else self.labels[rows],
        )


@dataclasses.dataclass(frozen=True)
class Column:
    """How one column is read and encoded: its numbers first, and then its labels.

    Attributes:
        missing: The share of the training rows.
        is_key: Whether it is a row number or the like, so that one beyond its range is
            unknown.
    """

    name: Any
    reader: Reader
    scales: list[Scale]
    levels: Levels | None
    missing: float = np.nan
    is_key: bool = False

    @property
    def width(self) -> int:
        """The number of its features."""
        return sum(part.width for part in (*self.scales, self.levels) if part)

    def encode(self, cells: Cells) -> np.ndarray:
        """Shape `(n, width)`."""
        parts = list(map(Scale.encode, self.scales, cells.numbers.T, strict=True))
        if self.levels and cells.labels is not None:
            parts.append(self.levels.encode(cells.labels))
        return np.concatenate(parts, axis=1)

    def is_unknown(self, cells: Cells) -> Bools:
        """Which cells hold neither a number nor a label that training has seen."""
        unknown = np.isnan(cells.numbers).all(axis=1) | (self.reader.kind == "label")
        if self.levels and cells.labels is not None:
            unknown &= self.levels.are_new(cells.labels)
        return unknown

    def describe(self) -> dict[str, Any]:
        """A line of the estimator's `columns_`."""
        reader, notes = self.reader, []
        if reader.kind == "label" and self.levels:
            notes.append(self.levels.describe())
        if reader.spellings:
            notes.append(f"{len(reader.spellings)} more spellings")
        if reader.mark == ",":
            notes.append("decimal comma")
        if reader.unit:
            notes.append(f"in {reader.unit}")
        if reader.formats:
            first = {"%d": "day", "%m": "month", "%y": "year"}[reader.formats[0][:2]]
            notes.append(f"{first} first")
        if reader.codes:
            notes.append(f"codes {', '.join(reader.codes[:5])}")
        return {
            "kind": reader.kind,
            "missing": self.missing,
            "features": self.width,
            "notes": "; ".join(notes),
        }


@dataclasses.dataclass(frozen=True)
class Table:
    """The columns that an estimator was fitted on.

    Attributes:
        named: Whether they came with names, which later tables are then matched by.
    """

    columns: list[Column]
    named: bool

    @classmethod
    def fit(
        cls,
        columns: dict[Any, tuple[Reader, Cells]],
        named: bool,
        y: Floats,
        weights: Floats,
        folds: Folds,
    ) -> tuple[Table, np.ndarray]:
        """The table, and its training rows encoded without their own fold's targets."""
        fitted, width = [], 0
        parts: list[np.ndarray] = []
        for name, (reader, (numbers, labels)) in columns.items():
            scales = [Scale.fit(values) for values in numbers.T]
            parts += map(Scale.encode, scales, numbers.T, strict=True)
            levels = None
            missing = float(np.isnan(numbers[:, :1]).any(axis=1).mean())
            if labels is not None:
                levels, encoded = Levels.fit(labels, y, weights, folds)
                parts.append(encoded)
            if reader.kind == "label":
                missing = float(np.mean(labels == MISSING))
            fitted.append(Column(name, reader, scales, levels, missing))
            width += fitted[-1].width
            if width > LIMITS.features:
                raise ValueError(
                    f"X encodes to over {LIMITS.features} features, which is the "
                    "limit. Select or compress them first, or put a MixtureHead on a "
                    "network of your own."
                )
        return cls(fitted, named), np.concatenate(parts, axis=1, dtype=np.float32)

    @functools.cached_property
    def starts(self) -> Ints:
        """The index of each column's first feature."""
        return np.cumsum([0] + [column.width for column in self.columns])

    def encode(self, frame: pd.DataFrame, named: bool) -> Encoded:
        """For a table with the same columns."""
        x = np.empty((len(frame), self.starts[-1]), np.float32)
        beyond = {}
        unknown = np.empty((len(frame), len(self.columns)), bool)
        for i, (_, given) in enumerate(self._matched(frame, named).items()):
            column = self.columns[i]
            start = int(self.starts[i])
            # A column that was empty in training has taught nothing.
            if column.missing == 1 and not column.levels:
                given = pd.Series(np.nan, given.index)
            cells = Cells.read(column.reader, given)
            if column.scales:
                distance = column.scales[0].beyond(cells.numbers[:, 0])
                if column.is_key:
                    numbers = np.where(distance[:, None], np.nan, cells.numbers)
                    cells = cells._replace(numbers=numbers)
                elif distance.any():
                    beyond[start] = distance
            x[:, start : start + column.width] = column.encode(cells)
            unknown[:, i] = column.is_unknown(cells)
        return Encoded(x, beyond, unknown)

    def hide(self, x: np.ndarray, index: int) -> np.ndarray:
        """Encoded rows, were this column unknown in all of them."""
        column = self.columns[index]
        x = x.copy()
        blank = Cells(np.full((1, len(column.scales)), np.nan), np.array([None]))
        x[:, self.starts[index] : self.starts[index + 1]] = column.encode(blank)
        return x

    def _matched(self, frame: pd.DataFrame, named: bool) -> pd.DataFrame:
        names = [column.name for column in self.columns]
        given = [as_name(name) for name in frame.columns]
        if named and self.named and given != names:
            unseen = [name for name in given if name not in names]
            missing = [name for name in names if name not in given]
            if unseen or missing:
                raise ValueError(
                    "The feature names should match those that were passed during "
                    "fit.\n"
                    + _listed("Feature names unseen at fit time", unseen)
                    + _listed(
                        "Feature names seen at fit time, yet now missing",
                        missing,
                    )
                )
            return frame.iloc[:, [given.index(name) for name in names]]
        if len(given) != len(names):
            raise ValueError(
                f"X has {len(given)} features, but MixtureDensityRegressor is "
                f"expecting {len(names)} features as input."
            )
        return frame


def as_name(name: Any) -> str | int:
    """A column's name in a form that can be saved."""
    return int(name) if isinstance(name, int | np.integer) else str(name)


def _listed(title: str, names: list[Any]) -> str:
    lines = "".join(f"- {name}\n" for name in names[:5])
    return lines and f"{title}:\n{lines}"
