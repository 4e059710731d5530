"""Fitted experts, in the units of the target."""

import dataclasses

import numpy as np
from threadpoolctl import threadpool_limits

from kdensity.arrays import LEAST_LOG, NUMPY, Floats, floored_exp
from kdensity.experts.basis import Basis, Features, affine, principal_axes
from kdensity.experts.em import Fit, Rows
from kdensity.experts.grouping import group
from kdensity.experts.regression import Regression
from kdensity.experts.sample import Sample
from kdensity.experts.search import search
from kdensity.families import NORMAL
from kdensity.families.components import Components
from kdensity.heads.parameterization import SHARED, gated
from kdensity.heads.scaling import Scaling

MOST_EXPERTS = 12
# The search takes at most this many rows, and this many principal components of the
# targets.
SEARCH_ROWS, SEARCH_TARGETS = 1200, 4
_SETTLING_STEPS = 20
_OUTLIER = 5.0  # scales: a row counts as no further out when the normal's width is set


@dataclasses.dataclass(frozen=True)
class Experts:
    """A few normal components, each of them linear in a network's m values.

    Attributes:
        loc: Shape `(1 + m, d, k)`, with the offset first, as is `log_scale`.
        opening: Of each gate, shape `(1 + m, k)`.
        log_shares: Shape `(k,)`. With the last, as for `Gate`.
        log_scale_range: The least and the greatest at an expert's own rows, shape
            `(2, d, k)`.
        tracks: That of each expert, numbered from 0.
    """

    loc: Floats
    log_scale: Floats
    opening: Floats
    log_shares: Floats
    log_scale_range: Floats
    tracks: tuple[int, ...]

    @classmethod
    def search(
        cls,
        sample: Sample,
        tracks: int | None = None,
        most: int = MOST_EXPERTS,
    ) -> Experts:
        """As many as the evidence asks for, up to `most`, in any given `tracks`."""
        some = sample.take(slice(SEARCH_ROWS))
        starts = [
            (np.unique(labels)[:, None] == labels).astype(float)
            for labels in some.guesses.T
        ]
        with threadpool_limits(1):  # small matrices are quicker on one thread
            data = _Standardised(some)
            fit = search(
                data.main_targets(),
                starts,
                tracks or 1,
                max(most, tracks or 1),
            )
            experts = data.settle(fit.shares, tracks)
            if len(some.y) == len(sample.y) or sample.y.shape[1] > SEARCH_TARGETS:
                return experts
            return experts.refit(sample, sample, tracks)

    def refit(self, old: Sample, new: Sample, tracks: int | None = None) -> Experts:
        """The same experts on the same rows, but with the values of a `new` sample."""
        terms = NUMPY.log_softmax(self.predict(old.values).log_terms(old.y, NUMPY))
        return _Standardised(new).settle(floored_exp(terms).T, tracks)

    def widen(self, factor: Floats | float) -> Experts:
        """With every scale multiplied by `factor`, which is broadcast to `(d, k)`."""
        log_scale = self.log_scale.copy()
        ends = self.log_scale_range + np.log(factor)
        log_scale[0] += np.log(factor)
        return dataclasses.replace(self, log_scale=log_scale, log_scale_range=ends)

    def predict(self, values: Floats) -> Components:
        """The mixtures of the latent values, for `values` of shape `(n, m)`."""
        closure = -affine(values, self.opening)
        log_weights = gated(self.log_shares, closure, NUMPY).clip(LEAST_LOG)
        scale = np.exp(affine(values, self.log_scale).clip(*self.log_scale_range))
        return Components(NORMAL, log_weights, affine(values, self.loc), scale)


class _Standardised:
    """A sample as `Rows`, and the way back to its own units."""

    def __init__(self, sample: Sample) -> None:
        scaling = Scaling.fit(sample.y, sample.weights, 3, NUMPY)
        self.centre = scaling.center
        self.unit = scaling.unit
        self.basis = Basis.fit(sample.values, sample.inputs)
        y = (sample.y.T - self.centre) / self.unit
        blur = sample.blur.T / self.unit + 1e-6
        features = Features(
            affine(sample.values, self.basis.matrix).T.copy(),
            self.basis.lines,
        )
        self.rows = Rows(features, y[:, None], blur[:, None], sample.weights)

    def main_targets(self) -> Rows:
        """The rows, with principal components in place of too many targets."""
        y = self.rows.y[:, 0]
        blur = self.rows.blur[:, 0]
        if len(y) <= SEARCH_TARGETS:
            return self.rows
        axes = principal_axes(y.T - y.mean(axis=1))[0].T[:SEARCH_TARGETS]
        y = axes @ y
        blur = np.sqrt(axes**2 @ blur**2)
        return dataclasses.replace(self.rows, y=y[:, None], blur=blur[:, None])

    def settle(self, shares: Floats, tracks: int | None) -> Experts:
        """Fit for good, from rows that are shared out like this."""
        rows = self.rows
        fit = self.rows.fit(shares, _SETTLING_STEPS)
        if tracks and len(np.unique(fit.shares.argmax(axis=0))) < tracks:
            # Go back to the experts as they were before they fused.
            fit = rows.fit(np.eye(len(shares))[shares.argmax(axis=0)].T, 0)
        fit = fit._replace(
            gate=fit.gate.sharpened(rows.slow_features, fit.shares * rows.weights)
        )
        loc, log_scale, opening = map(
            self._on_values,
            (*fit.regressions, fit.gate.regression),
        )
        loc *= self.unit
        loc[0] += self.centre
        opening[0] += SHARED.gate_start
        is_own = fit.shares >= 0.1 * fit.shares.max(axis=1, keepdims=True)
        own = np.where(is_own, fit.log_scale, np.nan)
        ends = np.array([np.nanmin(own, axis=-1), np.nanmax(own, axis=-1)])
        labels = tuple(group(rows, fit, tracks).tolist())
        experts = Experts(
            loc,
            log_scale,
            opening,
            fit.gate.log_shares[:, 0],
            ends,
            labels,
        )
        return experts.widen(self.unit * self._normal_widths(fit))

    def _on_values(self, regression: Regression) -> Floats:
        """Its coefficients as a matrix for `affine`."""
        matrix = self.basis.matrix[:, : regression.coefficients.shape[-1]]
        return np.tensordot(matrix, regression.coefficients, (1, -1))

    def _normal_widths(self, fit: Fit) -> Floats:
        """The factor on each scale, `(d, k)`, with which normals suit new rows."""
        counts = fit.shares * self.rows.weights
        freedom = sum(r.freedom for r in fit.regressions)
        squares = np.minimum(self.rows.squared_errors(fit), _OUTLIER**2)
        mean = ((counts * squares).sum(axis=-1) + 1) / (counts.sum(axis=-1) + 1)
        optimism = 2 * np.reshape(freedom, (-1, 1)) / counts.sum()
        return np.sqrt(mean * (1 + optimism))
