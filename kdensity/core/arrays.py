"""The two array namespaces that formulas run on.

A formula takes its namespace as `xp`: `keras.ops` while training, and
`NUMPY`, which stays in float64 on every back end, for queries.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array: TypeAlias = Any  # a NumPy array, or a tensor of any Keras back end
Namespace: TypeAlias = Any
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.Generator | None


class _NumPy:
    """NumPy, plus the functions that it lacks, under their `keras.ops` names."""

    erfc = staticmethod(special.erfc)
    lgamma = staticmethod(special.gammaln)
    log_softmax = staticmethod(special.log_softmax)
    logsumexp = staticmethod(np.logaddexp.reduce)  # SciPy's takes three times as long

    @staticmethod
    def cast(values: Array, dtype: Any) -> Array:
        return np.asarray(values, dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


NUMPY: Namespace = _NumPy()
