"""Reading a model's output, and its targets, inside the graph.

Every check here is of static shapes, so it costs a training step nothing.
"""

from typing import Any

from kdensity.arrays import Array
from kdensity.checks import as_count
from kdensity.distribution.kinds import kind_of
from kdensity.distribution.kinds.plain import Plain
from kdensity.families.components import Components
from kdensity.heads.centers import as_centers
from kdensity.heads.output_format import AnyLayout, read_layout
from kdensity.layers.keras_compat import get_mask, ops
from kdensity.support.intervals import (
    Exact,
    Intervals,
    log_likelihood,
    require_independent,
)
from kdensity.support.targets import EXACT, Recording

Shape = tuple[int | None, ...]
LEAST_WEIGHT = 1e-30  # a softmax can underflow to 0, whose log has no gradient


class OutputReader:
    """Turns either head's output into `Components`, or says what is wired wrongly.

    Args:
        owner: The name of the loss, metric or layer, for error messages.
        k: The number of components to insist on.
        centers: Given for a flat output of K weights and K variances.
        recording: How `y` states the targets.
    """

    def __init__(
        self,
        owner: str,
        k: int | None = None,
        centers: Any = None,
        recording: Recording = EXACT,
    ) -> None:
        self.owner, self.recording = owner, recording
        if hasattr(k, "__len__"):
            raise ValueError(
                f"{owner} got an array for k. Write {owner}(centers=centers)."
            )
        self.k = None if k is None else as_count(k, "k")
        self.centers = None if centers is None else as_centers(centers)
        if self.centers is not None and self.k not in (None, len(self.centers)):
            raise ValueError(
                f"{owner} got k={k} but {len(self.centers)} centers. Leave k out."
            )

    @property
    def listed_centers(self) -> list[float] | None:
        """The centres as they stand in a config."""
        return None if self.centers is None else self.centers.tolist()

    def components(
        self,
        output: Array,
        least_weight: float = LEAST_WEIGHT,
    ) -> Components:
        """The mixtures in `output`."""
        return self._layout(output.shape, least_weight).unpack(output, ops)

    def target_shape(self, shape: Shape) -> Shape:
        """The shape of the targets that an output of this shape describes."""
        layout = self._layout(shape)
        return (*shape[: -len(layout.event_shape(1))], layout.dim)

    def kind(self, output: Array) -> Plain:
        """The kind of target that `output` describes."""
        layout = self._layout(output.shape)
        return kind_of(layout.support(ops.stop_gradient(output), ops))

    def observe(
        self,
        y: Array,
        output: Array,
        components: Components,
    ) -> Exact | Intervals:
        """What `y`, as from `targets`, says of the output's `components`."""
        family = components.family
        full = components.lower is not None
        if not self.recording.is_exact:
            require_independent(family, components.dim, full)
        return self.kind(output).observe(*self.recording.ends(y, ops), family, ops)

    def log_prob(self, y: Array, output: Array) -> Array:
        """The log-likelihood of each sample, for `y` as from `targets`."""
        components = self.components(output)
        return log_likelihood(self.observe(y, output, components), components, ops)

    def typical_targets(self, y: Array, output: Array) -> Array:
        """One value for each target, to take units from; NaN for none."""
        kind = self.kind(output)
        low, high = self.recording.ends(y, ops)
        return kind.typical_value(low, high, self.components(output).family, ops)

    def targets(self, y: Array, output: Array) -> Array:
        """`y` as `(..., d)`, or `(..., d, 2)` if censored, so nothing broadcasts."""
        wanted = self.target_shape(tuple(output.shape))
        pair = (2,) * self.recording.censored
        # TensorFlow forgets the rank of y once it has seen two shapes.
        if getattr(y.shape, "rank", 0) is None:
            batch = ops.shape(output)[: len(wanted) - 1]
            y = ops.reshape(y, (*batch, wanted[-1], *pair))
        if not pair:
            return self._matched(y, output)
        ends = Recording(censored=True).ends(y, ops)
        return ops.stack([self._matched(end, output) for end in ends], axis=-1)

    def _matched(self, y: Array, output: Array) -> Array:
        shape = tuple(output.shape)
        given = tuple(y.shape)
        wanted = self.target_shape(shape)
        if wanted[-1] == 1 and len(given) == len(wanted) - 1:
            y = ops.expand_dims(y, -1)
        if len(y.shape) != len(wanted) or not _agree(y.shape[:-1], wanted[:-1]):
            raise ValueError(
                f"{self.owner} read an output of shape {shape}, which needs targets "
                f"of shape {wanted}, but y has shape {given}. {self._wiring} Then "
                "give each sample, and each step of a sequence, one row of y."
            )
        if self.centers is not None and not _agree(y.shape[-1:], (1,)):
            raise ValueError(
                f"{self.owner} got {y.shape[-1]} targets, but kernel centres describe "
                f"one. Use MixtureHead(dim={y.shape[-1]}) with mdn_nll() or cec_nll()."
            )
        k = shape[len(wanted) - 1]
        if self.centers is None and not _agree((k, y.shape[-1]), (self.k, wanted[-1])):
            call = f"{self.owner}(k={self.k})" if self.k else self.owner
            raise ValueError(
                f"{call} got y with {y.shape[-1]} target(s), and an output with {k} "
                f"components for {wanted[-1]} target(s), as from MixtureHead(k={k}, "
                f"dim={wanted[-1]}). Give MixtureHead a dim that matches y, and the "
                "same k as the loss, or leave k out of the loss. If y holds "
                "intervals, pass censored=True."
            )
        # A last axis of unknown size is pinned here, so that a wrong one fails.
        if y.shape[-1]:
            return y
        return ops.reshape(y, (*ops.shape(y)[:-1], wanted[-1]))

    def _layout(self, shape: Shape, least_weight: float = 0.0) -> AnyLayout:
        shape = tuple(shape)
        if layout := read_layout(shape[1:] or shape, self.centers, least_weight):
            return layout
        raise ValueError(
            f"{self.owner} cannot read an output of shape {shape}. {self._wiring}"
        )

    @property
    def _wiring(self) -> str:
        if self.centers is None:
            return (
                "End the model with kd.MixtureHead; after a KernelMixtureHead, pass "
                f"its centres: {self.owner}(centers=centers), or train with "
                "kmn_nll(centers)."
            )
        return (
            f"With {len(self.centers)} centers the output must be "
            f"{2 * len(self.centers)} wide, as from KernelMixtureHead(centers) with "
            "the same centres; after a MixtureHead, leave centers out and train with "
            "mdn_nll() or cec_nll()."
        )

    def hide_ignored(
        self,
        y: Array,
        output: Array,
        sample_weight: Array,
    ) -> tuple[Array, Array]:
        """Put harmless targets where a mask or a weight of 0 leaves them out.

        This has to come before any arithmetic: NaN times 0 is NaN, in gradients too.

        Returns:
            The targets, and `sample_weight` with as many axes as there are batch axes.
        """
        y = self.targets(y, output)
        keep = get_mask(output)
        if sample_weight is not None:
            rank = len(y.shape) - 1 - self.recording.censored
            sample_weight = _with_rank(ops.cast(sample_weight, y.dtype), rank)
            counted = ops.not_equal(sample_weight, 0)
            keep = counted if keep is None else ops.logical_and(keep, counted)
        if keep is None:
            return y, None
        output = ops.stop_gradient(ops.cast(output, y.dtype))
        components = self.components(output)
        harmless = components.family.from_latent(components.loc[..., 0], ops)
        harmless = self.kind(output).record(harmless, ops)
        keep = ops.expand_dims(keep, -1)
        if self.recording.censored:
            keep = ops.expand_dims(keep, -1)
            harmless = ops.expand_dims(harmless, -1)
        return ops.where(keep, y, harmless), sample_weight


def masked_weights(output: Array, weights: Array, like: Array) -> Array:
    """Any sample weights times any mask of the output, shaped and typed as `like`."""
    result = ops.ones_like(like)
    for factor in weights, get_mask(output):
        if factor is not None:
            result *= ops.cast(factor, like.dtype)
    return result


def _agree(first: Shape, second: Shape) -> bool:
    pairs = zip(first, second, strict=True)
    return all(a is None or b is None or a == b for a, b in pairs)


def _with_rank(weights: Array, rank: int) -> Array:
    """One weight for a whole sequence applies to each of its steps."""
    if len(weights.shape) == rank + 1:
        return ops.squeeze(weights, -1)
    while len(weights.shape) < rank:
        weights = ops.expand_dims(weights, -1)
    return weights
