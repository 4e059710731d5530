"""Plots along one input."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from kdensity.arrays import NUMPY, Floats
from kdensity.checks import as_choice
from kdensity.distribution import Mixture
from kdensity.families.moments import mixture_moments
from kdensity.plots import canvas
from kdensity.plots.canvas import COLORS, column
from kdensity.tracks import Tracks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Data = tuple[ArrayLike, ArrayLike] | None
# A typical jump between neighbouring rows of this share of the spread hides any curve.
_ZIGZAG = 0.2


def density(
    dist: Mixture,
    x: ArrayLike,
    data: Data = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The conditional density as shading, darker where y is more likely.

    Args:
        dist: The prediction at n inputs.
        x: Those inputs, shape `(n,)`.
        data: Observations `(x, y)` to draw as dots.
        ax: The axes to draw on.

    Example:
        >>> x = np.linspace(-1, 1, 200)
        >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
        >>> ax = kd.plots.density(dist, x)
    """
    dist, along, ax = _along(dist, x, data, ax)
    draw_density(ax, dist, along, canvas.target_range(dist, _observed(data)))
    return ax


def branches(
    dist: Mixture,
    x: ArrayLike,
    data: Data = None,
    ax: "Axes | None" = None,
    tracks: Tracks | None = None,
) -> "Axes":
    """Each branch as a band of its mean ± σ, with a thinner line where it is light.

    Args:
        dist: The prediction at n inputs.
        x: Those inputs, shape `(n,)`.
        data: Observations `(x, y)` to draw as dots.
        ax: The axes to draw on.
        tracks: Give the colours. By default they are fitted on `dist`.

    Example:
        >>> x = np.linspace(-1, 1, 200)
        >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
        >>> ax = kd.plots.branches(dist, x)
    """
    dist, along, ax = _along(dist, x, data, ax)
    draw_bands(ax, along, (tracks or Tracks().fit(dist)).to_frame(dist))
    return ax


