"""The head of a mixture density network."""

import dataclasses
import functools
import weakref
from collections.abc import Iterable
from typing import Any, Literal, Self

import keras
import numpy as np
from numpy.typing import ArrayLike

from kdensity.arrays import Array, Floats
from kdensity.checks import as_choice, as_count
from kdensity.experts import Experts
from kdensity.families.components import NO_ODDS, Components
from kdensity.heads.output_format import Layout, output_layout
from kdensity.heads.scaling import Scaling, require_resolution
from kdensity.heads.working_targets import WorkingTargets, resolve_support
from kdensity.layers import format_1, format_2, keras_compat
from kdensity.layers.adaptation import LEARNING, SAMPLE_ROWS, STATED, Adaptation
from kdensity.layers.adoption import as_dense
from kdensity.layers.atoms import Atoms
from kdensity.layers.extent import Extent
from kdensity.layers.forms import PaperForm, PriorForm
from kdensity.layers.head import Head, PriorName, Shape
from kdensity.layers.keras_compat import ops
from kdensity.layers.scratch import Scratch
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
        k: The number of components, at most 2,000. Overstate it; pruning drops the
            rest.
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
        prior: PriorName = "auto",
        support: SupportLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(prior=prior, **kwargs)
        self.family = family
        self.covariance = as_choice(covariance, "covariance", ("diag", "full"))
        self.scale_activation = as_choice(
            scale_activation,
            "scale_activation",
            ("softplus", "sigmoid"),
        )
        self.k = as_count(k, "k", most=LIMITS.components)
        most = LIMITS.correlated_targets if covariance == "full" else LIMITS.targets
        self.dim = as_count(dim, "dim", most=most)
        self.layout = Layout.of(family, self.dim, covariance)
        outputs = self.layout.used * self.k
        as_count(outputs, "k × the numbers a component", most=LIMITS.head_outputs)
        self.adaptation = Adaptation(self.state, self.k, self.dim, self.layout.family)
        self.extent = Extent(self.state, self.dim, self.layout.family)
        form = PriorForm if prior else PaperForm
        self.form = form(self.state, self.layout, self.k, self.scale_activation)
        self.projection = self.make_dense(
            outputs + self.form.shared_columns,
            # Small, so that the components start where the scaling puts them.
            kernel_initializer=keras.initializers.VarianceScaling(0.01),
            name="projection",
        )
        self.stated_rows: int | None = None
        self.scratch: Scratch | None = None
        self._trained_in: weakref.WeakSet[keras.Model] = weakref.WeakSet()
        self.state.on_load = functools.partial(format_2.complete_state, self)
        self._infers = isinstance(support, str) and support == "auto"
        self._set_supports(None if self._infers else as_supports(support, self.dim))

    def _set_supports(self, supports: Supports | None) -> None:
        if supports:
            require_independent(self.layout.family, self.dim, self.layout.full)
        # Keras would track a tuple as state, so the head holds a function that gives
        # it.
        self.supports = lambda: supports
        self.atoms = None
        self._format = output_layout(self.layout, supports)
        arrays = SupportArrays.of(supports, self.dim)
        self._support_arrays = lambda: arrays
        atoms = arrays.atoms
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
        return shown(self.supports())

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

        It takes four things from `y`: its spread; starting locations, at its quantiles;
        a floor under the scale, which keeps components from narrowing to spikes on
        rounded or tied values; and the number of rows, which sets the strength of the
        prior. Under `support="auto"` it also infers the support, and from censored
        targets it takes where follow-up ends.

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
        recording = Recording(censored, allow_missing)
        targets = read_targets(y, self.dim, sample_weight, recording)
        infers = self._infers and not self.built
        supports = self.supports()
        if infers:
            supports = resolve_support("auto", targets, family, self.layout.full)
        working = WorkingTargets.of(targets, supports, family)
        require_resolution(working.values, self.compute_dtype)

        if infers:
            self._set_supports(supports)
        if self.atoms is not None:
            self.atoms.restart(working.atom_odds)
        self.adaptation.set(working.scaling(family, self.k))
        self.extent.adapt(working)
        self.stated_rows = targets.rows
        self.form.restart(targets.rows)
        # A compiled step leaves out what the last targets did not need.
        for model in self._trained_in:
            model.train_function = None
        return self

    def count_rows_in_training(self) -> None:
        """Forget the number of rows, after adapting on other values than y."""
        self.stated_rows = None
        self.form.restart(0)

    def select(self, components: ArrayLike) -> Self:
        """A built copy of this trained head, with only these components.

        Args:
            components: Indices from 0 to k - 1.

        Example:
            >>> head = kd.MixtureHead(k=5)
            >>> head.build((None, 16))
            >>> head.select([0, 3]).k
            2
        """
        keep = np.arange(self.k)[np.asarray(components)]
        scaling = self.adaptation.numpy().select(keep)._asdict()
        config = self.get_config() | {"k": len(keep), "scaling": scaling}
        head = self.from_config(config)
        kernel = ops.convert_to_numpy(self.projection.kernel)  # with any LoRA added
        bias = self.projection.bias.numpy()
        head.build((None, len(kernel)))

        own, shared = np.split(np.arange(len(bias)), [self.layout.used * self.k])
        columns = np.r_[own.reshape(-1, self.k)[:, keep].ravel(), shared]
        head.projection.set_weights([kernel[:, columns], bias[columns]])
        if self.atoms is not None and head.atoms is not None:
            kernel, bias = self.atoms.get_weights()
            head.atoms.set_weights([kernel, bias[:, keep]])
        self.form.copy_weights(self, head)
        state = {name: self.state.numpy(name) for name in self.state.names}
        state |= {name: state[name][..., keep] for name in self.form.per_component}
        head.state.update(**state | scaling)
        return head

    @property
    def tracks(self) -> tuple[int, ...] | None:
        """Each component's track, from a refit until more training; -1 if spare.

        Example:
            >>> print(kd.MixtureHead().tracks)
            None
        """
        return self.form.tracks

    @property
    def most_experts(self) -> int:
        is_plain = (
            self.scale_activation == "softplus" and not self.projection.lora_enabled
        )
        return self.k if self.form.can_refit and is_plain else 0

    def adopt(self, experts: Experts, values: Floats) -> None:
        kernel, bias = self.projection.get_weights()
        dense = np.vstack([bias, kernel])
        scaling = self.adaptation.numpy()
        dense, state = as_dense(experts, values, dense, self.layout, scaling)
        self.projection.set_weights([dense[1:], dense[0]])
        self.state.update(log_widening=0.0, **state)

    def build(self, input_shape: Shape) -> None:
        if self._infers and self.adaptation.stage == LEARNING:
            raise ValueError(
                "support='auto' sets the shape of the output, so it needs the "
                "targets before the model is built. Write "
                "kd.MixtureHead(support='auto').adapt(y)."
            )
        self.projection.build(input_shape)
        if self.atoms is not None:
            self.atoms.build(input_shape)
        # Whatever `adapt` has told, a training step needs no code to find out.
        self._learns_units = self.adaptation.stage != STATED
        if self.stated_rows is None:
            rows = SAMPLE_ROWS if self._learns_units else 1
            self.scratch = Scratch(rows, self.dim, self.compute_dtype)
        self.state.build()
        self.form.build(self)

    def emit(self, inputs: Array, mask: Array, training: bool) -> Array:
        if training and (model := keras_compat.calling_model()) is not None:
            self._trained_in.add(model)
        components = self.components(inputs, mask, training and self.trainable)
        components = self.extent.with_wide_tail(components, training)
        support = self._support_arrays()
        if not training:
            components = self.form.for_inference(components, self.adaptation.read())
            pruned = self._pruned(components.log_weights)
            components = components.replace(log_weights=pruned).widen(self._widening())
            components, support = format_2.bound_means(components, support, self.state)
        components = self.extent.under_ceiling(components)
        if self.atoms is not None:
            components = components.replace(atoms=self.atoms(inputs))
        return self._format.pack(components, support, ops)

    def components(self, inputs: Array, mask: Array, learning: bool) -> Components:
        """The mixtures, neither widened nor pruned.

        While `learning`, any prior acts.
        """
        scaling = self.adaptation.read()
        return self.form.components(self, inputs, scaling, mask, learning)

    def add_noise(self, log_weights: Array) -> Array:
        return self.form.add_noise(log_weights)

    def observe(self, y: Array, weights: Array) -> Array:
        super().observe(y, weights)
        self.extent.observe(y, weights)
        rows = ops.sum(ops.cast(weights > 0, weights.dtype))
        epoch_rows = None if self.scratch is None else self.scratch.count_rows(rows)
        self.form.observe(ops.divide_no_nan(ops.sum(weights), rows), epoch_rows)
        if self.scratch is None or not self._learns_units:
            return None
        is_new_epoch = ops.equal(epoch_rows, 0)
        return self.adaptation.observe(y, weights, self.scratch, is_new_epoch)

    def check(self) -> None:
        if self.scratch is not None:
            self.adaptation.check(self.scratch, self.compute_dtype)

    def load_own_variables(self, store: Any) -> None:
        own = [np.array(store[str(i)]) for i in range(len(store.keys()))]
        self.form.load_weights(self, own)
        format_1.load_scaling(self, own)

    def get_config(self) -> dict[str, Any]:
        scaling = self.adaptation.numpy()._asdict()
        stage = self.adaptation.stage
        support = [dataclasses.asdict(each) for each in self.supports() or ()] or None
        return {
            **super().get_config(),
            "k": self.k,
            "dim": self.dim,
            "family": self.family,
            "covariance": self.covariance,
            "scale_activation": self.scale_activation,
            "support": "auto" if self._infers and stage == LEARNING else support,
            # A clone has fresh weights, but stays adapted.
            "scaling": {name: value.tolist() for name, value in scaling.items()},
            "adapted": stage,
            "rows": self.stated_rows,
            "censored": self.extent.censored,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = format_1.with_whole_scaling(config)
        scaling = config.pop("scaling")
        stage = config.pop("adapted")
        rows = config.pop("rows", None)
        censored = config.pop("censored", False)
        if isinstance(config.get("support"), list):
            config["support"] = [Support(**fields) for fields in config["support"]]
        head = super().from_config(config)
        if stage != LEARNING:
            head.adaptation.set(Scaling(**scaling), stage)
        head.stated_rows = rows
        head.extent.censored = censored
        head.form.restart(rows or 0)
        return head
