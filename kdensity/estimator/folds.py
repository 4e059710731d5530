"""Which rows are held out together, so that they are new to the member they judge."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kdensity.arrays import Bools, Floats, Ints

FOLDS = 10
# Fewer distinct rows are the cells of a design, which new rows fall in too.
_LEAST_SUBJECTS = 30
_BEYOND_CHANCE = 3.0
# Rated things recur by nature, in new rows too, but seldom this often.
_MOSTLY_COPIES = 0.3


@dataclasses.dataclass(frozen=True)
class Folds:
    """The rows in up to ten folds.

    Attributes:
        labels: Each row's fold, shape `(n,)`.
        groups: Each row's group, which no fold splits.
        copies: For each row, how many of its group have the same features.
        within: Other folds, drawn row by row, which do split the groups.
    """

    labels: Ints
    groups: Ints
    copies: Ints
    within: Ints

    @classmethod
    def draw(
        cls,
        numbers: list[Floats],
        labels: list[np.ndarray],
        y: Floats,
        groups: Any,
        rng: np.random.Generator,
    ) -> Folds:
        """For a table's columns of each kind, and the user's `groups` or None.

        Args:
            numbers: Each of shape `(n, 1)`, or wider for a date.
        """
        columns = [_Column(_codes(each[:, 0]), each) for each in numbers]
        # A label that never repeats, such as a row's own ID, tells the members nothing.
        columns += [
            _Column(codes) for codes in map(_codes, labels) if _has_repeats(codes)
        ]
        same_y = _joint([_codes(column) for column in y.T])
        columns = _without_keys(columns, same_y)
        same_x = _same(columns, len(y))
        if groups is not None:
            groups = _codes(groups)
            if not groups.any():
                raise ValueError(
                    "groups has one value, so no rows can be held out. Leave it out."
                )
        elif _is_rating(y) and same_x.max() > (1 - _MOSTLY_COPIES) * len(y):
            groups = np.arange(len(y))
        elif _are_subjects(columns, same_x):
            groups = same_x
        else:
            groups = _copies(same_x, same_y)
        twins = _joint([groups, same_x])
        folds = rng.permutation(groups.max() + 1)[groups] % FOLDS
        within = np.random.default_rng(folds[:100]).permutation(len(y)) % FOLDS
        return cls(folds, groups, np.bincount(twins)[twins], within)

    def span_groups(self, codes: Ints) -> Bools:
        """For each level of a column, whether more than one group has it."""
        return pd.Series(self.groups).groupby(codes).nunique().to_numpy() > 1

    @property
    def count(self) -> int:
        """The number of folds."""
        return int(self.labels.max()) + 1

    @property
    def independent_rows(self) -> int:
        """The number of groups."""
        return int(self.groups.max()) + 1


class _Column(NamedTuple):
    """Equal cells share a code.

    `numbers` is as for `Folds.draw`, or None for labels.
    """

    codes: Ints
    numbers: Floats | None = None

    @property
    def is_key(self) -> bool:
        """Whether it only names the rows: it counts or dates them, and never ties."""
        if self.numbers is None or _has_repeats(self.codes):
            return False
        steps = np.diff(np.sort(self.numbers[:, 0]))
        steps /= steps.min() if (steps % 1).any() else 1  # perhaps standardised
        return self.numbers.shape[1] > 1 or np.allclose(steps, steps.round(), 0, 0.01)

    @property
    def chance_of_a_tie(self) -> float:
        """Between unrelated rows.

        It is small where the values could have had many more digits.
        """
        steps = np.diff(np.unique(0 if self.numbers is None else self.numbers[:, 0]))
        filled = np.nanmin(steps) / np.nanmedian(steps) if len(steps) > 1 else 1.0
        return _collisions(self.codes) * filled


def _without_keys(columns: list[_Column], same_y: Ints) -> list[_Column]:
    """Leave out what hides copies or subjects: a row number, or a copy's own number."""
    repeating = [each for each in columns if _has_repeats(each.codes)]
    if _has_repeats(same_y):
        # A sum of hashes stands for a row, so a column is left out by one subtraction.
        hashes = [
            pd.util.hash_array(c.codes + i * len(same_y))
            for i, c in enumerate(repeating)
        ]
        rows = sum(hashes, pd.util.hash_array(-1 - same_y))
        for counter, own in [(None, 0), *zip(repeating, hashes, strict=True)]:
            sizes = np.bincount(_codes(rows - own))
            # All repeated alike.
            if len(sizes) > _LEAST_SUBJECTS and np.gcd.reduce(sizes) > 1:
                return [each for each in repeating if each is not counter]
        if _repeats_agree(_same(repeating, len(same_y)), same_y):
            return repeating
    rest = [each for each in columns if not each.is_key]
    if len(rest) == len(columns):
        return columns
    same_x = _same(rest, len(same_y))
    by_chance = np.prod([each.chance_of_a_tie for each in rest])
    is_hidden = _collisions(same_x) > _BEYOND_CHANCE * by_chance and _are_subjects(
        rest, same_x
    )
    return rest if is_hidden else columns


