"""The features that experts are linear in."""

import dataclasses
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial import distance

from kdensity.arrays import TINY, Array, Bools, Floats

_LINES, _CURVES = 8, 24
# A curve's size is this power of its principal component's variance. At 0.5 the fit
# would be a plain ridge regression; a little less lets weak components draw sharp
# bends.
_DECAY = 0.4
# Shares of the greatest variance. The first keeps a line from resting on weak
# components, and a component below the second is float32's rounding.
_RIDGE, _ROUNDING = 1e-6, 1e-10


class Basis(NamedTuple):
    """A linear map from a network's values to a 1, then a few lines, then curves.

    A line is an input, along which an expert can be straight. The curves are the
    principal components of what the lines leave of the values, from the smoothest.

    Attributes:
        matrix: For `affine`, shape `(1 + values, features)`.
        lines: How many there are.
    """

    matrix: Floats
    lines: int

    @classmethod
    def fit(cls, values: Floats, inputs: Array) -> Basis:
        """For `values` of shape `(n, m)`.

        Args:
            inputs: Shape `(n, features)`. The lines follow those that move the values
                most. If None, the first principal component is the one line.
        """
        centre = values.mean(axis=0)
        values = values - centre
        axes, variances = principal_axes(values)
        to_lines = axes[:, :1]
        if inputs is not None and len(variances):
            inputs = inputs[:, np.ptp(inputs, axis=0) > 0]
            standardised = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
            covariance = axes.T @ values.T @ standardised
            chosen = np.argsort(-(covariance**2).sum(axis=0))[:_LINES]
            damped = variances + _RIDGE * variances[0]
            to_lines = axes / damped @ covariance[:, chosen]
        to_lines = to_lines / np.maximum((values @ to_lines).std(axis=0), TINY)
        explained = np.linalg.lstsq(values @ to_lines, values, 1e-6)[0]
        to_rest = np.eye(len(centre)) - to_lines @ explained
        axes, rest = principal_axes(values @ to_rest, variances[:1].sum())
        sizes = (rest / rest[:1].sum()) ** _DECAY / np.sqrt(rest)
        kernel = np.c_[0 * centre, to_lines, (to_rest @ axes * sizes)[:, :_CURVES]]
        offset = np.eye(kernel.shape[1])[0] - centre @ kernel
        return cls(np.vstack([offset, kernel]), len(explained))


@dataclasses.dataclass(frozen=True)
class Features:
    """Those of a `Basis` at n rows: a 1, then this many `lines`, then curves.

    Attributes:
        values: Shape `(features, n)`.
    """

    values: Floats
    lines: int

    @cached_property
    def is_curve(self) -> Bools:
        """Shape `(features,)`."""
        return np.arange(len(self.values)) > self.lines

    def with_curves(self, count: int) -> Features:
        """Only the first few of the curves."""
        return Features(self.values[: 1 + self.lines + count], self.lines)

    @cached_property
    def neighbours(self) -> sparse.csr_array:
        """Which rows lie within the shortest step that links all, `(n, n)`."""
        gaps = distance.pdist(self.values.T)
        return sparse.csr_array(
            distance.squareform(gaps <= hierarchy.single(gaps)[-1, 2])
        )


def affine(values: Floats, matrix: Floats) -> Floats:
    """`values`, `(n, m)`, times a `matrix`, `(1 + m, ...)`, whose offset is first."""
    return matrix[0] + np.tensordot(values, matrix[1:], 1)


def principal_axes(values: Floats, greatest: float = 0.0) -> tuple[Floats, Floats]:
    """The axes of centred values as columns, and their variances, greatest first."""
    variances, axes = np.linalg.eigh(values.T @ values / len(values))
    real = variances > max(_ROUNDING * max(variances[-1], greatest), 1e-24)
    return axes[:, real][:, ::-1], variances[real][::-1]
