"""The two forms of a `MixtureHead`: that of the papers, and that with the prior.

A form turns the head's input into components, and holds all that differs between the
two. The head holds the variables, since Keras saves them by where they are.
"""

from typing import Any

import keras
import numpy as np

from kdensity.arrays import Array, Floats
from kdensity.families.components import Components
from kdensity.heads.cover import cover_components
from kdensity.heads.output_format import Layout
from kdensity.heads.parameterization import SEPARATE, SHARED, split_columns
from kdensity.heads.scaling import Scaling
from kdensity.layers import format_1, format_2
from kdensity.layers.keras_compat import ops
from kdensity.layers.prior import FREE_FROM_ROWS, Prior
from kdensity.layers.state import State


class PaperForm:
    """Each component stands alone, and training goes by the loss alone.

    Attributes:
        shared_columns: How many columns of the projection all components share.
        per_component: The first values of the variables that end in an axis of k.
    """

    can_refit = False

    def __init__(self, state: State, layout: Layout, k: int, activation: str) -> None:
        self.state = state
        self.layout = layout
        self.k = k
        self.activation = getattr(ops, activation)
        self.shared_columns = 0
        self.per_component: dict[str, Floats] = {}

    @property
    def tracks(self) -> tuple[int, ...] | None:
        """As for `MixtureHead`."""
        return None

    def build(self, head: keras.layers.Layer) -> None:
        """Give the head the trainable weights that it has beside its projection."""
        head.sharpness = head.add_weight((), "zeros", name="sharpness")

    def copy_weights(self, source: Any, head: Any) -> None:
        """Give `head` the values that those weights have in another."""
        head.sharpness.assign(source.sharpness.numpy())

    def load_weights(self, head: Any, saved: list[Floats]) -> None:
        """Give them the values of a head's own variables in a file."""
        if not saved:
            raise ValueError(
                "These weights are of a head with a prior. Build it with prior='auto'."
            )
        head.sharpness.assign(saved[0])

    def components(
        self,
        head: Any,
        inputs: Array,
        scaling: Scaling,
        mask: Array,
        learning: bool,
    ) -> Components:
        """The mixtures, neither widened nor pruned."""
        flat = head.projection(inputs)
        shape = (-1, *ops.shape(flat)[1:-1], self.layout.used, self.k)
        raw = self.layout.split(ops.reshape(flat, shape), ops)
        return SEPARATE.components(raw, scaling, self.activation, head.sharpness, ops)

    def for_inference(self, components: Components, scaling: Scaling) -> Components:
        """With any cover for outliers."""
        return components

    def add_noise(self, log_weights: Array) -> Array:
        """As for `Head`."""
        return log_weights

    def restart(self, rows: int) -> None:
        """Begin training anew, on this many rows; 0 if that is not known."""

    def observe(self, row_weight: Array, epoch_rows: Array) -> None:
        """Learn of a training step from its loss."""


class PriorForm(PaperForm):
    """Components share a trend and a spread, and pay for what they add to those."""

    can_refit = True

    def __init__(self, state: State, layout: Layout, k: int, activation: str) -> None:
        super().__init__(state, layout, k, activation)
        self.prior = Prior(state)
        self.shared_columns = 2 * layout.dim
        self.per_component = {
            "gate_start": np.full(k, SHARED.gate_start),
            "tracks": np.full(k, -1.0),
            "least_scale": np.zeros((layout.dim, k)),
        }
        state.add(**self.per_component)

    @property
    def tracks(self) -> tuple[int, ...] | None:
        tracks = self.state.numpy("tracks").astype(int)
        return tuple(tracks.tolist()) if tracks.max() >= 0 else None

    def build(self, head: keras.layers.Layer) -> None:
        """It has none."""

    def copy_weights(self, source: Any, head: Any) -> None:
        """It has none."""

    def load_weights(self, head: Any, saved: list[Floats]) -> None:
        format_1.load_into_prior(head, saved)

    def components(
        self,
        head: Any,
        inputs: Array,
        scaling: Scaling,
        mask: Array,
        learning: bool,
    ) -> Components:
        dense = head.projection
        gate_start = self.state["gate_start"]
        components, spread = SHARED.components(
            inputs,
            dense.kernel,
            dense.bias,
            self.layout,
            scaling,
            self.activation,
            gate_start,
            ops,
        )
        if not learning:
            return components.replace(scale=self._reflected(components.scale))
        if (head.stated_rows or 0) < FREE_FROM_ROWS:  # or else it would only cost time
            kernel = split_columns(dense.kernel, self.layout, ops)
            head.add_loss(self.prior.charge(components, spread, inputs, mask, kernel))
        self.prior.count_step(components.log_weights)
        return components

    def for_inference(self, components: Components, scaling: Scaling) -> Components:
        rows = ops.where(self.state["steps"] > 0, self.prior.rows, 0.0)
        components = format_2.as_saved(components, scaling, rows, self.state)
        return cover_components(components, rows, self._is_refitted(), ops)

    def add_noise(self, log_weights: Array) -> Array:
        return self.prior.add_noise(log_weights)

    def restart(self, rows: int) -> None:
        self.state.update(rows=float(rows), steps=0.0)

    def observe(self, row_weight: Array, epoch_rows: Array) -> None:
        self.prior.observe(row_weight, epoch_rows)
        self.state["tracks"] = -ops.ones(self.k, row_weight.dtype)

    def _is_refitted(self) -> Array:
        return ops.max(self.state["tracks"]) >= 0

    def _reflected(self, scale: Array) -> Array:
        """Where an expert's scale falls below its least in training, it rises again.

        That happens only far from its rows, where it has no reason to be sure.
        """
        least = ops.where(self._is_refitted(), self.state["least_scale"], 0.0)
        return ops.maximum(scale, least * (least / scale))
