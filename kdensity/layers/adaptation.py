"""How a head gets the target's units: from `adapt`, or else from its first batches."""

import numpy as np

from kdensity.arrays import NUMPY, Array
from kdensity.families import Family
from kdensity.heads.scaling import COARSEST_RESOLUTION, Scaling, require_range
from kdensity.layers.keras_compat import ops
from kdensity.layers.state import State

_SAMPLE_ROWS = 1024  # enough to meet a branch, or a stray value, that one row in 200 has
# Targets that all look alike, where the float type's steps are this coarse, have lost their detail.
_COARSE_STEP = 0.01


class Adaptation:
    """A head's `Scaling`, kept in its state with the rows that it is being learned from."""

    def __init__(self, state: State, k: int, dim: int, family: Family) -> None:
        self._state, self._family = state, family
        self._empty_sample = np.zeros((_SAMPLE_ROWS, dim + 1))  # latent values, then a weight
        self._settled = False  # known here to be adapted, so that a step needs no code for it
        state.add(**Scaling.standard(k, dim)._asdict(), sample=self._empty_sample, adapted=0)

    @property
    def is_adapted(self) -> bool:
        """Whether the scaling is final."""
        return bool(self._state.numpy("adapted"))

    def read(self) -> Scaling:
        """The scaling, as tensors."""
        return Scaling(*(self._state[name] for name in Scaling._fields))

    def numpy(self) -> Scaling:
        """The scaling, from outside a compiled function."""
        return Scaling(*map(self._state.numpy, Scaling._fields))

    def settle(self, scaling: Scaling) -> None:
        """Make this the scaling for good."""
        self._state.update(**scaling._asdict(), sample=self._empty_sample, adapted=1.0)
        self._settled = True

    def observe(self, y: Array, weights: Array) -> Array:
        """Learn from a batch, unless adapted. Gives whether it did, or None if it cannot have."""
        if self._settled:
            return None
        scaling, sample, adapted = self.read(), self._state["sample"], self._state["adapted"]
        learning = adapted < 1
        scaling, sample, adapted = ops.cond(
            learning,
            lambda: _refit(scaling, _extend(sample, self._family.to_latent(y, ops), weights)),
            lambda: (scaling, sample, adapted),
        )
        self._state.update(**scaling._asdict(), sample=sample, adapted=adapted)
        return learning

    def check(self, dtype: str) -> None:
        """Raise as `adapt` would have, had it been given the targets."""
        if self._settled:
            return
        scaling, sample = self.numpy(), self._state.numpy("sample")
        centers, values = scaling.center[:, 0].astype(float), sample[sample[:, -1] > 0, :-1]
        spreads = scaling.unit[:, 0] * np.exp(self._family.log_jacobian(centers))
        for typical, spread, seen in zip(
            self._family.from_latent(centers, NUMPY), spreads, values.T, strict=True
        ):
            if len(seen) > 1 and not np.ptp(seen):
                spread = min(spread, _COARSE_STEP / COARSEST_RESOLUTION)
            require_range(typical, spread, dtype)


def _extend(sample: Array, latent: Array, weights: Array) -> Array:
    """The sample with a batch's rows put first, but for those that are not finite or weigh 0."""
    weights = ops.ones_like(latent[..., 0]) * (1.0 if weights is None else weights)
    rows = ops.reshape(ops.concatenate([latent, weights[..., None]], -1), (-1, sample.shape[1]))
    rows = ops.where(ops.all(ops.isfinite(rows), axis=1, keepdims=True), rows, 0.0)
    rows = ops.concatenate([rows, sample])
    count = ops.shape(rows)[0]
    order = ops.argsort(ops.arange(count) + ops.where(rows[:, -1] > 0, 0, count))
    return ops.reshape(ops.take(rows, order[:_SAMPLE_ROWS], axis=0), sample.shape)


def _refit(scaling: Scaling, sample: Array) -> tuple[Scaling, Array, Array]:
    """The sample's scaling, the sample, and 1 once that scaling is final.

    The sample is then wiped, so that no saved model holds the user's rows.
    """
    values, used = sample[:, :-1], sample[:, -1] > 0
    started, k = ops.any(used), scaling.start.shape[1]
    fitted = Scaling.fit(values, ops.where(started, sample[:, -1], 1.0), k, ops)
    pairs = zip(fitted, scaling, strict=True)
    scaling = Scaling(*(ops.reshape(ops.where(started, new, old), old.shape) for new, old in pairs))
    # Sorted data can open with one value, which says nothing of the spread.
    done = ops.logical_and(ops.all(used), ops.any(ops.not_equal(values, values[:1])))
    return scaling, ops.where(done, 0.0, sample), ops.cast(done, sample.dtype)
