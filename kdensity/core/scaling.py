"""What a head learns from its targets before training: where to start, and in what unit."""

import dataclasses

import numpy as np
from scipy import special

from kdensity.core.arrays import NUMPY, Floats
from kdensity.core.targets import Targets
from kdensity.families import Family

# On a grid of spacing h, a normal of scale 0.4 h has a density of about 1 / h
# at its peak: the most that a value rounded to that grid can honestly earn.
FLOOR_PER_GAP = 0.4
_FLOOR_PER_UNIT = 1e-6
_TIED_FLOOR_PER_UNIT = 1e-3
_TIED_SHARE = 0.01
_TAIL = 0.005
_COARSEST_RESOLUTION = 0.02  # of the target's spread, that the float type may round by
_UNIT_RANGE = (1e-15, 1e15)  # whose squares still fit in float32


@dataclasses.dataclass(frozen=True)
class Scaling:
    """The map from a network's unit-scale outputs to the target's latent values.

    Attributes:
        start: Each component's starting location, shape `(d, k)`.
        unit: The target's spread, shape `(d, 1)`.
        floor: The least scale that a component can have, shape `(d, 1)`.
    """

    start: Floats
    unit: Floats
    floor: Floats

    @classmethod
    def standard(cls, k: int, dim: int) -> "Scaling":
        """For targets that nothing is known of, taken to be standard normal."""
        quantiles = _evened(special.ndtri(_levels(k)))
        start = np.stack([np.roll(quantiles, i * k // dim) for i in range(dim)])
        return cls(start, np.ones((dim, 1)), np.full((dim, 1), _FLOOR_PER_UNIT))

    @classmethod
    def fit(cls, targets: Targets, k: int, family: Family, dtype: str) -> "Scaling":
        """For these targets, in a network that computes in `dtype`."""
        latent, weights = family.to_latent(targets.values, NUMPY), targets.weights
        for column in targets.values.T:
            require_resolution(column, dtype)
        unit = np.array([_spread(column, weights) or _size(column[0]) for column in latent.T])
        floor = np.array([_floor(*pair) for pair in zip(latent.T, unit, strict=True)])
        start = _starts(latent / unit, weights, k) * unit
        return cls(start.T, unit[:, None], floor[:, None])


def require_resolution(values: Floats, dtype: str, name: str = "y") -> None:
    """Refuse values whose detail `dtype` would round away, or whose size it cannot square."""
    spread, typical = _spread(values, np.ones(len(values))), float(np.median(values))
    step = abs(typical) * float(np.finfo(dtype).eps)
    if spread and step > _COARSEST_RESOLUTION * spread:
        raise ValueError(
            f"{dtype} cannot hold {name}: near {typical:.3g} it moves in steps of up to "
            f"{step:.3g}, and the spread is only {spread:.3g}. Subtract an offset first "
            "(y - y.mean()), or use MixtureDensityRegressor, which does that for you."
        )
    if dtype == "float32" and not _UNIT_RANGE[0] < (spread or _size(typical)) < _UNIT_RANGE[1]:
        raise ValueError(
            f"float32 cannot hold the variance of {name}, whose spread is {spread:.3g}. "
            "Rescale it first (y / y.std()), or use MixtureDensityRegressor."
        )


def _levels(k: int) -> Floats:
    margin = 0.5 * k**-1.5
    return np.linspace(margin, 1 - margin, k)


def _size(value: float) -> float:
    return abs(float(value)) or 1.0


def _spread(values: Floats, weights: Floats) -> float:
    """The standard deviation, with the tails clipped so that outliers do not set it."""
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL], weights=weights, method="inverted_cdf")
    clipped = (values.clip(low, high) if high > low else values) - low
    deviation = clipped - np.average(clipped, weights=weights)
    return float(np.sqrt(np.average(deviation**2, weights=weights)))


def _floor(values: Floats, unit: float) -> float:
    """The least scale: without one, a component on tied values narrows to a spike."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > 1:
        gap = float(np.median(np.diff(distinct)))
    else:
        gap = float(distinct[0].is_integer())
    tied = counts.max() > max(1, _TIED_SHARE * len(values)) or len(distinct) == 1
    least = _TIED_FLOOR_PER_UNIT * max(unit, values.std()) if tied else _FLOOR_PER_UNIT * unit
    return max(FLOOR_PER_GAP * gap, least)


def _starts(values: Floats, weights: Floats, k: int) -> Floats:
    """k points near the data, spread along its direction of greatest variance."""
    centred = values - values.mean(axis=0)
    direction = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    direction *= np.copysign(1, direction[0])
    along = centred @ direction
    order = np.argsort(along, kind="stable")
    cumulative = np.cumsum(weights[order])
    rows = order[np.searchsorted(cumulative, _levels(k) * cumulative[-1])]
    return values[rows] + np.outer(_evened(along[rows]) - along[rows], direction)


def _evened(quantiles: Floats) -> Floats:
    """Halfway to even spacing, so that a rare branch far from the rest has a component near."""
    return (quantiles + np.linspace(quantiles[0], quantiles[-1], len(quantiles))) / 2
