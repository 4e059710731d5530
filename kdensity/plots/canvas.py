"""Axes, colours and ranges that the plots share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kdensity.arrays import NUMPY, SMALL, Floats
from kdensity.checks import as_floats, column_names
from kdensity.distribution import Mixture
from kdensity.distribution.mixture import as_batch
from kdensity.support.targets import Recording

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, then Paul Tol's muted one: both are safe for colour
# blindness.
COLORS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9",
    "#332288", "#999933",
    "#882255", "#44AA99", "#AA4499", "#117733",
)  # fmt: skip
INK = "#333333"
CELLS = 400  # along the target: about one for each pixel of a usual figure


def axes(ax: "Axes | None") -> "Axes":
    """These axes, or new ones."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "kd.plots needs Matplotlib: pip install matplotlib"
        ) from error
    return pyplot.subplots(layout="constrained")[1]


def column(values: Any, name: str) -> Floats:
    """`values` with shape `(n,)`."""
    array = as_floats(values, name)
    if array.ndim == 0 or array.size != len(array) or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be one column of finite numbers, but has shape "
            f"{array.shape}. For a model with several features, use "
            "kd.plots.profile(model, X, feature)."
        )
    return array.reshape(-1)


def read_ends(y: Any, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Each row's least and greatest value of one target, flat; ±inf if unknown."""
    values = as_floats(y, "y")
    censored = values.shape == (*shape, 2)
    if not censored and values.size != np.prod(shape):
        raise ValueError(
            f"y must hold one target for each of {np.prod(shape)} rows, or its two "
            f"ends, but has shape {values.shape}."
        )
    recording = Recording(censored, allow_missing=True)
    low, high = (end.ravel() for end in recording.ends(values, NUMPY))
    recording.check(low[:, None], high[:, None], True, "y")
    return low, high


def require_one_target(dist: Mixture) -> None:
    """Most plots show one."""
    if dist.dim > 1:
        raise ValueError(
            "This plot shows one target. Take one first: dist.marginal(0)."
        )


def label(ax: "Axes", x: Any, y: Any, dist: Mixture) -> None:
    """By the names of these columns, or that of the target, as plain text."""
    ax.set_xlabel((column_names(x) or "x")[0], parse_math=False)
    ax.set_ylabel((column_names(y) or dist.target_names or "y")[0], parse_math=False)


def dot_size(count: int) -> float:
    """Smaller for more dots."""
    return float(np.clip(250 / np.sqrt(max(count, 1)), 1, 14))


def line_widths(weights: Floats) -> Floats:
    """Thinner for a lighter track."""
    return 0.4 + 2.6 * np.sqrt(weights)


def draw_dots(ax: "Axes", x: Any, y: Floats, marker: str = "o") -> None:
    """Observations."""
    style: dict[str, Any] = {
        "alpha": 0.45,
        "linewidths": 0,
        "zorder": 1.5,
        "rasterized": True,
    }
    size = dot_size(len(y)) * (1 if marker == "o" else 2)
    ax.scatter(x, y, s=size, c=INK, marker=marker, **style)


def target_range(dist: Mixture, observed: Floats | None = None) -> tuple[float, float]:
    """That of the observations if they vary, or of the prediction within follow-up."""
    if observed is not None and len(observed) and np.ptp(observed):
        return padded(observed.min(), observed.max())
    lower, upper = dist.interval(0.998 if dist.family == "normal" else 0.99)
    low = np.quantile(lower, 0.01)
    high = np.quantile(upper, 0.99)
    end = as_batch(dist).last_seen
    return padded(low, min(high, end) if low < end else high)


def padded(low: float, high: float) -> tuple[float, float]:
    """With a margin."""
    margin = 0.08 * (high - low) or 0.5
    return low - margin, high + margin


def cell_edges(dist: Mixture, low: float, high: float) -> Floats:
    """Cells along the target, each with as many possible values."""
    step = as_batch(dist).kind.step.item()
    if not step:
        return np.linspace(low, high, CELLS + 1)
    size = np.ceil((high - low) / step / CELLS)
    multiples = np.arange(np.floor(low / step), high / step + 1 + size, size)
    return (multiples - 0.5) * step


def shading(dist: Mixture, edges: Floats) -> Floats:
    """From 0 to 1 for each row and cell.

    It is the cell's mass, so no narrow branch is missed.
    """
    mass = np.diff(dist.cdf_grid(edges)).clip(0)
    # An atom's cell is dark whatever it holds, and would leave all the others pale.
    points = np.histogram(as_batch(dist).kind.points, edges)[0] > 0
    top = np.where(points, 1e-3 * mass, mass).max(axis=1, keepdims=True)
    return np.sqrt(np.minimum(mass / np.maximum(top, SMALL), 1))
