"""Checking that the arguments of `fit` describe the same rows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kdensity.arrays import NUMPY, Bools
from kdensity.checks import (
    as_named_floats,
    column_names,
    refuse_rows,
    require_same_order,
)
from kdensity.sample_weights import read_weights
from kdensity.support.targets import Recording, Targets


class Rows(NamedTuple):
    """The rows of positive weight.

    Attributes:
        counted: Which of the given rows they are.
        column_target: Whether `y` had an axis for the targets.
        target_names: Those of its columns, if each is a target with a name of its own.
    """

    frame: pd.DataFrame
    targets: Targets
    groups: np.ndarray | None
    counted: Bools
    column_target: bool
    target_names: tuple[str, ...] | None


def read_rows(
    X: Any,
    frame: pd.DataFrame,
    y: Any,
    sample_weight: Any,
    groups: Any,
    recording: Recording,
    fitted_names: tuple[str, ...] | None = None,
) -> Rows:
    """For `X`, which `frame` holds.

    The columns of `y` are matched to any `fitted_names`.
    """
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None."
        )
    for name, values in ("y", y), ("sample_weight", sample_weight), ("groups", groups):
        require_same_order(X, values, name)
    count = len(frame)
    low, high = recording.ends(as_named_floats(y, "y", fitted_names), NUMPY)
    if low.ndim not in (1, 2) or len(low) != count or not low.size:
        raise ValueError(
            f"X has {count} rows, so y needs as many, but has shape {np.shape(y)}."
        )
    column_target = low.ndim == 2
    low = low.reshape(count, -1)
    high = high.reshape(count, -1)
    weights = read_weights(sample_weight, (count,))
    if not (counted := weights > 0).any():
        raise ValueError(
            "Every sample_weight is zero. Give some rows a positive weight."
        )
    names = fitted_names or column_names(y)
    names = names if len(set(names or ())) == low.shape[1] else None
    cure = "Drop those rows."
    if low.shape[1] > 1:
        cure += (
            " To keep their other targets, pass allow_missing=True; for ends, "
            "censored=True."
        )
    for name, column in zip(names or ["y"] * low.shape[1], low.T, strict=True):
        missing = counted & ~np.isfinite(column) & recording.is_exact
        refuse_rows(missing, f"The target {name!r} is missing (NaN) or inf", cure)
    recording.check(low, high, counted[:, None], "y")
    if groups is not None:
        groups = np.asarray(groups).reshape(-1)
        if len(groups) != count:
            raise ValueError(
                f"X has {count} rows, so groups needs as many, but has {len(groups)}."
            )
        refuse_rows(
            counted & pd.isna(groups),
            "groups is missing",
            "Give those rows a group each.",
        )
        groups = groups[counted]
    targets = Targets(
        low[counted],
        high[counted],
        weights[counted],
        (np.nan, np.nan),
        int(counted.sum()),
    )
    if recording.censored:
        targets.refuse_event_flags()
    frame = frame if counted.all() else frame[counted]
    return Rows(frame, targets, groups, counted, column_target, names)
