"""The values that a target can take."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kdensity.arrays import NUMPY, Array, Floats, Namespace
from kdensity.checks import as_count, as_floats
from kdensity.limits import LIMITS
from kdensity.sample_weights import read_weights
from kdensity.support.inference import SAME_VALUE, infer_fields


@dataclasses.dataclass(frozen=True)
class Support:
    """The values that a target can take: bounds, a step, and atoms.

    A value Z drawn from the mixture is recorded as clip(step × round(Z / step), lower,
    upper). With a probability of its own, an atom is recorded in its place.

    Args:
        lower: The least value. All the mixture's mass below it is recorded there.
        upper: The greatest value, such as a cap.
        step: Values are multiples of this: 1 for counts.
        atoms: Up to 64 values, such as a flat price, that many rows have exactly.
        inferred: Whether this is a guess. A y that a guess excludes scores as unlikely,
            the more so the further it is from a possible value; otherwise its
            `log_prob` is -inf.

    Example:
        >>> support = kd.Support(lower=0, step=1)
        >>> counts = kd.Mixture([1.0], [0.8], [1.0], support=support)
        >>> counts.mass([0, 1, 1.5]).round(3)
        array([0.382, 0.376, 0.   ])
    """

    lower: float | None = None
    upper: float | None = None
    step: float | None = None
    atoms: Sequence[float] = ()
    inferred: bool = dataclasses.field(
        default=False,
        kw_only=True,
        repr=False,
        compare=False,
    )

    def __post_init__(self) -> None:
        for name, open_end in ("lower", -math.inf), ("upper", math.inf), ("step", None):
            vars(self)[name] = _as_number(getattr(self, name), name, open_end)
        atoms = np.unique(as_floats(self.atoms, "atoms"))
        as_count(len(atoms), "The number of atoms", 0, LIMITS.atoms)
        vars(self)["atoms"] = tuple(atoms.tolist())
        low, high = self.bounds
        if low >= high:
            raise ValueError(
                f"lower must be below upper, but got {low:g} and {high:g}."
            )
        if self.step is not None and self.step <= 0:
            raise ValueError(
                f"step must be above 0, but got {self.step:g}. For none, pass None."
            )
        if not (np.isfinite(atoms) & (atoms >= low) & (atoms <= high)).all():
            raise ValueError(
                f"atoms must be finite and within the bounds, but got {self.atoms}."
            )

    @classmethod
    def infer(cls, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Support:
        """Guess the support of one target from its values.

        It finds a step, a floor at zero, a floor or a cap that rows pile up against,
        and values that hold far more rows than their neighbours, unless through
        rounding.

        Args:
            y: Shape `(n,)`.
            sample_weight: Shape `(n,)`. Whole numbers count as that many equal rows.

        Example:
            >>> amounts = np.random.default_rng(0).lognormal(size=100)
            >>> kd.Support.infer(np.r_[np.zeros(900), amounts])
            Support(lower=0.0, upper=None, step=None, atoms=(0.0,))
        """
        values = as_floats(y, "y")
        if values.size != len(np.atleast_1d(values)):
            raise ValueError(
                f"y must be one target, but has shape {values.shape}. Pass y[:, i]."
            )
        weights = read_weights(sample_weight, (values.size,))
        values = values.ravel()[weights > 0]
        weights = weights[weights > 0]
        if not values.size or not np.isfinite(values).all():
            raise ValueError(
                "y must hold some values, all finite. Drop the missing ones."
            )
        return cls(**infer_fields(values, weights), inferred=True)

    @property
    def bounds(self) -> tuple[float, float]:
        """`lower` and `upper`, with -inf or inf for an open end.

        Example:
            >>> kd.Support(lower=0).bounds
            (0.0, inf)
        """
        return (
            -math.inf if self.lower is None else self.lower,
            math.inf if self.upper is None else self.upper,
        )


type Supports = tuple[Support, ...]  # one for each target
type SupportLike = Support | Sequence[Support | None] | Literal["auto"] | None


def _as_number(value: Any, name: str, open_end: float | None) -> float | None:
    if value is None:
        return None
    number = as_floats(value, name)
    if number.ndim or not (np.isfinite(number) or number == open_end):
        raise ValueError(
            f"{name} must be one finite number or None, but got {value!r}."
        )
    return None if number == open_end else float(number)


def as_supports(support: Any, dim: int) -> Supports | None:
    """A `Support` for each target, or None if every target has the whole line."""
    listed = list(support) if isinstance(support, list | tuple) else [support] * dim
    if len(listed) != dim or not all(
        isinstance(each, Support | None) for each in listed
    ):
        raise ValueError(
            f"support must be a kd.Support, a list of {dim} (one for each target), "
            "None, or 'auto' where there are targets to infer it from, but got "
            f"{support!r}."
        )
    supports = tuple(each or Support() for each in listed)
    return None if all(each == Support() for each in supports) else supports


def shown(supports: Supports | None) -> Support | Supports | None:
    """As users see them: one target has no tuple."""
    return supports[0] if supports and len(supports) == 1 else supports


class SupportArrays(NamedTuple):
    """Supports in either array namespace, to broadcast against `(..., d, m)`.

    Attributes:
        lower: Shape `(d, 1)`, as are the next three; -inf for none.
        step: 0 for none.
        atoms: Shape `(d, a, 1)`; inf fills up the targets that have fewer.
    """

    lower: Array
    upper: Array
    step: Array
    inferred: Array
    atoms: Array

    @classmethod
    def of(cls, supports: Supports | None, dim: int = 1) -> SupportArrays:
        """In NumPy. None is the whole line for `dim` targets."""
        supports = supports or (Support(),) * dim
        fields = np.array(
            [(*each.bounds, each.step or 0, each.inferred) for each in supports]
        )
        most_atoms = max(len(each.atoms) for each in supports)
        atoms = np.full((len(supports), most_atoms, 1), np.inf)
        for row, each in zip(atoms, supports, strict=True):
            row[: len(each.atoms), 0] = each.atoms
        return cls._make([*fields.T[:, :, None], atoms])

    def to_supports(self) -> Supports:
        """The inverse of `of`."""
        return tuple(
            Support(
                low[0],
                high[0],
                step[0] or None,
                atoms[atoms < np.inf],
                inferred=bool(guess),
            )
            for low, high, step, (guess,), atoms in zip(*self, strict=True)
        )

    def record(self, values: Array, xp: Namespace) -> Array:
        """Round to the step, and clip to the bounds."""
        unit = self._unit(xp)
        cells = xp.round(values / unit)
        # 3 / 10 is the 0.3 that a table holds, where 3 × 0.1 is not.
        multiples = xp.where(unit < 1, cells / (1 / unit), cells * unit)
        rounded = xp.where(self.step > 0, multiples, values)
        # Adding 0 turns -0 into 0.
        return xp.minimum(xp.maximum(rounded, self.lower), self.upper) + 0.0

    def draw(
        self,
        values: Array,
        log_shares: Array,
        uniform: Array,
        xp: Namespace,
    ) -> Array:
        """Record `values`, `(..., d)`, or the atom that a `uniform` number picks.

        Args:
            log_shares: Of the own value and then of each atom, shape `(..., d, 1 + a)`.
        """
        values = self.record(xp.expand_dims(values, -1), xp)[..., 0]
        for i, atom in enumerate(self.each_atom()):
            share = xp.exp(log_shares[..., i + 1])
            is_picked = xp.logical_and(uniform >= 0, uniform < share)
            values = xp.where(is_picked, atom[:, 0], values)
            uniform = uniform - share
        return values

    def snap(self, values: Array, xp: Namespace, forgive: Array = False) -> Array:
        """The nearest possible value where `forgive`, or if only rounding differs."""
        finite = xp.isfinite(values)
        safe = xp.where(finite, values, 0.0)
        nearest = self.record(safe, xp)
        for point in self.lower, self.upper, *self.each_atom():
            there = xp.isfinite(point)
            point = xp.where(there, point, 0.0)
            closer = xp.logical_or(
                self.is_same(safe, point, xp),
                xp.abs(safe - point) < xp.abs(safe - nearest),
            )
            nearest = xp.where(xp.logical_and(there, closer), point, nearest)
        moved = xp.logical_or(self.is_same(safe, nearest, xp), forgive)
        return xp.where(xp.logical_and(finite, moved), nearest, values)

    def allows(self, values: Floats) -> Array:
        """Whether each of `values`, of shape `(..., d)`, can be recorded."""
        values = values[..., None]
        nearest = self.snap(values, NUMPY, forgive=True)
        return (self.snap(values, NUMPY) == nearest)[..., 0]

    def is_same(self, values: Array, point: Array, xp: Namespace) -> Array:
        """Whether only rounding to float32 parts each of `values` from `point`."""
        most = xp.where(self.step > 0, 0.05 * self.step, math.inf)
        return xp.abs(values - point) <= xp.minimum(SAME_VALUE * xp.abs(point), most)

    def edge_above(self, values: Array, xp: Namespace) -> Array:
        """The greatest Z that is recorded as at most `values`."""
        edge = self._cell_edge(values, 1.0, xp)
        edge = xp.where(values < self.lower, -math.inf, edge)
        return xp.where(values >= self.upper, math.inf, edge)

    def edge_below(self, values: Array, xp: Namespace) -> Array:
        """The least Z that is recorded as at least `values`."""
        edge = self._cell_edge(values, -1.0, xp)
        edge = xp.where(values > self.upper, math.inf, edge)
        return xp.where(values <= self.lower, -math.inf, edge)

    def interior(self, xp: Namespace) -> tuple[Array, Array]:
        """The range of Z that is recorded as neither bound."""
        start = self._cell_edge(self.lower, 1.0, xp)
        return start, self._cell_edge(self.upper, -1.0, xp)

    def multiples_around(self, values: Floats) -> tuple[Floats, Floats]:
        """For one target, the multiples of the step on both sides of each value."""
        below = self._cell_edge(values, 1.0, NUMPY) - self.step / 2
        above = self._cell_edge(values, -1.0, NUMPY) + self.step / 2
        return below[0], above[0]

    def each_atom(self) -> list[Array]:
        """Each target's first atom, then its second, and so on, each `(d, 1)`."""
        return [self.atoms[:, i] for i in range(self.atoms.shape[1])]

    def _cell_edge(self, values: Array, side: float, xp: Namespace) -> Array:
        """The edge on this side of the last multiple that is not beyond `values`."""
        finite = xp.isfinite(values)
        safe = side * xp.where(finite, values, 0.0)
        cell = xp.round(safe / self._unit(xp))
        multiple = cell * self.step
        reached = xp.logical_or(multiple <= safe, self.is_same(safe, multiple, xp))
        last_cell = xp.where(reached, cell, cell - 1)
        edge = side * (last_cell + 0.5) * self.step
        return xp.where(xp.logical_and(finite, self.step > 0), edge, values)

    def _unit(self, xp: Namespace) -> Array:
        return xp.where(self.step > 0, self.step, 1.0)


WHOLE_LINE = SupportArrays.of(None)  # which broadcasts against any number of targets


def point_values(support: Support) -> Floats:
    """The sorted values that can hold mass of their own: the bounds and the atoms."""
    points = np.unique([*support.bounds, *support.atoms])
    return points[np.isfinite(points)]
