import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import (
    FAMILIES,
    after_one_step,
    lively_output,
    small_model,
    to_numpy,
    trained_model,
)

SUPPORT = kd.Support(0, 4.5, step=0.1, atoms=[0, 1.3])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_graph_agrees_with_the_queries(family):
    output = lively_output(kd.MixtureHead(3, family=family, support=SUPPORT))
    dist = kd.Mixture.from_output(output)
    y = dist.sample(seed=0)[0]
    assert dist.support == SUPPORT
    loss = kd.mdn_nll(reduction=None)(y, output)
    assert_allclose(to_numpy(loss), -dist.log_prob(y), rtol=1e-3, atol=1e-3)
    assert float(kd.cec_nll()(y, output)) >= float(kd.metrics.NLL()(y, output))
    assert_allclose(
        float(kd.metrics.MAE()(y, output)), np.abs(dist.mean() - y).mean(), rtol=1e-3
    )
    lower, upper = dist.interval(0.5)
    assert_allclose(
        float(kd.metrics.Coverage(0.5)(y, output)), np.mean((lower <= y) & (y <= upper))
    )
    draws = to_numpy(kd.MixtureSampler(seed=0)(np.repeat(output[:1], 4000, axis=0)))[
        :, 0
    ]
    assert np.isfinite(dist[0].log_prob(draws)).all()
    assert abs(draws.mean() - dist.mean()[0]) < 0.1 * dist.std()[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_censored_losses_and_gradients_are_finite_40_scales_out(family):
    model = small_model(
        kd.MixtureHead(1, family=family).adapt([1, 1.5, 2.2]), kd.mdn_nll(censored=True)
    )
    dist = kd.predict_distribution(model, [[0.0]])[0]
    low, middle, near, far, further = dist.loc + dist.scale * [-40, 0, 2, 40, 41]
    ends = np.array(
        [[far, np.inf], [-np.inf, low], [far, further], [middle, near], [near, near]]
    )
    y, x = np.exp(ends) if family == "lognormal" else ends, np.zeros((len(ends), 1))
    losses = to_numpy(kd.mdn_nll(censored=True, reduction=None)(y, model(x)))
    assert_allclose(losses, -dist.log_prob(y, censored=True), rtol=1e-3, atol=1e-4)
    loss, change = after_one_step(model, x, y)
    assert np.isfinite([loss, *change]).all()
    assert change.any()


def test_a_row_with_a_missing_target_teaches_the_others():
    output, y = lively_output(kd.MixtureHead(3, 2)), np.tile([0.5, np.nan], (12, 1))
    expected = -kd.Mixture.from_output(output).marginal(0).log_prob(0.5).mean()
    assert_allclose(
        float(kd.mdn_nll(allow_missing=True)(y, output)), expected, rtol=1e-4
    )
    assert np.isnan(float(kd.mdn_nll()(y, output)))


def test_callbacks_saving_and_shrinking_keep_the_support(tmp_path):
    x, y = kd.datasets.two_branches(200)
    y = np.maximum(y, 0)
    ends = np.c_[np.minimum(y, 1.2), np.where(y > 1.2, np.inf, y)]
    head = kd.MixtureHead(4, support="auto").adapt(ends, censored=True)
    model = small_model(
        head, kd.cec_nll(censored=True), metrics=[kd.metrics.NLL(censored=True)]
    )
    callbacks = [best := kd.KeepBest(), kd.ComponentPruner(0.2)]
    model.fit(x, ends, epochs=2, validation_split=0.2, callbacks=callbacks, verbose=0)
    expected = kd.predict_distribution(model, x)
    assert expected.support == kd.Support(0, atoms=[0])
    assert np.isfinite(best.nll_)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.evaluate(x, ends, verbose=0) == pytest.approx(
        model.evaluate(x, ends, verbose=0)
    )
    assert_allclose(
        kd.predict_distribution(kd.shrink(loaded, x), x).mean(),
        expected.mean(),
        atol=1e-5,
    )


@pytest.mark.slow
def test_a_head_learns_rounded_and_clipped_branches():
    support, shape = kd.Support(-0.75, 1.25, step=0.25), kd.datasets.two_branches
    x = shape(3000)[0]
    truth = kd.Mixture(*shape.parameters(x), support=support)
    y, new = truth.sample(2, seed=0)
    model = trained_model(
        kd.MixtureHead(5, support=support).adapt(y), kd.mdn_nll(), x, y
    )
    assert (
        np.mean(truth.log_prob(new) - kd.predict_distribution(model, x).log_prob(new))
        < 0.05
    )
