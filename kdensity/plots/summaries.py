"""Plots of one row, and of calibration."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from kdensity.arrays import SMALL, Floats
from kdensity.checks import as_levels
from kdensity.distribution import Mixture
from kdensity.distribution.mixture import as_batch
from kdensity.families.components import LEAST_MASS
from kdensity.plots import canvas
from kdensity.plots.canvas import CELLS, COLORS, INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 200


def row(dist: Mixture, level: float = 0.9, ax: "Axes | None" = None) -> "Axes":
    """The density of one row, with its modes and its highest-density region.

    Counts are bars. An atom, or the mass at a bound, is a line that states its
    probability.

    Args:
        dist: One row with one target, such as `dist[i]`.
        level: The region's share of the mass.
        ax: The axes to draw on.

    Example:
        >>> ax = kd.plots.row(kd.Mixture([0.7, 0.3], [0, 10], [1, 2]))
    """
    dist = _one_row(dist, 1)
    ax = canvas.axes(ax)
    kind = as_batch(dist).kind
    low, high = canvas.target_range(dist)
    step = kind.step.item()
    points = kind.points
    modes = dist.modes()
    label = f"{_percent(level)} region"
    if step and high - low <= _MOST_BARS * step:
        values = np.union1d(np.arange(np.ceil(low / step), high / step) * step, points)
        values = values[(dist[0].mass(values) > 0) & (values >= low) & (values <= high)]
        mass = dist[0].mass(values)
        inside = dist[0].hdr(level).contains(values)
        ax.bar(values[inside], mass[inside], 0.8 * step, color=COLORS[5], label=label)
        ax.bar(values[~inside], mass[~inside], 0.8 * step, color="0.8")
        top = float(mass.max())
    else:
        modes = modes[~modes["value"].isin(points)]
        grid = np.r_[np.linspace(low, high, 1000), modes["value"]]
        top = _draw_curve(ax, dist, grid, level, label)
        for point, held in zip(points, dist[0].mass(points), strict=True):
            if held >= LEAST_MASS:
                ax.vlines(point, 0, 1.08 * top, color=COLORS[1], lw=1 + 3 * held)
                text = f" {held:.0%} at {point:g}"
                ax.annotate(text, (point, 1.05 * top), color=COLORS[1])
    ax.plot(modes["value"], modes["density"], "o", color=COLORS[1], label="modes")
    ax.set_xlabel((dist.target_names or "y")[0], parse_math=False)
    ax.set(ylabel="probability" if step else "density", ylim=(0, 1.3 * top))
    ax.legend(frameon=False, ncols=2, loc="upper center")
    return ax


def _draw_curve(
    ax: "Axes",
    dist: Mixture,
    grid: Floats,
    level: float,
    label: str,
) -> float:
    """Draw the density, or on a fine grid the mass, beside any points.

    Gives its greatest value.
    """
    kind = as_batch(dist).kind
    step = kind.step.item()

    def curve(values: Floats) -> tuple[Floats, Floats]:
        values = np.round(values / step) * step if step else values
        values = np.setdiff1d(values, kind.points)
        return values, dist.pdf_grid(values)[0]

    for lower, upper in dist.hdr(level).to_frame()[["lower", "upper"]].to_numpy():
        if upper > lower:
            grid = np.r_[grid, inside := np.linspace(lower, upper, 200)]
            ax.fill_between(
                *curve(inside),
                color=COLORS[5],
                alpha=0.5,
                lw=0,
                label=label,
            )
            label = ""
    values, heights = curve(grid)
    ax.plot(values, heights, color=COLORS[0])
    return float(heights.max()) or 1.0


def contour(
    dist: Mixture,
    levels: ArrayLike = (0.5, 0.9, 0.99),
    ax: "Axes | None" = None,
) -> "Axes":
    """The highest-density regions and the modes of one row with two targets.

    With a support the density has no contours, so the plot shows draws.

    Args:
        dist: That row, such as `dist[i]`.
        levels: Each region's share of the mass.
        ax: The axes to draw on.

    Example:
        >>> ax = kd.plots.contour(kd.Mixture([0.5, 0.5], [[-5, 0], [5, 2]], 1))
    """
    dist = _one_row(dist, 2)
    ax = canvas.axes(ax)
    first, second = dist.target_names or ("target 0", "target 1")
    ax.set_xlabel(first, parse_math=False)
    ax.set_ylabel(second, parse_math=False)
    if dist.support:
        values, counts = np.unique(
            dist.sample(4000, seed=0)[:, 0],
            axis=0,
            return_counts=True,
        )
        ax.scatter(
            values[:, 0],
            values[:, 1],
            s=3 * counts,
            color=COLORS[0],
            alpha=0.4,
            linewidths=0,
        )
        return ax
    ranges = (canvas.target_range(dist.marginal(i)) for i in range(2))
    sides = [np.linspace(*ends, CELLS) for ends in ranges]
    height = dist.pdf_grid(np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 2))
    shares = np.unique(as_levels(levels, "levels"))[::-1]
    for share, alpha in zip(shares, np.linspace(0.2, 0.7, len(shares)), strict=True):
        edge = np.exp(dist.hdr(share).log_density[0])
        style: dict[str, Any] = {"alpha": alpha, "colors": COLORS[0]}
        ax.contourf(*sides, height.reshape(CELLS, CELLS), [edge, np.inf], **style)
        ax.fill([], [], color=COLORS[0], alpha=alpha, lw=0, label=_percent(share))
    ax.plot(
        *dist.modes().filter(regex="^value_").to_numpy().T,
        "o",
        color=COLORS[1],
        label="modes",
    )
    ax.legend(frameon=False)
    return ax


def calibration(dist: Mixture, y: ArrayLike, ax: "Axes | None" = None) -> "Axes":
    """The share of `y` below each predicted quantile.

    A calibrated model follows the diagonal.

    A value that holds mass of its own, or is censored, is spread evenly over the
    quantiles that it spans. A missing one is left out.

    Args:
        dist: The prediction for n rows that training has not seen.
        y: Their targets, shape `(n,)`; or `(n, 2)`, the ends of censored ones.
        ax: The axes to draw on.

    Example:
        >>> x = np.linspace(-1, 1, 200)
        >>> dist = kd.Mixture(*kd.datasets.steps.parameters(x))
        >>> ax = kd.plots.calibration(dist, dist.sample(seed=0)[0])
    """
    if dist.dim > 1:
        raise ValueError(
            "This plot shows one target. Take one first: "
            "calibration(dist.marginal(0), y[:, 0])."
        )
    low, high = canvas.read_ends(y, dist.batch_shape)
    known = np.isfinite(low) | np.isfinite(high)
    dist = dist[known.reshape(dist.batch_shape)]
    low = low[known]
    high = high[known]
    ranks = dist.cdf(high)
    levels = np.linspace(0, 1, 101)
    ax = canvas.axes(ax)
    span = ranks - dist.cdf(low) + dist.mass(low) + SMALL
    below = [np.clip(1 + (level - ranks) / span, 0, 1).mean() for level in levels]
    chance = 1.96 * np.sqrt(levels * (1 - levels) / len(ranks))
    ax.fill_between(
        levels,
        levels - chance,
        levels + chance,
        color="0.85",
        label="chance (95%)",
    )
    ax.plot(levels, levels, ":", color=INK, lw=1)
    ax.plot(levels, below, color=COLORS[0], label="model")
    ax.set(
        xlabel="predicted quantile",
        ylabel="share of y below it",
        xlim=(0, 1),
        ylim=(0, 1),
    )
    ax.legend(frameon=False)
    return ax


def _one_row(dist: Mixture, dim: int) -> Mixture:
    if np.prod(dist.batch_shape) != 1 or dist.dim != dim:
        raise ValueError(
            f"This plot shows one row with {dim} target(s), but got {dist!r}. Pick a "
            "row with dist[i], and targets with dist.marginal."
        )
    return dist[np.ones(dist.batch_shape, bool)]


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
