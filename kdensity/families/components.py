"""A mixture's parameters, and the formulas that training and queries share."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from kdensity.arrays import Array, Floats, Namespace
from kdensity.families.base import Family
from kdensity.families.moments import mixture_moments, weighted_sum
from kdensity.families.normal import NORMAL

NO_ODDS = -1e4  # the log odds of an atom that only fills up an array
SAFE_THRESHOLD = 1e-3  # prunes nothing that a few thousand rows could show to be real

LEAST_MASS = 0.005  # of a branch or a point: a thin tail has less, a 1% branch has more


class ParameterArrays:
    """What the dataclasses that hold a mixture's parameters can all do."""

    family: Family
    scale: Array
    lower: Array
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def arrays(self) -> dict[str, Array]:
        """The arrays that are present, with those of the family, by name."""
        fields = vars(self).items()
        own = {name: value for name, value in fields if hasattr(value, "shape")}
        return own | self.family.parameters

    def replace(self, **fields: Any) -> Self:
        """The same, but for these fields."""
        return dataclasses.replace(self, **fields)

    def map(self, function: Callable[[Array], Array]) -> Self:
        """The result of applying `function` to each array."""
        changed = {name: function(value) for name, value in self.arrays().items()}
        return self.replace(**as_fields(self.family, changed))

    def take(self, rows: Array) -> Self:
        """Some rows of the first batch axis."""
        return self.map(lambda value: value[rows])

    def widen(self, factor: Array) -> Self:
        """The same mixtures with every scale multiplied by `factor`."""
        lower = None if self.lower is None else self.lower * factor
        return self.replace(scale=self.scale * factor, lower=lower)


