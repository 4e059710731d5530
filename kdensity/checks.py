"""Checks of what users pass in, made once at the boundary."""

import math
import numbers
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from kdensity.arrays import Bools, Floats
from kdensity.limits import LIMITS

_ALWAYS_FITS = 2**20  # bytes: asking the system would take longer than the query
_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


class TooLargeError(MemoryError, ValueError):
    """A result was asked for that cannot fit in memory."""


def as_count(value: Any, name: str, least: int = 1, most: float = math.inf) -> int:
    """`value` as a Python integer from `least` to `most`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or int(value) < least
    ):
        raise ValueError(
            f"{name} must be a whole number of at least {least}, but got {value!r}."
        )
    if int(value) > most:
        raise ValueError(
            f"{name} can be at most {most:,}, but got {value:,}. Ask for fewer."
        )
    return int(value)


def as_widths(units: Any, name: str) -> list[int]:
    """`units` as the width of each of some hidden layers."""
    if np.ndim(units) != 1:
        raise ValueError(
            f"{name} must list one width a layer, like (64, 64), but got {units!r}."
        )
    as_count(len(units), f"The length of {name}", 0, LIMITS.layers)
    return [as_count(width, f"Each of {name}", most=LIMITS.units) for width in units]


def as_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """`value`, if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, but got {value!r}.")
    return value


def as_floats(values: Any, name: str) -> Floats:
    """`values` as float64, with masked cells and pandas' missing values as NaN."""
    if hasattr(values, "detach"):  # a PyTorch tensor, which may hold a gradient
        values = values.detach().cpu()
    try:
        array = np.asarray(values)
        if np.ma.is_masked(values):
            array = np.where(values.mask, np.nan, array)
        if array.dtype.kind in "mMc":
            kind = "Complex" if array.dtype.kind == "c" else "Time"
            raise TypeError(f"{kind} data not supported")
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be an array of real numbers ({error}). Convert it first."
        ) from error


def column_names(values: Any) -> tuple[str, ...] | None:
    """Those of a pandas, Polars or Arrow table, or the name of a series."""
    names = getattr(values, "column_names", getattr(values, "columns", None))
    name = getattr(values, "name", None)
    if names is None and isinstance(name, str) and name:
        names = [name]
    return None if names is None else tuple(map(str, names))


def as_named_floats(values: Any, name: str, targets: tuple[str, ...] | None) -> Floats:
    """Like `as_floats`, with a table's columns in the order of the `targets`."""
    given = column_names(values)
    array = as_floats(values, name)
    if not given or not targets or given == targets or 1 in (len(targets), array.ndim):
        return array
    if sorted(given) != sorted(targets) or len(set(given)) < len(given):
        raise ValueError(
            f"{name} has the columns {list(given)}, but the targets are "
            f"{list(targets)}. Rename them, or pass an array with the targets in that "
            "order."
        )
    return array[:, [given.index(each) for each in targets]]


def as_levels(values: Any, name: str) -> Floats:
    """`values` as probabilities strictly between 0 and 1."""
    levels = as_floats(values, name)
    outside = levels[~((levels > 0) & (levels < 1))]
    if outside.size:
        raise ValueError(
            f"{name} must lie strictly between 0 and 1, but got {outside[0]:g}. For "
            "90%, write 0.9."
        )
    return levels


def as_level(value: Any, name: str = "level") -> float:
    """`value` as one probability strictly between 0 and 1."""
    if np.ndim(value):
        raise ValueError(
            f"{name} must be one number, but got {value!r}. Ask for each in turn."
        )
    return float(as_levels(value, name))


def as_threshold(value: Any) -> float:
    """`value` as a weight to prune at."""
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not 0 <= float(value) <= 1
    ):
        raise ValueError(f"threshold must be a weight from 0 to 1, but got {value!r}.")
    return float(value)


def as_temperature(value: Any, name: str) -> float:
    """`value` as a finite number of at least 0."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(
            f"{name} must be a finite number of at least 0, but got {value!r}."
        )
    return float(value)


def refuse_rows(bad: Bools, problem: str, cure: str, first_row: int = 0) -> None:
    """Raise if any value is `bad`, with their count and their first rows."""
    if not bad.any():
        return
    bad = np.atleast_1d(bad)
    rows = np.flatnonzero(bad.reshape(len(bad), -1).any(axis=1)) + first_row
    later = ", ".join(map(str, rows[1:6]))
    others = f" (then {later})" if later else ""
    count = f"{bad.sum()} value{'s' if bad.sum() > 1 else ''}"
    raise ValueError(f"{problem}: {count}, the first in row {rows[0]}{others}. {cure}")


def require_same_order(
    first: Any,
    values: Any,
    name: str,
    first_name: str = "X",
) -> None:
    """Refuse the same index in another order, since rows are paired by position."""
    if not all(isinstance(each, pd.Series | pd.DataFrame) for each in (first, values)):
        return
    ours, theirs = first.index, values.index
    if len(ours) == len(theirs) and not ours.equals(theirs) and ours.isin(theirs).all():
        raise ValueError(
            f"{name} has the index of {first_name} in another order, so it is unclear "
            "which rows belong together. Take both from one table, after any "
            "sorting, shuffling or reset_index."
        )


def _free_memory() -> float:
    """Bytes, within the limits of the host, the process and its container."""
    process = psutil.Process()
    free = [psutil.virtual_memory().available]
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        for kind, taken in (
            (psutil.RLIMIT_AS, used.vms),
            (psutil.RLIMIT_DATA, used.data),
        ):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - taken)
        for path in _CONTAINER_LIMITS:
            if path.is_file() and (text := path.read_text().strip()).isdigit():
                free.append(int(text) - used.rss)
    return min(free)


def require_memory(shape: tuple[int, ...], what: str) -> None:
    """Refuse a float64 result of this shape if it is larger than the free memory."""
    size = 8 * math.prod(shape)
    if size > _ALWAYS_FITS and size > (free := _free_memory()):
        raise TooLargeError(
            f"{what} would have shape {shape} and take {size / 1e9:,.1f} GB, but "
            f"{free / 1e9:,.1f} GB of memory is free. Ask for less, or for some rows "
            "at a time: dist[:10_000]."
        )
