"""The formats of the two heads' outputs.

A `MixtureHead` emits one row a component: the log weight, d locations, d
scales, the rest of the Cholesky factor if covariance is full, and any
parameters of the family's own. Zeros then pad the row so that its width
alone tells the family, the covariance and d: each kind of head owns the widths
2^i × odd, and takes the next one that fits for each d. Diagonal normal
components, the default, have i = 0 and are never padded.

Those six kinds are frozen, since each doubles the width. Any other output, such
as that of a head with a support, ends in an axis of 1: see `SupportLayout`.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from kdensity.arrays import Array, Floats, Namespace
from kdensity.families import FAMILIES, NORMAL, Family, get_family
from kdensity.families.components import Components, as_fields
from kdensity.support.support import SupportArrays, Supports

_KINDS = [  # kind i
    (get_family(name), full)
    for full in (False, True)
    for name in ("normal", "lognormal", "student_t")
]
_LEAST_COLUMNS = 4


@dataclasses.dataclass(frozen=True)
class Layout:
    """What one row of a `MixtureHead`'s output holds."""

    family: Family
    dim: int
    full: bool

    @classmethod
    def of(cls, family: str, dim: int, covariance: str) -> Layout:
        """For these arguments of a head. One target has nothing to correlate."""
        return cls(get_family(family), dim, covariance == "full" and dim > 1)

    @property
    def sizes(self) -> dict[str, int]:
        """The number of columns for each field of `Components`, in order."""
        sizes = {"log_weights": 1, "loc": self.dim, "scale": self.dim}
        if self.full:
            sizes["lower"] = self.dim * (self.dim - 1) // 2
        return sizes | dict.fromkeys(self.family.parameter_names, 1)

    @property
    def scalars(self) -> tuple[str, ...]:
        """The fields that have no axis for the targets."""
        return ("log_weights", *self.family.parameter_names)

    @property
    def used(self) -> int:
        """The number of columns before the padding."""
        return sum(self.sizes.values())

    @functools.cached_property
    def width(self) -> int:
        """The number of columns, with the padding."""
        layouts = _layouts(_KINDS.index((self.family, self.full)))
        return next(width for layout, width in layouts if layout == self)

    def event_shape(self, k: int) -> tuple[int, ...]:
        """The shape of the output for one sample."""
        return k, self.width

    @staticmethod
    def from_width(width: int) -> Layout | None:
        """The layout of this width, if there is one."""
        kind = (width & -width).bit_length() - 1
        if not 0 <= kind < len(_KINDS):
            return None
        layout, found = next(pair for pair in _layouts(kind) if pair[1] >= width)
        return layout if found == width else None

    def split(self, columns: Array, xp: Namespace) -> Components:
        """Name the parts of an array of shape `(..., used, k)`."""
        cuts = list(itertools.accumulate(self.sizes.values()))[:-1]
        parts = dict(zip(self.sizes, xp.split(columns, cuts, axis=-2), strict=True))
        for name in self.scalars:
            parts[name] = xp.squeeze(parts[name], -2)
        return Components(**as_fields(self.family, parts))

    def unpack(self, rows: Array, xp: Namespace) -> Components:
        """Read an output of shape `(..., k, width)`."""
        columns = xp.swapaxes(rows, -1, -2)
        if self.used < self.width:
            columns = columns[..., : self.used, :]
        return self.split(columns, xp)

    def support(self, output: Array, xp: Namespace) -> None:
        """This layout carries none."""

    def pack(
        self,
        components: Components,
        support: SupportArrays,
        xp: Namespace,
    ) -> Array:
        """The inverse of `unpack`."""
        parts = {name: components.arrays()[name] for name in self.sizes}
        for name in self.scalars:
            parts[name] = xp.expand_dims(parts[name], -2)
        columns = xp.concatenate(list(parts.values()), axis=-2)
        if self.width > self.used:
            batch = [(0, 0)] * (len(columns.shape) - 2)
            columns = xp.pad(columns, [*batch, (0, self.width - self.used), (0, 0)])
        # Joining whole columns and transposing last is faster than interleaving
        # them, and the graph optimiser cancels this transpose against `unpack`'s.
        return xp.swapaxes(columns, -1, -2)


