"""What a family of components has to provide."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

from kdensity.core.arrays import Array, Floats, Namespace


class Family(abc.ABC):
    """An elliptical location-scale law for a latent value u, and the transform from u to y.

    Methods speak of the standardised value z = (u - loc) / scale, or of its
    squared length `r2` for `dim` targets. Those that take `xp` run in the graph
    too; the others are NumPy's alone.

    A family holds any parameters that it has beyond location and scale, so the
    code that calls it need not know of them: it only passes on each change of
    rows or axes, through `map`.

    Attributes:
        parameters: An array for each of `parameter_names`, with one positive
            value for each component.
        lower_bound: Every possible y lies above this.
        jacobian_slope: The derivative of `log_jacobian`, which must be constant.
        cdf_in_graph: Whether `cdf` can run on `keras.ops`.
    """

    name: ClassVar[str]
    parameter_names: ClassVar[tuple[str, ...]] = ()
    lower_bound: ClassVar[float] = -math.inf
    jacobian_slope: ClassVar[float] = 0.0
    cdf_in_graph: ClassVar[bool] = True

    def __init__(self, **parameters: Array) -> None:
        self.parameters = parameters

    # The extra parameters

    def with_parameters(self, **parameters: Array) -> Self:
        """The same family, holding these parameters."""
        return type(self)(**parameters) if parameters else self

    def map(self, function: Callable[[Array], Array]) -> Self:
        """The result of applying `function` to each parameter."""
        return self.with_parameters(**{n: function(v) for n, v in self.parameters.items()})

    def constrain(self, xp: Namespace) -> Self:
        """Turn parameters that are a network's raw outputs into valid ones."""
        return self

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

    def log_jacobian(self, u: Array) -> Array:
        """log(dy / du)."""
        return 0.0

    def peak(self, loc: Floats, variance: Floats) -> Floats:
        """The u at which a component's density of y is greatest."""
        return loc - self.jacobian_slope * variance

    # The law

    @abc.abstractmethod
    def log_density(self, r2: Array, dim: int, xp: Namespace) -> Array:
        """Log density of z."""

    @abc.abstractmethod
    def precision(self, r2: Floats, dim: int) -> tuple[Array, Array]:
        """The p for which the gradient of `log_density` is -p z, and dp / d(r2)."""

    @abc.abstractmethod
    def cdf(self, z: Array, xp: Namespace) -> Array:
        """P(Z ≤ z), with a small relative error far into the lower tail."""

    @abc.abstractmethod
    def quantile(self, q: Array) -> Floats:
        """The inverse of `cdf`."""

    @abc.abstractmethod
    def mean(self, loc: Array, variance: Array, xp: Namespace) -> Array:
        """Mean of y, from a diagonal entry of the latent scale matrix; NaN if there is none."""

    @abc.abstractmethod
    def covariance(self, matrix: Floats, mean_product: Floats) -> Floats:
        """Covariance of two targets, from their entry in the scale matrix and their means."""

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
        """The factor on the other targets' scale, and their family, once `dim` are known."""
        return 1.0, self

    @abc.abstractmethod
    def to_tfp(self, tfp: Any, loc: Floats, scale: Floats) -> Any:
        """The components; `scale` is a Cholesky factor if there are several targets."""
