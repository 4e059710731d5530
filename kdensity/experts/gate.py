"""The experts' weights along the input, in the form that a `MixtureHead` has.

A weight is a constant share times a gate, normalised. An open gate saturates, so a
curve can end sharply and still keep an even weight along the rest of its length.
"""

import dataclasses
from functools import cached_property

import numpy as np

from kdensity.arrays import LEAST_LOG, NUMPY, SMALL, Floats
from kdensity.experts.basis import Features
from kdensity.experts.regression import Regression, regress
from kdensity.heads.parameterization import SHARED, gated

# The greatest prior variance. Groups that never overlap would raise it for ever.
_STEEPEST = 1e4
# The factor on the lines' prior variances, for the _SHARPENING_STEPS. The curves would
# overfit.
_LOOSENING = 300.0
_SHARPENING_STEPS = 40


@dataclasses.dataclass(frozen=True)
class Gate:
    """The gates of k experts at n rows.

    Attributes:
        log_shares: Shape `(k, 1)`.
        opening: Shape `(k, n)`; a gate closes as this falls below 0.
        regression: That of the opening.
    """

    log_shares: Floats
    opening: Floats
    regression: Regression

    @classmethod
    def even(cls, shares: Floats, variances: Floats) -> Gate:
        """The same at every row, for rows that are shared out like this."""
        coefficients = np.zeros((len(shares), variances.shape[1]))
        flat = Regression(coefficients, variances, 0.0, np.zeros(()))
        return cls(
            np.log(shares.mean(axis=1, keepdims=True)),
            SHARED.gate_start + 0 * shares,
            flat,
        )

    @cached_property
    def log_weights(self) -> Floats:
        """Shape `(k, n)`."""
        return gated(self.log_shares.T, -self.opening.T, NUMPY).T.clip(LEAST_LOG)

    def step(self, features: Features, counts: Floats, damping: float = 2.0) -> Gate:
        """A Gauss-Newton step for each gate, damped since they all move at once.

        Args:
            counts: How much of each row is each expert's, shape `(k, n)`.
        """
        if len(counts) == 1:
            return self
        rows = counts.sum(axis=0)
        sizes = counts.sum(axis=1) + SMALL
        expected = np.exp(self.log_weights)
        slope = np.exp(-self.opening.clip(0, 20))
        curvature = damping * rows * (expected * (1 - expected) + SMALL)
        change = (counts - rows * expected) / (curvature * slope)
        unshared = np.minimum(self.regression.variances, _STEEPEST) * [[0], [1]] + 1e-12
        targets = self.opening + change - SHARED.gate_start
        fitted = regress(features, targets, curvature * slope**2, unshared)
        opening = SHARED.gate_start + fitted.coefficients @ features.values
        moved = Gate(self.log_shares, opening, fitted)

        shortfall = np.log(sizes / (np.exp(moved.log_weights) @ rows))[:, None]
        # The shares have a cost too.
        cost = fitted.cost + 0.5 * (np.log1p(sizes).sum() - np.log1p(sizes.sum()))
        return Gate(self.log_shares + shortfall, opening, fitted._replace(cost=cost))

    def sharpened(self, features: Features, counts: Floats) -> Gate:
        """The same gates under a far looser prior, by damped steps.

        Under the prior of most evidence, a branch trails on well past its last row.
        """
        factors = np.where(features.is_curve, 1.0, _LOOSENING)
        prior = self.regression._replace(variances=factors * self.regression.variances)
        gate, damping = self, 2.0
        for _ in range(_SHARPENING_STEPS):
            loosened = dataclasses.replace(gate, regression=prior)
            tried = loosened.step(features, counts, damping)
            gains = tried._log_likelihood(counts) > gate._log_likelihood(counts)
            gate = tried if gains else gate
            damping = max(damping / 2, 2) if gains else damping * 4
            if damping > 1e3:
                break
        return gate

    def _log_likelihood(self, counts: Floats) -> float:
        return float(np.vdot(counts, self.log_weights))
