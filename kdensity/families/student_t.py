"""Student's t components, for heavy tails."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import special

from kdensity.arrays import NUMPY, TINY, Array, Floats, Namespace
from kdensity.families.base import FAR, Family

# Above 1 a mean always exists; above 100 a t is a normal, and float32 loses its
# constant.
_LEAST_DF, _MOST_DF = 1.01, 100.0
_DF_START = -2.5  # the logit, within that range, of about 8
_FRACTION_TERMS = 24  # enough for float32 over that range


class StudentT(Family):
    """f(z) ∝ (1 + |z|² / ν)^(-(ν + d) / 2), with ν = `df`.

    Several targets share one ν (the multivariate t), so that marginals and
    conditionals stay in the family.
    """

    name = "student_t"
    number = 2
    parameter_names = ("df",)
    independent = False

    @property
    def df(self) -> Array:
        """The degrees of freedom."""
        return self.parameters["df"]

    def constrain(self, xp: Namespace) -> Self:
        share = xp.sigmoid(self.df + _DF_START)
        return self.with_parameters(df=_LEAST_DF + (_MOST_DF - _LEAST_DF) * share)

    def log_peak(self, dim: int, xp: Namespace) -> Array:
        gammas = xp.lgamma(0.5 * (self.df + dim)) - xp.lgamma(0.5 * self.df)
        return gammas - 0.5 * dim * xp.log(math.pi * self.df)

    def log_falloff(self, r2: Array, dim: int, xp: Namespace) -> Array:
        return -0.5 * (self.df + dim) * xp.log1p(r2 / self.df)

    def precision(self, r2: Floats, dim: int) -> tuple[Array, Array]:
        precision = (self.df + dim) / (self.df + r2)
        return precision, -precision / (self.df + r2)

    def cdf(self, z: Array, xp: Namespace) -> Array:
        return special.stdtr(self.df, z) if xp is NUMPY else xp.exp(self.log_cdf(z, xp))

    def log_cdf(self, z: Array, xp: Namespace) -> Array:
        if xp is NUMPY:
            return np.log(np.maximum(self.cdf(z, xp), TINY))
        # keras.ops has no incomplete beta function. Its continued fraction converges
        # quickly for the tail beyond |z| or, near the middle, for the mass inside it.
        df = self.df
        r2 = xp.square(z)
        far = r2 > 3.0
        x = df / (df + r2)
        a = xp.where(far, df / 2, 0.5)
        b = xp.where(far, 0.5, df / 2)
        fraction = _beta_fraction(a, b, xp.where(far, x, r2 / (df + r2)))
        # The log of that mass over |z|.
        log_ratio = self.log_density(r2, 1, xp) - xp.log(2 * a * fraction)
        log_tail = log_ratio + xp.log(xp.where(far, xp.abs(z), 1.0))
        rest = xp.where(far, 1 - xp.exp(log_tail), 0.5 + z * xp.exp(log_ratio))
        return xp.where(xp.logical_and(far, z < 0), log_tail, xp.log(rest))

    def standard_moments(self, z: Array, xp: Namespace) -> tuple[Array, Array]:
        df = self.df
        finite = xp.abs(z) < FAR
        # At these two values, the formulas below would be 0 / 0.
        is_pole = xp.logical_or(xp.equal(df, 1), xp.equal(df, 2))
        df = xp.where(is_pole, df - 1e-6, df)
        nudged = self.with_parameters(df=df)
        r2 = xp.square(z)
        part = xp.where(finite, (df + r2) * xp.exp(nudged.log_density(r2, 1, xp)), 0.0)
        first = part / (1 - df)
        second = (df * nudged.cdf(z, xp) - z * part) / (df - 2)
        endless = xp.where(z > 0, math.inf, xp.zeros_like(z) - math.inf)
        return (
            xp.where(xp.logical_or(finite, df > 1), first, math.nan),
            xp.where(xp.logical_or(finite, df > 2), second, endless),
        )

    def quantile(self, q: Array) -> Floats:
        return special.stdtrit(self.df, q)

    def mean(self, loc: Array, variance: Array, xp: Namespace) -> Array:
        return xp.where(self.df > 1, loc, math.nan)

    def covariance(self, matrix: Floats, mean_product: Floats) -> Floats:
        finite = self.df > 2
        spare_df = np.where(finite, self.df - 2, 1)
        return np.where(finite, matrix * self.df / spare_df, np.inf)

    def has_finite_crps(self) -> Array:
        return self.df > 0.5

    def stretch(self, gamma: Callable[[Array], Array], xp: Namespace) -> Array:
        return xp.sqrt(0.5 * self.df / gamma(0.5 * self.df))

    def given(self, r2: Floats, dim: int) -> tuple[Array, Self]:
        precision, _ = self.precision(r2, dim)
        return precision**-0.5, self.with_parameters(df=self.df + dim)

    def to_tfp(self, tfp: Any, loc: Floats, scale: Floats) -> Any:
        if scale.ndim == loc.ndim:
            return tfp.distributions.StudentT(self.df, loc, scale)
        # TensorFlow's linear operators are reached through a distribution that builds
        # one.
        operator = tfp.distributions.MultivariateNormalTriL(loc, scale).scale
        return tfp.distributions.MultivariateStudentTLinearOperator(
            self.df,
            loc,
            operator,
        )


def _beta_fraction(a: Array, b: Array, x: Array) -> Array:
    """The continued fraction F of the regularised incomplete beta function.

    That function is xᵃ(1 - x)ᵇ / (a B(a, b) F).
    """
    fraction = 1.0
    for term in range(_FRACTION_TERMS, 0, -1):
        m = term // 2
        numerator = -(a + m) * (a + b + m) if term % 2 else m * (b - m)
        fraction = 1 + numerator * x / ((a + term - 1) * (a + term) * fraction)
    return fraction
