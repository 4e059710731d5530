"""Piecewise-linear encodings of the features, which let a small network bend sharply.

A ramp is clip((x_j - low) / (high - low), 0, 1). Ramps between quantiles are
the encoding of Gorishniy et al., "On Embeddings for Numerical Features in
Tabular Deep Learning" (2022). A few boosted trees say which features matter and
where they step, and are then discarded.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd

from kdensity.arrays import TINY, Floats
from kdensity.estimator.encodings import REACH
from kdensity.heads.scaling import CLIPPED_TAIL

# Ramps for a feature in each design, and the trees' best splits to keep as steps.
_FINE_BINS, _COARSE_BINS, _STEPS = 32, 12, 32
_MOST_RAMPS = 256  # beyond one for each feature
# Enough to place that many quantiles, and it bounds the time for the trees.
_SAMPLE_ROWS = 4000
_STEP_WIDTH = 1e-3  # of a feature's spread: sharp, but finite in float32
_SIZES = (32, 96, 160, 288)
# When trends are sought, no target counts as more spreads from the median than this.
STRAY = 15.0


class Ramp(NamedTuple):
    """One input of a member's first layer."""

    column: int
    low: float
    high: float
    height: float


class Ramps(NamedTuple):
    """The encodings to choose from, and what the trees found.

    Attributes:
        fine: Many ramps for every feature, for precise data.
        selective: Fewer, scaled by relevance, and the trees' best splits as steps.
        lines: The features themselves, scaled by relevance.
    """

    fine: list[Ramp]
    selective: list[Ramp]
    lines: list[Ramp]
    relevance: Floats

    @classmethod
    def design(cls, x: np.ndarray, y: Floats, rng: np.random.Generator) -> Ramps:
        """For encoded features and standardised targets."""
        rows = rng.permutation(len(x))[:_SAMPLE_ROWS]
        x = x[rows].astype(np.float64)
        y = y[rows].clip(-STRAY, STRAY)
        ones = np.ones(x.shape[1])
        splits = _tree_splits(x, y, rng)
        share = _gain_shares(splits, x.shape[1]) + 1e-4
        relevance = np.sqrt(share / share.mean())
        fine = _lines(ones) + _bins(x, _FINE_BINS, _MOST_RAMPS, share, ones)
        coarse = _bins(x, _COARSE_BINS, _MOST_RAMPS - _STEPS, share, 0.4 * relevance)
        selective = _lines(relevance) + coarse + _steps(splits, x.shape[1])
        return cls(fine, selective, _lines(relevance), relevance)


