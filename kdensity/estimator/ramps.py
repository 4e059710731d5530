"""Piecewise-linear encodings of the features, which let a small network bend sharply.

A ramp is clip((x_j - low) / (high - low), 0, 1). Ramps between quantiles are
the encoding of Gorishniy et al., "On Embeddings for Numerical Features in
Tabular Deep Learning" (2022). There are two designs, and members of both are
trained: a fine one for precise data, and a selective one for noisy data, in
which a few boosted trees say which features matter and where they step.
"""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingRegressor

from kdensity.core.arrays import Floats
from kdensity.estimator.table import REACH

# Ramps for a feature in each design, and the trees' best splits to keep as steps.
_FINE_BINS, _COARSE_BINS, _STEPS = 32, 12, 32
_MOST_RAMPS = 256  # beyond one for each feature
_SAMPLE_ROWS = 4000  # enough to place that many quantiles, and it bounds the time for the trees
_STEP_WIDTH = 1e-3  # of a feature's spread: sharp, but finite in float32
_SIZE_STEP = 32  # sizes are rounded up to a multiple of this


class Ramp(NamedTuple):
    """One input of a member's first layer."""

    column: int
    low: float
    high: float
    height: float


def design_ramps(x: np.ndarray, y: Floats, rng: np.random.Generator) -> list[list[Ramp]]:
    """The fine design and the selective one."""
    rows = rng.permutation(len(x))[:_SAMPLE_ROWS]
    x, y = x[rows].astype(np.float64), y[rows]
    splits = _tree_splits(x, y, rng)
    gain = np.bincount(splits.index.get_level_values(0), splits, x.shape[1])
    share = gain / max(gain.sum(), 1e-300) + 1e-4
    relevance = np.sqrt(share / share.mean())
    fine = _lines(np.ones(len(share))) + _bins(
        x, _FINE_BINS, _MOST_RAMPS, share, np.ones(len(share))
    )
    coarse = _bins(x, _COARSE_BINS, _MOST_RAMPS - _STEPS, share, 0.4 * relevance)
    return [fine, _lines(relevance) + coarse + _steps(splits, x.shape[1])]


def shared_size(size: int) -> int:
    """A number of features or ramps, rounded up so that many tables share a compiled network."""
    return -(-size // _SIZE_STEP) * _SIZE_STEP


def pad_features(x: np.ndarray, width: int) -> np.ndarray:
    """`x` with columns of zeros, which no ramp reads, up to `width`."""
    return np.pad(x, [(0, 0), (0, width - x.shape[1])])


def ramp_weights(designs: list[list[Ramp]], x: np.ndarray) -> list[np.ndarray]:
    """The weights of a `Ramps` layer, for one design a member, centred on `x`."""
    width = shared_size(max(map(len, designs)))
    kernel = np.zeros((len(designs), x.shape[1], width))
    bias, centre, height = np.zeros((3, len(designs), 1, width))
    sample = x[:: -(-len(x) // _SAMPLE_ROWS)]
    for member, design in enumerate(designs):
        for i, ramp in enumerate(design):
            slope = 1 / (ramp.high - ramp.low)
            kernel[member, ramp.column, i], bias[member, 0, i] = slope, -ramp.low * slope
            centre[member, 0, i] = ((sample[:, ramp.column] - ramp.low) * slope).clip(0, 1).mean()
            height[member, 0, i] = ramp.height
    return [array.astype(np.float32) for array in (kernel, bias, centre, height)]


def _lines(heights: Floats) -> list[Ramp]:
    """The features themselves, as ramps across their whole range."""
    return [Ramp(j, -REACH, REACH, 2 * REACH * height) for j, height in enumerate(heights)]


def _bins(x: Floats, most: int, budget: int, share: Floats, heights: Floats) -> list[Ramp]:
    """Ramps between quantiles, with fewer for the less relevant features if they are many."""
    room = np.array([len(np.unique(column)) - 1 for column in x.T]).clip(0, most)
    room[room == 1] = 0  # a two-valued feature is linear already
    columns = np.repeat(np.arange(len(room)), room)
    claim = share[columns] ** 0.25 / np.concatenate([np.arange(1, count + 1) for count in room])
    counts = np.bincount(columns[np.argsort(-claim, kind="stable")[:budget]], minlength=len(room))
    return [
        Ramp(int(j), low, high, heights[j])
        for j in np.flatnonzero(counts > 1)
        for low, high in itertools.pairwise(
            np.unique(np.quantile(x[:, j], np.linspace(0, 1, counts[j] + 1)))
        )
        if high - low > 1e-6
    ]


def _tree_splits(x: Floats, y: Floats, rng: np.random.Generator) -> pd.Series:
    """The fall in squared error from each (column, threshold) that boosted trees split at."""
    found = []
    for target in y.T[:4]:
        boosted = GradientBoostingRegressor(
            n_estimators=60,
            max_depth=4,
            subsample=0.7 if len(x) > 10 else 1.0,
            min_samples_leaf=5,
            max_features=min(x.shape[1], 32),
            random_state=int(rng.integers(2**31)),
        ).fit(x, target.clip(*np.quantile(target, [0.005, 0.995])))
        for tree in (estimator.tree_ for estimator in boosted.estimators_[:, 0]):
            error = tree.impurity * tree.weighted_n_node_samples
            gain = error - error[tree.children_left] - error[tree.children_right]
            found.append(np.c_[tree.feature, tree.threshold, gain][tree.feature >= 0])
    columns, thresholds, gains = np.concatenate(found).T
    return pd.Series(gains.clip(0)).groupby([columns.astype(int), thresholds]).sum()


def _steps(splits: pd.Series, columns: int) -> list[Ramp]:
    best = splits[splits > 0].nlargest(_STEPS)
    heights = 2 * np.sqrt(columns * best**0.5 / (best**0.5).sum())
    return [
        Ramp(column, at - _STEP_WIDTH, at + _STEP_WIDTH, height)
        for (column, at), height in zip(heights.index, heights, strict=True)
    ]
