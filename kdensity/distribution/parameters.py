"""Checking what a `Mixture` is built from, and the values that it is asked of."""

import math
from typing import Any

import numpy as np

from kdensity.arrays import NUMPY, SMALL, Bools, Floats
from kdensity.checks import as_floats, refuse_rows, require_memory
from kdensity.distribution.batch import BLOCK_VALUES, Batch
from kdensity.families import FAMILIES, Family
from kdensity.families.components import NO_ODDS, Components
from kdensity.heads.centers import as_centers
from kdensity.heads.cover import read_cover_marks
from kdensity.heads.output_format import SupportLayout, read_layout
from kdensity.support.intervals import require_independent
from kdensity.support.support import SupportArrays, Supports, as_supports

_SUM_TOLERANCE = 1e-4  # a float32 softmax is well within this of summing to 1
_SOFTMAX_TOLERANCE = 0.02  # a softmax in bfloat16 is this far from summing to 1
_PASS_CENTERS = "For a kernel head's output, pass its centers."

_DIVERGED = (
    "The inputs hold NaN, or training diverged. Look for NaN in x and in any y of "
    "non-zero weight, and for a y of zero or less under family='lognormal'; or lower "
    "the learning rate."
)

# The rows, and the batch shape that they came in.
Shaped = tuple[Batch, tuple[int, ...]]


def read_parameters(
    family: Family,
    weights: Any,
    loc: Any,
    scale: Any,
    scale_tril: Any,
    **extra: Any,
) -> Shaped:
    """Check and copy the arguments of `Mixture`."""
    weights = _read_weights(weights)
    loc = _read("loc", loc)
    has_no_targets = 0 in loc.shape[weights.ndim :]
    if has_no_targets or weights.shape not in (loc.shape, loc.shape[:-1]):
        raise ValueError(
            f"With weights of shape {weights.shape}, loc must have that shape, or one "
            f"more axis for the targets, but it has {loc.shape}."
        )
    family = _read_family(family, extra, weights.shape)
    if scale is None and scale_tril is None:
        raise ValueError("Give scale, or scale_tril for full covariance.")
    k = weights.shape[-1]
    dim = loc.shape[-1] if loc.ndim > weights.ndim else 1
    if scale is not None:
        scale = _read_positive("scale", scale, loc.shape).reshape(-1, k, dim)
    batch = Batch(family, weights.reshape(-1, k), loc.reshape(-1, k, dim), scale)
    if scale_tril is None:
        return batch, weights.shape[:-1]
    factor = _read_factor(scale_tril, (*weights.shape, dim, dim))
    factor = factor.reshape(-1, k, dim, dim)
    lengths = np.linalg.norm(factor, axis=-1)
    if scale is not None and not np.allclose(scale, lengths, atol=0):
        raise ValueError(
            "scale is not the length of each row of scale_tril. Give only one."
        )
    return batch.with_factors(batch.loc, factor), weights.shape[:-1]


def with_support(batch: Batch, support: Any, atom_weights: Any) -> Batch:
    """Check and add these arguments of `Mixture`."""
    supports = as_supports(support, batch.dim)
    real = np.isfinite(SupportArrays.of(supports, batch.dim).atoms[..., 0])
    if (atom_weights is not None) != real.any():
        raise ValueError(
            "Give atom_weights with a support that has atoms, and with no other."
        )
    if supports:
        require_independent(batch.family, batch.dim, batch.lower is not None)
    if not real.any():
        return batch.replace(support=supports)
    given = _read("atom_weights", atom_weights)
    if given.size not in (real.sum(), len(batch) * real.sum()):
        raise ValueError(
            f"atom_weights needs {real.sum()} value(s) a row, one for each atom, but "
            f"has shape {given.shape}."
        )
    weights = np.zeros((len(batch), *real.shape))
    weights[:, real] = given.reshape(-1, real.sum())
    rest = 1 - weights.sum(axis=-1, keepdims=True)
    problem = "atom_weights are negative, or sum to over 1"
    refuse_rows(
        (weights < 0) | (rest < -SMALL),
        problem,
        "Pass each atom's probability.",
    )
    with np.errstate(divide="ignore"):
        odds = np.maximum(np.log(weights / np.maximum(rest, 1e-30)), NO_ODDS)
    odds = odds.reshape(len(batch), 1, real.size)
    odds = odds.repeat(batch.weights.shape[1], axis=1)
    return batch.replace(atoms=odds, support=supports)


def _read_family(
    family: Family,
    given: dict[str, Any],
    shape: tuple[int, ...],
) -> Family:
    """The family with its own parameters, which must be exactly those `given`."""
    names = {name for name, values in given.items() if values is not None}
    for name in names ^ set(family.parameter_names):
        owners = [f.name for f in FAMILIES.values() if name in f.parameter_names]
        if not owners:
            raise TypeError(f"Mixture got an unexpected keyword argument {name!r}.")
        raise ValueError(
            f"Give {name} with family={owners[0]!r}, and with no other family."
        )
    own = {n: _read_positive(n, given[n], shape) for n in family.parameter_names}
    return family.with_parameters(**own).map(lambda v: v.reshape(-1, shape[-1]))


def _read(name: str, values: Any) -> Floats:
    array = np.array(as_floats(values, name), order="C")
    refuse_rows(
        ~np.isfinite(array),
        f"{name} holds NaN or inf",
        "Leave those rows out.",
    )
    return array


