"""Drawing from a head's output inside the graph."""

from typing import Any

import keras
from numpy.typing import ArrayLike

from kdensity.arrays import Array
from kdensity.checks import as_temperature
from kdensity.families.components import temper_log_weights
from kdensity.layers.head import wide_dtype
from kdensity.layers.keras_compat import ops
from kdensity.layers.output_reader import OutputReader


@keras.saving.register_keras_serializable(package="kdensity")
class MixtureSampler(keras.layers.Layer):
    """A layer that draws one value of y from each mixture, for generating step by step.

    The input is a head's output, and the output has shape `(..., d)`.

    A gradient through a draw reaches the location and the scale of the component that
    was drawn, and any correlations. None reaches the weights or the atoms'
    probabilities, since that choice is discrete, and none passes a draw that a support
    has rounded, clipped or replaced. The one for Student's `df` is not to be relied on.
    To train all of them, also give the head's output a loss.

    Args:
        temperature: The weights are raised to the power 1 / `temperature`.
            At 0 the heaviest component is always taken.
        scale_temperature: The factor on every scale. At 0 the draw is the
            component's location.
        centers: The centres, after a kernel head.
        seed: Makes the sequence of draws repeatable.

    Example:
        >>> output = kd.MixtureHead(k=5)(np.ones((2, 16)))
        >>> tuple(kd.MixtureSampler(seed=0)(output).shape)
        (2, 1)
    """

    def __init__(
        self,
        temperature: float = 1.0,
        scale_temperature: float = 1.0,
        centers: ArrayLike | None = None,
        seed: int | None = None,
        dtype: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dtype=wide_dtype(dtype), **kwargs)
        self.temperature = as_temperature(temperature, "temperature")
        self.scale_temperature = as_temperature(scale_temperature, "scale_temperature")
        self.reader = OutputReader("MixtureSampler", centers=centers)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = True

    def call(self, inputs: Array) -> Array:
        components = self.reader.components(inputs, least_weight=0.0)
        chosen = self._choose(
            temper_log_weights(components.log_weights, self.temperature, ops)
        )

        def pick(values: Array) -> Array:
            """The chosen component's values, shape `(..., size, 1)`."""
            if len(values.shape) == len(chosen.shape):
                values = ops.expand_dims(values, -2)
            kept = ops.where(ops.expand_dims(chosen, -2), values, 0.0)
            return ops.sum(kept, axis=-1, keepdims=True)

        one = components.map(pick)
        seed = self.seed_generator
        shape = ops.shape(one.loc)
        z = keras.random.normal(shape, dtype=self.dtype, seed=seed)
        z *= one.family.stretch(self._gamma, ops) * self.scale_temperature

        def uniform() -> Array:
            return keras.random.uniform(shape[:-1], dtype=self.dtype, seed=seed)

        return self.reader.kind(inputs).draw(one, z, uniform, self.temperature, ops)

    def _choose(self, log_weights: Array) -> Array:
        """A mask of one component a row, drawn by the Gumbel-max trick."""
        shape = ops.shape(log_weights)
        uniform = keras.random.uniform(
            shape,
            1e-20,
            1.0,
            self.dtype,
            self.seed_generator,
        )
        winner = ops.argmax(log_weights - ops.log(-ops.log(uniform)), axis=-1)
        return ops.equal(ops.arange(shape[-1]), ops.expand_dims(winner, -1))

    def _gamma(self, alpha: Array) -> Array:
        return keras.random.gamma(
            ops.shape(alpha),
            alpha,
            self.dtype,
            self.seed_generator,
        )

    def compute_output_shape(
        self,
        input_shape: tuple[int | None, ...],
    ) -> tuple[int | None, ...]:
        return self.reader.target_shape(input_shape)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "temperature": self.temperature,
            "scale_temperature": self.scale_temperature,
            "centers": self.reader.listed_centers,
            "seed": self.seed,
        }
