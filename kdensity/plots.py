"""Matplotlib plots of predictions. Each draws on `ax`, or on new axes, and returns them.

A plot along an input takes the `Mixture` predicted at the values `x` of that
input, and optionally the observed `data=(x, y)` to show with it. Axes are
labelled with the names of any pandas Series passed.

Example:
    >>> shape, grid = kd.datasets.zigzag, np.linspace(-1, 1, 200)
    >>> ax = kd.plots.branches(kd.Mixture(*shape.parameters(grid)), grid, data=shape(500))
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import optimize

from kdensity.core.arrays import Floats, Ints
from kdensity.core.checks import as_floats, as_levels
from kdensity.distribution import Mixture
from kdensity.families import get_family

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "assignments", "branches", "calibration", "components", "contour", "counts", "density", "row",
]  # fmt: skip

# Okabe and Ito's palette, then Paul Tol's muted one: both are safe for colour blindness.
COLORS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#999933",
    "#882255", "#44AA99", "#AA4499", "#117733",
)  # fmt: skip
_INK = "#333333"
_CELLS = 400  # along the target: about one for each pixel of a usual figure
Data = tuple[Any, Any] | None


def density(dist: Mixture, x: Any, data: Data = None, ax: "Axes | None" = None) -> "Axes":
    """The conditional density as shading, darker where y is more likely."""
    dist, along, ax = _along(dist, x, data, ax)
    edges = np.linspace(*_target_range(dist, data), _CELLS + 1)
    # The mass in each cell: a sampled density would miss a narrow branch.
    mass = np.diff(dist.cdf_grid(edges)).clip(0)
    shade = np.sqrt(mass / np.maximum(mass.max(axis=1, keepdims=True), 1e-12)).T
    middles = (edges[1:] + edges[:-1]) / 2
    ax.pcolormesh(along, middles, shade, cmap="Blues", vmin=0, vmax=1.35, rasterized=True)
    return ax


def branches(dist: Mixture, x: Any, data: Data = None, ax: "Axes | None" = None) -> "Axes":
    """Each branch as a band of its mean ± σ, with a thinner line where its weight is small."""
    dist, along, ax = _along(dist, x, data, ax)
    lines = _tracked_branches(dist)
    _draw_bands(ax, along, lines.rename(columns={"mean": "middle", "std": "reach"}))
    return ax


def components(dist: Mixture, x: Any, data: Data = None, ax: "Axes | None" = None) -> "Axes":
    """Each component as a band of its mean ± σ, which vanishes where it is pruned."""
    dist, along, ax = _along(dist, x, data, ax)
    lines = dist.to_frame()
    alone = Mixture(
        np.ones((len(lines), 1)), lines[["loc"]], lines[["scale"]], dist.family,
        **{name: lines[[name]] for name in get_family(dist.family).parameter_names},
    )  # fmt: skip
    track = lines["component"].rank(method="dense").astype(int) - 1
    _draw_bands(ax, along, lines.assign(track=track, middle=alone.mean(), reach=alone.std()))
    return ax


def assignments(
    dist: Mixture, x: Any, y: Any, by: str = "component", ax: "Axes | None" = None
) -> "Axes":
    """Observations, coloured by their `"component"` or by their `"branch"`."""
    if by not in ("component", "branch"):
        raise ValueError(f"by must be 'component' or 'branch', but got {by!r}.")
    labels = dist.assign(y) if by == "component" else dist.assign_branch(y)
    dist, along, ax = _along(dist, x, None, ax)
    order = np.argsort(_column(x, "x"), kind="stable")
    labels = labels[order]
    if by == "branch":
        tracks = _tracked_branches(dist).set_index(["row", "branch"])["track"]
        labels = tracks.loc[list(enumerate(labels))].to_numpy()
    colors = np.array(COLORS)[np.unique(labels, return_inverse=True)[1] % len(COLORS)]
    ax.scatter(along, _column(y, "y")[order], s=_dot_size(len(along)) * 2, c=colors, linewidths=0)
    _label(ax, x, y)
    return ax


def counts(dist: Mixture, x: Any, ax: "Axes | None" = None) -> "Axes":
    """The number of components, and of branches, along the input."""
    dist, along, ax = _along(dist, x, None, ax, any_dim=True)
    ax.step(along, dist.n_components, "--", where="mid", color=COLORS[1], label="components")
    ax.step(along, dist.n_branches, where="mid", color=COLORS[0], lw=2, label="branches")
    ax.set(ylabel="count", ylim=(0, dist.n_components.max() * 1.2 + 0.5))
    ax.locator_params(axis="y", integer=True)
    ax.legend(frameon=False, ncols=2, loc="upper center")
    return ax


def row(dist: Mixture, level: float = 0.9, ax: "Axes | None" = None) -> "Axes":
    """The density of one row, `dist[i]`, with its modes and its highest-density region."""
    dist, ax = _one_row(dist, 1), _axes(ax)
    modes, pieces = dist.modes(), dist.hdr(level).to_frame()
    grid = np.r_[np.linspace(*_target_range(dist, None), 1000), modes["value"]]
    for lower, upper in zip(pieces["lower"], pieces["upper"], strict=True):
        inside = np.linspace(lower, upper, 200)
        grid = np.r_[grid, inside]
        area = ax.fill_between(inside, dist.pdf_grid(inside)[0], color=COLORS[5], alpha=0.5, lw=0)
    area.set_label(f"{100 * level:g}% region")
    grid.sort()
    ax.plot(grid, dist.pdf_grid(grid)[0], color=COLORS[0])
    ax.plot(modes["value"], modes["density"], "o", color=COLORS[1], label="modes")
    ax.set(xlabel="y", ylabel="density", ylim=(0, 1.25 * modes["density"].max()))
    ax.legend(frameon=False, ncols=2, loc="upper center")
    return ax


def contour(dist: Mixture, levels: Any = (0.5, 0.9, 0.99), ax: "Axes | None" = None) -> "Axes":
    """The highest-density regions and the modes of one row, `dist[i]`, with two targets."""
    dist, ax = _one_row(dist, 2), _axes(ax)
    sides = [np.linspace(*_target_range(dist.marginal(i), None), _CELLS) for i in range(2)]
    height = dist.pdf_grid(np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 2))
    shares = np.unique(as_levels(levels, "levels"))[::-1]
    for share, alpha in zip(shares, np.linspace(0.2, 0.7, len(shares)), strict=True):
        edge = np.exp(dist.hdr(share).log_density[0])
        style: dict[str, Any] = {"alpha": alpha, "colors": COLORS[0]}
        ax.contourf(*sides, height.reshape(_CELLS, _CELLS), [edge, np.inf], **style)
        ax.fill([], [], color=COLORS[0], alpha=alpha, lw=0, label=f"{100 * share:g}%")
    modes = dist.modes()
    ax.plot(modes["value_0"], modes["value_1"], "o", color=COLORS[1], label="modes")
    ax.set(xlabel="target 0", ylabel="target 1")
    ax.legend(frameon=False)
    return ax


def calibration(dist: Mixture, y: Any, ax: "Axes | None" = None) -> "Axes":
    """The share of `y` below each predicted quantile. A calibrated model follows the diagonal."""
    ranks, levels, ax = np.sort(dist.cdf(y), axis=None), np.linspace(0, 1, 101), _axes(ax)
    chance = 1.96 * np.sqrt(levels * (1 - levels) / len(ranks))
    ax.fill_between(levels, levels - chance, levels + chance, color="0.85", label="chance (95%)")
    ax.plot(levels, levels, ":", color=_INK, lw=1)
    ax.plot(
        levels, ranks.searchsorted(levels, "right") / len(ranks), color=COLORS[0], label="model"
    )
    ax.set(xlabel="predicted quantile", ylabel="share of y below it", xlim=(0, 1), ylim=(0, 1))
    ax.legend(frameon=False)
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("kd.plots needs Matplotlib: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1]


def _column(values: Any, name: str) -> Floats:
    array = as_floats(values, name)
    if array.ndim == 0 or array.size != len(array) or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be one column of finite numbers, but has shape {array.shape}. "
            "Pick the input to plot along: x[:, 0]."
        )
    return array.reshape(-1)


def _along(
    dist: Mixture, x: Any, data: Data, ax: "Axes | None", any_dim: bool = False
) -> tuple[Mixture, Floats, "Axes"]:
    """The rows in the order of `x`, and labelled axes with the data on them."""
    along = _column(x, "x")
    if dist.dim > 1 and not any_dim:
        raise ValueError("This plot shows one target. Take one first: dist.marginal(0).")
    if dist.batch_shape != along.shape or not len(along):
        raise ValueError(
            f"x has {len(along)} values, but dist has batch shape {dist.batch_shape}. Pass the "
            "x that dist was predicted at; observations go in data=(x, y)."
        )
    ax = _axes(ax)
    _label(ax, *(data or (x, None)))
    if data is not None:
        points = _column(data[0], "data's x"), _column(data[1], "data's y")
        size = _dot_size(len(points[0]))
        ax.scatter(*points, s=size, c=_INK, alpha=0.45, linewidths=0, zorder=1.5, rasterized=True)
        ax.set_ylim(_target_range(dist, data))
    order = np.argsort(along, kind="stable")
    return dist[order], along[order], ax


def _one_row(dist: Mixture, dim: int) -> Mixture:
    if np.prod(dist.batch_shape) != 1 or dist.dim != dim:
        raise ValueError(
            f"This plot shows one row with {dim} target(s), but got {dist!r}. Pick a row with "
            "dist[i], and targets with dist.marginal."
        )
    return dist[np.ones(dist.batch_shape, bool)]


def _label(ax: "Axes", x: Any, y: Any) -> None:
    for values, default, setter in ((x, "x", ax.set_xlabel), (y, "y", ax.set_ylabel)):
        name = (
            values.columns[0] if isinstance(values, pd.DataFrame) else getattr(values, "name", None)
        )
        setter(default if name is None else str(name), parse_math=False)


def _dot_size(count: int) -> float:
    return float(np.clip(250 / np.sqrt(max(count, 1)), 1, 14))


def _target_range(dist: Mixture, data: Data) -> tuple[float, float]:
    if data is not None:
        values = _column(data[1], "data's y")
        if np.ptp(values):
            return _padded(values.min(), values.max())
    lower, upper = dist.interval(0.99 if dist.family == "student_t" else 0.998)
    return _padded(np.quantile(lower, 0.01), np.quantile(upper, 0.99))


def _padded(low: float, high: float) -> tuple[float, float]:
    return low - 0.08 * (high - low), high + 0.08 * (high - low)


def _tracked_branches(dist: Mixture) -> pd.DataFrame:
    """The branches, each with the `track` of the nearest one in the row before."""
    lines = dist.branches()
    tracks: list[Ints] = []
    before = np.empty(0)
    for means in np.split(lines["mean"].to_numpy(), np.cumsum(dist.n_branches)[:-1]):
        track = np.full(len(means), -1)
        if tracks:
            now, then = optimize.linear_sum_assignment(np.subtract.outer(means, before) ** 2)
            track[now] = tracks[-1][then]
        track[track < 0] = np.setdiff1d(np.arange(len(means)), track)[: (track < 0).sum()]
        tracks.append(track)
        before = means
    return lines.assign(track=np.concatenate(tracks))


def _draw_bands(ax: "Axes", x: Floats, lines: pd.DataFrame) -> None:
    from matplotlib.collections import LineCollection

    for track, part in lines.groupby("track"):
        full = part.set_index("row").reindex(range(len(x)))  # NaN leaves a gap
        middle, reach, weight = (full[name].to_numpy() for name in ("middle", "reach", "weight"))
        color = COLORS[int(str(track)) % len(COLORS)]
        ax.fill_between(x, middle - reach, middle + reach, color=color, alpha=0.3, lw=0, zorder=2)
        points = np.c_[x, middle]
        segments = list(np.stack([points[:-1], points[1:]], axis=1))
        width = 0.4 + 2.6 * np.sqrt(np.nan_to_num(weight[1:]))
        ax.add_collection(
            LineCollection(segments, colors=color, linewidths=width, capstyle="round")
        )
