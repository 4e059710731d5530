import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.metrics import adjusted_rand_score

import kdensity as kd
from kdensity.distribution.mixture import as_batch

SHAPES = kd.datasets.SHAPES


def handed_on(shape, x):
    """The truth, but with components that turn back where curves cross.

    Two more have no weight and vary smoothly, as a head's dead ones do.
    """
    weights, loc, scale = shape.parameters(x)
    loc = np.sort(loc, axis=1) if shape is SHAPES["cross"] else loc
    dead = np.c_[np.tanh(x), np.cos(x + 1)]
    return kd.Mixture(
        np.c_[weights, 0 * dead], np.c_[loc, dead], np.c_[scale, 1 + 0 * dead]
    )


@pytest.mark.parametrize(
    "name", ["cross", "steps", "split", "zigzag", "two_circles", "eight_branches"]
)
def test_one_label_follows_one_curve_on_new_rows_and_after_pickling(name):
    shape = SHAPES[name]
    tracks = pickle.loads(
        pickle.dumps(kd.Tracks().fit(handed_on(shape, shape(600)[0])))
    )
    x, y, curve = shape.labelled(1000, seed=1)
    dist, clear = handed_on(shape, x), shape.is_clear(x) & (shape.n_branches(x) > 1)
    assert tracks.n_tracks == curve.max() + 1
    assert adjusted_rand_score(curve[clear], tracks.assign(dist, y)[clear]) > 0.98
    lines = tracks.to_frame(dist)
    assert_allclose(
        lines["weight"], tracks.probabilities(dist)[lines["row"], lines["track"]]
    )


def test_tracks_cross_where_no_parameter_rises_along_the_input():
    x, y, curve = SHAPES["cross"].labelled(600)
    weights, loc, scale = SHAPES["cross"].parameters(x)
    dead = (
        np.c_[np.sin(4 * x), np.cos(4 * x), np.sin(6 * x + 1), np.cos(2.8 * x + 1)] / 2
    )
    dist = kd.Mixture(np.c_[weights, 0 * dead], np.c_[np.sort(loc), dead], scale[0, 0])
    labels, clear = (
        kd.Tracks().fit(dist, y).assign(dist, y),
        SHAPES["cross"].is_clear(x),
    )
    assert adjusted_rand_score(curve[clear], labels[clear]) == 1


def test_tracks_cross_among_several_targets():
    x, y, curve = SHAPES["cross"].labelled(600)
    one, clear = handed_on(SHAPES["cross"], x), SHAPES["cross"].is_clear(x)
    dist = kd.Mixture(one.weights, one.loc[..., None] * [1, -2], 0.06)
    labels = kd.Tracks().fit(dist).assign(dist, np.c_[y, -2 * y])
    assert adjusted_rand_score(curve[clear], labels[clear]) == 1


def test_an_atom_is_one_track_though_a_curve_passes_it():
    loc = np.linspace(-3, 3, 300)[:, None]
    dist = kd.Mixture(
        np.ones((300, 1)), loc, 0.1, support=kd.Support(atoms=[0]), atom_weights=[0.3]
    )
    tracks = kd.Tracks().fit(dist)
    atom, curve = tracks.assign(dist, 0), tracks.assign(dist, loc[:, 0])
    assert tracks.n_tracks == 2
    assert_array_equal(atom, atom[0])
    assert_array_equal(curve, 1 - atom[0])


def test_fixed_kernels_get_tracks():
    (x, y, curve), centers = (
        SHAPES["two_branches"].labelled(600),
        np.linspace(-2, 2, 40),
    )
    weights = kd.Mixture(*SHAPES["two_branches"].parameters(x)).pdf_grid(centers)
    dist = kd.Mixture(
        weights / weights.sum(1, keepdims=True), np.tile(centers, (600, 1)), 0.07
    )
    tracks = kd.Tracks().fit(dist, y)
    assert adjusted_rand_score(curve, tracks.assign(dist, y)) == 1
    with pytest.raises(ValueError, match="same model"):
        tracks.assign(handed_on(SHAPES["cross"], x), x)


def blurred(x, trend):
    """One wide normal, from a network that has seen no groups."""
    return kd.Mixture(np.tile([1, 0], (len(x), 1)), np.c_[trend, np.tanh(x)], 2.0)


def test_y_shows_groups_that_the_prediction_blurs_with_honest_probabilities(rng):
    x, upper = rng.uniform(-1, 1, 2000), rng.random(2000) < 0.4
    y, dist = 2 * x + 3 * upper + rng.normal(size=2000), blurred(x, 2 * x + 1.2)
    assert kd.Tracks().fit(dist).n_tracks == 1
    chances = kd.Tracks().fit(dist, y).probabilities(dist, y)
    truth = special.expit(np.log(0.4 / 0.6) + 3 * (y - 2 * x - 1.5))
    assert np.abs(chances[:, 1] - truth).mean() < 0.02


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_the_number_can_be_asked_for_and_every_track_has_rows(count):
    x, y = SHAPES["three_branches"](500)
    dist = kd.Mixture(*SHAPES["three_branches"].parameters(x))
    tracks = kd.Tracks(n_tracks=count).fit(dist, y)
    assert tracks.n_tracks == len(np.unique(tracks.assign(dist, y))) == count


def test_components_that_are_tracks_are_used_as_they_are():
    x, y = SHAPES["two_branches"](500)
    dist = kd.Mixture(*SHAPES["two_branches"].parameters(x))
    tracks = kd.Tracks().fit(dist, y)
    assert_allclose(tracks.probabilities(dist, y), dist.responsibilities(y)[:, ::-1])
    assert_allclose(tracks.to_frame(dist)["mean"], dist.loc[:, ::-1].ravel())


def test_many_targets_and_a_lone_row(rng):
    x, upper = rng.uniform(-1, 1, 300), rng.random(300) < 0.5
    loc = (x[:, None] + [0, 1])[..., None] * np.ones(30)
    dist = kd.Mixture(np.full((300, 2), 0.5), loc, 0.5)
    y = rng.normal(loc[np.arange(300), upper * 1], 0.5)
    assert_array_equal(kd.Tracks().fit(dist, y).assign(dist, y), upper)
    assert kd.Tracks().fit(kd.Mixture([[0.5, 0.5]], [[0, 9]], 1), [0]).n_tracks == 2


def test_bad_input_is_named():
    dist = kd.Mixture(*SHAPES["cross"].parameters(np.linspace(-1, 1, 50)))
    with pytest.raises(ValueError, match="n_tracks"):
        kd.Tracks(n_tracks=13)
    with pytest.raises(ValueError, match="shape"):
        kd.Tracks().fit(dist, np.zeros(49))
    with pytest.raises(ValueError, match="not fitted"):
        kd.Tracks(2).assign(dist, 0)


def test_only_a_heads_output_marks_cover():
    weights, loc, scale = [[0.998, 0.002]], [[1.0, 1.0]], [[1.0, 5.0]]
    output = np.stack([np.log(weights), loc, scale], axis=-1)
    assert as_batch(kd.Mixture.from_output(output)).cover.tolist() == [[False, True]]
    assert as_batch(kd.Mixture(weights, loc, scale)).cover is None
