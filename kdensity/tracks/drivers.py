"""Permutation importance for tracks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from kdensity.arrays import TINY, Floats
from kdensity.distribution import Mixture
from kdensity.prediction.predict import predict_frame
from kdensity.tables.frames import as_frame

_ROWS = 500


def drivers(
    locate: Callable[[Mixture], tuple[Floats, ...]],
    model: Any,
    X: Any,
) -> pd.DataFrame:
    """`Tracks.drivers`, where `locate` gives the tracks' weights and means."""
    rng = np.random.default_rng(0)
    frame = as_frame(X)
    frame = frame.iloc[rng.permutation(len(frame))[:_ROWS]].reset_index(drop=True)
    weight, mean = locate(predict_frame(model, frame, X))
    lines = {}
    for name in frame.columns:
        shuffled = frame.copy()
        order = rng.permutation(len(frame))
        shuffled[name] = frame[name].iloc[order].set_axis(frame.index)
        new_weight, new_mean = locate(predict_frame(model, shuffled, X))
        kept = np.minimum(weight, new_weight)
        moves = np.linalg.norm(new_mean - mean, axis=-1)
        distance = (kept * moves).sum() / max(kept.sum(), TINY)
        moved = round(1 - kept.sum() / len(frame), 9)
        lines[name] = max(moved, 0.0), distance
    table = pd.DataFrame(
        lines.values(),
        pd.Index(lines, name="feature"),
        ["probability", "location"],
    )
    return table.sort_values(["probability", "location"], ascending=False)
