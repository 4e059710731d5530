"""The marginals and conditionals of several targets."""

from typing import Any

import numpy as np

from kdensity.arrays import NUMPY, Floats
from kdensity.distribution.batch import Batch
from kdensity.support.support import as_supports


def marginal(batch: Batch, targets: list[int]) -> Batch:
    """The mixtures of these targets alone, in this order."""
    names, substitute = batch.names, batch.zero_substitute
    batch = batch.replace(
        names=names and tuple(names[i] for i in targets),
        zero_substitute=substitute and tuple(substitute[i] for i in targets),
    )
    if batch.lower is None:
        return _independent_marginal(batch, targets)
    # QR refactors the chosen rows of L without squaring their condition number.
    upper: Any = np.linalg.qr(batch.factor()[..., targets, :].mT, mode="r")
    signs = np.sign(upper.diagonal(0, -2, -1))
    factors = upper.mT * signs[..., None, :]
    return batch.with_factors(batch.loc[..., targets], factors)


def _independent_marginal(batch: Batch, targets: list[int]) -> Batch:
    dim = len(targets)
    n, k = batch.weights.shape
    support = batch.support and as_supports([batch.support[i] for i in targets], dim)
    atoms = None
    if most := max((len(each.atoms) for each in support or ()), default=0):
        odds = batch.atoms.reshape(n, k, batch.dim, batch.atoms.shape[-1] // batch.dim)
        atoms = odds[:, :, targets, :most].reshape(n, k, dim * most)
    loc = batch.loc[..., targets]
    scale = batch.scale[..., targets]
    return batch.replace(loc=loc, scale=scale, atoms=atoms, support=support)


def condition(batch: Batch, known: list[int], values: Floats, weights: Floats) -> Batch:
    """The mixtures of the other targets, given `values` of shape `(n, len(known))`.

    Args:
        weights: The components' responsibilities for `values`.
    """
    count = len(known)
    others = [i for i in range(batch.dim) if i not in known]
    rest = marginal(batch, others).replace(weights=weights)
    if batch.lower is None and batch.family.independent:
        return rest
    ordered = marginal(batch, known + others)
    factors = ordered.factor()
    latent = batch.family.to_latent(values, NUMPY)
    residual = latent[:, None] - ordered.loc[..., :count]
    z = np.linalg.solve(factors[..., :count, :count], residual[..., None])
    loc = rest.loc + (factors[..., count:, :count] @ z)[..., 0]
    stretch, family = batch.family.given((z**2).sum(axis=(-2, -1)), count)
    factors = factors[..., count:, count:] * np.asarray(stretch)[..., None, None]
    rest = rest.with_factors(loc, factors).replace(family=family)
    return rest.replace(lower=None) if batch.lower is None else rest
