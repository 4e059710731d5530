"""Finding rows that are not independent: copies of one row, and rows of one subject.

Such rows have to be held out together, or a member is judged on rows that it has in
effect seen. Every test here compares how often rows are equal with how often chance
alone would make them so.

Rows are compared by their codes: an integer for each row, from 0, that equal rows
share.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kdensity.arrays import Floats, Ints

# Fewer distinct rows are the cells of a design, which new rows fall in too.
_LEAST_SUBJECTS = 30
_BEYOND_CHANCE = 3.0  # times the rate of ties that chance gives
_RATING_VALUES = 12  # a column with fewer distinct values is a rating
_MOSTLY_COPIES = 0.3  # rated things recur by nature, but seldom in this share of rows


class _Column(NamedTuple):
    """One feature.

    Attributes:
        numbers: Shape `(n, 1)`, or wider for a date; None for labels.
    """

    codes: Ints
    numbers: Floats | None = None

    @property
    def is_key(self) -> bool:
        """Whether it only names the rows: it counts or dates them, and never ties."""
        if self.numbers is None or _has_ties(self.codes):
            return False
        if self.numbers.shape[1] > 1:
            return True
        steps = np.diff(np.sort(self.numbers[:, 0]))
        if (steps % 1).any():  # it may have been standardised
            steps /= steps.min()
        return np.allclose(steps, steps.round(), rtol=0, atol=0.01)

    @property
    def chance_of_a_tie(self) -> float:
        """Between unrelated rows: less where the values leave most digits unused."""
        if self.numbers is None:
            return _tie_rate(self.codes)
        steps = np.diff(np.unique(self.numbers[:, 0]))
        filled = np.nanmin(steps) / np.nanmedian(steps) if len(steps) > 1 else 1.0
        return _tie_rate(self.codes) * filled


def compare_rows(
    numbers: list[Floats],
    labels: list[np.ndarray],
    y: Floats,
) -> tuple[Ints, Ints]:
    """The codes of the rows' features, and those of the groups that they seem to form.

    Args:
        numbers: The numeric columns, each as `_Column` has it.
        labels: The other columns, each of shape `(n,)`.
    """
    columns = [_Column(as_codes(each[:, 0]), each) for each in numbers]
    # A label that never repeats, such as a row's own ID, tells the members nothing.
    columns += [_Column(codes) for codes in map(as_codes, labels) if _has_ties(codes)]
    y_codes = joint_codes([as_codes(target) for target in y.T])
    columns = _without_keys(columns, y_codes)
    x_codes = _row_codes(columns, len(y))

    is_rating = len(np.unique(y)) < _RATING_VALUES
    if is_rating and x_codes.max() > (1 - _MOSTLY_COPIES) * len(y):
        return x_codes, np.arange(len(y))
    if _are_subjects(columns, x_codes):
        return x_codes, x_codes
    return x_codes, _copies(x_codes, y_codes)


def _without_keys(columns: list[_Column], y_codes: Ints) -> list[_Column]:
    """Leave out what hides copies or subjects, such as a row number."""
    rows = len(y_codes)
    if _has_ties(y_codes):
        tied = [column for column in columns if _has_ties(column.codes)]
        if (found := _columns_of_a_repeated_table(tied, y_codes)) is not None:
            return found
        if _targets_agree(_row_codes(tied, rows), y_codes):
            return tied

    rest = [column for column in columns if not column.is_key]
    if len(rest) == len(columns):
        return columns
    x_codes = _row_codes(rest, rows)
    by_chance = np.prod([column.chance_of_a_tie for column in rest])
    has_many_ties = _tie_rate(x_codes) > _BEYOND_CHANCE * by_chance
    return rest if has_many_ties and _are_subjects(rest, x_codes) else columns


def _columns_of_a_repeated_table(
    columns: list[_Column],
    y_codes: Ints,
) -> list[_Column] | None:
    """If all rows repeat equally often, the columns without one that numbers copies."""
    # A sum of hashes stands for a row, so a column is left out by one subtraction.
    hashes = [
        pd.util.hash_array(column.codes + i * len(y_codes))
        for i, column in enumerate(columns)
    ]
    row_hashes = sum(hashes, pd.util.hash_array(-1 - y_codes))
    for left_out, own_hashes in [(None, 0), *zip(columns, hashes, strict=True)]:
        copies = np.bincount(as_codes(row_hashes - own_hashes))
        if len(copies) > _LEAST_SUBJECTS and np.gcd.reduce(copies) > 1:
            return [column for column in columns if column is not left_out]
    return None


def _targets_agree(x_codes: Ints, y_codes: Ints) -> bool:
    """Whether equal features mostly have equal targets, and not by chance."""
    if x_codes.max() < _LEAST_SUBJECTS or not _has_ties(x_codes):
        return False
    agreeing = _tie_rate(joint_codes([x_codes, y_codes])) / _tie_rate(x_codes)
    return agreeing > max(0.5, _BEYOND_CHANCE * _tie_rate(y_codes))


def _are_subjects(columns: list[_Column], x_codes: Ints) -> bool:
    """Whether rows with the same features are one subject, and not alike by nature.

    They are where measurements tell them from the other rows. A few subjects with an ID
    are taken as its levels: holding them out would leave too little to learn the known
    ones from.
    """
    subjects = x_codes.max() + 1
    has_id = has_measurement = False
    rich_columns = 0
    for codes, numbers in columns:
        if numbers is None:
            has_id |= codes.max() + 1 == subjects
            continue
        has_many_values = codes.max() >= max(subjects / 4, _LEAST_SUBJECTS)
        has_measurement |= bool(has_many_values and (numbers[:, 0] % 1 > 0).any())
        rich_columns += int(codes.max() >= _RATING_VALUES)
    if subjects < _LEAST_SUBJECTS * (1 + has_id):
        return False
    by_chance = np.prod([_tie_rate(column.codes) for column in columns])
    has_many_ties = _tie_rate(x_codes) > _BEYOND_CHANCE * by_chance
    return bool(has_measurement or (rich_columns >= 2 and has_many_ties))


def _copies(x_codes: Ints, y_codes: Ints) -> Ints:
    """A code that equal rows share, unless chance explains them."""
    codes = joint_codes([x_codes, y_codes])
    distinct = codes.max()
    y_is_continuous = y_codes.max() >= max(distinct / 2, _LEAST_SUBJECTS)
    by_chance = _tie_rate(x_codes) * _tie_rate(y_codes)
    has_many_ties = _tie_rate(codes) > _BEYOND_CHANCE * by_chance > 0
    x_tells_rows_apart = distinct >= _LEAST_SUBJECTS and x_codes.max() >= distinct / 2
    if y_is_continuous or (has_many_ties and x_tells_rows_apart):
        return _without_common_values(codes, x_codes)
    return np.arange(len(codes))


def _without_common_values(codes: Ints, x_codes: Ints) -> Ints:
    """Part equal rows that are too many to be copies, such as a category's zeros.

    Held out together, they would leave a member with none of them.
    """
    sizes = np.bincount(codes)
    is_common = sizes[codes] > _BEYOND_CHANCE * np.median(sizes)
    has_other_targets = sizes[codes] < np.bincount(x_codes)[x_codes]
    own_codes = -1 - np.arange(len(codes))
    return as_codes(np.where(is_common & has_other_targets, own_codes, codes))


def as_codes(values: Any) -> Ints:
    """The codes of one column, in which missing values are equal."""
    return pd.factorize(values, use_na_sentinel=False)[0]


def joint_codes(columns: list[Ints]) -> Ints:
    """One code for each distinct combination of these codes."""
    joint = columns[0]
    for codes in columns[1:]:
        if _has_ties(joint):
            joint = as_codes(joint * (codes.max() + 1) + codes)
    return joint


def _row_codes(columns: list[_Column], rows: int) -> Ints:
    all_equal = np.zeros(rows, np.intp)
    return joint_codes([all_equal, *(column.codes for column in columns)])


def _has_ties(codes: Ints) -> bool:
    return bool(codes.max() + 1 < len(codes))


def _tie_rate(codes: Ints) -> float:
    """The chance that two different rows share a code."""
    counts = np.bincount(codes).astype(float)
    pairs = len(codes) * (len(codes) - 1)
    return float(counts @ (counts - 1) / pairs)
