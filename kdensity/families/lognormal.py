"""Lognormal components, for positive targets."""

from typing import Any

import numpy as np

from kdensity.arrays import Array, Floats, Namespace
from kdensity.families.base import FAMILIES
from kdensity.families.normal import Normal


class LogNormal(Normal):
    """log y is normal; `loc` and `scale` are those of log y."""

    name = "lognormal"
    number = 1
    latent_name = Normal.name
    lower_bound = 0.0
    is_logarithmic = True

    def to_latent(self, y: Array, xp: Namespace) -> Array:
        return xp.log(y)

    @np.errstate(over="ignore")  # under a cap, a component may reach beyond every float
    def from_latent(self, u: Array, xp: Namespace) -> Array:
        return xp.exp(u)

    def latent_width(self, low: Array, high: Array, xp: Namespace) -> Array:
        return xp.log1p((high - low) / low)

    def log_jacobian(self, u: Array) -> Array:
        return u

    def mean(self, loc: Array, variance: Array, xp: Namespace) -> Array:
        return xp.exp(loc + 0.5 * variance)

    def partial_moments(
        self,
        z: Array,
        loc: Array,
        scale: Array,
        centre: Array,
        xp: Namespace,
    ) -> tuple[Array, Array]:
        def below(power: int) -> Array:
            """E[y to this power; Z ≤ z]."""
            log_moment = power * loc + 0.5 * xp.square(power * scale)
            return xp.exp(log_moment + self.log_cdf(z - power * scale, xp))

        cdf = below(0)
        first = below(1)
        second = below(2)
        return first - centre * cdf, second - centre * (2 * first - centre * cdf)

    def covariance(self, matrix: Floats, mean_product: Floats) -> Floats:
        return mean_product * np.expm1(matrix)

    def to_tfp(self, tfp: Any, loc: Floats, scale: Floats) -> Any:
        if scale.ndim == loc.ndim:
            return tfp.distributions.LogNormal(loc, scale)
        normal = super().to_tfp(tfp, loc, scale)
        return tfp.distributions.TransformedDistribution(normal, tfp.bijectors.Exp())


LOGNORMAL = FAMILIES[LogNormal.name]
