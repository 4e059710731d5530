"""The head of a mixture density network."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Literal, Self

import keras
import numpy as np
from numpy.typing import ArrayLike

from kdensity.arrays import Array, Floats
from kdensity.checks import as_choice, as_count
from kdensity.experts import Experts
from kdensity.families import get_family
from kdensity.families.components import NO_ODDS, Components
from kdensity.heads.output_format import Layout, SupportLayout
from kdensity.heads.parameterization import NO_GATES, SEPARATE, SHARED, split_columns
from kdensity.heads.scaling import Scaling, require_resolution
from kdensity.heads.working_targets import WorkingTargets, resolve_support
from kdensity.layers.adaptation import Adaptation
from kdensity.layers.adoption import as_dense
from kdensity.layers.atoms import Atoms
from kdensity.layers.format_2 import guessed_extent
from kdensity.layers.head import Head, Prior, Shape
from kdensity.layers.keras_compat import ops
from kdensity.layers.prior import CHARGES, ComponentPrior
from kdensity.layers.reach import Reach
from kdensity.layers.tails import with_doubt, with_tails
from kdensity.limits import LIMITS
from kdensity.support.intervals import require_independent
from kdensity.support.support import (
    Support,
    SupportArrays,
    SupportLike,
    Supports,
    as_supports,
    shown,
)
from kdensity.support.targets import Recording, read_targets


@keras.saving.register_keras_serializable(package="kdensity")
class MixtureHead(Head):
    """A layer that predicts the weights, locations and scales of `k` components.

    The density is p(y | x) = Σ p_i(x) f(y; loc_i(x), scale_i(x)), as in
    Bishop's "Mixture Density Networks" (1994). Train it with `cec_nll` or
    `mdn_nll`, and read it with `predict_distribution`.

    The input is `(..., features)`. The output has one row a component, by
    default `(..., k, 3)`: log weight, location and scale, in the target's units.
    The head takes those units from `adapt`, or else from its first batches.

    Args:
        k: The number of components, at most 2,000. Overstate it; pruning drops the rest.
        dim: The number of targets: at most 10,000, or 200 with full covariance.
        family: `"normal"`, `"student_t"` for heavy tails, or `"lognormal"`
            for positive targets.
        covariance: `"diag"`, or `"full"` for correlated targets.
        scale_activation: `"softplus"`, or the CEC-MMR paper's `"sigmoid"`,
            which caps the scale at the target's spread.
        prior: Under `"auto"`, training charges each component for what it uses,
            so that spare ones die. None trains by the loss alone, as the paper does.
        support: The values that the target can take: a `Support`, a list with one for
            each target, `"auto"` to have `adapt` infer it, or None for the whole line.
        threshold: At inference, components of at most this weight are dropped.
            `ComponentPruner` sets it.

    Example:
        >>> y = np.array([101.0, 103.5, 250.2, 248.9])
        >>> head = kd.MixtureHead(k=5).adapt(y)
        >>> tuple(head(np.ones((2, 16))).shape)
        (2, 5, 3)
    """

    def __init__(
        self,
        k: int = 20,
        dim: int = 1,
        family: Literal["normal", "student_t", "lognormal"] = "normal",
        covariance: Literal["diag", "full"] = "diag",
        scale_activation: Literal["softplus", "sigmoid"] = "softplus",
        prior: Prior = "auto",
        support: SupportLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(prior=prior, **kwargs)
        self.family = family
        self.covariance = as_choice(covariance, "covariance", ("diag", "full"))
        self.scale_activation = as_choice(
            scale_activation, "scale_activation", ("softplus", "sigmoid")
        )
        self.k = as_count(k, "k", most=LIMITS.components)
        self.dim = as_count(
            dim, "dim", most=LIMITS.correlated_targets if covariance == "full" else LIMITS.targets
        )
        self.layout = Layout(get_family(family), self.dim, covariance == "full" and self.dim > 1)
        as_count(self.layout.used * self.k, "k × the numbers a component", most=LIMITS.head_outputs)
        shared = 2 * self.dim if prior else 0  # a trend and a spread for each target
        self.projection = self.make_dense(
            self.layout.used * self.k + shared,
            # Small, so that the components start where the scaling puts them.
            kernel_initializer=keras.initializers.VarianceScaling(0.01),
            name="projection",
        )
        self._adaptation = Adaptation(self.state, self.k, self.dim, self.layout.family)
        self.reach = Reach(self.state, self.dim, self.layout.family)
        self.state.on_load = self._complete_state
        self._prior = ComponentPrior(self.state) if prior else None
        if prior:
            self.state.add(gate_start=np.full(self.k, SHARED.gate_start), **self._without_experts)
        self._infers = isinstance(support, str) and support == "auto"
        self._set_support(None if self._infers else as_supports(support, self.dim))

    @property
    def _without_experts(self) -> dict[str, Floats]:
        return {"tracks": np.full(self.k, -1.0), "least_scale": np.zeros((self.dim, self.k))}

    def _set_support(self, supports: Supports | None) -> None:
        # Keras would take a tuple for state to track, so the head holds a function that gives it.
        self._supports, self.atoms = lambda: supports, None
        self._format: Layout | SupportLayout = self.layout
        if supports:
            require_independent(self.layout.family, self.dim, self.layout.full)
            atoms = SupportArrays.of(supports).atoms
            self._format = SupportLayout(self.layout.family, self.dim, atoms.shape[1])
            if atoms.size:
                start = np.where(np.isinf(atoms), NO_ODDS, -np.log(1 + atoms.shape[1]))
                self.atoms = Atoms(start.reshape(-1, 1), self.k, dtype=self.dtype_policy)

    @property
    def support(self) -> Support | Supports | None:
        """The stated or inferred `Support`; a tuple for several targets.

        Example:
            >>> kd.MixtureHead(support="auto").adapt([0, 3, 1]).support
            Support(lower=0.0, upper=None, step=1.0, atoms=())
        """
        return shown(self._supports())

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self._format.event_shape(self.k)

    def adapt(
        self,
        y: ArrayLike | Iterable[Any],
        sample_weight: ArrayLike | None = None,
        *,
        censored: bool = False,
        allow_missing: bool = False,
    ) -> Self:
        """Fit the head to the training targets, before training.

        It takes four things from `y`: its spread; starting locations, at its
        quantiles; a floor under the scale, which keeps components from narrowing
        to spikes on rounded or tied values; and the number of rows, which sets
        the strength of the prior. Under `support="auto"` it also infers the support, and
        from censored targets it takes where follow-up ends.

        Args:
            y: An array, Series or DataFrame with the targets on its last axis; or a
                stream of `y`, `(x, y)` or `(x, y, sample_weight)`, such as a
                `tf.data.Dataset`, a `PyDataset` or a `DataLoader`, which is read
                once in bounded memory.
            sample_weight: One weight a row. Rows of weight 0 are skipped.
            censored: As for the losses.
            allow_missing: As for the losses.

        Returns:
            The head itself.

        Example:
            >>> head = kd.MixtureHead(k=3).adapt([1000.0, 2000.0, 3000.0])
            >>> kd.Mixture.from_output(head(np.zeros((1, 4)))).loc.round()
            array([[1000., 2000., 3000.]])
        """
        family = self.layout.family
        targets = read_targets(y, self.dim, sample_weight, Recording(censored, allow_missing))
        infers, supports = self._infers and not self.built, self._supports()
        if infers:
            supports = resolve_support("auto", targets, family, self.layout.full)
        working = WorkingTargets.of(targets, supports, family)
        require_resolution(working.values, self.compute_dtype)
        if infers:
            self._set_support(supports)
        if self.atoms is not None:
            self.atoms.restart(working.atom_odds)
        self._adaptation.settle(working.scaling(family, self.k))
        self.reach.adapt(working)
        if self._prior:
            self._prior.rows = targets.rows
        return self

    def forget_rows(self) -> None:
        """Leave the number of training rows to `fit`, after adapting on something else."""
        if self._prior:
            self._prior.rows = None

    def select(self, components: ArrayLike) -> Self:
        """A built copy of this trained head that has only the components of these indices.

        Args:
            components: Indices from 0 to k - 1.

        Example:
            >>> head = kd.MixtureHead(k=5)
            >>> head.build((None, 16))
            >>> head.select([0, 3]).k
            2
        """
        keep = np.arange(self.k)[np.asarray(components)]
        scaling = self._adaptation.numpy().select(keep)._asdict()
        head = self.from_config({**self.get_config(), "k": len(keep), "scaling": scaling})
        kernel, bias = map(ops.convert_to_numpy, (self.projection.kernel, self.projection.bias))
        head.build((None, len(kernel)))
        own, shared = np.split(np.arange(len(bias)), [self.layout.used * self.k])
        columns = np.r_[own.reshape(-1, self.k)[:, keep].ravel(), shared]
        head.projection.set_weights([kernel[:, columns], bias[columns]])
        if self.atoms is not None and head.atoms is not None:
            head.atoms.set_weights([self.atoms.kernel.numpy(), self.atoms.bias.numpy()[:, keep]])
        state = {name: self.state.numpy(name) for name in self.state.names} | scaling
        each = {"gate_start", *self._without_experts}
        head.state.update(**{n: v[..., keep] if n in each else v for n, v in state.items()})
        if not self._prior:
            head.sharpness.assign(self.sharpness.numpy())
        return head

    @property
    def tracks(self) -> tuple[int, ...] | None:
        """After a refit and until more training, each component's track; -1 for a spare one.

        Example:
            >>> print(kd.MixtureHead().tracks)
            None
        """
        tracks = self.state.numpy("tracks") if self._prior else np.array([-1])
        return tuple(tracks.astype(int).tolist()) if tracks.max() >= 0 else None

    @property
    def most_experts(self) -> int:
        return self.k if self._prior and self.scale_activation == "softplus" else 0

    def adopt(self, experts: Experts, values: Floats) -> None:
        kernel, bias = self.projection.get_weights()
        dense, state = as_dense(
            experts, values, np.vstack([bias, kernel]), self.layout, self._adaptation.numpy()
        )
        self.projection.set_weights([dense[1:], dense[0]])
        self.state.update(log_widening=0.0, **state)

    def build(self, input_shape: Shape) -> None:
        if self._infers and not self._adaptation.is_adapted:
            raise ValueError(
                "support='auto' sets the shape of the output, so it needs the targets before "
                "the model is built. Write kd.MixtureHead(support='auto').adapt(y)."
            )
        self.projection.build(input_shape)
        if self.atoms is not None:
            self.atoms.build(input_shape)
        self.state.build()
        if not self._prior:
            self.sharpness = self.add_weight(shape=(), initializer="zeros", name="sharpness")

    def call(self, inputs: Array, training: bool | None = None, mask: Array = None) -> Array:
        training = self._is_training(training)
        components = self.components(inputs, mask, learning=training and self.trainable)
        components = self.reach.with_wide_tail(components, training)
        if not training:
            if self._prior:
                components = self.reach.as_saved(components, self._adaptation.read())
                components = with_tails(components, self.state["rows"], self._is_refitted())
            components = components.reweigh(self._pruned(components.log_weights))
            components = components.widen(self._widening())
        components = self.reach.under_ceiling(components, training)
        if isinstance(self._format, Layout):
            return self._named(self._format.pack(components, ops), inputs, training)
        if self.atoms is not None:
            components = dataclasses.replace(components, atoms=self.atoms(inputs))
        support = self.reach.capped(SupportArrays.of(self._supports()), training)
        return self._named(self._format.pack(components, support, ops), inputs, training)

    def components(self, inputs: Array, mask: Array, learning: bool) -> Components:
        """The mixtures, neither widened nor pruned. While `learning`, the prior acts."""
        scaling, activation = self._adaptation.read(), getattr(ops, self.scale_activation)
        if not self._prior:
            flat = self.projection(inputs)
            columns = ops.reshape(flat, (-1, *ops.shape(flat)[1:-1], self.layout.used, self.k))
            raw = self.layout.split(columns, ops)
            return SEPARATE.components(raw, scaling, activation, self.sharpness, ops)
        dense, gate_start = self.projection, self.state["gate_start"]
        components, spread = SHARED.components(
            inputs, dense.kernel, dense.bias, self.layout, scaling, activation, gate_start, ops
        )
        if not learning:
            return with_doubt(
                components, ops.where(self._is_refitted(), self.state["least_scale"], 0.0)
            )
        rows = self._prior.training_rows()
        if rows < CHARGES.free_from:
            kernel = split_columns(self.projection.kernel, self.layout, ops)
            self.add_loss(self._prior.charge(components, spread, inputs, mask, kernel, rows))
        return self._prior.step(components, rows)

    def _is_refitted(self) -> Array:
        return ops.max(self.state["tracks"]) >= 0

    def observe(self, y: Array, weights: Array, competitive: bool) -> Array:
        super().observe(y, weights, competitive)
        if self._prior:
            self._prior.observe(weights, competitive)
            self.state["tracks"] = -ops.ones(self.k, self.compute_dtype)
        self.reach.observe(y, weights)
        return self._adaptation.observe(y, weights)

    def check(self) -> None:
        self._adaptation.check(self.compute_dtype)

    def load_own_variables(self, store: Any) -> None:
        """Also from format 1, which kept the scaling here, and from a head without a prior."""
        own = [np.array(store[str(i)]) for i in range(len(store.keys()))]  # none, under a prior
        if not (own or self._prior):
            raise ValueError(
                "These weights are of a head with a prior. Build it with prior='auto'."
            )
        if len(own) > 1:
            self._adaptation.settle(Scaling.without_strays(*own[1:]))
        if not self._prior:
            self.sharpness.assign(own[0])
        elif own:
            self.projection.convert = functools.partial(SHARED.from_separate, self.layout, own[0])
            self.state.update(gate_start=np.full(self.k, NO_GATES), rows=0.0, steps=0.0)

    def _complete_state(self, loaded: set[str]) -> None:
        """Formats 1 and 2 have no tracks and no extent."""
        if "tracks" in set(self.state.names) - loaded:
            self.state.update(**self._without_experts)
        if "extent" in set(self.state.names) - loaded:
            trained = bool(self._prior and self.state.numpy("rows"))
            scaling = self._adaptation.numpy()
            self.state["extent"] = guessed_extent(scaling, self._supports(), trained)

    def get_config(self) -> dict[str, Any]:
        scaling = self._adaptation.numpy()._asdict()
        support: Any = [dataclasses.asdict(each) for each in self._supports() or ()] or None
        return {
            **super().get_config(),
            "k": self.k,
            "dim": self.dim,
            "family": self.family,
            "covariance": self.covariance,
            "scale_activation": self.scale_activation,
            "support": "auto" if self._infers and not self._adaptation.is_adapted else support,
            # A clone has fresh weights, but stays adapted.
            "scaling": {name: value.tolist() for name, value in scaling.items()},
            "adapted": self._adaptation.is_adapted,
            "rows": self._prior and self._prior.rows,
            "censored": self.reach.censored,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        scaling = {name: np.array(value) for name, value in config.pop("scaling").items()}
        rows, adapted = config.pop("rows", None), config.pop("adapted", None)
        if isinstance(config.get("support"), list):
            config["support"] = [Support(**fields) for fields in config["support"]]
        censored = config.pop("censored", False)
        head = super().from_config(config)
        head.reach.censored = censored
        if adapted is None:  # format 1
            head._adaptation.settle(Scaling.without_strays(**scaling))
        elif adapted:
            head._adaptation.settle(Scaling(**scaling))
        if head._prior:
            head._prior.rows = rows
        return head
