"""The README's own recipe, run as it stands there."""

import re
import textwrap

import keras
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import kdensity as kd
from tests.helpers import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.extra]
TRUTH = kd.datasets.two_branches
X, Y, CURVE = TRUTH.labelled(2000, seed=1)


@pytest.fixture(scope="module")
def readme():
    """The names that its first example leaves."""
    text = (ROOT / "README.rst").read_text(encoding="utf-8")
    example = re.search(r"code-block:: python\n(.*?)\n\n(?=\S)", text, re.DOTALL)[1]
    keras.utils.set_random_seed(0)
    names = {}
    exec(textwrap.dedent(example), names)
    return names


def test_it_stops_early_near_the_true_density(readme):
    dist = kd.predict_distribution(readme["model"], X)
    assert len(readme["model"].history.epoch) < 300
    assert np.mean(TRUTH.log_prob(X, Y) - dist.log_prob(Y)) < 0.05


def test_twenty_components_end_as_two_branches_and_a_few_components(readme):
    dist = kd.predict_distribution(readme["model"], X)
    assert np.mean(dist.n_branches == 2) > 0.99
    assert dist.n_components.max() <= 4


def test_the_tracks_of_the_trained_model_are_the_true_curves(readme):
    tracks = kd.Tracks().fit(readme["dist"], readme["y"])
    labels = tracks.assign(kd.predict_distribution(readme["model"], X), Y)
    assert tracks.n_tracks == 2
    assert adjusted_rand_score(CURVE, labels) > 0.99
