"""Expectation-maximisation for a mixture of experts (Jacobs et al., 1991).

An expert's location, its log scale and its gate are each a `Regression`. The noise is
Student's t, so that an outlier needs no expert of its own.
"""

import dataclasses
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kdensity.arrays import NUMPY, Floats, floored_exp
from kdensity.experts.basis import Features
from kdensity.experts.gate import Gate
from kdensity.experts.regression import Regression, regress
from kdensity.families import get_family

_DF = 8.0  # the degrees of freedom of the noise
_SLOW_CURVES = 4  # scales and gates overfit first, so they get only this many curves
# A gap between experts gets this many. With more, any signs would fit it.
_GAP_FEATURES = 12
_HELD_STEPS = 3  # at a start, the rows stay as they were shared out for this many steps
_CONVERGED = 0.02  # a step that moves the log evidence less is the last
# A prior variance that lets a feature matter a little, as a share of the noise.
_SLIGHT = 0.004
_AMPLE = 0.3  # one that lets a log scale or a gate matter
_LOG_SCALES = (-14.0, 10.0)  # the least and the greatest, in the spread of y
_NOISE = get_family("student_t").with_parameters(df=_DF)
_LOG_PEAK = _NOISE.log_peak(1, NUMPY)


class Fit(NamedTuple):
    """Experts at the rows that they were fitted on. Rows lie along the last axis.

    Attributes:
        shares: The probability that each row came from each expert, shape `(k, n)`.
        loc: Shape `(d, k, n)`, as is `log_scale`.
        regressions: Those of these two.
        evidence: The log likelihood less the regressions' costs, by Laplace's
            approximation.
    """

    shares: Floats
    loc: Floats
    log_scale: Floats
    gate: Gate
    regressions: tuple[Regression, ...] = ()
    evidence: float = -np.inf

    @property
    def variances(self) -> list[Floats]:
        """The priors of the locations, the log scales and the gate."""
        return [each.variances for each in (*self.regressions, self.gate.regression)]


@dataclasses.dataclass(frozen=True)
class Rows:
    """What experts are fitted on.

    Attributes:
        y: Of unit spread, shape `(d, 1, n)`.
        blur: How far rounding may have moved each y. It is added to every error, so
            that an expert gains nothing by narrowing on tied values.
        weights: Shape `(n,)`; a row of weight 1 counts as one observation.
    """

    features: Features
    y: Floats
    blur: Floats
    weights: Floats

    @cached_property
    def slow_features(self) -> Features:
        """Those of the scales and the gate."""
        return self.features.with_curves(_SLOW_CURVES)

    @cached_property
    def gap_features(self) -> Features:
        """Those in which the gap between two experts is smooth."""
        return self.features.with_curves(_GAP_FEATURES - 1 - self.features.lines)

    def fit(self, shares: Floats, steps: int, parent: Fit | None = None) -> Fit:
        """Fit experts to these shares of the rows, from the noise of any `parent`."""
        shares = shares[shares @ self.weights > 1e-3 * self.weights.mean()]
        noise = np.zeros_like(self.y)
        if parent:
            noise = (parent.shares * parent.log_scale).sum(1, keepdims=True)
        variances = self._first_variances(noise, parent)
        fit = Fit(shares, self.y, noise + 0 * shares, Gate.even(shares, variances[2]))
        for _ in range(_HELD_STEPS):
            fit = self._step(fit._replace(shares=shares), variances)
            variances = fit.variances
        return self.run(fit, steps)

    def run(self, fit: Fit, steps: int) -> Fit:
        """Go on for at most this many steps."""
        for _ in range(steps):
            before = fit.evidence
            fit = self._step(fit, fit.variances)
            if abs(fit.evidence - before) < _CONVERGED:
                break
        return fit

    def squared_errors(self, fit: Fit) -> Floats:
        """In each expert's own scale, shape `(d, k, n)`."""
        squares = (self.y - fit.loc) ** 2 + self.blur**2
        return squares * np.exp(-2 * fit.log_scale)

    def log_terms(self, fit: Fit) -> Floats:
        """log p_i + log f_i(y), shape `(k, n)`."""
        log_density = _LOG_PEAK + _NOISE.log_falloff(self.squared_errors(fit), 1, NUMPY)
        return fit.gate.log_weights + (log_density - fit.log_scale).sum(axis=0)

    def _first_variances(self, log_noise: Floats, parent: Fit | None) -> list[Floats]:
        """The priors to start from.

        New experts may need what the parent's evidence switched off, so that is
        revived.

        They may at first differ by as much as its noise, but they hardly bend.
        """
        noise = np.exp(2 * np.median(log_noise, axis=-1, keepdims=True))
        is_held_back = self.features.is_curve & bool(parent)
        of_loc = noise * np.where(is_held_back, _SLIGHT, [[1], [1]])
        of_gate = np.full((2, len(self.slow_features.values)), _AMPLE)
        of_scale = np.tile(of_gate, (len(self.y), 1, 1))
        if parent is None:
            return [of_loc, of_scale, of_gate]
        of_scale[..., 1:] = _SLIGHT
        return list(
            map(np.maximum, [of_loc, of_scale, of_gate], parent.variances, strict=True)
        )

    def _step(self, fit: Fit, variances: list[Floats]) -> Fit:
        counts = fit.shares * self.weights
        precision = np.exp(-2 * fit.log_scale)
        # An outlier counts for less.
        precision *= (_DF + 1) / (_DF + (self.y - fit.loc) ** 2 * precision)
        of_loc = regress(self.features, self.y, counts * precision, variances[0])
        loc = of_loc.coefficients @ self.features.values

        # Errors on the fitted rows are too small, by the share of the rows that the fit
        # used up.
        sizes = counts.sum(-1, keepdims=True)
        used = of_loc.freedom[:, None, None] / len(counts)
        inflation = 1 + used / np.maximum(sizes - used, 1)
        squares = (self.y - loc) ** 2 * inflation + self.blur**2
        of_scale = self._fit_scales(
            fit.log_scale,
            squares * precision,
            counts,
            variances[1],
        )
        log_scale = of_scale.coefficients @ self.slow_features.values
        log_scale = log_scale.clip(*_LOG_SCALES)

        gate = fit.gate.step(self.slow_features, counts)
        terms = self.log_terms(Fit(fit.shares, loc, log_scale, gate))
        total = NUMPY.logsumexp(terms, axis=0)
        evidence = (
            total @ self.weights - of_loc.cost - of_scale.cost - gate.regression.cost
        )
        shares = floored_exp(terms - total)
        return Fit(shares, loc, log_scale, gate, (of_loc, of_scale), evidence)

    def _fit_scales(
        self,
        log_scale: Floats,
        misfit: Floats,
        counts: Floats,
        variances: Floats,
    ) -> Regression:
        """Rescale each expert as a whole, and then take a step of Fisher scoring."""
        sums, sizes = (
            (each.sum(axis=-1, keepdims=True) + 0.1)
            for each in (counts * misfit, counts)
        )
        mean = sums / sizes
        targets = log_scale + 0.5 * (np.log(mean) + np.minimum(misfit / mean, 10) - 1)
        return regress(self.slow_features, targets, 2 * counts + 0 * mean, variances)
