import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import kdensity as kd

SHAPES = kd.datasets.SHAPES


def handed_on(shape, x):
    """The truth, but with components that turn back where curves cross.

    Two more have no weight and vary smoothly, as a head's dead ones do.
    """
    weights, loc, scale = shape.parameters(x)
    loc = np.sort(loc, axis=1) if shape is SHAPES["cross"] else loc
    dead = np.c_[np.tanh(x), np.cos(x + 1)]
    return kd.Mixture(np.c_[weights, 0 * dead], np.c_[loc, dead], np.c_[scale, 1 + 0 * dead])


@pytest.mark.parametrize(
    "name", ["cross", "steps", "split", "zigzag", "two_circles", "eight_branches"]
)
def test_one_label_follows_one_curve_on_new_rows_and_after_pickling(name):
    shape = SHAPES[name]
    tracks = pickle.loads(pickle.dumps(kd.Tracks().fit(handed_on(shape, shape(600)[0]))))
    x, y, curve = shape.labelled(1000, seed=1)
    dist, clear = handed_on(shape, x), shape.is_clear(x) & (shape.n_branches(x) > 1)
    assert tracks.n_tracks == curve.max() + 1
    assert adjusted_rand_score(curve[clear], tracks.assign(dist, y)[clear]) > 0.98
    lines = tracks.to_frame(dist)
    assert_allclose(lines["weight"], tracks.probabilities(dist)[lines["row"], lines["track"]])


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


def test_a_kernel_head_and_another_model_are_refused():
    centers, x = np.linspace(-1, 1, 40), np.linspace(-1, 1, 100)
    weights = kd.Mixture(*SHAPES["cross"].parameters(x)).pdf_grid(centers)
    dist = kd.Mixture(weights / weights.sum(1, keepdims=True), np.tile(centers, (100, 1)), 0.04)
    with pytest.raises(ValueError, match="fixed centres"):
        kd.Tracks().fit(dist)
    assert kd.plots.branches(dist, x).collections
    with pytest.raises(ValueError, match="same model"):
        kd.Tracks().fit(handed_on(SHAPES["cross"], x)).assign(dist, x)
