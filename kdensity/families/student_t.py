"""Student's t components, for heavy tails."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import special

from kdensity.core.arrays import Array, Floats, Namespace
from kdensity.families.base import Family

# Above 1 a mean always exists; above 100 a t is a normal, and float32 loses its constant.
_LEAST_DF, _MOST_DF = 1.01, 100.0
_DF_START = -2.5  # the logit, within that range, of about 8


class StudentT(Family):
    """f(z) ∝ (1 + |z|² / ν)^(-(ν + d) / 2), with ν = `df`.

    Several targets share one ν (the multivariate t), so that marginals and
    conditionals stay in the family.
    """

    name = "student_t"
    parameter_names = ("df",)
    cdf_in_graph = False  # keras.ops has no incomplete beta function

    @property
    def df(self) -> Array:
        """The degrees of freedom."""
        return self.parameters["df"]

    def constrain(self, xp: Namespace) -> Self:
        share = xp.sigmoid(self.df + _DF_START)
        return self.with_parameters(df=_LEAST_DF + (_MOST_DF - _LEAST_DF) * share)

    def log_density(self, r2: Array, dim: int, xp: Namespace) -> Array:
        df, power = self.df, 0.5 * (self.df + dim)
        constant = xp.lgamma(power) - xp.lgamma(0.5 * df) - 0.5 * dim * xp.log(math.pi * df)
        return constant - power * xp.log1p(r2 / df)

    def precision(self, r2: Floats, dim: int) -> tuple[Array, Array]:
        precision = (self.df + dim) / (self.df + r2)
        return precision, -precision / (self.df + r2)

    def cdf(self, z: Array, xp: Namespace) -> Array:
        return special.stdtr(self.df, z)

    def quantile(self, q: Array) -> Floats:
        return special.stdtrit(self.df, q)

    def mean(self, loc: Array, variance: Array, xp: Namespace) -> Array:
        return xp.where(self.df > 1, loc, math.nan)

    def covariance(self, matrix: Floats, mean_product: Floats) -> Floats:
        finite = self.df > 2
        return np.where(finite, matrix * self.df / np.where(finite, self.df - 2, 1), np.inf)

    def has_finite_crps(self) -> Array:
        return self.df > 0.5

    def stretch(self, gamma: Callable[[Array], Array], xp: Namespace) -> Array:
        return xp.sqrt(0.5 * self.df / gamma(0.5 * self.df))

    def given(self, r2: Floats, dim: int) -> tuple[Array, Self]:
        return self.precision(r2, dim)[0] ** -0.5, self.with_parameters(df=self.df + dim)

    def to_tfp(self, tfp: Any, loc: Floats, scale: Floats) -> Any:
        if scale.ndim == loc.ndim:
            return tfp.distributions.StudentT(self.df, loc, scale)
        # TensorFlow's linear operators are reached through a distribution that builds one.
        operator = tfp.distributions.MultivariateNormalTriL(loc, scale).scale
        return tfp.distributions.MultivariateStudentTLinearOperator(self.df, loc, operator)
