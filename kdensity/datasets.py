"""Seeded synthetic shapes that know their true density and branch count.

Each shape is called with a number of rows and a seed, and has one input.

Example:
    >>> x, y = kd.datasets.two_circles(1000, seed=0)
    >>> x.shape, y.shape
    ((1000, 1), (1000,))
    >>> kd.datasets.two_circles.n_branches([0.0, 0.8])
    array([4, 2])
"""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from kdensity.arrays import NUMPY, SMALL, Bools, Floats, Ints, Seed
from kdensity.checks import as_count, as_floats
from kdensity.families import NORMAL
from kdensity.families.components import Components

# Weight, location and scale: each a number or an array like x.
Curve = tuple[Any, Any, Any]


_ROWS = 4000  # that a shape draws by default


class Shape(abc.ABC):
    """A known joint distribution of one input and one target.

    Calling it with a number of rows and a seed draws `x` of shape `(n, 1)` and `y` of
    shape `(n,)`.

    Example:
        >>> x, y = kd.datasets.two_circles(1000, seed=0)
    """

    def __call__(self, n: int = _ROWS, seed: Seed = 0) -> tuple[Floats, Floats]:
        """Draw `x` of shape `(n, 1)` and `y` of shape `(n,)`."""
        x, y, _ = self.labelled(n, seed)
        return x, y

    @abc.abstractmethod
    def labelled(self, n: int = _ROWS, seed: Seed = 0) -> tuple[Floats, Floats, Ints]:
        """Draw `x` and `y`, with the curve that each row came from, shape `(n,)`.

        Args:
            n: The number of rows.
            seed: An integer or a NumPy generator.

        Example:
            >>> x, y, curve = kd.datasets.cross.labelled(100)
        """

    @abc.abstractmethod
    def log_prob(self, x: ArrayLike, y: ArrayLike) -> Floats:
        """The true log density of `y` given `x`, shape `(n,)`.

        Args:
            x: Shape `(n,)` or `(n, 1)`, as is `y`.

        Example:
            >>> kd.datasets.cross.log_prob([0.5], [0.5]).round(2)
            array([1.2])
        """

    @abc.abstractmethod
    def n_branches(self, x: ArrayLike) -> Ints:
        """The true number of branches, shape `(n,)`.

        Args:
            x: Shape `(n,)` or `(n, 1)`.

        Example:
            >>> kd.datasets.steps.n_branches([-0.9, 0.9])
            array([1, 4])
        """


class Curves(Shape):
    """Curves with normal noise, over an input that is uniform on [-1, 1].

    Args:
        curves: Maps x to a `(weight, location, scale)` for each curve. The
            weights need not sum to 1, and a curve is absent where its weight is 0.

    Example:
        >>> lines = kd.datasets.Curves(lambda x: [(1, x, 0.1), (3, 2 - x, 0.2)])
        >>> x, y = lines(100)
    """

    def __init__(self, curves: Callable[[Floats], list[Curve]]) -> None:
        self._curves = curves
        self.__doc__ = curves.__doc__

    def parameters(self, x: ArrayLike) -> tuple[Floats, Floats, Floats]:
        """The true weights, locations and scales; `Mixture(*parameters)` is the truth.

        Args:
            x: Shape `(n,)` or `(n, 1)`.

        Example:
            >>> kd.Mixture(*kd.datasets.cross.parameters([0.5])).loc
            array([[ 0.5, -0.5]])
        """
        x = _flat(x)
        weights, loc, scale = (
            np.stack(
                [np.broadcast_to(value, x.shape) for value in field],
                axis=1,
            ).astype(float)
            for field in zip(*self._curves(x), strict=True)
        )
        return weights / weights.sum(axis=1, keepdims=True), loc, scale

    def labelled(self, n: int = _ROWS, seed: Seed = 0) -> tuple[Floats, Floats, Ints]:
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, (as_count(n, "n", 0), 1))
        weights, loc, scale = self.parameters(x)
        curve = (weights.cumsum(axis=1) > rng.random((n, 1))).argmax(axis=1)
        rows = np.arange(n)
        return x, rng.normal(loc[rows, curve], scale[rows, curve]), curve

    def log_prob(self, x: ArrayLike, y: ArrayLike) -> Floats:
        weights, loc, scale = self.parameters(x)
        with np.errstate(divide="ignore"):
            components = Components(
                NORMAL,
                np.log(weights),
                loc[:, None],
                scale[:, None],
            )
        return components.log_prob(_flat(y)[:, None], NUMPY)

    def n_branches(self, x: ArrayLike) -> Ints:
        return np.count_nonzero(self.parameters(x)[0], axis=1)

    def is_clear(self, x: ArrayLike) -> Bools:
        """Where the count is beyond dispute, and so fair to score.

        There the branches lie 6σ or more apart, and the count does not change
        within 5% of the input's range.

        Args:
            x: Shape `(n,)` or `(n, 1)`.

        Example:
            >>> kd.datasets.cross.is_clear([0.0, 0.5])
            array([False,  True])
        """
        weights, loc, scale = self.parameters(x)
        wider = np.maximum(scale[:, :, None], scale[:, None])
        apart = np.abs(loc[:, :, None] - loc[:, None]) / wider
        pairs = np.triu(weights[:, :, None] * weights[:, None] > 0, 1)
        grid = np.linspace(-1, 1, 2001)
        counts = self.n_branches(grid)
        steady = ndimage.morphological_gradient(counts, 201) == 0
        overlap = (pairs & (apart < 6 - SMALL)).any(axis=(1, 2))
        return ~overlap & (np.interp(_flat(x), grid, steady) == 1)


