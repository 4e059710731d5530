"""A trained ensemble as plain arrays, and its members pooled into one mixture."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from kdensity.arrays import NUMPY, Array, Bools, Floats, runs
from kdensity.estimator.members import Network
from kdensity.estimator.process import Process
from kdensity.estimator.units import Units
from kdensity.experts import Experts
from kdensity.families.components import Components, concatenate
from kdensity.families.moments import weighted_sum
from kdensity.heads.ceiling import under_ceiling
from kdensity.heads.cover import POOLED_WIDTHS, cover_for_pool

_PREDICTED_VALUES = 2**18  # encoded inputs at a time, which bounds the working memory
_MOST_EXTRA_LOG_SPREAD = 1.0  # a scale of log y; a wider one would set the mean
# In the target's spreads. Beside a bound, 0.4 of the added spread goes into the mean.
_MOST_EXTRA_SPREAD = 10.0


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Everything that prediction needs, with no Keras object.

    Attributes:
        shares: Each member's weight in the pooled mixture; 0 for one that is left out.
        centering: How far each member is moved towards their common centre, from 0 to
            1.
        narrowing: The factor on all scales once they are pooled.
        effects: How much the targets change over a spread of each feature, in their own
            unit: shape `(features, d)`, or `(features,)` for all alike.
        has_tails: Whether wide, light components are added.
        extent: As for `under_ceiling`, if the components are lognormal.
        atom_shares: The probability that each atom has before the members share the
            rest, shape `(d·a,)`.
        experts: On the first member's last hidden layer. They come first among the
            components, and take `expert_share` of the weight from the members.
        track_points: As for `Batch`.
        unknown_errors: A factor of the covariance of the errors that come from not
            knowing each column, shape `(d, r, columns)`. Columns that say the same
            thing err together.
    """

    units: Units
    networks: list[Network]
    shares: Floats
    process: Process | None = None
    centering: float = 0.0
    narrowing: float = 1.0
    effects: Floats | None = None
    has_tails: bool = False
    extent: Floats | None = None
    atom_shares: Floats | None = None
    experts: Experts | None = None
    expert_share: float = 0.0
    track_points: tuple[float, ...] = ()
    unknown_errors: Floats | None = None

    @functools.cached_property
    def members(self) -> tuple[int, ...]:
        """The member of each pooled component; -1 for the experts and the tails."""
        sizes = [len(used) for network in self.networks for used in network.components]
        members = np.repeat(np.arange(len(sizes)), sizes * (self.shares > 0))
        experts = len(self.experts.tracks) if self.experts else 0
        tails = len(POOLED_WIDTHS) * self.has_tails
        return tuple(np.pad(members, (experts, tails), constant_values=-1).tolist())

    @property
    def cover(self) -> Bools:
        """Whether each pooled component is there only to cover outliers."""
        count = len(self.members)
        return np.arange(count) >= count - len(POOLED_WIDTHS) * self.has_tails

    @property
    def tracks(self) -> tuple[int, ...] | None:
        """The track of each pooled component; -1 for all but the experts."""
        if self.experts is None:
            return None
        others = len(self.members) - len(self.experts.tracks)
        return (*self.experts.tracks, *[-1] * others)

    @property
    def follow_up(self) -> float | None:
        """For one right-censored target, the greatest latent value that was seen."""
        first = self.networks[0]
        follow_up = first.architecture.follow_up(first.weights)
        if follow_up is None or (end := follow_up.only_end) is None:
            return None
        return float(end * self.units.unit[0] + self.units.offset[0])

    def extra_spread(self, beyond: dict[int, Floats], unknown: Bools) -> Floats:
        """The spread to add for what the members cannot know, shape `(n, d)`.

        That is the trend that a row outside the training range may be on, and the part
        that its unknown values play. The arguments are those of `Encoded`.
        """
        squares = np.zeros((len(unknown), len(self.units.unit)))
        if self.effects is not None:
            for feature, distance in beyond.items():
                trend = self.effects[feature] * distance[:, None]
                squares += np.minimum(trend, _MOST_EXTRA_SPREAD) ** 2
        if self.units.is_logarithmic:
            squares = np.minimum(
                squares,
                (_MOST_EXTRA_LOG_SPREAD / self.units.unit) ** 2,
            )
        if self.unknown_errors is not None:
            rows = unknown.any(axis=1)
            for target, factor in enumerate(self.unknown_errors):
                squares[rows, target] += ((unknown[rows] @ factor.T) ** 2).sum(axis=1)
        return np.minimum(np.sqrt(squares), _MOST_EXTRA_SPREAD)

    def predict(self, x: np.ndarray, extra_spread: Floats) -> Iterator[Components]:
        """The pooled mixtures in the user's units, for a run of rows at a time."""
        shapes = [network.architecture for network in self.networks]
        width = max(shape.members * shape.ramps for shape in shapes)
        added = extra_spread.reshape(len(x), -1, 1) * self.units.unit[:, None]
        for run in runs(len(x), _PREDICTED_VALUES // width):
            yield self._finished(self._pooled(x[run]), added[run])

    def _pooled(self, x: np.ndarray) -> Components:
        first = self.networks[0]
        trend = self._trend(x)[None]
        members = [m for each in self.networks for m in each.predict(x[None], trend)]
        pooled = pool(centered(members, self.shares, self.centering), self.shares)
        pooled = self.units.restore(first.widen(pooled, self.narrowing))
        if not self.experts:
            return pooled
        experts = as_part_of(pooled, self.experts.predict(first.hidden(x, 0)))
        return pool([experts, pooled], [self.expert_share, 1 - self.expert_share])

    def _finished(self, pooled: Components, added_spread: Floats) -> Components:
        if added_spread.any():
            pooled = pooled.replace(scale=np.hypot(pooled.scale, added_spread))
        if self.atom_shares is not None:
            pooled = _with_atom_shares(pooled, self.atom_shares)
        if self.extent is not None:
            pooled = under_ceiling(pooled, self.extent, NUMPY)
        if self.has_tails:
            cover = as_part_of(pooled, cover_for_pool(pooled))
            pooled = concatenate([pooled, cover], axis=-1)
        return pooled

    def _trend(self, x: np.ndarray) -> Floats:
        if self.process is None:
            return np.zeros((len(x), len(self.units.unit)))
        return self.process.in_units(self.process.predict(x), self.units)


def centered(
    members: list[Components],
    shares: Floats,
    centering: float,
) -> list[Components]:
    """Move the members towards their common centre.

    Averaging their centres cancels their errors, where pooling alone would add those to
    the spread.
    """
    centres = np.array([each.average(each.loc, NUMPY) for each in members])
    common = weighted_sum(shares[:, None, None], centres, NUMPY, axis=0)
    return [
        member.replace(loc=member.loc + centering * (common - centre)[..., None])
        for member, centre in zip(members, centres, strict=True)
    ]


def pool(members: list[Components], shares: Array) -> Components:
    """One mixture of the components of all those that have a share."""
    weighted = [
        member.replace(log_weights=member.log_weights + np.log(share))
        for member, share in zip(members, shares, strict=True)
        if share
    ]
    return concatenate(weighted, axis=-1)


def as_part_of(pooled: Components, normals: Components) -> Components:
    """Uncorrelated components that can join `pooled`.

    They take its family, with its average atoms and own parameters.
    """
    weights = np.exp(pooled.log_weights)
    count = normals.log_weights.shape[-1]

    def averaged(values: Floats) -> Floats:
        return np.einsum("nk,n...k->n...", weights, values)[..., None].repeat(count, -1)

    average = pooled.map(averaged)
    lower = None if pooled.lower is None else np.zeros_like(average.lower)
    return average.replace(**normals.arrays(), lower=lower)


def _with_atom_shares(pooled: Components, shares: Floats) -> Components:
    shares = shares.reshape(pooled.dim, -1, 1)
    rest = 1 - shares.sum(axis=1, keepdims=True)
    own = pooled.log_shares(NUMPY)
    with np.errstate(divide="ignore"):
        on_atoms = np.logaddexp(own[:, :, 1:], np.log(shares / rest))
        odds = on_atoms - own[:, :, :1]
    return pooled.replace(atoms=odds.reshape(pooled.atoms.shape))
