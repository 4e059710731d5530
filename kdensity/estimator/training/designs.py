"""The kinds of member, and the weights that each starts from."""

import dataclasses
from typing import Literal

import numpy as np

from kdensity.arrays import NUMPY, Floats
from kdensity.estimator.network import Architecture
from kdensity.heads.parameterization import SHARED, split_columns
from kdensity.heads.scaling import Scaling


@dataclasses.dataclass(frozen=True)
class Design:
    """One kind of member. Each suits some tables, so held-out rows set their shares.

    Attributes:
        ramps: The field of `Ramps` that it reads.
        size: The length of a typical row of those. Longer, and it bends sooner.
        wide: Whether its components start wider and closer together. On noisy data
            training stops too soon to turn narrow components at the quantiles into one
            smooth hump.
        follows_trend: Whether it adds to the Gaussian process's prediction.
    """

    ramps: Literal["fine", "selective", "lines"]
    size: float
    k: int
    dropout: float
    wide: bool = False
    follows_trend: bool = False


PRECISE = Design("fine", 6.0, 5, 0.0)
NOISY = Design("selective", 4.0, 5, 0.15, wide=True)
BRANCHING = Design("lines", 2.0, 16, 0.0)
SMOOTH = Design("lines", 2.0, 4, 0.1, wide=True, follows_trend=True)
# Each network's designs and peak learning rate. The two networks train at the same
# time.
NETWORKS = (((BRANCHING, SMOOTH), 0.005), ((PRECISE, NOISY), 0.01))

# Deviations of the starting weights; the last over √inputs.
_FIRST_LAYER, _LAST_LAYER = 0.06, 0.1
# A wide start lies halfway to the middle, and is about 1.8 times as wide.
_WIDE_CENTERING, _WIDE_SCALE = 0.5, 0.65
_UNUSED = -100.0  # the share of a component that a member does without


def used_components(design_k: int, k: int) -> list[int]:
    """A member's components among the network's k, spread over the target's range."""
    places = np.linspace(0, k - 1, min(design_k, k))
    return np.unique(places.round().astype(int)).tolist()


def dense_weights(
    architecture: Architecture,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """Small in each stack's last layer, so that the head starts as it is adapted."""
    weights = {}
    names = list(architecture.layers)
    for name, (inputs, outputs) in architecture.layers.items():
        stack = name.split("_")[0]
        own = [each for each in names if each.startswith(stack)]
        last = stack != "hidden" and name == own[-1]
        deviation = (_LAST_LAYER if last else 1) / inputs**0.5
        deviation = _FIRST_LAYER if name == "hidden_0" else deviation
        shape = architecture.members, inputs, outputs
        weights[f"{name}_kernel"] = rng.normal(0, deviation, shape)
        weights[f"{name}_bias"] = np.zeros((architecture.members, 1, outputs))
    return weights


def head_bias(
    architecture: Architecture,
    design: Design,
    used: list[int],
    scaling: Scaling,
    spread: Floats,
) -> Floats:
    """Start a member's components over a `spread`, `(d, 1)`, around its trend."""
    bias = np.zeros((1, architecture.layers["head"][1]))
    own, trend, _ = split_columns(bias, architecture.layout, NUMPY)
    # Under CEC, a wide start would merge branches for good.
    wide = design.wide and architecture.method == "mdn"
    own.log_weights[:] = _UNUSED
    own.log_weights[:, used] = 0
    near = (scaling.start - scaling.center) / scaling.reach
    own.loc[:] = (spread * (_WIDE_CENTERING if wide else 1) - 1) * near / scaling.reach
    own.scale[:] = (np.log(spread) + _WIDE_SCALE * wide) / SHARED.scale_rate
    trend[:] = -scaling.center * design.follows_trend / SHARED.trend_rate
    return bias
