"""Opening an estimator that was saved in format 2, or in format 1.

A lognormal one has no ceiling. Its means have to be bounded, and its cdf must stay as
it was.
"""

import dataclasses

import numpy as np

from kdensity.arrays import Floats
from kdensity.distribution import Mixture
from kdensity.estimator.model import Fitted
from kdensity.heads.ceiling import ENDLESS
from kdensity.support.support import Support

# Today's names for some of its records and fields.
RENAMED = {
    "Committee": "Network",
    "committees": "networks",
    "doubt": "extra_spread",
    "pull": "centering",
    "stand_in": "zero_substitute",
}

_CAP = 5.0  # times the greatest target, which has to be estimated
_NEGLIGIBLE = 1e-3  # of a row's probability
_DOUBLINGS, _MOST_GROWTH = 30, 1.1


def migrate(fitted: Fitted) -> Fitted:
    """Give it a ceiling, or else a cap.

    A ceiling narrows the components that set a mean. That would move the cdf if they
    sit on zeros or on censored rows, where they are heavy. A cap only moves the mass
    above it.
    """
    ensemble = fitted.ensemble
    units = fitted.ensemble.units
    if units.family != "lognormal":
        return fitted
    # Their extra spread was saved without its limit of 1 in log y.
    if rows := fitted.calibration:
        extra_spread = np.minimum(rows.extra_spread[:, None], 1 / units.unit)
        fitted = dataclasses.replace(
            fitted,
            calibration=dataclasses.replace(rows, extra_spread=extra_spread),
        )
    offset = units.offset[:, None]
    unit = units.unit[:, None]
    weights = ensemble.networks[0].weights
    start = offset + unit * np.atleast_2d(
        weights["start" if "start" in weights else "centers"]
    )
    if fitted.sample is not None and not ensemble.networks[0].architecture.layout.full:
        dist = fitted.predict(fitted.sample, np.zeros(len(fitted.sample)))
        medians = [dist.marginal(i).median().max() for i in range(fitted.dim)]
        caps = _CAP * np.maximum(np.exp(start.max(axis=1)), medians)
        if fitted.support or _has_absurd_means(
            dist.weights,
            dist.loc,
            dist.scale,
            caps,
        ):
            caps = np.array(
                [_raised(cap, dist.marginal(i)) for i, cap in enumerate(caps)]
            )
            return dataclasses.replace(fitted, capped_support=_capped(fitted, caps))
    # A high guess.
    greatest = np.maximum(start.max(axis=1, keepdims=True), offset + 4 * unit) + 1
    extent = np.stack([np.full_like(greatest, -ENDLESS), greatest])
    return dataclasses.replace(
        fitted,
        ensemble=dataclasses.replace(ensemble, extent=extent),
    )


def _has_absurd_means(
    weights: Floats,
    loc: Floats,
    scale: Floats,
    caps: Floats,
) -> bool:
    """Whether a component of more than negligible weight has its mean above the cap."""
    return bool((loc + scale**2 / 2 > np.log(caps))[weights > _NEGLIGIBLE].any())


def _raised(cap: float, dist: Mixture) -> float:
    """Doubled until no row has mass above it, if that adds little to the mean."""
    ladder = cap * 2.0 ** np.arange(-_DOUBLINGS, _DOUBLINGS)
    above = 1 - dist.cdf_grid(ladder)
    # From `cap` on, in proportion.
    means = np.cumsum(above.mean(axis=0) * ladder)[_DOUBLINGS - 1 :]
    doublings = (above[:, _DOUBLINGS:].max(axis=0) > _NEGLIGIBLE).sum()
    return (
        float(cap * 2.0**doublings)
        if means[doublings] < _MOST_GROWTH * means[0]
        else cap
    )


def _capped(fitted: Fitted, caps: Floats) -> tuple[Support, ...]:
    supports = []
    for own, cap in zip(fitted.support or [Support()] * fitted.dim, caps, strict=True):
        cap = max([cap, *own.atoms])
        cap = np.ceil(cap / own.step) * own.step if own.step else cap
        supports.append(
            own if own.upper else dataclasses.replace(own, upper=cap, inferred=True)
        )
    return tuple(supports)
