"""A trained ensemble as plain arrays, and its members pooled into one mixture."""

import dataclasses
import functools
import operator
from collections.abc import Iterator

import numpy as np

from kdensity.arrays import NUMPY, Array, Bools, Floats
from kdensity.estimator.network import Architecture
from kdensity.estimator.process import Process
from kdensity.estimator.ramps import pad_features
from kdensity.estimator.units import Units
from kdensity.experts import Experts
from kdensity.families import NORMAL, get_family
from kdensity.families.components import Components, concatenate
from kdensity.heads.ceiling import under_ceiling
from kdensity.heads.cover import POOLED_WIDTHS, cover_for_pool

_PREDICTED_VALUES = 2**18  # encoded inputs at a time, which bounds the working memory
_WIDEST_LOG_DOUBT = 1.0  # a scale of log y; a wider one would set the mean
# In the target's spreads. Beside a bound, 0.4 of the added spread goes into the mean.
_WIDEST_DOUBT = 10.0
# A component that would move further is too wide to have a mean worth keeping.
_MOST_LOG_SHIFT = 1.0


@dataclasses.dataclass(frozen=True)
class Committee:
    """Members that were trained as one network.

    Attributes:
        components: For each member, the indices of the components that it uses.
        widening: The factor on each member's scales.
        floor: Below which no factor takes a scale in a row that is in doubt, shape `(d, 1)`.
    """

    architecture: Architecture
    weights: dict[str, np.ndarray]
    components: list[list[int]]
    widening: Floats
    floor: Floats | float = 0.0

    def widen(self, components: Components, factor: Array) -> Components:
        """Multiply the scales, but keep them from narrowing to spikes on tied values.

        Where the means were fitted, the locations move so that those stay. The tail past the
        last follow-up keeps its width: widened, it would spill over the times that were seen.
        """
        if follow_up := self.architecture.follow_up(self.weights):
            factor = factor ** (1 - follow_up.tail_shares(components, NUMPY))
        wider = components.widen(factor)
        wider = dataclasses.replace(wider, scale=np.maximum(wider.scale, self._floor(components)))
        if not self.architecture.fits_mean:
            return wider
        unit = self.weights["log_unit"]
        growth = unit**2 * (wider.latent_variances(NUMPY) - components.latent_variances(NUMPY)) / 2
        shift = growth.clip(-_MOST_LOG_SHIFT, _MOST_LOG_SHIFT) / unit
        return dataclasses.replace(wider, loc=wider.loc - shift)

    def _floor(self, components: Components) -> Floats:
        """Lower for a row whose components agree: the features have fixed its value."""
        centre = components.average(components.loc, NUMPY)[..., None]
        disagreement = components.average(np.abs(components.loc - centre), NUMPY)[..., None]
        return np.minimum(self.floor, 2 * disagreement)

    @functools.cached_property
    def _wide_weights(self) -> dict[str, Floats]:
        """In float64, so that a row's answer does not depend on its batch."""
        return {name: values.astype(np.float64) for name, values in self.weights.items()}

    def hidden(self, x: np.ndarray, member: int) -> Floats:
        """One member's last hidden layer, for inputs of shape `(n, features)`."""
        names = [name for name in self.weights if name.startswith(("ramp", "hidden"))]
        own = {name: self._wide_weights[name][[member]] for name in names}
        x = pad_features(x[None], self.architecture.features).astype(np.float64)
        return self.architecture.hidden(own, x, NUMPY, lambda values: values)[0]

    def predict(self, x: np.ndarray, trend: Floats) -> list[Components]:
        """Each member's mixtures, for inputs of shape `(1, n, ...)` or `(members, n, ...)`."""
        x = pad_features(x, self.architecture.features).astype(np.float64)
        together = self.architecture.forward(self._wide_weights, x, trend, NUMPY)
        together = self.widen(together, self.widening[:, None, None, None])
        members = map(together.take, range(len(self.components)))
        return [
            m.map(operator.itemgetter((..., used)))
            for m, used in zip(members, self.components, strict=True)
        ]


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Everything that prediction needs, with no Keras object.

    Attributes:
        shares: Each member's weight in the pooled mixture; 0 for one that is left out.
        pull: How far each member is moved towards their common centre, from 0 to 1.
        narrowing: The factor on all scales once they are pooled.
        effects: How much the targets change over a spread of each feature, in their own unit:
            shape `(features, d)`, or `(features,)` for all alike.
        has_tails: Whether wide, light components are added.
        extent: As for `under_ceiling`, if the components are lognormal.
        atom_shares: The probability that each atom has before the members share the rest,
            shape `(d·a,)`.
        experts: On the first member's last hidden layer. They come first among the components,
            and take `expert_share` of the weight from the members.
        track_points: As for `Batch`.
        blind_errors: A factor of the covariance of the errors that come from not knowing each
            column, shape `(d, r, columns)`. Columns that say the same thing err together.
    """

    units: Units
    committees: list[Committee]
    shares: Floats
    process: Process | None = None
    pull: float = 0.0
    narrowing: float = 1.0
    effects: Floats | None = None
    has_tails: bool = False
    extent: Floats | None = None
    atom_shares: Floats | None = None
    experts: Experts | None = None
    expert_share: float = 0.0
    track_points: tuple[float, ...] = ()
    blind_errors: Floats | None = None

    @functools.cached_property
    def members(self) -> tuple[int, ...]:
        """The member of each pooled component; -1 for the experts and the tails."""
        sizes = [len(used) for committee in self.committees for used in committee.components]
        members = np.repeat(np.arange(len(sizes)), sizes * (self.shares > 0))
        experts = [-1] * len(self.experts.tracks) if self.experts else []
        return (*experts, *members.tolist(), *[-1] * len(POOLED_WIDTHS) * self.has_tails)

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
        return (*self.experts.tracks, *[-1] * (len(self.members) - len(self.experts.tracks)))

    @property
    def follow_up(self) -> float | None:
        """For one right-censored target, the latent value past which nothing was seen."""
        first = self.committees[0]
        follow_up = first.architecture.follow_up(first.weights)
        if follow_up is None or (end := follow_up.only_end) is None:
            return None
        return float(end * self.units.unit[0] + self.units.offset[0])

    def doubt(self, beyond: dict[int, Floats], unknown: Bools) -> Floats:
        """The spread to add for what the members cannot know, shape `(n, d)`.

        That is the trend that a row outside the training range may be on, and the part that its
        unknown values play. The arguments are those of `Encoded`.
        """
        squares = np.zeros((len(unknown), len(self.units.unit)))
        if self.effects is not None:
            for feature, distance in beyond.items():
                squares += np.minimum(self.effects[feature] * distance[:, None], _WIDEST_DOUBT) ** 2
        if self.units.family == "lognormal":
            squares = np.minimum(squares, (_WIDEST_LOG_DOUBT / self.units.unit) ** 2)
        if self.blind_errors is not None:
            rows = unknown.any(axis=1)
            for target, factor in enumerate(self.blind_errors):
                squares[rows, target] += ((unknown[rows] @ factor.T) ** 2).sum(axis=1)
        return np.minimum(np.sqrt(squares), _WIDEST_DOUBT)

    def predict(self, x: np.ndarray, doubt: Floats) -> Iterator[Components]:
        """The pooled mixtures in the user's units, for a run of rows at a time."""
        width = max(each.architecture.members * each.architecture.ramps for each in self.committees)
        size, doubt = max(_PREDICTED_VALUES // width, 1), doubt.reshape(len(x), -1, 1)
        for start in range(0, len(x), size):
            rows = x[start : start + size]
            trend = self._trend(rows)
            members = [m for each in self.committees for m in each.predict(rows[None], trend[None])]
            kept = [member for member, share in zip(members, self.shares, strict=True) if share]
            shares = self.shares[self.shares > 0]
            pooled = pool(pulled(kept, shares, self.pull), shares)
            pooled = self.units.restore(self.committees[0].widen(pooled, self.narrowing))
            if self.experts:
                experts = like(pooled, self.experts.predict(self.committees[0].hidden(rows, 0)))
                pooled = pool([experts, pooled], [self.expert_share, 1 - self.expert_share])
            added = doubt[start : start + size] * self.units.unit[:, None]
            if added.any():
                pooled = dataclasses.replace(pooled, scale=np.hypot(pooled.scale, added))
            if self.atom_shares is not None:
                pooled = _with_atom_shares(pooled, self.atom_shares)
            if self.extent is not None:
                pooled = under_ceiling(pooled, self.extent, NUMPY)
            if self.has_tails:
                cover = like(pooled, cover_for_pool(pooled))
                pooled = concatenate([pooled, cover], axis=-1)
            yield pooled

    def _trend(self, x: np.ndarray) -> Floats:
        if self.process is None:
            return np.zeros((len(x), len(self.units.unit)))
        return self.process.in_units(self.process.predict(x), self.units)


def pulled(members: list[Components], shares: Floats, pull: float) -> list[Components]:
    """Move the members towards their common centre.

    Averaging their centres cancels their errors, where pooling alone would add those to
    the spread.
    """
    centres = np.array([np.einsum("nk,ndk->nd", np.exp(m.log_weights), m.loc) for m in members])
    shifts = pull * (np.einsum("m,mnd->nd", shares, centres) - centres)[..., None]
    return [dataclasses.replace(m, loc=m.loc + s) for m, s in zip(members, shifts, strict=True)]


def pool(members: list[Components], shares: Array) -> Components:
    """One mixture of all their components."""
    pairs = zip(members, shares, strict=True)
    return concatenate([m.replace(log_weights=m.log_weights + np.log(share)) for m, share in pairs], axis=-1)


def like(pooled: Components, normals: Components) -> Components:
    """Uncorrelated components that can join `pooled`: its family, and its average atoms and df."""
    weights, count = np.exp(pooled.log_weights), normals.log_weights.shape[-1]
    average = pooled.map(lambda values: np.einsum("nk,n...k->n...", weights, values)[..., None])
    average = average.map(lambda values: values.repeat(count, axis=-1))
    lower = None if pooled.lower is None else 0 * average.lower
    return dataclasses.replace(average, **normals.arrays(), lower=lower)


def _with_atom_shares(pooled: Components, shares: Floats) -> Components:
    shares = shares.reshape(pooled.dim, -1, 1)
    rest, own = 1 - shares.sum(axis=1, keepdims=True), pooled.log_shares(NUMPY)
    with np.errstate(divide="ignore"):
        odds = np.logaddexp(own[:, :, 1:], np.log(shares / rest)) - own[:, :, :1]
    return dataclasses.replace(pooled, atoms=odds.reshape(pooled.atoms.shape))




def needs_tails(family: str) -> bool:
    """Whether the latent components are normal, and so have none of their own."""
    return get_family(family).latent_name == NORMAL.name
