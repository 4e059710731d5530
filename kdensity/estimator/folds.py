"""Which rows are held out together, so that they are new to the member they judge."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from kdensity.arrays import Bools, Floats, Ints
from kdensity.estimator.related_rows import as_codes, compare_rows, joint_codes

FOLDS = 10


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
        x_codes, found = compare_rows(numbers, labels, y)
        if groups is None:
            groups = found
        elif not (groups := as_codes(groups)).any():
            raise ValueError(
                "groups has one value, so no rows can be held out. Leave it out."
            )
        twins = joint_codes([groups, x_codes])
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
