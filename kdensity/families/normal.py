"""Normal components."""

import math
from typing import Any

from scipy import special

from kdensity.core.arrays import Array, Floats, Namespace
from kdensity.families.base import Family


class Normal(Family):
    """f(z) = exp(-|z|² / 2) / (2π)^(d/2)."""

    name = "normal"

    def log_density(self, r2: Array, dim: int, xp: Namespace) -> Array:
        return -0.5 * r2 - 0.5 * dim * math.log(2 * math.pi)

    def precision(self, r2: Floats, dim: int) -> tuple[Array, Array]:
        return 1.0, 0.0

    def cdf(self, z: Array, xp: Namespace) -> Array:
        return 0.5 * xp.erfc(z * -math.sqrt(0.5))

    def quantile(self, q: Array) -> Floats:
        return special.ndtri(q)

    def mean(self, loc: Array, variance: Array, xp: Namespace) -> Array:
        return loc

    def covariance(self, matrix: Floats, mean_product: Floats) -> Floats:
        return matrix

    def to_tfp(self, tfp: Any, loc: Floats, scale: Floats) -> Any:
        if scale.ndim == loc.ndim:
            return tfp.distributions.Normal(loc, scale)
        return tfp.distributions.MultivariateNormalTriL(loc, scale)
