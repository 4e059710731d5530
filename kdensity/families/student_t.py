"""Student's t components, for heavy tails."""

import math
from typing import Any

import numpy as np
from scipy import special

from kdensity.core.arrays import Array, Floats, Namespace
from kdensity.families.base import Family


class StudentT(Family):
    """f(z) ∝ (1 + |z|² / ν)^(-(ν + d) / 2), with ν = `df`.

    Several targets share one ν (the multivariate t), so that marginals and
    conditionals stay in the family.
    """

    name = "student_t"
    has_df = True
    cdf_in_graph = False  # keras.ops has no incomplete beta function

    def log_density(self, r2: Array, dim: int, df: Array, xp: Namespace) -> Array:
        power = 0.5 * (df + dim)
        constant = xp.lgamma(power) - xp.lgamma(0.5 * df) - 0.5 * dim * xp.log(math.pi * df)
        return constant - power * xp.log1p(r2 / df)

    def precision(self, r2: Floats, dim: int, df: Array) -> tuple[Array, Array]:
        precision = (df + dim) / (df + r2)
        return precision, -precision / (df + r2)

    def cdf(self, z: Array, df: Array, xp: Namespace) -> Array:
        return special.stdtr(df, z)

    def quantile(self, q: Array, df: Array) -> Floats:
        return special.stdtrit(df, q)

    def mean(self, loc: Array, variance: Array, df: Array, xp: Namespace) -> Array:
        return xp.where(df > 1, loc, math.nan)

    def covariance(self, matrix: Floats, mean_product: Floats, df: Array) -> Floats:
        return np.where(df > 2, matrix * df / np.where(df > 2, df - 2, 1), np.inf)

    def stretch(self, df: Array, gamma: Any, xp: Namespace) -> Array:
        return xp.sqrt(0.5 * df / gamma(0.5 * df))

    def given(self, r2: Floats, dim: int, df: Array) -> tuple[Array, Array]:
        return self.precision(r2, dim, df)[0] ** -0.5, df + dim

    def to_tfp(self, tfp: Any, loc: Floats, scale: Floats, df: Array) -> Any:
        if scale.ndim == loc.ndim:
            return tfp.distributions.StudentT(df, loc, scale)
        # TensorFlow's linear operators are reached through a distribution that builds one.
        operator = tfp.distributions.MultivariateNormalTriL(loc, scale).scale
        return tfp.distributions.MultivariateStudentTLinearOperator(df, loc, operator)