def _read_weights(values: Any) -> Floats:
    weights = _read("weights", values)
    if weights.shape[-1:] in ((), (0,)):
        raise ValueError(
            f"weights must have shape (n, k) with k ≥ 1, but have {weights.shape}."
        )
    refuse_rows(weights < 0, "weights are negative", "Pass probabilities, not logits.")
    total = weights.sum(axis=-1, keepdims=True)
    error = np.abs(total - 1)
    refuse_rows(
        error > _SUM_TOLERANCE,
        "weights do not sum to 1",
        "Divide each row by its sum.",
    )
    return np.divide(weights, total, out=weights, where=error > 1e-15)


def _read_positive(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
    array = _read(name, values)
    refuse_rows(
        array <= 0,
        f"{name} must be positive, but is not",
        "Pass it, not its log.",
    )
    if array.shape not in ((), shape):
        raise ValueError(
            f"{name} must be a number or have shape {shape}, but has {array.shape}."
        )
    return np.broadcast_to(array, shape)


def _read_factor(values: Any, shape: tuple[int, ...]) -> Floats:
    factor = _read("scale_tril", values)
    if factor.shape != shape:
        raise ValueError(f"scale_tril must have shape {shape}, but has {factor.shape}.")
    has_upper = (np.triu(factor, 1) != 0).any(axis=-1)
    bad = has_upper | (factor.diagonal(0, -2, -1) <= 0)
    problem = "scale_tril is not lower triangular with a positive diagonal"
    refuse_rows(bad, problem, "Pass numpy.linalg.cholesky(covariance).")
    return factor


def read_output(output: Any, centers: Any) -> Shaped:
    """Read a head's raw output, in either format of `output_format`."""
    output = np.asarray(output.detach().cpu() if hasattr(output, "detach") else output)
    require_memory(output.shape, "The mixtures")
    centers = None if centers is None else as_centers(centers)
    layout = read_layout(output.shape, centers)
    has_ends = isinstance(layout, SupportLayout)  # which are infinite where open
    bad = np.isnan(output) if has_ends else ~(output < np.inf)
    refuse_rows(bad, "The model's output holds NaN or inf", _DIVERGED)
    if layout is None:
        raise ValueError(_wrong_shape(output.shape, centers))
    if centers is None:
        _check_rows(output, layout.unpack(output, NUMPY))
    else:
        _check_kernels(output)

    shape = output.shape[: -len(layout.event_shape(1))]
    flat = output.reshape(math.prod(shape), *output.shape[len(shape) :])
    runs = np.array_split(flat, flat.size // BLOCK_VALUES + 1)
    with np.errstate(divide="ignore"):
        parts = (layout.unpack(run.astype(np.float64), NUMPY) for run in runs)
        batch = Batch.join(parts, len(flat))
    if centers is None and len(flat):
        batch = batch.replace(
            support=_as_written(layout.support(output, NUMPY)),
            cover=read_cover_marks(batch.weights, batch.loc),
        )
    return batch, shape


def _as_written(support: SupportArrays | None) -> Supports | None:
    """With 0.1 rather than its nearest float32, and inf where LiteRT has 3.4e38."""
    if support is None:
        return None
    fields = (np.asarray(each).astype(str).astype(float) for each in support)
    written = SupportArrays._make(
        np.where(np.abs(each) > 3e38, np.copysign(np.inf, each), each)
        for each in fields
    )
    return as_supports(written.to_supports(), len(written.step))


def _wrong_shape(shape: tuple[int, ...], centers: Floats | None) -> str:
    if centers is None:
        return (
            f"An output of shape {shape} is not that of a MixtureHead. {_PASS_CENTERS}"
        )
    return (
        f"With {len(centers)} centers the output must be {2 * len(centers)} wide, but "
        f"it has shape {shape}. Pass the centers that the model was trained with, or "
        "none for a MixtureHead."
    )


def _check_rows(output: np.ndarray, parts: Components) -> None:
    problem = f"An output of shape {output.shape} is not that of a MixtureHead, by its"
    unnormalised = _unnormalised(np.exp(parts.log_weights))
    refuse_rows(unnormalised, f"{problem} weights", _PASS_CENTERS)
    refuse_rows(parts.scale <= 0, f"{problem} scales", _PASS_CENTERS)


def _check_kernels(output: np.ndarray) -> None:
    cure = (
        "End the network with a softmax for the K weights, then a softplus for the K "
        "variances."
    )
    weights, _ = np.split(output, 2, axis=-1)
    refuse_rows(output < 0, "The output has negative weights or variances", cure)
    refuse_rows(_unnormalised(weights), "The output's weights do not sum to 1", cure)


def _unnormalised(weights: np.ndarray) -> Bools:
    return np.abs(weights.sum(axis=-1, dtype=np.float64) - 1) > _SOFTMAX_TOLERANCE


def read_y(
    y: Any,
    name: str,
    shape: tuple[int, ...],
    dim: int,
) -> tuple[Floats, tuple[int, ...]]:
    """`y` with shape `(m, n, d)`, and the shape of an answer for each of its values."""
    values = as_floats(y, name)
    refuse_rows(
        np.isnan(values),
        f"{name} holds NaN",
        "Leave those rows out: dist[mask].",
    )
    given = values.shape
    wanted = (*shape, dim)
    if dim == 1 and not (shape and given == wanted):
        values = values[..., None]
    if values.shape == (dim,):
        values = np.broadcast_to(values, wanted)
    if values.shape[-len(wanted) :] != wanted:
        needed = shape if dim == 1 else wanted
        raise ValueError(
            f"{name} has shape {given}, but these distributions need {needed}: a "
            "value for each row, or one for all. To try many values on every row, "
            "use pdf_grid."
        )
    repeats = math.prod(values.shape[: -len(wanted)])
    return values.reshape(repeats, math.prod(shape), dim), values.shape[:-1]
