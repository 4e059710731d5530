"""The marginals and conditionals of several targets."""

import dataclasses
from typing import Any

import numpy as np

from kdensity.arrays import NUMPY, Floats
from kdensity.distribution.batch import Batch
from kdensity.support.support import as_supports


def marginal(batch: Batch, targets: list[int]) -> Batch:
    """The mixtures of these targets alone, in this order."""
    stand_in = batch.stand_in and tuple(batch.stand_in[i] for i in targets)
    names = batch.names and tuple(batch.names[i] for i in targets)
    if batch.lower is None:
        independent = _independent_marginal(batch, targets)
        return dataclasses.replace(independent, stand_in=stand_in, names=names)
    # QR refactors the chosen rows of L without squaring their condition number.
    upper: Any = np.linalg.qr(batch.factor()[..., targets, :].swapaxes(-1, -2), mode="r")
    factor = upper.swapaxes(-1, -2) * np.sign(upper.diagonal(0, -2, -1))[..., None, :]
    result = Batch.from_factor(batch.family, batch.weights, batch.loc[..., targets], factor)
    return dataclasses.replace(
        result, members=batch.members, tracks=batch.tracks, stand_in=stand_in, names=names
    )


def _independent_marginal(batch: Batch, targets: list[int]) -> Batch:
    support = batch.support and as_supports([batch.support[i] for i in targets], len(targets))
    atoms = None
    if most := max((len(each.atoms) for each in support or ()), default=0):
        odds = batch.atoms.reshape(*batch.loc.shape, batch.atoms.shape[-1] // batch.dim)
        atoms = odds[:, :, targets, :most].reshape(*batch.weights.shape, len(targets) * most)
    return dataclasses.replace(
        batch,
        loc=batch.loc[..., targets],
        scale=batch.scale[..., targets],
        atoms=atoms,
        support=support,
    )


def condition(batch: Batch, known: list[int], values: Floats, weights: Floats) -> Batch:
    """The mixtures of the other targets, given `values` of shape `(n, len(known))`.

    Args:
        weights: The components' responsibilities for `values`.
    """
    count, others = len(known), [i for i in range(batch.dim) if i not in known]
    if batch.lower is None and batch.family.independent:
        return dataclasses.replace(marginal(batch, others), weights=weights)
    ordered = marginal(batch, known + others)
    factor = ordered.factor()
    residual = batch.family.to_latent(values, NUMPY)[:, None] - ordered.loc[..., :count]
    z = np.linalg.solve(factor[..., :count, :count], residual[..., None])
    loc = ordered.loc[..., count:] + (factor[..., count:, :count] @ z)[..., 0]
    stretch, family = batch.family.given((z**2).sum(axis=(-2, -1)), count)
    rest = factor[..., count:, count:] * np.asarray(stretch)[..., None, None]
    result = Batch.from_factor(family, weights, loc, rest)
    names = ordered.names and ordered.names[count:]
    result = dataclasses.replace(result, members=batch.members, tracks=batch.tracks, names=names)
    return dataclasses.replace(result, lower=None) if batch.lower is None else result
