"""Matplotlib plots of predictions.

Each draws on `ax`, or on new axes, and returns them.

A plot along an input takes the `Mixture` predicted at the values `x` of that
input, and optionally the observed `data=(x, y)` to show with it. For a model with
several features, use `profile`. Axes are labelled with the names of any pandas
Series passed.

Example:
    >>> shape, grid = kd.datasets.zigzag, np.linspace(-1, 1, 200)
    >>> dist = kd.Mixture(*shape.parameters(grid))
    >>> ax = kd.plots.branches(dist, grid, data=shape(500))
"""

from kdensity.plots.along import assignments, branches, components, counts, density
from kdensity.plots.canvas import COLORS
from kdensity.plots.profiles import profile
from kdensity.plots.summaries import calibration, contour, row

__all__ = [
    "COLORS", "assignments", "branches", "calibration", "components", "contour",
    "counts",
    "density", "profile", "row",
]  # fmt: skip