@dataclasses.dataclass(frozen=True)
class Components(ParameterArrays):
    """The parameters of k components for d targets, in either array namespace.

    Components lie along the last axis, where they vectorise best.

    Attributes:
        family: With any parameters of its own, shape `(..., k)`.
        log_weights: Normalised, shape `(..., k)`; -inf where pruned.
        loc: Shape `(..., d, k)`.
        scale: The diagonal of the Cholesky factor, shape `(..., d, k)`.
        lower: The rest of the factor, column by column, shape
            `(..., d(d-1)/2, k)`; None for diagonal covariance.
        atoms: The log odds that a target is each of its `a` atoms, and not the
            component's own value, shape `(..., d·a, k)`; None without atoms.
    """

    family: Family
    log_weights: Array
    loc: Array
    scale: Array
    lower: Array = None
    atoms: Array = None

    @property
    def dim(self) -> int:
        """The number of targets."""
        return int(self.loc.shape[-2])

    def widen_targets(self, factors: Array, xp: Namespace) -> Components:
        """Like `widen`, with a factor for each target: shape `(..., d, k or 1)`."""
        lower = self.lower
        if lower is not None:
            rows, _ = lower_indices(self.dim)
            lower = lower * xp.take(factors, rows, axis=-2)
        return self.replace(scale=self.scale * factors, lower=lower)

    def log_terms(self, y: Array, xp: Namespace) -> Array:
        """log p_i + log f_i(y), shape `(..., k)`, for `y` of shape `(..., d)`."""
        latent = self.family.to_latent(xp.expand_dims(y, -1), xp)
        r2 = xp.sum(xp.square(self.whiten(latent - self.loc, xp)), axis=-2)
        log_volume = xp.log(self.scale) + self.family.log_jacobian(latent)
        log_density = self.family.log_density(r2, self.dim, xp)
        return self.log_weights - xp.sum(log_volume, axis=-2) + log_density

    def log_prob(self, y: Array, xp: Namespace) -> Array:
        """log Σ p_i f_i(y), shape `(...)`, for `y` of shape `(..., d)`."""
        return xp.logsumexp(self.log_terms(y, xp), axis=-1)

    def log_shares(self, xp: Namespace) -> Array:
        """The log share of the own value and of each atom: `(..., d, 1 + a, k)`."""
        own = xp.expand_dims(xp.zeros_like(self.loc), -2)
        if self.atoms is None:
            return own
        size, k = self.atoms.shape[-2:]
        batch = xp.shape(self.atoms)[:-2]
        odds = xp.reshape(self.atoms, (*batch, self.dim, size // self.dim, k))
        odds = xp.concatenate([own, odds], axis=-2)
        return odds - xp.expand_dims(xp.logsumexp(odds, axis=-2), -2)

    def whiten(self, residual: Array, xp: Namespace) -> Array:
        """Solve L z = `residual` for the Cholesky factor L, by forward substitution."""
        if self.lower is None:
            return residual / self.scale
        scales = xp.split(self.scale, self.dim, axis=-2)
        solved = []
        for scale, column in zip(scales, self._columns(xp), strict=False):
            first, rest = xp.split(residual, [1], axis=-2)
            solved.append(first / scale)
            residual = rest - column * solved[-1]
        return xp.concatenate([*solved, residual / scales[-1]], axis=-2)

    def colour(self, z: Array, xp: Namespace) -> Array:
        """L z, the inverse of `whiten`."""
        result = self.scale * z
        for j, column in enumerate(self._columns(xp)):
            done, rest = xp.split(result, [j + 1], axis=-2)
            rest = rest + column * z[..., j : j + 1, :]
            result = xp.concatenate([done, rest], axis=-2)
        return result

    def place(self, z: Array, xp: Namespace) -> Array:
        """The y, shape `(..., d)`, that has this z under a lone component."""
        return self.family.from_latent(self.loc + self.colour(z, xp), xp)[..., 0]

    def _columns(self, xp: Namespace) -> list[Array]:
        if self.lower is None:
            return []
        cuts = np.cumsum(range(self.dim - 1, 1, -1)).tolist()
        return xp.split(self.lower, cuts, axis=-2) if cuts else [self.lower]

    def latent_variances(self, xp: Namespace) -> Array:
        """The diagonal of L Lᵀ, shape `(..., d, k)`."""
        lower = None if self.lower is None else xp.square(self.lower)
        squared = self.replace(scale=xp.square(self.scale), lower=lower)
        return squared.colour(xp.ones_like(self.loc), xp)

    def factors(self) -> Floats:
        """In NumPy, each component's L, shape `(..., k, d, d)`."""
        lower = None if self.lower is None else self.lower.mT
        return cholesky_factors(self.scale.mT, lower)

    def means(self, xp: Namespace) -> Array:
        """The mean of y under each component, shape `(..., d, k)`."""
        return self.family.per_target(xp).mean(self.loc, self.latent_variances(xp), xp)

    def typical_scale(self, xp: Namespace) -> Array:
        """The geometric mean of the scales in the units of y, shape `(..., d)`."""
        log_scales = xp.log(self.scale) + self.family.log_jacobian(self.loc)
        return xp.exp(self.average(log_scales, xp))

    def mean(self, xp: Namespace) -> Array:
        """The mean of y, shape `(..., d)`."""
        return self.average(self.means(xp), xp)

    def weights(self, xp: Namespace) -> Array:
        """Shape `(..., 1, k)`, to broadcast against `loc`."""
        return xp.expand_dims(xp.exp(self.log_weights), -2)

    def average(self, values: Array, xp: Namespace) -> Array:
        """The weighted mean of `values` of shape `(..., d, k)`."""
        return weighted_sum(self.weights(xp), values, xp)

    def deviation(self, xp: Namespace) -> Array:
        """The standard deviation of each latent target, shape `(..., d, 1)`.

        Every component counts as a normal.
        """
        # In this unit, no square overflows.
        unit = xp.expand_dims(self.average(self.scale, xp), -1)
        loc = self.loc / unit
        variances = xp.square(self.scale / unit)
        _, variance = mixture_moments(self.weights(xp), loc, variances, xp)
        return unit * xp.sqrt(xp.expand_dims(variance, -1))

    def cdf(self, y: Array, xp: Namespace) -> Array:
        """P(Y ≤ y) for one target, shape `(...)`, for `y` of shape `(..., 1)`."""
        offsets = self.family.to_latent(y, xp) - self.loc[..., 0, :]
        z = offsets / self.scale[..., 0, :]
        return xp.sum(xp.exp(self.log_weights) * self.family.cdf(z, xp), axis=-1)

    def normal_crps(self, y: Array, xp: Namespace) -> Array:
        """E|Y - y| - E|Y - Y'| / 2 for normal components of one target."""
        weights = self.weights(xp)

        def flip(values: Array) -> Array:
            return xp.swapaxes(values, -1, -2)

        error = _mean_distance(self.loc - xp.expand_dims(y, -1), self.scale, xp)
        pair_scale = xp.sqrt(xp.square(self.scale) + xp.square(flip(self.scale)))
        pairs = _mean_distance(self.loc - flip(self.loc), pair_scale, xp)
        spread = xp.sum(flip(weights) * pairs, axis=-2, keepdims=True)
        return xp.sum(weights * (error - 0.5 * spread), axis=(-2, -1))


def concatenate(parts: list[Components], axis: int) -> Components:
    """Join NumPy mixtures: their rows along axis 0, or their components along -1."""
    arrays = [part.arrays() for part in parts]
    joined = {
        name: np.concatenate([each[name] for each in arrays], axis)
        for name in arrays[0]
    }
    return Components(**as_fields(parts[0].family, joined))


def as_fields(family: Family, arrays: dict[str, Array]) -> dict[str, Any]:
    """The inverse of `arrays`: the family takes back its own parameters."""
    fields = dict(arrays)
    own = {name: fields.pop(name) for name in family.parameter_names}
    return fields | {"family": family.with_parameters(**own)}


def _mean_distance(loc: Array, scale: Array, xp: Namespace) -> Array:
    """E|X| for a normal X."""
    z = loc / scale
    density = xp.exp(NORMAL.log_density(xp.square(z), 1, xp))
    return loc * (2 * NORMAL.cdf(z, xp) - 1) + 2 * scale * density


def lower_indices(dim: int) -> tuple[Array, Array]:
    """The row and the column, in the Cholesky factor, of each entry of `lower`."""
    columns, rows = np.triu_indices(dim, 1)
    return rows, columns


def is_heaviest(log_weights: Array, xp: Namespace) -> Array:
    """A mask of one component in each row: the first of the heaviest."""
    # Not `argmax`, whose TensorFlow graph neither ONNX nor LiteRT can take.
    k = log_weights.shape[-1]
    top = xp.max(log_weights, axis=-1, keepdims=True)
    places = xp.where(log_weights >= top, xp.arange(k), k)
    first = xp.min(places, axis=-1, keepdims=True)
    return xp.equal(xp.arange(k), first)


def prune_log_weights(log_weights: Array, threshold: Array, xp: Namespace) -> Array:
    """Drop components of weight at most `threshold`, and renormalise.

    The heaviest component always stays (the first, of equals), so no row ends empty.

    Args:
        log_weights: Normalised log weights, shape `(..., k)`.
        threshold: A number, or a scalar tensor.
    """
    if isinstance(threshold, int | float):
        if threshold == 0:
            return log_weights
        log_threshold = math.log(threshold)
    else:
        log_threshold = xp.log(threshold)
    # Written so that a NaN stays, where prediction can report it.
    light = log_weights <= log_threshold
    drop = xp.logical_and(light, xp.logical_not(is_heaviest(log_weights, xp)))
    return xp.log_softmax(xp.where(drop, -math.inf, log_weights), axis=-1)


def temper_log_weights(log_weights: Array, temperature: float, xp: Namespace) -> Array:
    """Raise the weights to the power 1 / `temperature`; 0 leaves only the heaviest."""
    if temperature == 0:
        return prune_log_weights(log_weights, 1.0, xp)
    return xp.log_softmax(log_weights / temperature, axis=-1)


def cholesky_factors(scale: Floats, lower: Array) -> Floats:
    """Shape `(..., d, d)`, from diagonals `(..., d)` and any entries below them."""
    dim = scale.shape[-1]
    factors = scale[..., None] * np.eye(dim)
    if lower is not None:
        factors[(..., *lower_indices(dim))] = lower
    return factors
