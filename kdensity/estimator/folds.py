"""Which rows are held out together, so that held-out rows are new to the member they judge."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from kdensity.core.arrays import Floats, Ints

FOLDS = 10
_LEAST_SUBJECTS = 30  # fewer distinct rows are the cells of a design, which new rows fall in too
_BEYOND_CHANCE = 3.0
_MOSTLY_COPIES = 0.3  # rated things recur by nature, in new rows too, but seldom this often


@dataclasses.dataclass(frozen=True)
class Folds:
    """The rows in up to ten folds.

    Attributes:
        labels: Each row's fold, shape `(n,)`.
        groups: Each row's group, which no fold splits.
        copies: For each row, how many of its group have the same features.
    """

    labels: Ints
    groups: Ints
    copies: Ints

    @classmethod
    def draw(
        cls,
        numbers: list[Floats],
        labels: list[np.ndarray],
        y: Floats,
        groups: Any,
        rng: np.random.Generator,
    ) -> Folds:
        """For a table's columns of each kind, and the user's `groups` or None."""
        numeric = [_codes(column) for column in numbers]
        categorical = [_codes(column) for column in labels]
        # A label that never repeats, such as a row's own ID, tells the members nothing.
        categorical = [codes for codes in categorical if codes.max() + 1 < len(y)]
        same_x = _joint([np.zeros(len(y), np.intp), *numeric, *categorical])
        if groups is not None:
            groups = _codes(groups)
            if not groups.any():
                raise ValueError("groups has one value, so no rows can be held out. Leave it out.")
        elif _is_rating(y) and same_x.max() > (1 - _MOSTLY_COPIES) * len(y):
            groups = np.arange(len(y))
        elif _are_subjects(same_x, numbers, numeric, categorical):
            groups = same_x
        else:
            same_y = _joint([_codes(column) for column in y.T])
            same_row = _joint([same_x, same_y])
            continuous = same_y.max() >= max(same_row.max() / 2, _LEAST_SUBJECTS)
            by_chance = _collisions(same_x) * _collisions(same_y)
            copied = continuous or _collisions(same_row) > _BEYOND_CHANCE * by_chance > 0
            many = same_row.max() >= _LEAST_SUBJECTS and same_x.max() >= same_row.max() / 2
            has_copies = continuous or (copied and many)
            groups = _without_ties(same_row, same_x) if has_copies else np.arange(len(y))
        twins = _joint([groups, same_x])
        return cls(
            rng.permutation(groups.max() + 1)[groups] % FOLDS, groups, np.bincount(twins)[twins]
        )

    @property
    def count(self) -> int:
        """The number of folds."""
        return int(self.labels.max()) + 1

    @property
    def independent_rows(self) -> int:
        """The number of groups."""
        return int(self.groups.max()) + 1


def _are_subjects(
    same_x: Ints, numbers: list[Floats], numeric: list[Ints], categorical: list[Ints]
) -> bool:
    """Whether rows with the same features are one subject, and not alike by nature.

    They are where measurements, and no category, tell them from the other rows.
    """
    count = same_x.max() + 1
    if count < _LEAST_SUBJECTS or any(codes.max() >= count / 2 for codes in categorical):
        return False
    measured = any(
        codes.max() >= max(count / 4, _LEAST_SUBJECTS) and (values % 1 > 0).any()
        for values, codes in zip(numbers, numeric, strict=True)
    )
    by_chance = np.prod([_collisions(codes) for codes in numeric + categorical])
    rich = sum(codes.max() >= 12 for codes in numeric) >= 2
    return bool(measured or (rich and _collisions(same_x) > _BEYOND_CHANCE * by_chance))


def _without_ties(same_row: Ints, same_x: Ints) -> Ints:
    """Part the equal rows that are far more than a row has copies, such as a category's zeros.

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


def _joint(columns: list[Ints]) -> Ints:
    """One code for each distinct combination."""
    joint = columns[0]
    for codes in columns[1:]:
        if joint.max() + 1 < len(joint):
            joint = _codes(joint * (codes.max() + 1) + codes)
    return joint


def _collisions(codes: Ints) -> float:
    """The chance that two different rows share a code."""
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / (len(codes) * (len(codes) - 1)))
