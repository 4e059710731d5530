import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import lively_output, small_model, to_numpy, trained_model

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(64, 1)), RNG.lognormal(3, 1, 64)
ENDS = kd.right_censored(np.minimum(Y, 15), Y < 15)
WILD = 1000 * RNG.normal(size=(100, 4)).astype("float32")


@pytest.mark.parametrize("prior", ["auto", None])
@pytest.mark.parametrize("y", [Y, Y.round() * (Y > 20), Y * (Y > 20)])
def test_no_input_gives_a_lognormal_head_an_absurd_mean(y, prior):
    head = kd.MixtureHead(5, family="lognormal", prior=prior, support="auto").adapt(y)
    head.widening = 4
    for training in False, True:
        dist = kd.Mixture.from_output(to_numpy(head(WILD, training=training)))
        assert dist.mean().max() < y.mean() + 3 * np.ptp(y)


def test_the_ceiling_rises_with_the_targets_that_training_counts():
    model = small_model(kd.MixtureHead(5, family="lognormal").adapt(Y))
    model.fit(X, np.r_[1e30, 1000 * Y[1:]], sample_weight=np.arange(64), verbose=0)
    means = kd.Mixture.from_output(to_numpy(model.layers[-1](np.tile(WILD, 8)))).mean()
    assert 1000 * Y[1:].max() < means.max() < 3000 * Y[1:].max()


@pytest.mark.parametrize("family", ["normal", "lognormal"])
def test_a_head_has_no_sharp_component_past_the_last_follow_up(family):
    head = kd.MixtureHead(10, family=family).adapt(ENDS, censored=True)
    dist = kd.Mixture.from_output(lively_output(head, (200, 4)))
    end, least = (np.log(15), 0.3) if family == "lognormal" else (15, 5)
    past = dist.loc - dist.scale / 2 > end
    assert past.any()
    assert dist.scale[past].min() > least


def test_the_tail_is_no_branch_while_events_go_on_up_to_the_end():
    time, x = np.random.default_rng(0).exponential(100, 1000), np.zeros((1000, 1))
    ends = kd.right_censored(np.minimum(time, 30), time < 30)
    head = kd.MixtureHead(3).adapt(ends, censored=True)
    model = trained_model(head, kd.cec_nll(censored=True), x, ends, steps=300)
    assert kd.Mixture.from_output(to_numpy(model(x[:1]))).n_branches == 2
    assert kd.predict_distribution(model, x[:1]).n_branches == 1


def test_the_tail_is_saved_and_trains_on(tmp_path):
    head = kd.MixtureHead(4, family="lognormal").adapt(ENDS, censored=True)
    model = small_model(head, kd.mdn_nll(censored=True))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    fresh = small_model(kd.MixtureHead(4, family="lognormal"))
    fresh.set_weights(model.get_weights())
    assert_allclose(to_numpy(fresh(X)), to_numpy(model(X)), rtol=1e-6)
    assert loaded.train_on_batch(X, ENDS) == pytest.approx(
        model.train_on_batch(X, ENDS)
    )


def test_the_graph_scores_what_a_guess_excludes_as_the_queries_do():
    output = lively_output(
        kd.MixtureHead(3, support="auto").adapt([0, 1, 2, 5]), (4, 4)
    )
    y = np.array([-9999, -1, 2.2, 3])
    loss = to_numpy(kd.mdn_nll(reduction=None)(y, output))
    assert_allclose(loss, -kd.Mixture.from_output(output).log_prob(y), rtol=1e-3)
