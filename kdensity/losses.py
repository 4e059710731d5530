"""The three losses: the sum over components, or their maximum, on either head."""

import dataclasses
from typing import Any

import keras
from numpy.typing import ArrayLike

from kdensity.arrays import Array
from kdensity.layers.adaptation import WRONG_UNITS_LOSS
from kdensity.layers.head import Head, wide_dtype
from kdensity.layers.keras_compat import (
    can_assign,
    get_source,
    ops,
    records_gradient,
    set_source,
)
from kdensity.layers.output_reader import OutputReader, masked_weights
from kdensity.support.targets import Recording


def _with_limited_gradient(value: Array, limit: Array) -> Array:
    """The same value, but a huge one has the gradient of one of size `limit`."""
    fixed, limit = ops.stop_gradient(value), ops.cast(limit, value.dtype)
    is_huge = fixed > ops.maximum(limit, WRONG_UNITS_LOSS)
    factor = ops.where(is_huge, limit / fixed, 0.0)
    change = ops.where(ops.isfinite(fixed), value - fixed, 0.0)
    return ops.where(is_huge, fixed + factor * change, value)


class MixtureLoss(keras.losses.Loss):
    """A loss on the terms log p_i + log f_i(y), with one value a sample."""

    def __init__(
        self,
        k: int | None = None,
        centers: ArrayLike | None = None,
        name: str | None = None,
        dtype: str | None = None,
        *,
        censored: bool = False,
        allow_missing: bool = False,
        **kwargs: Any,
    ) -> None:
        owner = type(self).__name__
        super().__init__(name=name or owner, dtype=wide_dtype(dtype), **kwargs)
        self.reader = OutputReader(
            owner,
            k,
            centers,
            Recording(censored, allow_missing),
        )

    def __call__(
        self,
        y_true: Array,
        y_pred: Array,
        sample_weight: Array = None,
    ) -> Array:
        source = get_source(y_pred)
        if source and source.for_training is not None:
            y_pred = source.for_training
            set_source(y_pred, source._replace(for_training=None))
        if not ops.is_tensor(y_pred):
            y_pred = ops.convert_to_tensor(y_pred, self.dtype)
        y = ops.convert_to_tensor(y_true, self.dtype)
        y, sample_weight = self.reader.hide_ignored(y, y_pred, sample_weight)
        value = super().__call__(y, y_pred, sample_weight)
        if not (source and source.learning and can_assign()):
            return value
        limit = self._show_batch(source.head, y, y_pred, sample_weight)
        return value if limit is None else _with_limited_gradient(value, limit)

    def _show_batch(self, head: Head, y: Array, output: Array, weights: Array) -> Array:
        """Let the head `observe` the targets, with one axis for the samples."""
        y = self.reader.typical_targets(y, ops.cast(output, self.dtype))
        y = ops.stop_gradient(ops.cast(y, head.compute_dtype))
        weights = masked_weights(output, weights, y[..., 0])
        rows = ops.reshape(y, (-1, y.shape[-1]))
        return head.observe(rows, ops.reshape(weights, (-1,)))

    def call(self, y_true: Array, y_pred: Array) -> Array:
        return -self.score(self.reader.targets(y_true, y_pred), y_pred)

    def score(self, y: Array, output: Array) -> Array:
        """What training raises for each sample: by default, the log density."""
        return self.reader.log_prob(y, output)

    def get_config(self) -> dict[str, Any]:
        own = {"k": self.reader.k, "centers": self.reader.listed_centers}
        return super().get_config() | own | dataclasses.asdict(self.reader.recording)


@keras.saving.register_keras_serializable(package="kdensity")
class mdn_nll(MixtureLoss):
    """The negative log-likelihood of a mixture: -log Σ p_i f_i(y).

    Args:
        k: If given, the output must have this many components.
        centers: Given, the loss reads a kernel head or any other output of K
            weights and K variances. Left out, it reads a `MixtureHead`.
        censored: If true, `y` is `(n, 2)`, or `(n, d, 2)`: the least and the greatest
            value that the target can have had. They are equal for an exact row, and
            ±inf for an open end. f_i(y) is then the probability of that interval.
        allow_missing: If true, a NaN target is unknown, and the row still teaches the
            others.
        **kwargs: `reduction`, `name` and `dtype`, as for any Keras loss.

    Example:
        >>> rows = np.array([[[np.log(0.5), 0.0, 1.0], [np.log(0.5), 0.0, 1.0]]])
        >>> round(float(kd.mdn_nll(k=2)(np.zeros(1), rows)), 3)
        0.919
    """


@keras.saving.register_keras_serializable(package="kdensity")
class cec_nll(MixtureLoss):
    """The cross-entropy clustering cost of CEC-MMR: -log max p_i f_i(y).

    Only the component that explains a sample best learns from it, so one that
    never wins loses its weight. The value is an upper bound on the negative
    log-likelihood; `kd.metrics.NLL` reports the real one.

    Args:
        k: If given, the output must have this many components.
        centers: Given, the loss reads a kernel head or any other output of K
            weights and K variances. Left out, it reads a `MixtureHead`.
        censored: If true, `y` is `(n, 2)`, or `(n, d, 2)`: the least and the greatest
            value that the target can have had. They are equal for an exact row, and
            ±inf for an open end. f_i(y) is then the probability of that interval.
        allow_missing: If true, a NaN target is unknown, and the row still teaches the
            others.
        **kwargs: `reduction`, `name` and `dtype`, as for any Keras loss.

    Example:
        >>> rows = np.array([[[np.log(0.5), 0.0, 1.0], [np.log(0.5), 0.0, 1.0]]])
        >>> round(float(kd.cec_nll(k=2)(np.zeros(1), rows)), 3)
        1.612
    """

    def score(self, y: Array, output: Array) -> Array:
        components = self.reader.components(output)
        source = get_source(output)
        if source and source.learning and records_gradient(output):
            noisy = source.head.add_noise(components.log_weights)
            components = components.replace(log_weights=noisy)
        return self.reader.observe(y, output, components).log_best_term(components, ops)


@keras.saving.register_keras_serializable(package="kdensity")
class kmn_nll(MixtureLoss):
    """The negative log-likelihood of a kernel mixture: -log Σ p_i N(y; c_i, v_i).

    Args:
        centers: The K centres. The output must be K weights that sum to 1 and
            then K variances, from a `KernelMixtureHead` or a network of your own.
        **kwargs: `censored` and `allow_missing` as for `mdn_nll`; `reduction`, `name`
            and `dtype` as for any Keras loss.

    Example:
        >>> output = np.array([[0.5, 0.5, 1.0, 1.0]])
        >>> round(float(kd.kmn_nll([-1.0, 1.0])(np.zeros(1), output)), 3)
        1.419
    """

    def __init__(self, centers: ArrayLike, **kwargs: Any) -> None:
        if centers is None:
            raise ValueError(
                "kmn_nll needs the centers. For a MixtureHead, use mdn_nll()."
            )
        super().__init__(centers=centers, **kwargs)
