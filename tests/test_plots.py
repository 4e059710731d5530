import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import FAMILIES, random_mixture

X, Y = kd.datasets.zigzag(300)
TRUTH = kd.Mixture(*kd.datasets.zigzag.parameters(X))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", ["density", "branches", "components", "counts"])
def test_plots_along_an_input_draw_on_the_given_axes(name, family):
    _, ax = pyplot.subplots()
    assert getattr(kd.plots, name)(random_mixture(family), np.arange(20), ax=ax) is ax
    ax.figure.canvas.draw()
    assert ax.has_data()


def test_bands_vanish_where_a_component_is_pruned():
    bands = kd.plots.components(TRUTH, X).collections[::2]
    spans = [band.get_datalim(band.axes.transData).intervalx for band in bands]
    assert_allclose(spans, [[-1, 0.5], [-0.5, 0.5], [-0.5, 1]], atol=0.03)


def test_a_branch_keeps_its_colour_when_another_appears_below_it():
    x, y, curve = kd.datasets.two_circles.labelled(500)
    truth, clear = kd.Mixture(*kd.datasets.two_circles.parameters(x)), np.abs(x[:, 0]) < 0.9
    points = kd.plots.assignments(truth[clear], x[clear], y[clear], by="branch").collections[0]
    top = curve[clear][np.argsort(x[clear, 0])] == 1
    assert len(np.unique(points.get_facecolors()[top], axis=0)) == 1


def test_a_row_shows_its_modes_and_pieces():
    ax = kd.plots.row(kd.Mixture([0.5, 0.5], [-5, 5], 1))
    assert_allclose(ax.lines[1].get_xdata(), [-5, 5], atol=1e-6)
    assert len(ax.collections) == 2


def test_a_contour_shows_its_modes():
    ax = kd.plots.contour(kd.Mixture([0.5, 0.5], [[-5, 0], [5, 2]], 1))
    assert_allclose(ax.lines[0].get_xydata(), [[-5, 0], [5, 2]], atol=1e-5)


def test_the_truth_is_calibrated():
    assert_allclose(*kd.plots.calibration(TRUTH, Y).lines[1].get_data(), atol=0.08)


def test_column_names_stay_text():
    name = r"cost in $\notmath{ and $"
    ax = kd.plots.density(TRUTH, X, data=(pd.DataFrame({name: X[:, 0]}), pd.Series(Y, name=name)))
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == ax.get_ylabel() == name


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: kd.plots.density(TRUTH, X[:9]), "predicted at"),
        (lambda: kd.plots.branches(TRUTH, np.c_[X, X]), "one column"),
        (lambda: kd.plots.row(TRUTH), r"dist\[i\]"),
        (lambda: kd.plots.density(random_mixture(dim=2), np.arange(20)), "marginal"),
    ],
)
def test_mistakes_are_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
