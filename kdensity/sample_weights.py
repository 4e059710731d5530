"""Sample weights, and what they say of how many rows there are."""

from typing import Any

import numpy as np

from kdensity.arrays import Floats
from kdensity.checks import as_floats, refuse_rows


def read_weights(sample_weight: Any, shape: tuple[int, ...]) -> Floats:
    """One checked weight for each sample of a batch of this shape."""
    if sample_weight is None:
        return np.ones(shape)
    weights = as_floats(sample_weight, "sample_weight")
    if weights.shape == (*shape, 1):
        weights = weights[..., 0]
    if weights.shape != shape[: weights.ndim]:
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but y needs {shape}: one "
            "weight a row."
        )
    bad = ~(np.isfinite(weights) & (weights >= 0))
    refuse_rows(
        bad,
        "sample_weight is negative, NaN or inf",
        "Use 0 to leave a row out.",
    )
    missing_axes = tuple(range(weights.ndim, len(shape)))
    return np.broadcast_to(np.expand_dims(weights, missing_axes), shape)


def are_counts(weights: Floats) -> bool:
    """Whether each weight is a whole number, and so stands for that many equal rows."""
    return bool((weights == np.round(weights)).all())


def effective_rows(weights: Floats) -> float:
    """Kish's number of equal rows that would tell as much."""
    return float(weights.sum() ** 2 / (weights @ weights))