@dataclasses.dataclass(frozen=True)
class SupportLayout:
    """An output that carries its support: `(..., k, d, 2 + atoms, columns, 1)`.

    For each component and target, line 0 holds the log weight, the location, the scale
    and the family's own parameters. Line 1 holds lower, upper, step, and 1 if they were
    inferred. Each further line holds an atom and its log odds. Zeros fill up the
    columns, whose number is 4 plus the family's `number`.
    """

    family: Family
    dim: int
    atoms: int
    full = False

    def event_shape(self, k: int) -> tuple[int, ...]:
        """The shape of the output for one sample."""
        return k, self.dim, 2 + self.atoms, self._columns, 1

    @property
    def _columns(self) -> int:
        return _LEAST_COLUMNS + self.family.number

    def pack(
        self,
        components: Components,
        support: SupportArrays,
        xp: Namespace,
    ) -> Array:
        """The output for these components."""
        zeros = xp.zeros_like(components.loc)
        shared = [components.log_weights, *components.family.parameters.values()]
        log_weights, *own = (xp.expand_dims(values, -2) + zeros for values in shared)

        def constant(values: Array) -> Array:
            return xp.array(values, dtype=zeros.dtype) + zeros

        lines = [
            [log_weights, components.loc, components.scale, *own],
            [constant(values) for values in support[:-1]],
        ]
        for i, atom in enumerate(support.each_atom()):
            odds = components.atoms[..., i :: self.atoms, :]
            lines.append([constant(atom), odds])
        cells = [
            xp.swapaxes(cell, -1, -2)
            for line in lines
            for cell in (line + [zeros] * self._columns)[: self._columns]
        ]
        k = zeros.shape[-1]
        shape = (-1, *xp.shape(zeros)[1:-2], *self.event_shape(k))
        return xp.reshape(xp.stack(cells, axis=-1), shape)

    def unpack(self, output: Array, xp: Namespace) -> Components:
        """The inverse of `pack`."""
        batch = tuple(xp.shape(output)[:-5])
        k = output.shape[-5]
        size = (2 + self.atoms) * self._columns
        cells = xp.reshape(output, (*batch, k, self.dim, size))
        names = ("log_weights", "loc", "scale", *self.family.parameter_names)
        fields = {
            name: xp.swapaxes(cells[..., i], -1, -2) for i, name in enumerate(names)
        }
        # Each target holds a copy of these.
        for name in "log_weights", *self.family.parameter_names:
            fields[name] = fields[name][..., 0, :]
        if self.atoms:
            odds = cells[..., 2 * self._columns + 1 :: self._columns]
            odds = xp.reshape(odds, (*batch, k, self.dim * self.atoms))
            fields["atoms"] = xp.swapaxes(odds, -1, -2)
        return Components(**as_fields(self.family, fields))

    def support(self, output: Array, xp: Namespace) -> SupportArrays:
        """That of the first sample, which all share."""
        lines = xp.reshape(output, (-1, self.dim, 2 + self.atoms, self._columns))[0]
        fields = [lines[:, 1, i : i + 1] for i in range(_LEAST_COLUMNS)]
        return SupportArrays._make([*fields, lines[:, 2:, :1]])


@dataclasses.dataclass(frozen=True)
class KernelLayout:
    """A flat output of K weights and then K variances, for K fixed centres.

    Attributes:
        least_weight: What a smaller weight is read as.
    """

    centers: Floats
    least_weight: float
    dim = 1

    def event_shape(self, k: int) -> tuple[int, ...]:
        """The shape of the output for one sample."""
        return (2 * k,)

    def unpack(self, output: Array, xp: Namespace) -> Components:
        """The components.

        A network built by hand can underflow to a variance of 0, so a floor far
        below the spacing of the centres keeps the density finite.
        """
        weights, variances = xp.split(output, 2, axis=-1)
        least_variance = float(1e-4 * center_gaps(self.centers).min()) ** 2
        # Unlike `maximum`, `where` passes on a NaN, and no infinite gradient, on every
        # back end.
        weights = xp.where(weights < self.least_weight, self.least_weight, weights)
        variances = xp.where(variances < least_variance, least_variance, variances)
        centers = xp.array(self.centers, dtype=variances.dtype)
        return kernel_components(xp.log(weights), centers, variances, xp)

    def support(self, output: Array, xp: Namespace) -> None:
        """This layout carries none."""


type AnyLayout = Layout | SupportLayout | KernelLayout


def kernel_components(
    log_weights: Array,
    centers: Array,
    variances: Array,
    xp: Namespace,
) -> Components:
    """Normals at fixed `centers`. The other two have shape `(..., K)`."""
    scale = xp.expand_dims(xp.sqrt(variances), -2)
    return Components(NORMAL, log_weights, xp.zeros_like(scale) + centers, scale)


def output_layout(layout: Layout, supports: Supports | None) -> Layout | SupportLayout:
    """What a head emits: the short form, if its width alone can tell all."""
    if supports is None and (layout.family, layout.full) in _KINDS:
        return layout
    if layout.full:
        raise ValueError(
            f"family={layout.family.name!r} has no output format for full covariance. "
            "Use covariance='diag'."
        )
    atoms = SupportArrays.of(supports, layout.dim).atoms
    return SupportLayout(layout.family, layout.dim, atoms.shape[1])


def read_layout(
    shape: tuple[int | None, ...],
    centers: Floats | None = None,
    least_weight: float = 0.0,
) -> AnyLayout | None:
    """That of an output of this shape, if any; with `centers`, a kernel head's."""
    if centers is not None:
        is_right = shape[-1:] == (2 * len(centers),)
        return KernelLayout(centers, least_weight) if is_right else None
    if len(shape) < 2:
        return None
    if shape[-1] != 1:
        return Layout.from_width(shape[-1] or 0)
    if len(shape) >= 5:
        *_, dim, lines, columns, _ = (size or 0 for size in shape)
        for family in FAMILIES.values():
            if lines >= 2 and columns == _LEAST_COLUMNS + family.number:
                return SupportLayout(family, dim, lines - 2)
    return None


def _layouts(kind: int) -> Iterator[tuple[Layout, int]]:
    """Every layout of one kind with its width, by rising number of targets."""
    family, full = _KINDS[kind]
    unit = 2**kind
    odd = -1
    for dim in itertools.count(2 if full else 1):
        layout = Layout(family, dim, full)
        odd = max(odd + 2, -(-layout.used // unit) | 1)
        yield layout, unit * odd


def center_gaps(centers: Floats) -> Floats:
    """Each centre's distance to its nearest neighbour; for a lone one, its size."""
    if len(centers) == 1:
        return np.abs(centers) + (centers == 0)
    order = np.argsort(centers)
    gaps = np.diff(centers[order], prepend=-np.inf, append=np.inf)
    return np.minimum(gaps[:-1], gaps[1:])[np.argsort(order)]