def _repeats_agree(same_x: Ints, same_y: Ints) -> bool:
    """Whether equal features mostly have equal targets, and not by chance."""
    if same_x.max() < _LEAST_SUBJECTS or not _has_repeats(same_x):
        return False
    agreeing = _collisions(_joint([same_x, same_y])) / _collisions(same_x)
    return agreeing > max(0.5, _BEYOND_CHANCE * _collisions(same_y))


def _are_subjects(columns: list[_Column], same_x: Ints) -> bool:
    """Whether rows with the same features are one subject, and not alike by nature.

    They are where measurements tell them from the other rows. A few subjects with an ID
    are taken as its levels: holding them out would leave too little to learn the known
    ones from.
    """
    count = same_x.max() + 1
    numeric = [
        (codes, numbers[:, 0]) for codes, numbers in columns if numbers is not None
    ]
    labels = [column.codes for column in columns if column.numbers is None]
    has_id = any(codes.max() + 1 == count for codes in labels)
    if count < _LEAST_SUBJECTS * (1 + has_id):
        return False
    many = max(count / 4, _LEAST_SUBJECTS)
    measured = any(
        codes.max() >= many and (values % 1 > 0).any() for codes, values in numeric
    )
    by_chance = np.prod([_collisions(each.codes) for each in columns])
    rich = sum(codes.max() >= 12 for codes, _ in numeric) >= 2
    return bool(measured or (rich and _collisions(same_x) > _BEYOND_CHANCE * by_chance))


def _copies(same_x: Ints, same_y: Ints) -> Ints:
    """A code that equal rows share, unless chance explains them."""
    same_row = _joint([same_x, same_y])
    continuous = same_y.max() >= max(same_row.max() / 2, _LEAST_SUBJECTS)
    by_chance = _collisions(same_x) * _collisions(same_y)
    copied = _collisions(same_row) > _BEYOND_CHANCE * by_chance > 0
    many = same_row.max() >= _LEAST_SUBJECTS and same_x.max() >= same_row.max() / 2
    has_copies = continuous or (copied and many)
    return _without_ties(same_row, same_x) if has_copies else np.arange(len(same_x))


def _without_ties(same_row: Ints, same_x: Ints) -> Ints:
    """Part equal rows that are too many to be copies, such as a category's zeros.

    Held out together, they would leave a member with none of them.
    """
    sizes = np.bincount(same_row)
    common = sizes[same_row] > _BEYOND_CHANCE * np.median(sizes)
    tied = common & (sizes[same_row] < np.bincount(same_x)[same_x])
    return _codes(np.where(tied, -1 - np.arange(len(same_row)), same_row))


def _is_rating(y: Floats) -> bool:
    return len(np.unique(y)) < 12


def _codes(values: Any) -> Ints:
    return pd.factorize(values, use_na_sentinel=False)[0]


def _has_repeats(codes: Ints) -> bool:
    return bool(codes.max() + 1 < len(codes))


def _same(columns: list[_Column], rows: int) -> Ints:
    """A code that the rows which agree in these columns share."""
    return _joint([np.zeros(rows, np.intp), *(each.codes for each in columns)])


def _joint(columns: list[Ints]) -> Ints:
    """One code for each distinct combination."""
    joint = columns[0]
    for codes in columns[1:]:
        if _has_repeats(joint):
            joint = _codes(joint * (codes.max() + 1) + codes)
    return joint


def _collisions(codes: Ints) -> float:
    """The chance that two different rows share a code."""
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / (len(codes) * (len(codes) - 1)))