def components(
    dist: Mixture,
    x: ArrayLike,
    data: Data = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each component as a band of its mean ± σ, which vanishes where it is pruned.

    Args:
        dist: The prediction at n inputs.
        x: Those inputs, shape `(n,)`.
        data: Observations `(x, y)` to draw as dots.
        ax: The axes to draw on.

    Example:
        >>> x = np.linspace(-1, 1, 200)
        >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
        >>> ax = kd.plots.components(dist, x)
    """
    dist, along, ax = _along(dist, x, data, ax)
    lines = dist.to_frame()
    names = "loc", "scale", *dist.family_parameters
    parameters: dict[str, Any] = {name: lines[[name]] for name in names}
    alone = Mixture(np.ones((len(lines), 1)), family=dist.family, **parameters)
    track = lines["component"].rank(method="dense").astype(int) - 1
    draw_bands(ax, along, lines.assign(track=track, mean=alone.mean(), std=alone.std()))
    return ax


def assignments(
    dist: Mixture,
    x: ArrayLike,
    y: ArrayLike,
    by: Literal["component", "branch", "track"] = "component",
    ax: "Axes | None" = None,
    tracks: Tracks | None = None,
) -> "Axes":
    """Observations, coloured by what they belong to.

    Args:
        dist: The prediction for n rows, whose other features may vary.
        x: The values to plot them along, shape `(n,)`.
        y: Their targets.
        by: `"branch"` and `"track"` both colour by track.
        ax: The axes to draw on.
        tracks: By default they are fitted on `dist` and `y`.

    Example:
        >>> x = np.linspace(-1, 1, 200)
        >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
        >>> ax = kd.plots.assignments(dist, x, dist.sample(seed=0)[0], by="track")
    """
    if as_choice(by, "by", ("component", "branch", "track")) == "component":
        labels = np.unique(dist.assign(y), return_inverse=True)[1]
    else:
        labels = (tracks or Tracks().fit(dist, y)).assign(dist, y)
    canvas.require_one_target(dist)
    along = _inputs(dist, x)
    ax = canvas.axes(ax)
    order = np.argsort(along, kind="stable")
    colors = np.array(COLORS)[labels[order] % len(COLORS)]
    size = canvas.dot_size(len(along)) * 2
    ax.scatter(along[order], column(y, "y")[order], s=size, c=colors, linewidths=0)
    canvas.label(ax, x, y, dist)
    return ax


def counts(dist: Mixture, x: ArrayLike, ax: "Axes | None" = None) -> "Axes":
    """The number of components, and of branches, along the input.

    Args:
        dist: The prediction at n inputs.
        x: Those inputs, shape `(n,)`.
        ax: The axes to draw on.

    Example:
        >>> x = np.linspace(-1, 1, 200)
        >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
        >>> ax = kd.plots.counts(dist, x)
    """
    dist, along, ax = _along(dist, x, None, ax, any_dim=True)
    ax.step(
        along,
        dist.n_components,
        "--",
        where="mid",
        color=COLORS[1],
        label="components",
    )
    ax.step(
        along,
        dist.n_branches,
        where="mid",
        color=COLORS[0],
        lw=2,
        label="branches",
    )
    most = np.max([dist.n_components, dist.n_branches])
    ax.set(ylabel="count", ylim=(0, 1.2 * most + 0.5))
    ax.locator_params(axis="y", integer=True)
    ax.legend(frameon=False, ncols=2, loc="upper center")
    return ax


def _inputs(dist: Mixture, x: Any) -> Floats:
    along = column(x, "x")
    if dist.batch_shape != along.shape or not len(along):
        raise ValueError(
            f"x has {len(along)} values, but dist has batch shape {dist.batch_shape}. "
            "Pass the x that dist was predicted at; observations go in data=(x, y)."
        )
    return along


def _observed(data: Data) -> Floats | None:
    return None if data is None else column(data[1], "data's y")


def _along(
    dist: Mixture,
    x: Any,
    data: Data,
    ax: "Axes | None",
    any_dim: bool = False,
) -> tuple[Mixture, Floats, "Axes"]:
    """The rows in the order of `x`, and labelled axes with the data on them."""
    if not any_dim:
        canvas.require_one_target(dist)
    along = _inputs(dist, x)
    order = np.argsort(along, kind="stable")
    _require_curves(dist, order)
    # More rows than pixels show nothing more.
    shown = np.linspace(0, len(order) - 1, 2 * canvas.CELLS)
    order = order[np.unique(shown.round().astype(int))]
    dist = dist[order]
    ax = canvas.axes(ax)
    canvas.label(ax, data[0] if data else x, data and data[1], dist)
    if data is not None:
        canvas.draw_dots(ax, column(data[0], "data's x"), column(data[1], "data's y"))
        ax.set_ylim(canvas.target_range(dist, _observed(data)))
    return dist, along[order], ax


def _require_curves(dist: Mixture, order: np.ndarray) -> None:
    """Rows that vary in other features jump up and down from one to the next."""
    if len(order) < 30:
        return
    starts = np.unique(np.linspace(0, len(order) - 3, 200).astype(int))
    near = dist[order[starts[:, None] + np.arange(3)]].marginal(0)
    centre, variance = mixture_moments(near.weights, near.loc, near.scale**2, NUMPY)
    steps = np.diff(centre, axis=1)
    turns_back = steps[:, 0] * steps[:, 1] < 0
    turns = np.abs(steps).min(axis=1) * turns_back
    if np.mean(turns > _ZIGZAG * np.sqrt(variance[:, 1])) > 0.15:
        raise ValueError(
            "These rows differ in more than x, so a plot along it would be a zigzag. "
            "Hold the other features fixed with kd.plots.profile(model, X, feature)."
        )


def draw_density(
    ax: "Axes",
    dist: Mixture,
    x: Any,
    limits: tuple[float, float],
) -> None:
    """Shade each row's column of cells."""
    edges = canvas.cell_edges(dist, *limits)
    middles = (edges[1:] + edges[:-1]) / 2
    shade = canvas.shading(dist, edges).T
    ax.pcolormesh(x, middles, shade, cmap="Blues", vmin=0, vmax=1.35, rasterized=True)


def draw_bands(ax: "Axes", x: Floats, lines: pd.DataFrame, alpha: float = 0.3) -> None:
    """For lines of `row`, `track`, `weight`, `mean` and `std`."""
    from matplotlib.collections import LineCollection

    for track, part in lines.groupby("track"):
        full = part.set_index("row").reindex(range(len(x)))  # NaN leaves a gap
        middle, reach, weight = (
            full[name].to_numpy() for name in ("mean", "std", "weight")
        )
        color = COLORS[int(str(track)) % len(COLORS)]
        ax.fill_between(
            x,
            middle - reach,
            middle + reach,
            color=color,
            alpha=alpha,
            lw=0,
            zorder=2,
        )
        points = np.c_[x, middle]
        segments = list(np.stack([points[:-1], points[1:]], axis=1))
        width = canvas.line_widths(np.nan_to_num(weight[1:]))
        ax.add_collection(
            LineCollection(segments, colors=color, linewidths=width, capstyle="round")
        )
