"""The two array namespaces that formulas run on.

A formula takes its namespace as `xp`: `keras.ops` while training, and
`NUMPY`, which stays in float64 on every back end, for queries.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

type Array = Any  # a NumPy array, or a tensor of any Keras back end
type Namespace = Any
type Floats = NDArray[np.float64]
type Ints = NDArray[np.intp]
type Bools = NDArray[np.bool_]
type Seed = int | np.random.Generator | None


TINY = 1e-300  # keeps a quotient or a logarithm finite, and changes no other value

SMALL = 1e-9  # nothing beside a number of about 1, but more than its rounding error
LEAST_LOG = -200.0  # a term below this is nothing, and the exponential is slow there


class _NumPy:
    """NumPy, plus the functions that it lacks, under their `keras.ops` names."""

    erfc = staticmethod(special.erfc)
    lgamma = staticmethod(special.gammaln)
    sigmoid = staticmethod(special.expit)

    @staticmethod
    def logsumexp(values: Array, axis: int) -> Array:
        """SciPy's takes several times as long."""
        top = np.max(values, axis, keepdims=True)
        with np.errstate(invalid="ignore"):  # where all are -inf
            terms = np.fmax(values - top, -50.0)  # a `LEAST_LOG` for float32 too
        return np.squeeze(top, axis) + np.log(np.exp(terms, out=terms).sum(axis))

    def log_softmax(self, values: Array, axis: int = -1) -> Array:
        return values - np.expand_dims(self.logsumexp(values, axis), axis)

    @staticmethod
    def softplus(values: Array) -> Array:
        return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))

    @staticmethod
    def elu(values: Array) -> Array:
        return np.maximum(values, 0) + np.expm1(np.minimum(values, 0))

    @staticmethod
    def gelu(values: Array, approximate: Literal[True]) -> Array:
        inner = values * (1 + 0.044715 * values * values) * (2 / np.pi) ** 0.5
        return 0.5 * values * (1 + np.tanh(inner))

    @staticmethod
    def cast(values: Array, dtype: Any) -> Array:
        return np.asarray(values, dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


NUMPY: Namespace = _NumPy()


def normalised(weights: Floats, axis: int = -1) -> Floats:
    """Weights that sum to 1 along `axis`, or to 0 where all are 0."""
    return weights / np.maximum(weights.sum(axis, keepdims=True), TINY)


def floored_exp(logs: Floats, least: float = LEAST_LOG) -> Floats:
    """The exponential, from the `least` log up. It overwrites `logs`."""
    return np.exp(np.maximum(logs, least, out=logs), out=logs)


def runs(count: int, size: int) -> list[slice]:
    """Slices that cover `count` items in turn, each with `size` but at least one."""
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, count, size)]
