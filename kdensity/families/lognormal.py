"""Lognormal components, for positive targets."""

from typing import Any

import numpy as np

from kdensity.core.arrays import Array, Floats, Namespace
from kdensity.families.normal import Normal


class LogNormal(Normal):
    """log y is normal; `loc` and `scale` are those of log y."""

    name = "lognormal"
    logarithmic = True

    def mean(self, loc: Array, variance: Array, df: Array, xp: Namespace) -> Array:
        return xp.exp(loc + 0.5 * variance)

    def covariance(self, matrix: Floats, mean_product: Floats, df: Array) -> Floats:
        return mean_product * np.expm1(matrix)

    def to_tfp(self, tfp: Any, loc: Floats, scale: Floats, df: Array) -> Any:
        if scale.ndim == loc.ndim:
            return tfp.distributions.LogNormal(loc, scale)
        normal = super().to_tfp(tfp, loc, scale, df)
        return tfp.distributions.TransformedDistribution(normal, tfp.bijectors.Exp())
