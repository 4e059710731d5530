"""From a Dense layer's raw outputs to a mixture's parameters, in the target's units.

A `MixtureHead` has two forms. Without a prior, each component stands alone, as in the
papers. With one, the components also share a trend and a spread, and what each
adds to those is small enough to be charged for. The kernel head has a third form.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from kdensity.arrays import Array, Floats, Namespace
from kdensity.families.components import Components, as_fields, lower_indices
from kdensity.heads.output_format import Layout, center_gaps
from kdensity.heads.scaling import FLOOR_PER_GAP, Scaling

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

    def gain(self, sharpness: Array, xp: Namespace) -> Array:
        """The factor on the logits."""
        share = xp.sigmoid(self.gain_rate * sharpness + self.gain_start)
        return self.gain_limit * share

    def components(
        self,
        raw: Components,
        scaling: Scaling,
        activation: Activation,
        sharpness: Array,
        xp: Namespace,
    ) -> Components:
        """Constrain `raw`, which has k columns."""
        log_weights = xp.log_softmax(raw.log_weights * self.gain(sharpness, xp))
        loc = raw.loc * scaling.unit + scaling.start
        relative = activation(raw.scale * self.scale_rate + self.scale_start)
        scale = relative * scaling.unit + scaling.floor
        return _completed(raw, log_weights, loc, scale, scaling.unit, xp)


@dataclasses.dataclass(frozen=True)
class Shared:
    """The constants of the form with a shared trend and spread.

    The spread scales the components' distances from the trend as well as their
    widths. So they close in on the data together as the trend is learned, and
    can part branches that are narrow beside the range that they climb.

    A weight is a constant times a gate, normalised. An open gate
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
        trend_rate: Faster, and its jitter blurs steep branches into one.
        spread_rate: Keeps up with a trend that is still steep.
    """

    gate_rate: float = 3.0
    gate_start: float = 1.5
    share_rate: float = 5.0
    scale_start: float = -1.25
    scale_rate: float = 0.6
    trend_rate: float = 0.6
    spread_rate: float = 1.5

    def components(
        self,
        inputs: Array,
        kernel: Array,
        bias: Array,
        layout: Layout,
        scaling: Scaling,
        activation: Activation,
        gate_start: Array,
        xp: Namespace,
    ) -> tuple[Components, Array]:
        """Apply a dense layer with the columns of `split_columns`, and constrain.

        Returns:
            The components, and the shared spread in the target's units, shaped like
            `loc`.
        """
        k = scaling.start.shape[1]
        unit = scaling.unit * scaling.reach
        # A stray's component sits at an anchor, which the spread does not move.
        near = (scaling.start - scaling.center) / scaling.reach
        anchor = scaling.start - scaling.center - near

        # Rates and starts go into the kernel and the bias, which is quicker than on
        # each row.
        rates = _join_columns(
            layout, k, 1.0, xp,
            log_weights=-self.gate_rate, loc=unit, scale=self.scale_rate,
            trend=self.trend_rate * scaling.unit, spread=self.spread_rate,
        )  # fmt: skip
        starts = _join_columns(
            layout, k, 0.0, xp,
            log_weights=-gate_start, loc=near, scale=self.scale_start,
            trend=scaling.center, spread=0.0,
        )  # fmt: skip
        shares, bias = xp.split(bias, [k], axis=-1)
        bias = xp.concatenate([xp.zeros_like(shares), bias], axis=-1) * rates + starts
        flat = xp.matmul(inputs, kernel * rates) + bias
        own, trend, log_spread = split_columns(flat, layout, xp)

        log_weights = gated(shares * self.share_rate, own.log_weights, xp)
        # The spread shrinks exponentially, but grows only linearly.
        spread = xp.elu(log_spread) + 1
        loc = trend + spread * own.loc + anchor
        scale = activation(own.scale + log_spread) * unit + scaling.floor
        return _completed(own, log_weights, loc, scale, unit, xp), spread * unit


SEPARATE, SHARED = Separate(), Shared()


def gated(log_shares: Array, closure: Array, xp: Namespace) -> Array:
    """Log weights along the last axis.

    Minus the elu has a log sigmoid's shape, but no log.
    """
    return xp.log_softmax(log_shares - xp.elu(closure), axis=-1)


def split_columns(
    flat: Array,
    layout: Layout,
    xp: Namespace,
) -> tuple[Components, Array, Array]:
    """Name the last axis: k of each field of `layout`, the trend, the log spread.

    Returns:
        The components' own parts, and the two shared ones, each of shape `(..., d, 1)`.
    """
    k = (flat.shape[-1] - 2 * layout.dim) // layout.used
    sizes = [size * k for size in layout.sizes.values()] + [layout.dim]
    *own, trend, spread = xp.split(flat, np.cumsum(sizes).tolist(), axis=-1)
    batch = (-1, *xp.shape(flat)[1:-1])
    fields = dict(zip(layout.sizes, own, strict=True))
    for name, size in layout.sizes.items():
        if name not in layout.scalars:
            fields[name] = xp.reshape(fields[name], (*batch, size, k))
    own_parts = Components(**as_fields(layout.family, fields))
    return own_parts, xp.expand_dims(trend, -1), xp.expand_dims(spread, -1)


def _join_columns(
    layout: Layout,
    k: int,
    default: float,
    xp: Namespace,
    **values: Array,
) -> Array:
    """One value for each column that `split_columns` reads."""
    shapes = {name: (size, k) for name, size in layout.sizes.items()}
    shapes |= dict.fromkeys(("trend", "spread"), (layout.dim, 1))
    dtype = values["loc"].dtype
    parts = [
        xp.zeros(shape, dtype) + values.get(name, default)
        for name, shape in shapes.items()
    ]
    return xp.concatenate([xp.reshape(part, (-1,)) for part in parts])


def _completed(
    raw: Components,
    log_weights: Array,
    loc: Array,
    scale: Array,
    unit: Array,
    xp: Namespace,
) -> Components:
    """With the family's own parameters, and the rest of the Cholesky factor."""
    lower = None
    # Unit-free slopes keep the factor well conditioned as scales narrow.
    if raw.lower is not None:
        rows, columns = lower_indices(raw.dim)
        lower = raw.lower * xp.take(scale / unit, columns, axis=-2)
        lower = lower * xp.take(unit, rows, axis=0)
    return Components(raw.family.constrain(xp), log_weights, loc, scale, lower)


