"""Training on a GPU, on any back end."""

import re

import keras
import numpy as np
import pytest

import kdensity as kd
from tests.helpers import quick, small_model


def is_on_a_gpu(tensor):
    return bool(re.search("gpu|cuda", str(tensor.device).lower()))


pytestmark = pytest.mark.skipif(
    not is_on_a_gpu(keras.ops.zeros(1)), reason="there is no GPU"
)
X, Y = kd.datasets.two_branches(1000)
CENTERS = kd.make_centers(Y, 20)
HEADS = {
    "cec": lambda: (kd.MixtureHead(5).adapt(Y), kd.cec_nll()),
    "student_t": lambda: (kd.MixtureHead(5, family="student_t").adapt(Y), kd.mdn_nll()),
    "kernel": lambda: (kd.KernelMixtureHead(CENTERS), kd.kmn_nll(CENTERS)),
}


def gap_to_the_truth(dist):
    return np.mean(kd.datasets.two_branches.log_prob(X, Y) - dist.log_prob(Y))


@pytest.mark.parametrize("name", HEADS)
def test_a_head_trains_and_is_refitted(name):
    model, pruner = small_model(*HEADS[name]()), kd.ComponentPruner()
    model.fit(X, Y, 128, 60, 0, [kd.KeepBest(), pruner], validation_split=0.2)
    assert is_on_a_gpu(model(X))
    assert pruner.refitted_
    assert gap_to_the_truth(kd.predict_distribution(model, X)) < 0.2


def test_the_estimator_finds_both_tracks():
    estimator = quick().fit(X, Y)
    assert gap_to_the_truth(estimator.predict_distribution(X)) < 0.2
    assert estimator.tracks_.n_tracks == 2
