"""Telling two tracks that cross from two that keep their order.

Where curves cross, a model's components often turn back, so that one is always the
upper. Both readings give the same density. They differ in the gap between the tracks:
that of crossing curves is a smooth function which changes sign. A head's parameters
are smooth functions of its input, so that gap is close to a linear function of them,
even though only its size is seen. Finding its signs is known as phase retrieval.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from kdensity.core.arrays import Bools, Floats
from kdensity.tracks.linking import touch


@dataclasses.dataclass(frozen=True)
class Settings:
    """The constants of the search.

    Attributes:
        least_side: The share of the rows that each side of a crossing must have.
        most_error: Of the fitted gap, as a share of its root mean square.
        most_cut: The share of the rows on which the fit is under half the gap. A false
            change of sign has to pass through zero where the tracks are apart.
    """

    starts: int = 12
    rounds: int = 25
    least_side: float = 0.08
    most_error: float = 0.15
    most_cut: float = 0.004


_SETTINGS = Settings()


class Crossing(NamedTuple):
    """The signed gap from track `second` to track `first`, along `direction`.

    Attributes:
        coefficients: Of the rows' features.
        reach: A smaller gap shows as one branch.
    """

    first: int
    second: int
    direction: Floats
    coefficients: Floats
    reach: float


def signed_gap(features: Floats, gap: Floats, merged: Bools) -> Floats | None:
    """The coefficients of a gap that changes sign, if one fits.

    Args:
        features: Whitened, for the rows where the tracks are apart or could be one.
        gap: As the tracks stand; 0 where `merged`.
        merged: The rows with one of the two alone.
    """
    apart, size = features[~merged], np.abs(gap[~merged])
    typical = np.sqrt(np.mean(size**2))
    if not touch(size):
        return None
    gram = apart.T @ apart
    solver = np.linalg.solve(gram + 1e-3 * len(apart) * np.eye(len(gram)), apart.T)
    directions = np.linalg.eigh((apart * size[:, None] ** 2).T @ apart)[1][:, ::-1]
    starts = np.c_[apart[:, 1 : _SETTINGS.starts + 1], apart @ directions[:, : _SETTINGS.starts]]
    signs = np.sign(np.c_[gap[~merged], starts, starts - np.median(starts, axis=0)])
    for _ in range(_SETTINGS.rounds):
        coefficients = solver @ (signs * size[:, None])
        signs = np.sign(apart @ coefficients)
    error = np.sqrt(np.mean((np.abs(apart @ coefficients) - size[:, None]) ** 2, axis=0)) / typical
    cut = np.abs(apart @ coefficients) < 0.5 * size[:, None] - 0.1 * typical
    error[cut.mean(axis=0) > _SETTINGS.most_cut] = np.inf
    error[1 - np.abs(signs.mean(axis=0)) < 2 * _SETTINGS.least_side] = np.inf
    for best in np.argsort(error)[: (error < _SETTINGS.most_error).sum()]:
        if all(touch(size[signs[:, best] == side], 5) for side in (-1, 1)):  # both lead to it
            return coefficients[:, best]
    return None