class InverseSine(Shape):
    """Bishop's inverse problem: x = y + 0.3 sin(2πy) + noise, with y uniform on [0, 1].

    The noise is uniform on [-0.1, 0.1], so y is uniform on one interval or two:
    the noise is wide enough to join the middle arm to one of its neighbours.
    """

    _NOISE = 0.1
    # Where x first stops rising with y.
    _TURN = np.arccos(-1 / (0.6 * np.pi)) / (2 * np.pi)

    @staticmethod
    def _forward(y: Any) -> Floats:
        return y + 0.3 * np.sin(2 * np.pi * y)

    def labelled(self, n: int = _ROWS, seed: Seed = 0) -> tuple[Floats, Floats, Ints]:
        rng = np.random.default_rng(seed)
        y = rng.random(as_count(n, "n", 0))
        x = self._forward(y) + rng.uniform(-self._NOISE, self._NOISE, n)
        return x[:, None], y, np.digitize(y, [self._TURN, 1 - self._TURN])

    def log_prob(self, x: ArrayLike, y: ArrayLike) -> Floats:
        x = _flat(x)
        y = _flat(y)
        levels = np.linspace(0, 1, 100_001)
        heights = np.sort(self._forward(levels))
        below = np.interp(x - self._NOISE, heights, levels)
        above = np.interp(x + self._NOISE, heights, levels)
        is_near = np.abs(x - self._forward(y)) <= self._NOISE
        possible = is_near & (y >= 0) & (y <= 1)
        with np.errstate(divide="ignore"):
            return np.where(possible, -np.log(above - below), -np.inf)

    def n_branches(self, x: ArrayLike) -> Ints:
        offset = _flat(x) - 0.5
        reach = self._forward(self._TURN) - 0.5
        ends = np.array([offset - self._NOISE, offset + self._NOISE])
        return 1 + (np.abs(ends) < reach).sum(axis=0)


def _flat(values: Any) -> Floats:
    array = as_floats(values, "x and y")
    if array.size != len(np.atleast_1d(array)):
        raise ValueError(
            f"A shape has one input and one target, but got shape {array.shape}."
        )
    return array.reshape(-1)


def _ring(x: Floats, width: float, height: float, noise: float) -> list[Curve]:
    half = height * np.sqrt(np.maximum(1 - (x / width) ** 2, 0))
    return [(np.abs(x) <= width, side * half, noise) for side in (-1, 1)]


inverse_sine = InverseSine()


@Curves
def two_circles(x: Floats) -> list[Curve]:
    """Two concentric circles: four branches in the middle and two at the sides."""
    return _ring(x, 1.0, 1.0, 0.03) + _ring(x, 0.5, 0.5, 0.03)


@Curves
def ellipse(x: Floats) -> list[Curve]:
    """An ellipse: two branches that meet at both ends."""
    return _ring(x, 1.0, 0.5, 0.03)


@Curves
def zigzag(x: Floats) -> list[Curve]:
    """A line that doubles back twice: three branches in the middle, and else one."""
    return [
        (x <= 0.5, 0.4 * x - 0.7, 0.03),
        (np.abs(x) <= 0.5, -x, 0.03),
        (x >= -0.5, 0.4 * x + 0.7, 0.03),
    ]


@Curves
def one_branch(x: Floats) -> list[Curve]:
    """One branch, whose noise grows tenfold along the input."""
    return [(1, np.sin(3 * x), 0.165 + 0.135 * x)]


@Curves
def two_branches(x: Floats) -> list[Curve]:
    """Two curved branches whose weights trade places."""
    return [
        (0.5 + 0.2 * x, 1 + 0.5 * np.sin(3 * x), 0.1),
        (0.5 - 0.2 * x, 0.5 * x**2 - 1, 0.15),
    ]


@Curves
def three_branches(x: Floats) -> list[Curve]:
    """Three parallel branches."""
    return [(1, offset + 0.6 * np.sin(3 * x), 0.1) for offset in (-1, 0, 1)]


@Curves
def steps(x: Floats) -> list[Curve]:
    """A count that steps from 1 to 4 along the input."""
    return [
        (x >= start, i + 0.3 * x, 0.1)
        for i, start in enumerate((-np.inf, -0.5, 0, 0.5))
    ]


@Curves
def split(x: Floats) -> list[Curve]:
    """One branch that splits in two."""
    return [(1, 1.5 * np.maximum(x, 0), 0.07), (x > 0, -1.5 * x, 0.07)]


@Curves
def cross(x: Floats) -> list[Curve]:
    """Two branches that cross."""
    return [(1, x, 0.06), (1, -x, 0.06)]


@Curves
def eight_branches(x: Floats) -> list[Curve]:
    """Eight parallel branches."""
    return [(1, offset + 0.4 * np.sin(2 * x), 0.1) for offset in range(8)]


@Curves
def rare_branch(x: Floats) -> list[Curve]:
    """A main branch, and one that holds 2% of the rows."""
    return [(0.98, 0.5 * np.sin(3 * x), 0.1), (0.02, 2 + 0.3 * x, 0.1)]


@Curves
def close_branches(x: Floats) -> list[Curve]:
    """Two branches 6σ apart."""
    return [(1, np.sin(2 * x) + offset, 0.1) for offset in (-0.3, 0.3)]


SHAPES: dict[str, Shape] = {
    name: value for name, value in dict(globals()).items() if isinstance(value, Shape)
}
"""Every shape, by name."""
