"""The rows as members see them, and the stream of batches that they train on."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats, Ints, Namespace
from kdensity.estimator.network import Weights
from kdensity.families.components import Components
from kdensity.support.intervals import Exact, Intervals, log_likelihood

STEPS_PER_CALL = 25  # to the back end

_ENDS = Intervals._fields.index("hits")  # the fields before it have one value a target
_MEAN_WEIGHT = 0.1  # of `mean_cost`, beside the log-likelihood
_STEEPEST = 4.0  # the log of y over its mean, from which that cost grows no steeper


@dataclasses.dataclass(frozen=True)
class Examples:
    """Rows in the members' units.

    Attributes:
        y: Exact values of shape `(n, d)`; or `(n, d, 4 + atoms)`, as from `pack`.
        trend: The Gaussian process's prediction from other rows, shape `(n, d)`.
        amounts: For a lognormal, y over its median, shape `(n, d)`: 0 on an atom, and
            NaN where it is missing.
    """

    x: np.ndarray
    trend: Floats
    y: Floats
    weights: Floats
    amounts: Floats

    def take(self, rows: Ints) -> Examples:
        """These rows, in the shape of their indices."""
        return Examples(*(array[rows] for array in vars(self).values()))


def pack(intervals: Intervals) -> Floats:
    """As one array."""
    return np.concatenate([*intervals[:_ENDS], intervals.hits[..., 0]], axis=-1)


def unpack(y: Array, components: Components) -> Exact | Intervals:
    """What the `y` of some `Examples` says of the values of these components."""
    if len(y.shape) == len(components.log_weights.shape):
        return Exact(y)
    ends = [y[..., i : i + 1] for i in range(_ENDS)]
    return Intervals._make([*ends, y[..., _ENDS:, None], None])


def log_scores(components: Components, y: Floats) -> Floats:
    """The log-likelihood of the `y` of some `Examples`."""
    return log_likelihood(unpack(y, components), components, NUMPY)


def mean_cost(
    components: Components,
    amounts: Array,
    weights: Weights,
    xp: Namespace,
) -> Array:
    """The gamma deviance of a lognormal mixture's mean, least at the true mean.

    The likelihood hardly sees a light component far above a row, though it can set the
    mean.

    Args:
        amounts: As in `Examples`.
        weights: With `log_unit`, the unit of the members' log y, and `least_amount`,
            which is added to both sides so that a zero has a log. Each has shape
            `(d, 1)`.
    """
    unit = weights["log_unit"]
    least = weights["least_amount"][:, 0]
    off_atoms = components.log_shares(xp)[..., 0, :]
    log_weights = xp.expand_dims(components.log_weights, -2) + off_atoms
    variances = components.latent_variances(xp)
    log_means = unit * components.loc + 0.5 * xp.square(unit) * variances
    log_mean = xp.logsumexp(log_weights + log_means, axis=-1) - xp.log(least)
    missing = xp.isnan(amounts)
    excess = xp.log1p(xp.where(missing, 0.0, amounts) / least) - xp.softplus(log_mean)
    excess = xp.where(missing, 0.0, excess)
    bend = xp.minimum(excess, _STEEPEST)
    deviance = xp.exp(bend) * (1 + excess - bend) - excess - 1
    return _MEAN_WEIGHT * xp.sum(deviance, axis=-1)


def batches(
    examples: Examples,
    seen: list[Ints],
    size: int,
    rng: np.random.Generator,
) -> Iterator[list[np.ndarray]]:
    """Inputs, targets and weights, `(steps, members, size, ...)`, from `seen`."""
    inputs = np.hstack([examples.x, examples.trend, examples.amounts], dtype=np.float32)
    arrays = inputs, examples.y.astype(np.float32), examples.weights.astype(np.float32)
    for orders in zip(*(_orders(rows, size, rng) for rows in seen), strict=True):
        yield [array.take(np.stack(orders, axis=1), axis=0) for array in arrays]


def _orders(rows: Ints, size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Row numbers of shape `(steps, size)`, reshuffled after each pass."""
    order = rows[:0]
    needed = STEPS_PER_CALL * size
    while True:
        while len(order) < needed:
            order = np.r_[order, rng.permutation(rows)]
        yield order[:needed].reshape(STEPS_PER_CALL, size)
        order = order[needed:]