def atom_odds(inputs: Array, kernel: Array, bias: Array, xp: Namespace) -> Array:
    """The atoms' log odds, shape `(..., atoms, k)`.

    All components follow the input alike. Each has a bias of its own, which lets
    the atoms of several targets go together.
    """
    return xp.expand_dims(xp.matmul(inputs, kernel), -1) + bias


def kernel_stacks(
    inputs: Array,
    weight_layers: Sequence[Activation],
    variance_layers: Sequence[Activation],
    xp: Namespace,
) -> tuple[Array, Array, Array]:
    """Run a kernel head's two stacks.

    The second also reads the first's first hidden layer.

    Returns:
        The first stack's last hidden values, its logits, and the variances in the unit
        of `kernel_units`.
    """
    hidden = [inputs]
    for layer in weight_layers[:-1]:
        hidden.append(layer(hidden[-1]))
    values = xp.concatenate(hidden[:2], axis=-1)
    for layer in variance_layers:
        values = layer(values)
    return hidden[-1], weight_layers[-1](hidden[-1]), xp.softplus(values)


def kernel_units(centers: Floats) -> tuple[Floats, Floats]:
    """Each kernel's unit of variance, its squared gap, and its least variance."""
    gaps = center_gaps(centers)
    # A far-off centre may still stand for a tight cluster, so its floor is capped.
    share = FLOOR_PER_GAP if len(gaps) > 1 else 1e-3
    floor = share * np.minimum(gaps, np.median(gaps))
    return gaps**2, floor**2
