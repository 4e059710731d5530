"""New ways to share out the rows among experts, each of shape `(k, n)`."""

import itertools
import warnings
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csgraph

from kdensity.arrays import Bools, Floats
from kdensity.experts.basis import Features
from kdensity.experts.em import Fit, Rows

_SPLIT = 3  # the widest experts, which are split
_FAR = 4.0  # scales: two experts this far apart share no rows
_MEETING = 0.4  # two experts meet where their gap is less than this share of its mean
_LEAST_SIDE = 0.08  # of the rows, on each side of a crossing
_MOST_CUT = 0.004


def clusters(rows: Rows, count: int) -> Floats:
    """By a Gaussian mixture on the inputs and targets together."""
    from sklearn.mixture import GaussianMixture  # slow to import, and only for fitting

    points = np.r_[rows.features.values[1:], rows.y[:, 0]].T
    mixture = GaussianMixture(min(count, len(points)), reg_covar=1e-3, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return mixture.fit(points).predict_proba(points).T


def splits(rows: Rows, fit: Fit) -> Iterator[Floats]:
    """One expert's rows in two parts."""
    shares = fit.shares
    sizes = fit.shares.sum(axis=1)
    log_scales = (shares * fit.log_scale.mean(axis=0)).sum(axis=1) / sizes
    widths = log_scales + 0.25 * np.log(sizes)
    for expert in np.argsort(-widths)[:_SPLIT]:
        for part in _parts(rows, fit, expert):
            yield np.r_[np.delete(shares, expert, 0), shares[expert] * [part, ~part]]


def _parts(rows: Rows, fit: Fit, expert: int) -> Iterator[Bools]:
    """The upper half, a tail, both tails, high targets, and one arm of a cross."""
    share = fit.shares[expert]
    errors = rows.y[:, 0] - fit.loc[:, expert]
    z = _main_axis(errors / np.exp(fit.log_scale[:, expert]), share)
    z *= np.sign(share @ z.clip(-6, 6) ** 3) or 1  # the longer tail is now the upper
    yield from (z > 0, z > 1.2, np.abs(z) > 1.3)
    y = _main_axis(rows.y[:, 0], share)
    errors = _main_axis(errors, share)
    yield y > np.average(y, weights=share)
    for side in _sides(rows.gap_features, np.abs(errors), share, 1.0)[:1]:
        yield side == (errors > 0)


def swaps(rows: Rows, fit: Fit) -> Iterator[Floats]:
    """Two experts trade their rows beyond the place where they meet, or cross."""
    for pair in _pairs(fit):
        own = fit.shares[pair]
        sides = [_gap(fit, pair) > 0] * _cross(fit, pair)
        if _meet(fit, pair):
            sides += _sides(
                rows.gap_features,
                _distance(fit, pair),
                own.sum(axis=0),
                _MOST_CUT,
            )
        for side in sides:
            others = np.delete(fit.shares, pair, 0)
            yield np.r_[others, np.where(side, own, own[::-1])]


def adds_a_crossing(old: Fit, new: Fit) -> bool:
    """Whether `new` has one more steep crossing. Nearness alone does not count."""
    before = sum(_cross(old, pair) for pair in _pairs(old))
    return sum(_cross(new, pair, 2 * _FAR) for pair in _pairs(new)) > before


def leaps(fit: Fit) -> int:
    """How many pairs cross without meeting, as between a few distinct inputs."""
    return sum(_cross(fit, pair) and not _meet(fit, pair) for pair in _pairs(fit))


def _meet(fit: Fit, pair: list[int]) -> bool:
    """Whether two experts that are mostly far apart come close at some of their rows.

    Their distance has to shrink, and so does their gap. One alone only shows that noise
    varies.
    """
    own = fit.shares[pair].sum(axis=0) > 0.5
    sizes = np.abs([_gap(fit, pair), _distance(fit, pair)])[:, own]
    if not own.any() or sizes[0].mean() <= _FAR:
        return False
    return bool(all(np.quantile(sizes, 0.02, axis=1) < _MEETING * sizes.mean(axis=1)))


def _pairs(fit: Fit) -> list[list[int]]:
    return list(map(list, itertools.combinations(range(len(fit.shares)), 2)))


def _distance(fit: Fit, pair: list[int]) -> Floats:
    """From one expert to the other at each row."""
    offsets = fit.loc[:, pair[0]] - fit.loc[:, pair[1]]
    return _main_axis(offsets, fit.shares[pair].sum(axis=0))


def _gap(fit: Fit, pair: list[int]) -> Floats:
    """The same, in their typical scale."""
    scale = np.sqrt(np.exp(2 * fit.log_scale[:, pair]).mean(axis=1))
    first, second = pair
    gaps = (fit.loc[:, first] - fit.loc[:, second]) / scale
    return _main_axis(gaps, fit.shares[pair].sum(axis=0))


def _cross(fit: Fit, pair: list[int], far: float = _FAR) -> bool:
    """Whether each is far above the other on many rows where both have weight."""
    both = np.exp(fit.gate.log_weights[pair].min(axis=0))
    gap = _gap(fit, pair)
    least = _LEAST_SIDE * fit.shares[pair].sum(axis=1).min()
    return bool(min(both @ (gap > far), both @ (gap < -far)) > least)


def _main_axis(values: Floats, weights: Floats) -> Floats:
    """Values of shape `(d, n)`, along the direction in which they are greatest."""
    return np.linalg.eigh(values * weights @ values.T)[1][:, -1] @ values


def _sides(
    features: Features,
    gap: Floats,
    weights: Floats,
    most_cut: float,
) -> list[Bools]:
    """Up to two sets of rows on which a change of sign makes `gap` smooth again.

    From each first guess, fitting the signed gap and taking the signs of that fit
    alternate.

    Args:
        most_cut: The share of the rows on which the fit may be under half the gap. A
            false change of sign has to pass through zero where the two are apart.
    """
    x = features.values
    shares = weights / weights.sum()
    root = np.sqrt(shares)
    solver = np.linalg.pinv(x * root, 1e-6) * root[:, None]
    flips = np.array([*_first_guesses(features, gap, weights)])
    for _ in range(10):
        fitted = np.where(flips, -gap, gap) @ solver @ x
        flips = fitted * gap < 0
    errors = (np.abs(fitted) - np.abs(gap)) ** 2 @ shares
    found = [np.zeros(len(gap), bool)]
    typical_gap = np.sqrt(gap**2 @ shares)
    is_cut = np.abs(fitted) < 0.5 * np.abs(gap) - 0.1 * typical_gap
    cut = is_cut @ shares
    for flip in flips[[i for i in np.argsort(errors) if cut[i] <= most_cut]]:
        differences = (flip != found) @ shares
        if (np.abs(differences - 0.5) < 0.5 - _LEAST_SIDE).all():
            found.append(flip)
    return found[1:3]


def _first_guesses(features: Features, gap: Floats, weights: Floats) -> Iterator[Bools]:
    """Sets of rows on which the sign of `gap` may have to change.

    They are each feature's sides of the rows where it is least, and the stretches
    between those.

    A stretch is a cluster of rows where the gap is wide. Only a meeting may end one: a
    jump in the features is no place to cross.
    """
    x = features.values
    size = np.abs(gap)
    owned = np.flatnonzero(weights > 0.5 * weights.max())
    nearest = owned[np.argsort(size[owned])[: len(owned) // 20 + 1]]
    for cuts in np.quantile(x[:, nearest], [0.15, 0.5, 0.85], axis=1):
        yield from x > cuts[:, None]
    apart = size > _MEETING * np.average(size, weights=weights)
    if apart.sum() > 1:
        stretch = csgraph.connected_components(features.neighbours[apart][:, apart])[1]
        in_stretch = stretch == np.unique(stretch)[:, None]
        signed = np.where(in_stretch, -gap[apart], gap[apart])
        yield from signed @ np.linalg.pinv(x[:, apart], 1e-6) @ x * gap < 0
