"""From a Dense layer's raw outputs to a mixture's parameters, in the target's units.

There are two forms. Without a prior, each component stands alone, as in the
papers. With one, the components also share a trend and a spread, and what each
adds to those is small enough to be charged for.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from kdensity.core.arrays import NUMPY, Array, Floats
from kdensity.core.components import Components, lower_indices
from kdensity.core.output_format import Layout
from kdensity.core.scaling import Scaling
from kdensity.layers.keras_compat import ops

Activation = Callable[[Array], Array]


@dataclasses.dataclass(frozen=True)
class Separate:
    """The constants of the form in which each component stands alone.

    Attributes:
        scale_start: Gives 0.31 of the target's spread. Under the CEC loss, wider
            components swallow neighbouring branches; narrower ones slice a single one.
        scale_rate: Below 1, so that a component does not widen over its neighbours.
        gain_start: With the next two, sets one learned gain on the logits. It
            starts at 0.7, so that weights stay even while locations settle, and
            grows towards `gain_limit`, so that a branch can end sharply.
    """

    scale_start: float = -1.0
    scale_rate: float = 0.3
    gain_start: float = -2.35
    gain_rate: float = 0.77
    gain_limit: float = 8.0

    def gain(self, sharpness: Array) -> Array:
        """The factor on the logits."""
        return self.gain_limit * ops.sigmoid(self.gain_rate * sharpness + self.gain_start)

    def components(
        self, raw: Components, scaling: Scaling, activation: Activation, sharpness: Array
    ) -> Components:
        """Constrain `raw`, which has k columns."""
        log_weights = ops.log_softmax(raw.log_weights * self.gain(sharpness))
        loc = raw.loc * scaling.unit + scaling.start
        scale = activation(raw.scale * self.scale_rate + self.scale_start) * scaling.unit
        return _completed(raw, log_weights, loc, scale + scaling.floor, scaling.unit)


@dataclasses.dataclass(frozen=True)
class Shared:
    """The constants of the form with a shared trend and spread.

    The spread scales the components' distances from the trend as well as their
    widths. So they close in on the data together as the trend is learned, and
    can part branches that are narrow beside the range that they climb.

    A weight is a constant times a sigmoid gate, normalised. An open gate
    saturates, so a rare branch keeps its share where others hand on theirs.
    Adam moves every raw output equally fast, so each rate sets a speed.

    Attributes:
        gate_rate: Lets a branch end sharply along the input.
        gate_start: Gates start nearly open.
        share_rate: Lets a spare component die within a short fit. Faster, and
            some of many true branches lose theirs.
        scale_start: Gives a quarter of the target's spread. Wider, eight branches melt
            on a few hundred rows; narrower, steep ones are lost.
        scale_rate: Slower than `spread_rate`, so that components narrow together.
        spread_rate: Keeps up with a trend that is still steep.
    """

    gate_rate: float = 3.0
    gate_start: float = 1.5
    share_rate: float = 5.0
    scale_start: float = -1.25
    scale_rate: float = 0.6
    spread_rate: float = 1.5

    def components(
        self,
        raw: Components,
        scaling: Scaling,
        activation: Activation,
        bias: Array,
        gate_start: Array,
    ) -> tuple[Components, Array]:
        """Constrain `raw`, which has k columns and then the shared one.

        Args:
            bias: The part of the raw log weights that no input changes, shape `(k,)`.

        Returns:
            The components, and the shared spread in the target's units, shaped like `loc`.
        """
        own, shared = split_shared(raw)
        gate = (own.log_weights - bias) * self.gate_rate
        log_gate = gate - ops.softplus(gate + gate_start)  # a log sigmoid, up to a constant
        log_weights = ops.log_softmax(log_gate + bias * self.share_rate)

        log_spread = shared.scale * (self.spread_rate / scaling.reach)
        spread = ops.elu(log_spread) + 1  # shrinks exponentially, but grows only linearly
        unit = scaling.unit * scaling.reach
        trend = shared.loc * scaling.unit + scaling.center
        loc = trend + spread * (own.loc * unit + (scaling.start - scaling.center))
        scale = activation(own.scale * self.scale_rate + log_spread + self.scale_start) * unit
        return _completed(own, log_weights, loc, scale + scaling.floor, unit), spread * unit

    def from_separate(
        self, layout: Layout, sharpness: Floats, kernel: Floats, bias: Floats
    ) -> tuple[Floats, Floats]:
        """The kernel and bias that, with `NO_GATES`, predict as these do in the other form."""
        rows = np.vstack([kernel, bias]).reshape(len(kernel) + 1, layout.used, -1)
        raw, gain = layout.split(rows, NUMPY), float(SEPARATE.gain(sharpness))
        raw.log_weights[:-1] *= gain / self.gate_rate
        raw.log_weights[-1] *= gain / self.share_rate
        raw.scale[:] *= SEPARATE.scale_rate / self.scale_rate
        raw.scale[-1] += (SEPARATE.scale_start - self.scale_start) / self.scale_rate
        padded = np.pad(rows, [(0, 0), (0, 0), (0, 1)]).reshape(len(rows), -1)
        return padded[:-1], padded[-1]


SEPARATE, SHARED = Separate(), Shared()
NO_GATES = -1e4  # a `gate_start` at which no gate saturates, which leaves a plain softmax


def split_shared(columns: Components) -> tuple[Components, Components]:
    """The components' own columns, and the last, which they share."""
    return columns.map(lambda part: part[..., :-1]), columns.map(lambda part: part[..., -1:])


def _completed(
    raw: Components, log_weights: Array, loc: Array, scale: Array, unit: Array
) -> Components:
    """With the family's own parameters, and the rest of the Cholesky factor."""
    lower = None
    if raw.lower is not None:  # unit-free slopes keep the factor well conditioned as scales narrow
        rows, columns = lower_indices(raw.dim)
        lower = raw.lower * ops.take(scale / unit, columns, axis=-2) * ops.take(unit, rows, axis=0)
    return Components(raw.family.constrain(ops), log_weights, loc, scale, lower)
