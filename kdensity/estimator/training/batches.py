"""Which rows each member holds out, and the stream of batches that it trains on."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from kdensity.core.arrays import Floats, Ints

DESIGNS = 2  # members 2i and 2i + 1 differ in design, and hold out the same rows
FINE, SELECTIVE = slice(0, None, DESIGNS), slice(1, None, DESIGNS)
STEPS_PER_ROUND = 25  # in one call to the back end, and between two chances to judge a member
# A member loses few rows, and more would only make judging slower.
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 3000


@dataclasses.dataclass(frozen=True)
class Rows:
    """Encoded features, standardised targets `(n, d)`, and weights that average 1."""

    x: np.ndarray
    y: Floats
    weights: Floats

    def take(self, rows: Ints) -> "Rows":
        """These rows, in the shape of their indices."""
        return Rows(self.x[rows], self.y[rows], self.weights[rows])


def hold_out(count: int, members: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """For each member, the rows that it holds out and those that it trains on."""
    size = int(np.clip(round(_HELD_OUT_SHARE * count), 1, _MOST_HELD_OUT))
    order = rng.permutation(count)
    turned = np.stack([np.roll(order, -size * (i // DESIGNS)) for i in range(members)])
    return turned[:, :size], turned[:, size:]


def batches(rows: Rows, seen: Ints, rng: np.random.Generator) -> Any:
    """An endless stream for `fit`, in which each member has a batch of the rows it has `seen`."""
    size = 64 if len(rows.x) < 3000 else 128 if len(rows.x) < 12_000 else 256
    arrays = rows.x, rows.y.astype(np.float32), rows.weights.astype(np.float32)
    rounds = _rounds(seen, size, rng)
    if keras.backend.backend() != "tensorflow":
        return (tuple(array[batch] for array in arrays) for steps in rounds for batch in steps)

    import tensorflow as tf

    # Given the generator above, Keras would return to Python at every step. It would also tune
    # its prefetching, in a thread that can sleep on for as long again as the fit has taken.
    options, tensors = tf.data.Options(), [tf.constant(array) for array in arrays]
    options.autotune.enabled = False
    spec = tf.TensorSpec((STEPS_PER_ROUND, len(seen), size), tf.int64)
    stream = tf.data.Dataset.from_generator(lambda: rounds, output_signature=spec).unbatch()
    stream = stream.map(lambda batch: tuple(tf.gather(tensor, batch) for tensor in tensors))
    return stream.with_options(options)


def _rounds(seen: Ints, size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Row numbers of shape `(steps, members, size)`, reshuffled after each pass."""
    order, needed = seen[:, :0], STEPS_PER_ROUND * size
    while True:
        while order.shape[1] < needed:
            order = np.concatenate([order, rng.permuted(seen, axis=1)], axis=1)
        yield order[:, :needed].reshape(len(seen), STEPS_PER_ROUND, size).swapaxes(0, 1)
        order = order[:, needed:]
