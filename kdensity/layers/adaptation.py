"""How a head gets the target's units: from `adapt`, or else from its batches."""

import math

import numpy as np

from kdensity.arrays import NUMPY, Array
from kdensity.families import Family
from kdensity.heads.scaling import COARSEST_RESOLUTION, NEAR, Scaling, require_range
from kdensity.layers.extent import stretched
from kdensity.layers.keras_compat import ops
from kdensity.layers.scratch import Scratch
from kdensity.layers.state import State

SAMPLE_ROWS = 1024  # enough to meet a branch, or a stray value, that one row in 200 has
# The units are learned anew once this share of about this many rows lies far out.
_FAR_SHARE, _RECENT_ROWS = 0.25, 64

# Some old rows stay, so that sorted data ends with units for all of it; but so few that
# the new ones cannot pass for strays.
_ONE_STAYS_IN = 4

# A loss above this comes from wrong units, and not from the fit. Its gradient would
# swell Adam's running mean of squares, and stall thousands of steps.
WRONG_UNITS_LOSS = 100.0
# Equal targets, where the float type's steps are this coarse, have lost their detail.
_COARSE_STEP = 0.01

# The values of the variable "adapted".
LEARNING, STATED, LEARNED = range(3)


class Adaptation:
    """A head's `Scaling`, kept in its state."""

    def __init__(self, state: State, k: int, dim: int, family: Family) -> None:
        self._state, self._family = state, family
        state.add(**Scaling.standard(k, dim)._asdict(), adapted=LEARNING)

    @property
    def stage(self) -> int:
        """`LEARNING` from batches, `LEARNED` from them, or `STATED` by `adapt`."""
        return int(self._state.numpy("adapted"))

    def read(self) -> Scaling:
        """The scaling, as tensors."""
        return Scaling._make(self._state[name] for name in Scaling._fields)

    def numpy(self) -> Scaling:
        """The scaling, from outside a compiled function."""
        return Scaling._make(map(self._state.numpy, Scaling._fields))

    def set(self, scaling: Scaling, stage: int = STATED) -> None:
        """Take this scaling; by default, for good."""
        self._state.update(**scaling._asdict(), adapted=float(stage))

    def observe(
        self,
        y: Array,
        weights: Array,
        scratch: Scratch,
        is_new_epoch: Array,
    ) -> Array:
        """Learn from a batch if the units are unknown or wrong.

        Args:
            y: Shape `(n, d)`.
            weights: Shape `(n,)`.

        Returns:
            As for `Head.observe`. Rows far out may be the first of many, or strays that
            a component should learn to cover, so their gradient is only limited.
        """
        rows = ops.concatenate([self._family.to_latent(y, ops), weights[:, None]], -1)
        rows = ops.where(ops.all(ops.isfinite(rows), axis=1, keepdims=True), rows, 0.0)
        scaling = self.read()
        stage = self._state["adapted"]
        sample = ops.convert_to_tensor(scratch.sample)

        counted = ops.cast(rows[:, -1] > 0, rows.dtype)
        far_rows = ops.sum(ops.where(_are_far(rows[:, :-1], scaling), counted, 0.0))
        far_rows = ops.where(ops.equal(stage, LEARNED), far_rows, 0.0)
        share = ops.divide_no_nan(far_rows, ops.sum(counted))
        memory = ops.exp(-ops.sum(counted) / _RECENT_ROWS)
        far_share = share + (scratch.far_share - share) * memory
        outgrown = far_share > _FAR_SHARE
        shrunk = _has_shrunk(rows, scaling, scratch, is_new_epoch)
        shrunk = ops.logical_and(shrunk, ops.equal(stage, LEARNED))
        is_wrong = ops.logical_or(outgrown, shrunk)
        learning = ops.logical_or(ops.equal(stage, LEARNING), is_wrong)

        def learn() -> tuple[Scaling, Array, Array]:
            goes = ops.arange(SAMPLE_ROWS)[:, None] % _ONE_STAYS_IN > 0
            goes = ops.logical_or(ops.logical_and(outgrown, goes), shrunk)
            kept = ops.where(goes, 0.0, sample)
            return _refit(scaling, _extend(kept, rows))

        fitted, extended, new_stage = ops.cond(
            learning,
            learn,
            lambda: (scaling, sample, stage),
        )
        self._state.update(**fitted._asdict(), adapted=new_stage)
        scratch.sample.assign(extended)
        scratch.far_share.assign(ops.where(learning, 0.0, far_share))
        limit = ops.where(far_rows > 0, WRONG_UNITS_LOSS, math.inf)
        return ops.where(learning, 0.0, limit)

    def check(self, scratch: Scratch, dtype: str) -> None:
        """Raise as `adapt` would have, had it been given the targets."""
        if self.stage == STATED:
            return
        scaling = self.numpy()
        sample = scratch.sample.numpy()
        centers = scaling.center[:, 0].astype(float)
        typical = self._family.from_latent(centers, NUMPY)
        spreads = scaling.unit[:, 0] * np.exp(self._family.log_jacobian(centers))
        for target, seen in enumerate(sample[sample[:, -1] > 0, :-1].T):
            spread = spreads[target]
            if len(seen) > 1 and not np.ptp(seen):
                spread = min(spread, _COARSE_STEP / COARSEST_RESOLUTION)
            require_range(typical[target], spread, dtype)


