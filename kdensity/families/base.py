"""What a family of components has to provide."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

from kdensity.arrays import Array, Floats, Namespace

FAR = 1e15  # a z that stands for infinity, and whose square still fits in float32

FAMILIES: dict[str, Family] = {}  # every subclass of `Family`, by name


class Family(abc.ABC):
    """An elliptical location-scale law for a latent u, and the transform to y.

    Methods speak of the standardised value z = (u - loc) / scale, or of its
    squared length `r2` for `dim` targets. Those that take `xp` run in the graph
    too; the others are NumPy's alone.

    A family holds any parameters that it has beyond location and scale, so the
    code that calls it need not know of them: it only passes on each change of
    rows or axes, through `map`.

    Attributes:
        number: Stands for the family in a head's output, so it must never change.
        parameters: An array for each of `parameter_names`, with one positive
            value for each component.
        lower_bound: Every possible y lies above this.
        is_logarithmic: Whether u is log y. Otherwise it is y.
        independent: Whether uncorrelated targets are independent.
    """

    name: ClassVar[str]
    number: ClassVar[int]
    parameter_names: ClassVar[tuple[str, ...]] = ()
    lower_bound: ClassVar[float] = -math.inf
    is_logarithmic: ClassVar[bool] = False
    independent: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if cls.number in (family.number for family in FAMILIES.values()):
            raise TypeError(
                f"Another family has number {cls.number}. Take the next one."
            )
        FAMILIES[cls.name] = cls()

    def __init__(self, **parameters: Array) -> None:
        self.parameters = parameters

    # The extra parameters

    def with_parameters(self, **parameters: Array) -> Self:
        """The same family, holding these parameters."""
        return type(self)(**parameters) if parameters else self

    def map(self, function: Callable[[Array], Array]) -> Self:
        """The result of applying `function` to each parameter."""
        return self.with_parameters(
            **{n: function(v) for n, v in self.parameters.items()}
        )

    def constrain(self, xp: Namespace) -> Self:
        """Turn parameters that are a network's raw outputs into valid ones."""
        return self

    def per_target(self, xp: Namespace) -> Self:
        """With parameters of shape `(..., 1, k)`, to broadcast against `loc`."""
        return self.map(lambda values: xp.expand_dims(values, -2))

    # The transform; by default, y = u

    @property
    def latent_name(self) -> str:
        """The name of the family that u belongs to."""
        return self.name

    def to_latent(self, y: Array, xp: Namespace) -> Array:
        """The value that `loc` and `scale` describe."""
        return y

    def from_latent(self, u: Array, xp: Namespace) -> Array:
        """The inverse of `to_latent`."""
        return u

    def latent_width(self, low: Array, high: Array, xp: Namespace) -> Array:
        """The distance between the latent values of two y, without rounding error."""
        return high - low

    def log_jacobian(self, u: Array) -> Array:
        """log(dy / du)."""
        return 0.0

    def peak(self, loc: Floats, variance: Floats) -> Floats:
        """The u at which a component's density of y is greatest."""
        return loc - self.is_logarithmic * variance

    # The law

    def log_density(self, r2: Array, dim: int, xp: Namespace) -> Array:
        """Log density of z."""
        return self.log_peak(dim, xp) + self.log_falloff(r2, dim, xp)

    @abc.abstractmethod
    def log_peak(self, dim: int, xp: Namespace) -> Array:
        """Log density at z = 0."""

    @abc.abstractmethod
    def log_falloff(self, r2: Array, dim: int, xp: Namespace) -> Array:
        """The rest of `log_density`."""

    @abc.abstractmethod
    def precision(self, r2: Floats, dim: int) -> tuple[Array, Array]:
        """The p for which the gradient of `log_density` is -p z, and dp / d(r2)."""

    @abc.abstractmethod
    def cdf(self, z: Array, xp: Namespace) -> Array:
        """P(Z ≤ z), with a small relative error far into the lower tail."""

    @abc.abstractmethod
    def log_cdf(self, z: Array, xp: Namespace) -> Array:
        """Its log, which stays finite far into that tail, as does its gradient."""

    @abc.abstractmethod
    def standard_moments(self, z: Array, xp: Namespace) -> tuple[Array, Array]:
        """Antiderivatives of z f(z) and of z² f(z), where ±`FAR` is infinite."""

    def partial_moments(
        self,
        z: Array,
        loc: Array,
        scale: Array,
        centre: Array,
        xp: Namespace,
    ) -> tuple[Array, Array]:
        """The same for y - `centre` in place of z."""
        first, second = self.standard_moments(z, xp)
        shift = loc - centre
        cdf = self.cdf(z, xp)
        mean = shift * cdf + scale * first
        return mean, shift * (mean + scale * first) + xp.square(scale) * second

    @abc.abstractmethod
    def quantile(self, q: Array) -> Floats:
        """The inverse of `cdf`."""

    @abc.abstractmethod
    def mean(self, loc: Array, variance: Array, xp: Namespace) -> Array:
        """The mean of y, from a diagonal entry of the scale matrix; NaN if none."""

    @abc.abstractmethod
    def covariance(self, matrix: Floats, mean_product: Floats) -> Floats:
        """The covariance of two targets, from their entry in the scale matrix."""

    def has_finite_crps(self) -> Array:
        """Whether each component's tails are light enough for the CRPS to be finite."""
        return True

    def stretch(self, gamma: Callable[[Array], Array], xp: Namespace) -> Array:
        """The random factor that turns a standard normal draw into a draw of z.

        Args:
            gamma: Draws from the gamma distributions of given shape parameters.
        """
        return 1.0

    def given(self, r2: Floats, dim: int) -> tuple[Array, Self]:
        """The factor on the others' scale, and their family, once `dim` are known."""
        return 1.0, self

    @abc.abstractmethod
    def to_tfp(self, tfp: Any, loc: Floats, scale: Floats) -> Any:
        """The components; `scale` is a Cholesky factor if there are several targets."""
