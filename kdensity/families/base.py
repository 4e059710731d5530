"""What a family of components has to provide."""

import abc
from typing import Any

from kdensity.core.arrays import Array, Floats, Namespace


class Family(abc.ABC):
    """An elliptical location-scale law for a latent value u, which is y or log y.

    Methods speak of the standardised value z = (u - loc) / scale, or of its
    squared length `r2` for `dim` targets. `df` is None unless `has_df`.
    Methods that take `xp` run in the graph too; the others are NumPy's alone.
    """

    name: str
    has_df = False
    logarithmic = False
    cdf_in_graph = True

    def to_latent(self, y: Array, xp: Namespace) -> Array:
        """The value that `loc` and `scale` describe."""
        return xp.log(y) if self.logarithmic else y

    def from_latent(self, u: Array, xp: Namespace) -> Array:
        """The inverse of `to_latent`."""
        return xp.exp(u) if self.logarithmic else u

    @abc.abstractmethod
    def log_density(self, r2: Array, dim: int, df: Array, xp: Namespace) -> Array:
        """Log density of z."""

    @abc.abstractmethod
    def precision(self, r2: Floats, dim: int, df: Array) -> tuple[Array, Array]:
        """The p for which the gradient of `log_density` is -p z, and dp / d(r2)."""

    @abc.abstractmethod
    def cdf(self, z: Array, df: Array, xp: Namespace) -> Array:
        """P(Z ≤ z), with a small relative error far into the lower tail."""

    @abc.abstractmethod
    def quantile(self, q: Array, df: Array) -> Floats:
        """The inverse of `cdf`."""

    @abc.abstractmethod
    def mean(self, loc: Array, variance: Array, df: Array, xp: Namespace) -> Array:
        """Mean of y, from a diagonal entry of the latent scale matrix; NaN if there is none."""

    @abc.abstractmethod
    def covariance(self, matrix: Floats, mean_product: Floats, df: Array) -> Floats:
        """Covariance of two targets, from their entry in the scale matrix and their means."""

    def stretch(self, df: Array, gamma: Any, xp: Namespace) -> Array:
        """The random factor that turns a standard normal draw into a draw of z.

        Args:
            gamma: Draws from the gamma distributions of given shape parameters.
        """
        return 1.0

    def given(self, r2: Floats, dim: int, df: Array) -> tuple[Array, Array]:
        """The factor on the other targets' scale, and the new `df`, once `dim` are known."""
        return 1.0, df

    @abc.abstractmethod
    def to_tfp(self, tfp: Any, loc: Floats, scale: Floats, df: Array) -> Any:
        """The components; `scale` is a Cholesky factor if there are several targets."""