def _are_far(latent: Array, scaling: Scaling) -> Array:
    """Whether each row lies far from where any component starts."""
    offsets = ops.abs(latent[..., None] - scaling.start)
    distances = ops.min(offsets / (scaling.unit * scaling.reach), axis=-1)
    return ops.max(distances, axis=-1) > NEAR


def _has_shrunk(
    rows: Array,
    scaling: Scaling,
    scratch: Scratch,
    is_new_epoch: Array,
) -> Array:
    """Whether a sample's worth of rows has filled only a sliver of some target's unit.

    It takes whole epochs to tell, since any stretch of sorted data is narrow. The
    batch's `rows` go into the span for next time.
    """
    low, high = ops.unstack(ops.copy(scratch.span))
    count = ops.copy(scratch.span_rows)
    is_sliver = ops.logical_and(low < high, NEAR * (high - low) < scaling.unit)
    is_narrow = ops.any(is_sliver)
    is_enough = count >= SAMPLE_ROWS
    is_settled = ops.logical_or(is_enough, ops.logical_not(is_narrow))
    restarts = ops.logical_and(is_new_epoch, is_settled)

    counted = rows[:, -1] > 0
    span = [ops.where(restarts, math.inf, low), ops.where(restarts, -math.inf, high)]
    latent = ops.transpose(rows[:, :-1])
    scratch.span.assign(stretched(ops.stack(span), latent, counted))
    new_rows = ops.sum(ops.cast(counted, count.dtype))
    scratch.span_rows.assign(ops.where(restarts, 0.0, count) + new_rows)
    return ops.logical_and(restarts, is_narrow)


def _extend(sample: Array, rows: Array) -> Array:
    """The sample with these rows put first, and all those of weight 0 last."""
    rows = ops.concatenate([rows, sample])
    count = ops.shape(rows)[0]
    delay = ops.where(rows[:, -1] > 0, 0, count)
    order = ops.argsort(ops.arange(count) + delay)
    return ops.reshape(ops.take(rows, order[:SAMPLE_ROWS], axis=0), sample.shape)


def _refit(scaling: Scaling, sample: Array) -> tuple[Scaling, Array, Array]:
    """The sample's scaling, the sample, and the stage that they have reached."""
    values = sample[:, :-1]
    weights = sample[:, -1]
    started = ops.any(weights > 0)
    k = scaling.start.shape[1]
    fitted = Scaling.fit(values, ops.where(started, weights, 1.0), k, ops)
    scaling = Scaling._make(
        ops.reshape(ops.where(started, new, old), old.shape)
        for new, old in zip(fitted, scaling, strict=True)
    )
    # Sorted data can open with one value, which says nothing of the spread.
    varies = ops.any(ops.not_equal(values, values[:1]))
    done = ops.logical_and(ops.all(weights > 0), varies)
    return scaling, sample, ops.cast(ops.where(done, LEARNED, LEARNING), sample.dtype)
