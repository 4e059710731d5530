import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kdensity as kd
from tests.helpers import oracle_log_prob, small_model

RNG = np.random.default_rng(0)
X = RNG.normal(size=(260, 6))
Y = X[:, 0] + RNG.normal(0, 0.5, 260)
TRAINING, HELD_OUT = (X[:60], Y[:60]), (X[60:], Y[60:])


def held_out_nll(model, factor=1.0):
    dist = kd.predict_distribution(model, HELD_OUT[0])
    return -oracle_log_prob(
        kd.Mixture(dist.weights, dist.loc, factor * dist.scale), HELD_OUT[1]
    ).mean()


def overfitting_model(head=None):
    head = head or kd.MixtureHead(1, prior=None).adapt(Y)
    return small_model(
        head, kd.mdn_nll(centers=getattr(head, "centers", None)), inputs=6
    )


def test_it_stops_and_ends_with_the_best_weights_and_widening(tmp_path):
    model, best = overfitting_model(), kd.KeepBest(HELD_OUT, patience=8)
    epochs = len(model.fit(*TRAINING, 8, 200, verbose=0, callbacks=[best]).epoch)
    assert best.best_epoch_ + 1 < epochs <= best.best_epoch_ + 9
    assert held_out_nll(model) == pytest.approx(best.nll_, abs=1e-4)
    assert best.nll_ < 1.15  # the truth scores 0.73, and the target's own spread 1.53
    assert model.layers[-1].widening > 1.05
    assert best.nll_ < min(held_out_nll(model, factor) for factor in (0.9, 1.1))

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert held_out_nll(loaded) == pytest.approx(best.nll_, abs=1e-4)
    loaded.train_on_batch(*TRAINING)
    assert loaded.layers[-1].widening == 1


def test_it_and_the_pruner_take_the_rows_of_fit_in_either_order():
    results = []
    for order, options in (
        (1, {"validation_split": 0.768}),
        (-1, {"validation_data": HELD_OUT}),
    ):
        keras.utils.set_random_seed(0)
        model, pruner = (
            overfitting_model(kd.MixtureHead(4).adapt(Y)),
            kd.ComponentPruner(),
        )
        data = (X, Y) if order == 1 else TRAINING
        model.fit(
            *data, 8, 6, 0, [kd.KeepBest(), pruner][::order], shuffle=False, **options
        )
        assert held_out_nll(model) == pytest.approx(pruner.report_.nll, abs=1e-4)
        results.append(pruner.report_.nll)
    assert_allclose(*results, rtol=1e-5)


def test_judging_does_not_disturb_training():
    losses = []
    for callbacks in [], [kd.KeepBest(HELD_OUT)]:
        keras.utils.set_random_seed(0)
        history = overfitting_model().fit(*TRAINING, 8, 4, 0, callbacks, shuffle=False)
        losses.append(history.history["loss"])
    assert_allclose(*losses, rtol=1e-6)


def test_a_kernel_head_is_widened_too():
    head = kd.KernelMixtureHead(np.linspace(-0.5, 0.5, 9), [4], [4])
    model, best = overfitting_model(head), kd.KeepBest(HELD_OUT)
    model.fit(*TRAINING, verbose=0, callbacks=[best])
    assert head.widening > 2
    assert held_out_nll(model) == pytest.approx(best.nll_, abs=1e-4)


def test_a_fit_that_diverges_ends_with_its_best_weights():
    model, best = overfitting_model(), kd.KeepBest(HELD_OUT)
    ruin = keras.callbacks.LearningRateScheduler(
        lambda epoch: np.nan if epoch > 1 else 0.01
    )
    assert (
        len(model.fit(*TRAINING, epochs=9, verbose=0, callbacks=[ruin, best]).epoch)
        == 3
    )
    assert held_out_nll(model) == pytest.approx(best.nll_, abs=1e-4)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="validation_split"):
        overfitting_model().fit(*TRAINING, verbose=0, callbacks=[kd.KeepBest()])
    with pytest.raises(ValueError, match="patience must be"):
        kd.KeepBest(patience=-1)
