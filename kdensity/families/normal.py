"""Normal components."""

import math
from typing import Any

from scipy import special

from kdensity.arrays import NUMPY, Array, Floats, Namespace
from kdensity.families.base import FAMILIES, Family

_SERIES_FROM = -9.0  # float32 still holds the cdf here, and the series is good to 3e-6


class Normal(Family):
    """f(z) = exp(-|z|² / 2) / (2π)^(d/2)."""

    name = "normal"
    number = 0

    def log_peak(self, dim: int, xp: Namespace) -> Array:
        return -0.5 * dim * math.log(2 * math.pi)

    def log_falloff(self, r2: Array, dim: int, xp: Namespace) -> Array:
        return -0.5 * r2

    def precision(self, r2: Floats, dim: int) -> tuple[Array, Array]:
        return 1.0, 0.0

    def cdf(self, z: Array, xp: Namespace) -> Array:
        return 0.5 * xp.erfc(z * -math.sqrt(0.5))

    def log_cdf(self, z: Array, xp: Namespace) -> Array:
        if xp is NUMPY:
            return special.log_ndtr(z)
        far = z < _SERIES_FROM
        r2 = xp.square(xp.where(far, z, _SERIES_FROM))
        series = (-1 + (3 - 15 / r2) / r2) / r2
        mills = xp.log1p(series) - 0.5 * xp.log(r2)
        near = xp.log(self.cdf(xp.where(far, 0.0, z), xp))
        return xp.where(far, self.log_density(r2, 1, xp) + mills, near)

    def standard_moments(self, z: Array, xp: Namespace) -> tuple[Array, Array]:
        density = xp.exp(self.log_density(xp.square(z), 1, xp))
        return -density, self.cdf(z, xp) - z * density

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


NORMAL = FAMILIES[Normal.name]
