"""Read the demo's CSV file, as a spreadsheet may have saved it."""

import csv
import re
from pathlib import Path

import pandas as pd

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"]
TOTAL = r"(grand )?(totals?|sum):?"
# Digits with a sign or a unit, but not a date like 31.12.2024.
AMOUNT = r"(?!\d+\.\d\d?\.\d)\W*[\d\s.,']+(\s*[%€$£]|\s+\w{1,4})?\W*"


def read_table(
    path: Path, target: str, features: list[str] | None
) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the target, indexed by their row in the file, counting from 1."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    table = find_table(lines, target)
    if len(table) and re.fullmatch(TOTAL, str(table.iloc[-1, 0]), re.IGNORECASE):
        print(f"Left out row {table.index[-1]}, which holds totals.")
        table = table[:-1]
    target, *features = (find_column(table, name) for name in (target, *(features or [])))
    features = features or [name for name in table if name != target]
    if target in features or not features:
        raise ValueError("The features must be one or more columns other than the target.")
    x = pd.DataFrame({name: as_numbers(table[name], required=False) for name in features})
    y = as_numbers(table[target], required=True).dropna()
    print(f"Dropped {len(table) - len(y)} of {len(table)} rows: those where {target} is empty.")
    if len(y) < 20:
        raise ValueError(f"Only {len(y)} rows have a {target}, and the demo needs at least 20.")
    return x.loc[y.index], y


def find_table(lines: list[str], target: str) -> pd.DataFrame:
    """The header is the first row that names the target, under any of the usual separators."""
    for separator in ",;\t|":
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]
        for start, header in enumerate(rows):
            if sum(map(bool, header)) > 1 and target.strip().lower() in map(str.lower, header):
                body = {
                    i: row
                    for i, row in enumerate(rows[start:], start + 1)
                    if any(row) and row != header
                }
                return as_frame(header, body)
    raise ValueError(
        f"No row names a column {target!r}. The file starts: {''.join(lines[:1])[:200]!r}"
    )


def as_frame(header: list[str], body: dict[int, list[str]]) -> pd.DataFrame:
    names = [name.lower() for name in header if name]
    if len(set(names)) < len(names):
        raise ValueError(f"Two columns share a name in {header}. Rename one.")
    for number, row in body.items():
        if any(row[len(header) :]):
            raise ValueError(f"Row {number} has more cells than the header. Quote or fix them.")
    cells = [(row + [""] * len(header))[: len(header)] for row in body.values()]
    table = pd.DataFrame(cells, list(body), header, dtype=str).drop(columns="", errors="ignore")
    return table.mask(table.apply(lambda column: column.str.lower().isin(MISSING)))


def find_column(table: pd.DataFrame, name: str) -> str:
    for column in table:
        if column.lower() == name.strip().lower():
            return column
    raise ValueError(f"There is no column {name!r}. The columns are {list(table)}.")


def as_numbers(column: pd.Series, required: bool) -> pd.Series:
    """Numbers, with a decimal point or a decimal comma; a column of labels stays as it is."""
    text = column.str.replace("−", "-")
    commas = text[text.str.fullmatch(r"[-+]?[\d.]*,[\d,.]+([eE][-+]?\d+)?", na=False)]
    if len(commas):
        could_be_thousands = commas.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all()
        if could_be_thousands or text.str.contains(r"\.|,.*,", na=False).any():
            raise ValueError(
                f"Row {commas.index[0]}: {commas.iloc[0]!r} in {column.name} is ambiguous. Save "
                "the numbers with a decimal point and no thousands separator."
            )
        text = text.str.replace(",", ".")
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    unread = column[numbers.isna() & column.notna()]
    # "12 kg" or "$5" as thousands of categories would be a silent misread.
    numeric = text.dropna().str.fullmatch(AMOUNT).mean() > 0.5
    if len(unread) and (required or numeric):
        raise ValueError(
            f"Row {unread.index[0]}: {unread.iloc[0]!r} in {column.name} is not a plain number. "
            "Correct it, or empty the cell."
        )
    # Labels typed as "Ayr" and "AYR" are one.
    return column.str.normalize("NFKC").str.casefold() if len(unread) else numbers
