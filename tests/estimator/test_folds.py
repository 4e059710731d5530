"""Rows that repeat are held out together, whatever key columns the table has."""

import numpy as np
import pandas as pd
import pytest

from kdensity.estimator.folds import Folds

ROWS = np.arange(1000)
SUBJECT = ROWS // 5
KEYS = {
    "row number": ROWS,
    "standardised row number": (ROWS - ROWS.mean()) / ROWS.std(),
    "random number": np.random.default_rng(1).permutation(10**6)[:1000],
    "text for each row": ROWS.astype(str),
    "text for each subject": SUBJECT.astype(str),
}


def folds(columns, y):
    numbers = [1.0 * each[:, None] for each in columns if each.dtype.kind != "U"]
    labels = [each for each in columns if each.dtype.kind == "U"]
    return Folds.draw(numbers, labels, y[:, None], None, np.random.default_rng(0))


def splits_a_subject(found):
    return pd.Series(found.labels).groupby(SUBJECT).nunique().max() > 1


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("own_noise", [0, 0.3])
@pytest.mark.parametrize("features", [1, 4])
def test_a_key_hides_neither_copies_nor_subjects(key, own_noise, features, rng):
    x, y = rng.normal(size=(features, 200))[:, SUBJECT], rng.normal(size=200)[SUBJECT]
    found = folds([*x, KEYS[key]], y + own_noise * rng.normal(size=1000))
    assert not splits_a_subject(found)
    assert found.independent_rows == 200


@pytest.mark.parametrize("key", [ROWS, ROWS % 5, np.random.default_rng(1).random(1000)])
def test_copies_of_rounded_rows_are_found_behind_any_key(key, rng):
    x, y = rng.integers(20, size=200)[SUBJECT], rng.normal(size=200).round(2)[SUBJECT]
    assert not splits_a_subject(folds([x, key], y))


def test_a_resampled_table_is_found_behind_a_row_number(rng):
    drawn = rng.integers(1000, size=1000)
    x, y = rng.integers(9, size=(6, 1000))[:, drawn], rng.normal(size=1000)[drawn]
    assert folds([*x, ROWS], y).independent_rows == len(np.unique(drawn))


def test_ties_from_rounding_beside_a_counter_are_no_subjects(rng):
    warmth = rng.normal(15, 5, 1000).round(1)
    assert (
        folds(
            [ROWS, warmth], (warmth + rng.normal(size=1000)).round(1)
        ).independent_rows
        == 1000
    )