def shared_size(size: int) -> int:
    """A size, rounded up so that many tables share one compiled network."""
    step = 2 ** max(size.bit_length() - 3, 0)
    return next((each for each in _SIZES if each >= size), -(-size // step) * step)


def pad_features(x: np.ndarray, width: int) -> np.ndarray:
    """`x` with columns of zeros, which no ramp reads, up to `width`."""
    shape = (*x.shape[:-1], width - x.shape[-1])
    zeros = np.zeros(shape, x.dtype)
    return np.concatenate([x, zeros], axis=-1)


def ramp_weights(
    designs: list[list[Ramp]],
    sizes: list[float],
    x: np.ndarray,
) -> dict[str, Floats]:
    """The arrays of `network._ramps`, for a design and a size for each member.

    Each ramp is centred on `x`.
    """
    arrays = np.zeros((5, len(designs), 1, shared_size(max(map(len, designs)))))
    sample = x[:: -(-len(x) // _SAMPLE_ROWS)]
    for member, (design, size) in enumerate(zip(designs, sizes, strict=True)):
        column, low, high, height = np.array(design).T
        values = ((sample[:, column.astype(int)] - low) / (high - low)).clip(0, 1)
        height = height * size / max(values.var(axis=0) @ height**2, 1e-2) ** 0.5
        fields = (
            column,
            1 / (high - low),
            -low / (high - low),
            values.mean(axis=0),
            height,
        )
        arrays[:, member, 0, : len(design)] = fields
    names = "ramp_column", "ramp_slope", "ramp_bias", "ramp_centre", "ramp_height"
    return dict(zip(names, arrays, strict=True))


def _lines(heights: Floats) -> list[Ramp]:
    """The features themselves, as ramps across their whole range."""
    return [
        Ramp(j, -REACH, REACH, 2 * REACH * height) for j, height in enumerate(heights)
    ]


def _bins(
    x: Floats,
    most: int,
    budget: int,
    share: Floats,
    heights: Floats,
) -> list[Ramp]:
    """Ramps between quantiles. Among many features, less relevant ones get fewer."""
    distinct = np.array([len(np.unique(column)) for column in x.T])
    room = np.minimum(distinct - 1, most)
    room[room == 1] = 0  # a two-valued feature is linear already
    columns = np.repeat(np.arange(len(room)), room)
    # Each further ramp of a column has a weaker claim on the budget.
    ranks = np.concatenate([np.arange(count) + 1 for count in room])
    claim = share[columns] ** 0.25 / ranks
    granted = np.argsort(-claim, kind="stable")[:budget]
    counts = np.bincount(columns[granted], minlength=len(room))
    ramps = []
    for j in np.flatnonzero(counts > 1).tolist():
        edges = np.quantile(x[:, j], np.linspace(0, 1, counts[j] + 1))
        for low, high in itertools.pairwise(edges):
            if high - low > 1e-6:
                ramps.append(Ramp(j, low, high, heights[j]))
    return ramps


def _tree_splits(x: Floats, y: Floats, rng: np.random.Generator) -> pd.Series:
    """The gain of each column and threshold, for the targets and for their errors.

    Branches that mirror each other show only in the second.
    """
    splits = []
    for target in y.T[:4]:
        target = target.clip(*np.quantile(target, [CLIPPED_TAIL, 1 - CLIPPED_TAIL]))
        fitted, gains = _boost(x, target, 40, rng)
        splits += [gains, _boost(x, np.abs(target - fitted), 15, rng)[1]]
    columns, thresholds, gains = np.concatenate(splits).T
    return pd.Series(gains.clip(0)).groupby([columns.astype(int), thresholds]).sum()


def _boost(
    x: Floats,
    y: Floats,
    trees: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """The fitted values, and each split's column, threshold and fall in error."""
    # Slow to import, and only for fitting.
    from sklearn.ensemble import GradientBoostingRegressor

    boosted = GradientBoostingRegressor(
        n_estimators=trees,
        learning_rate=0.15,
        max_depth=4,
        subsample=0.7 if len(x) > 10 else 1.0,
        min_samples_leaf=5,
        max_features=min(x.shape[1], 32),
        random_state=int(rng.integers(2**31)),
    ).fit(x, y)
    found = []
    for tree in (estimator.tree_ for estimator in boosted.estimators_[:, 0]):
        error = tree.impurity * tree.weighted_n_node_samples
        gain = error - error[tree.children_left] - error[tree.children_right]
        found.append(np.c_[tree.feature, tree.threshold, gain][tree.feature >= 0])
    return boosted.predict(x), np.concatenate(found)


def _gain_shares(splits: pd.Series, columns: int) -> Floats:
    gain = np.bincount(splits.index.get_level_values(0).astype(int), splits, columns)
    return gain / max(gain.sum(), TINY)


def _steps(splits: pd.Series, columns: int) -> list[Ramp]:
    best = splits[splits > 0].nlargest(_STEPS)
    heights = 2 * np.sqrt(columns * best**0.5 / (best**0.5).sum())
    return [
        Ramp(column, at - _STEP_WIDTH, at + _STEP_WIDTH, height)
        for (column, at), height in zip(heights.index, heights, strict=True)
    ]
