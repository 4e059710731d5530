"""Several members as one network, along the first axis of every array.

The forward pass is written once: on `keras.ops` it trains, and on NumPy it predicts.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping

import numpy as np

from kdensity.arrays import Array, Namespace
from kdensity.families.components import Components
from kdensity.heads.follow_up import FollowUp
from kdensity.heads.output_format import Layout, kernel_components
from kdensity.heads.parameterization import SHARED, atom_odds, kernel_stacks
from kdensity.heads.scaling import Scaling

# Up to this many features, a matrix product picks them quicker than a gather.
_DENSE_RAMPS = 64

Weights = Mapping[str, Array]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Everything that fixes the network's graph. Fits that agree on it can share one.

    Attributes:
        atoms: For each target.
        intervals: Whether it trains on `Intervals`, and not on exact values.
        censored: Whether the weights hold a `FollowUp`.
        fits_mean: Whether it also trains on `mean_cost`.
    """

    members: int
    features: int
    ramps: int
    hidden_units: tuple[int, ...]
    method: str
    k: int
    dim: int
    family: str
    covariance: str
    atoms: int = 0
    intervals: bool = False
    censored: bool = False
    fits_mean: bool = False

    @functools.cached_property
    def layout(self) -> Layout:
        """That of the head."""
        return Layout.of(self.family, self.dim, self.covariance)

    @property
    def has_kernels(self) -> bool:
        """Whether the members are kernel mixtures."""
        return self.method == "kmn"

    @functools.cached_property
    def layers(self) -> dict[str, tuple[int, int]]:
        """The inputs and outputs of each dense layer."""

        def stack(name: str, sizes: tuple[int, ...]) -> dict[str, tuple[int, int]]:
            pairs = enumerate(itertools.pairwise(sizes))
            return {f"{name}_{i}": pair for i, pair in pairs}

        sizes = (self.ramps, *self.hidden_units)
        if not self.has_kernels:
            outputs = self.layout.used * self.k + 2 * self.dim
            return stack("hidden", sizes) | {"head": (sizes[-1], outputs)}
        # A kernel head has hidden layers of its own, after the first.
        body = sizes[:2]
        own = sizes[2:]
        return (
            stack("hidden", body)
            | stack("weight", (body[-1], *own, self.k))
            | stack("variance", (body[-1] + sum(own[:1]), *own, self.k))
        )

    @property
    def head_inputs(self) -> int:
        """The width of the last hidden layer that all of the head reads."""
        return self.layers["weight_0" if self.has_kernels else "head"][0]

    def forward(
        self,
        weights: Weights,
        x: Array,
        trend: Array,
        xp: Namespace,
        dropout: Callable[[Array], Array] = lambda values: values,
    ) -> Components:
        """The members' mixtures, with batch shape `(members, rows)`.

        Args:
            x: Shape `(members, rows, features)`; in NumPy, the first can be 1.
            trend: Likewise with d values, which the members that follow it add to their
                own.
        """
        values = self.hidden(weights, x, xp, dropout)
        head = self._kernel_head if self.has_kernels else self._mixture_head
        components = head(weights, values, xp)
        loc = components.loc + xp.expand_dims(trend * weights["follows_trend"], -1)
        components = components.replace(loc=loc)
        if self.atoms:
            odds = atom_odds(values, weights["atom_kernel"], weights["atom_bias"], xp)
            components = components.replace(atoms=odds)
        follow_up = self.follow_up(weights)
        return follow_up.with_wide_tail(components, xp) if follow_up else components

    def _mixture_head(
        self,
        weights: Weights,
        values: Array,
        xp: Namespace,
    ) -> Components:
        scaling = Scaling._make(weights[name] for name in Scaling._fields)
        dense = weights["head_kernel"], weights["head_bias"]
        components, _ = SHARED.components(
            values,
            *dense,
            self.layout,
            scaling,
            xp.softplus,
            weights["gate_start"],
            xp,
        )
        return components

    def _kernel_head(
        self,
        weights: Weights,
        values: Array,
        xp: Namespace,
    ) -> Components:
        stacks = (
            self._stack("weight", weights, xp),
            self._stack("variance", weights, xp),
        )
        _, logits, relative = kernel_stacks(values, *stacks, xp)
        variance = relative * weights["variance_unit"] + weights["variance_floor"]
        log_weights = xp.log_softmax(logits)
        return kernel_components(log_weights, weights["centers"], variance, xp)

    def hidden(
        self,
        weights: Weights,
        x: Array,
        xp: Namespace,
        dropout: Callable[[Array], Array],
    ) -> Array:
        """The last hidden layer, shape `(members, rows, units)`."""
        values = _ramps(weights, x, xp)
        for layer in self._stack("hidden", weights, xp, activate_last=True):
            values = dropout(layer(values))
        return values

    def follow_up(self, weights: Weights) -> FollowUp | None:
        """In the members' units, if any target is censored on the right."""
        if not self.censored:
            return None
        return FollowUp._make(weights[name] for name in FollowUp._fields)

    def _stack(
        self,
        name: str,
        weights: Weights,
        xp: Namespace,
        activate_last: bool = False,
    ) -> list[Callable[[Array], Array]]:
        names = [layer for layer in self.layers if layer.startswith(name)]

        def dense(layer: str, values: Array) -> Array:
            values = xp.matmul(values, weights[f"{layer}_kernel"])
            values = values + weights[f"{layer}_bias"]
            is_linear = layer == names[-1] and not activate_last
            return values if is_linear else xp.gelu(values, approximate=True)

        return [functools.partial(dense, layer) for layer in names]


def _ramps(weights: Weights, x: Array, xp: Namespace) -> Array:
    """The encodings of `ramps.ramp_weights`, shape `(members, rows, ramps)`."""
    columns = weights["ramp_column"]
    slope = weights["ramp_slope"]
    if x.shape[-1] <= _DENSE_RAMPS:
        features = xp.array(np.arange(x.shape[-1])[:, None], dtype=columns.dtype)
        picks = xp.equal(columns, features)
        sloped = xp.matmul(x, xp.where(picks, slope, 0.0))
    else:
        sloped = xp.take_along_axis(x, xp.cast(columns, "int32"), axis=-1) * slope
    ramps = xp.clip(sloped + weights["ramp_bias"], 0.0, 1.0)
    return (ramps - weights["ramp_centre"]) * weights["ramp_height"]
