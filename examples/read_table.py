"""Find the table in the demo's CSV file, as a spreadsheet may have saved it.

Its cells are read by `kdensity.tables`, as the estimator reads them.
"""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd

from kdensity.tables import text
from kdensity.tables.columns import Reader

TOTAL = r"(grand )?(totals?|sum):?"


def read_table(
    path: Path, target: str, features: list[str] | None
) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the target, indexed by their row in the file, from 1."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'."
        ) from error
    table, separator = find_table(lines, target)
    if len(table) and re.fullmatch(TOTAL, str(table.iloc[-1, 0]), re.IGNORECASE):
        print(f"Left out row {table.index[-1]}, which holds totals.")
        table = table[:-1]
    target, *features = (
        find_column(table, name) for name in (target, *(features or []))
    )
    features = features or [name for name in table if name != target]
    if target in features or not features:
        raise ValueError(
            "The features must be one or more columns other than the target."
        )
    # Semicolons come from places where 2.596 can mean 2596.
    readers = {
        name: Reader.settle(table[name], None if separator == ";" else ".")
        for name in (target, *features)
    }
    if readers[target].kind != "number" or readers[target].codes:
        texts = text.tidy(table[target].dropna())
        words = texts.drop(text.find_amounts(texts).index)
        words = words[~words.str.fullmatch(text.PLACEHOLDER)]
        word = [*words, *texts, ""][0]
        raise ValueError(
            f"The target {target} must hold numbers, but has {word!r}. Correct it."
        )
    y = pd.Series(
        readers[target].values(table[target]), table.index, name=target
    ).dropna()
    print(
        f"Dropped {len(table) - len(y)} of {len(table)} rows: those where {target} is "
        "empty."
    )
    if len(y) < 20:
        raise ValueError(
            f"Only {len(y)} rows have a {target}, and the demo needs at least 20."
        )
    x = pd.DataFrame({name: settled(table[name], readers[name]) for name in features})
    return x.loc[y.index], y


def settled(column: pd.Series, reader: Reader) -> pd.Series:
    """Read as the whole file shows, which the training rows alone might not."""
    if reader.kind not in ("number", "date"):
        return column
    values = pd.Series(reader.values(column), column.index)
    if reader.kind == "date":
        values = pd.to_datetime(np.round(values * 86_400_000), unit="ms")
    return values.astype(object).fillna(column) if reader.codes else values


def find_table(lines: list[str], target: str) -> tuple[pd.DataFrame, str]:
    """The header is the first row that names the target, under a usual separator."""
    for separator in ",;\t|":
        rows = [
            [cell.strip() for cell in row]
            for row in csv.reader(lines, delimiter=separator)
        ]
        for start, header in enumerate(rows):
            if sum(map(bool, header)) > 1 and target.strip().lower() in map(
                str.lower, header
            ):
                body = {
                    i: row
                    for i, row in enumerate(rows[start:], start + 1)
                    if any(row) and row != header
                }
                return as_frame(header, body), separator
    raise ValueError(
        f"No row names a column {target!r}. The file starts: "
        f"{''.join(lines[:1])[:200]!r}"
    )


def as_frame(header: list[str], body: dict[int, list[str]]) -> pd.DataFrame:
    names = [name.lower() for name in header if name]
    if len(set(names)) < len(names):
        raise ValueError(f"Two columns share a name in {header}. Rename one.")
    for number, row in body.items():
        if any(row[len(header) :]):
            raise ValueError(
                f"Row {number} has more cells than the header. Quote or fix them."
            )
    cells = [(row + [""] * len(header))[: len(header)] for row in body.values()]
    table = pd.DataFrame(cells, list(body), header, dtype=str).drop(
        columns="", errors="ignore"
    )
    return table.mask(table == "")


def find_column(table: pd.DataFrame, name: str) -> str:
    for column in table:
        if column.lower() == name.strip().lower():
            return column
    raise ValueError(f"There is no column {name!r}. The columns are {list(table)}.")
