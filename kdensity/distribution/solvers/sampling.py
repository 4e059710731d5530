"""Turning random numbers into draws from mixtures."""

from collections.abc import Callable

import numpy as np

from kdensity.arrays import NUMPY, Array, Floats
from kdensity.families.components import Components, temper_log_weights
from kdensity.support.support import SupportArrays, Supports


def draw(
    components: Components,
    uniform: Floats,
    normal: Floats,
    gamma: Callable[[Floats], Floats],
    temperature: float = 1.0,
    support: Supports | None = None,
    picks: Array = None,
) -> Floats:
    """Draws of shape `(m, n, d)`.

    Args:
        uniform: Picks the component, shape `(m, n)`.
        normal: Standard normal numbers, shape `(m, n, d)`.
        gamma: Draws from gamma distributions, given shape parameters `(m, n, 1, 1)`.
        picks: With a support, uniform numbers that pick the atoms, shape `(m, n, d)`.
    """
    weights = np.exp(temper_log_weights(components.log_weights, temperature, NUMPY))
    passed = weights.cumsum(axis=-1)
    chosen = (passed[:, :-1] <= uniform[..., None] * passed[:, -1:]).sum(axis=-1)
    rows = np.arange(len(weights))

    def pick(values: Array) -> Array:
        return values[rows, ..., chosen].reshape(*chosen.shape, -1, 1)

    one = components.map(pick)
    values = one.place(normal[..., None] * one.family.stretch(gamma, NUMPY), NUMPY)
    if not support:
        return values
    shares = temper_log_weights(one.log_shares(NUMPY)[..., 0], temperature, NUMPY)
    return SupportArrays.of(support).draw(values, shares[..., None], picks, NUMPY)
