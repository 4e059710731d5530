import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import FAMILIES, oracle, quick, random_mixture, scipy_components

X, Y = kd.datasets.zigzag(300)
TRUTH = kd.Mixture(*kd.datasets.zigzag.parameters(X))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_shading_is_the_root_of_each_cells_mass(family):
    dist, (_, ax) = random_mixture(family), pyplot.subplots()
    assert kd.plots.density(dist, np.arange(20), ax=ax) is ax
    mesh = ax.collections[0]
    edges = mesh.get_coordinates()[:, :1, 1]
    mass = np.diff(oracle(dist, "cdf", edges), axis=0)
    assert_allclose(mesh.get_array() ** 2, mass / mass.max(axis=0), atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", ["branches", "components"])
def test_a_lone_component_is_drawn_as_its_mean_and_deviation(name, family):
    dist, x = random_mixture(family, k=1), np.arange(20)[::-1]
    band, line = getattr(kd.plots, name)(dist, x).collections
    mean, std = oracle_moments(dist)
    assert_allclose([segment[0, 1] for segment in line.get_segments()], mean[:0:-1])
    corners = band.get_paths()[0].vertices
    assert_allclose(
        np.unique(corners[corners[:, 0] == 19, 1]), mean[0] + [-std[0], std[0]]
    )


def oracle_moments(dist):
    frozen = scipy_components(dist)
    return frozen.mean()[:, 0], frozen.std()[:, 0]


def test_the_true_model_of_censored_and_missing_targets_follows_the_diagonal():
    rng, dist = np.random.default_rng(0), random_mixture("lognormal", n=5000)
    time, end = dist.sample(seed=0)[0], rng.uniform(0, 2, 5000)
    y = kd.right_censored(np.minimum(time, end), time < end)
    y[:500] = np.nan
    assert_allclose(*kd.plots.calibration(dist, y).lines[1].get_data(), atol=0.02)


def test_counts_follow_the_input():
    components, branches = kd.plots.counts(TRUTH, X).lines
    assert_allclose(
        components.get_ydata(), kd.datasets.zigzag.n_branches(np.sort(X[:, 0]))
    )
    assert_allclose(branches.get_ydata(), TRUTH.n_branches[np.argsort(X[:, 0])])


def test_bands_vanish_where_a_component_is_pruned():
    bands = kd.plots.components(TRUTH, X).collections[::2]
    spans = [band.get_datalim(band.axes.transData).intervalx for band in bands]
    assert_allclose(spans, [[-1, 0.5], [-0.5, 0.5], [-0.5, 1]], atol=0.03)


def test_a_branch_keeps_its_colour_when_another_appears_below_it():
    x, y, curve = kd.datasets.two_circles.labelled(500)
    truth, clear = (
        kd.Mixture(*kd.datasets.two_circles.parameters(x)),
        np.abs(x[:, 0]) < 0.9,
    )
    points = kd.plots.assignments(
        truth[clear], x[clear], y[clear], by="branch"
    ).collections[0]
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
    ax = kd.plots.density(
        TRUTH, X, data=(pd.DataFrame({name: X[:, 0]}), pd.Series(Y, name=name))
    )
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == ax.get_ylabel() == name


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: kd.plots.density(TRUTH, X[:9]), "predicted at"),
        (lambda: kd.plots.branches(TRUTH, np.c_[X, X]), "one column.*profile"),
        (lambda: kd.plots.density(TRUTH, np.arange(300)), "zigzag.*profile"),
        (lambda: kd.plots.row(TRUTH), r"dist\[i\]"),
        (lambda: kd.plots.density(random_mixture(dim=2), np.arange(20)), "marginal"),
    ],
)
def test_mistakes_are_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_a_calibrated_model_with_a_support_follows_the_diagonal():
    loc, support = np.linspace(-1, 3, 4000)[:, None], kd.Support(0, step=1, atoms=[2])
    dist = kd.Mixture(np.ones((4000, 1)), loc, 1, support=support, atom_weights=[0.3])
    line = kd.plots.calibration(dist, dist.sample(seed=0)[0]).lines[1]
    assert_allclose(*line.get_data(), atol=0.02)


def test_counts_are_bars_and_an_atom_is_named():
    counts = kd.Mixture([1.0], [2.0], [1.0], support=kd.Support(0, step=1))
    bars = kd.plots.row(counts).patches
    assert_allclose(
        [bar.get_height() for bar in bars],
        counts.mass([b.get_center()[0] for b in bars]),
    )
    flat = kd.Mixture(
        [1.0], [60.0], [9.0], support=kd.Support(atoms=[52]), atom_weights=[0.7]
    )
    assert "70% at 52" in kd.plots.row(flat).texts[0].get_text()


def test_a_profile_holds_the_other_features_and_shows_the_rows_near_them():
    rng, name = np.random.default_rng(0), r"$\notmath{ $"
    table = pd.DataFrame(
        {"size": rng.uniform(-1, 1, 600), "town": rng.choice([name, "b"], 600)}
    )
    table["day"] = pd.date_range("2024", periods=600).strftime("%d/%m/%Y")
    y = table["size"] + 5 * (table["town"] == "b") + rng.normal(0, 0.1, 600)
    model = quick().fit(table, y)
    ax = kd.plots.profile(model, table, "size", y, at={"town": "b"})
    assert ax.collections[0].get_offsets()[:, 1].min() > 3
    line = np.array([part[0] for part in ax.collections[-1].get_segments()])
    assert_allclose(line[:, 1], 5 + line[:, 0], atol=0.25)
    ax = kd.plots.profile(model, table, "town", y)
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_xticklabels()] == [name, "b"]
    # Days since 1970.
    assert kd.plots.profile(model, table, "day", y, at=3).get_xlim()[0] > 19_600


class Shop:
    """Sells 10 less at weekends."""

    def get_params(self):
        return {}

    def predict_distribution(self, X):
        weekend = np.asarray(
            pd.DatetimeIndex(pd.to_datetime(X["day"], utc=True)).weekday > 4
        )
        return kd.Mixture(np.ones((len(X), 1)), 20 - 10 * weekend[:, None], 1.0)


@pytest.mark.parametrize(
    ("at", "level", "held"),
    [
        (None, 20, "town = $a$"),
        ("2024-01-03", 20, "Wednesdays"),
        ("2024-01-07", 10, "Sundays"),
    ],
)
def test_a_profile_along_dates_keeps_one_weekday_and_says_what_is_held(at, level, held):
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=363), "town": "$a$"})
    y = Shop().predict_distribution(X).sample(seed=0)[0]
    ax = kd.plots.profile(Shop(), X, "day", y, at=at and {"day": pd.Timestamp(at)})
    dots, *_, line = ax.collections
    assert_allclose(np.concatenate(line.get_segments())[:, 1], level)
    assert np.abs(dots.get_offsets()[:, 1] - level).max() < 4
    (note,) = ax.texts
    assert held in note.get_text()
    assert not note.get_parse_math()
