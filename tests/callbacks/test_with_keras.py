"""The callbacks beside Keras's own, and on its less usual models."""

import itertools

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdensity as kd
from kdensity.callbacks import running_fit
from tests.helpers import small_model

RNG = np.random.default_rng(0)
X = RNG.normal(size=(260, 6)).astype("float32")
Y = X[:, 0] + RNG.normal(0, 0.5, 260)
TRAINING, HELD_OUT = (X[:60], Y[:60]), (X[60:], Y[60:])


def overfitting_model():
    head = kd.MixtureHead(1, prior=None).adapt(Y)
    return small_model(head, kd.mdn_nll(), inputs=6)


def held_out_nll(model):
    return -kd.predict_distribution(model, HELD_OUT[0]).log_prob(HELD_OUT[1]).mean()


@pytest.mark.parametrize(("weight", "best_epoch"), [(1.0, 5), (1e-6, 0)])
def test_keep_best_judges_every_output_by_its_loss_weight(weight, best_epoch):
    inputs, label = keras.Input((6,)), (X[:, 1] > 0).astype(int)
    head = kd.MixtureHead(1, name="y").adapt(Y)
    head.trainable = False
    other = keras.layers.Dense(2, "softmax", name="label")
    model = keras.Model(inputs, {"y": head(inputs), "label": other(inputs)})
    losses = {"y": kd.mdn_nll(), "label": "sparse_categorical_crossentropy"}
    model.compile(
        keras.optimizers.Adam(0.05), losses, loss_weights={"y": 1.0, "label": weight}
    )
    best = kd.KeepBest(patience=2)
    history = model.fit(
        X,
        {"y": Y, "label": label},
        epochs=6,
        validation_split=0.3,
        verbose=0,
        callbacks=[best],
    )
    assert len(history.epoch) == (6 if best_epoch else 3)
    if best_epoch:
        assert (
            np.mean(model.predict(X, verbose=0)["label"].argmax(axis=1) == label) > 0.9
        )


def test_own_validation_rows_may_hold_the_heads_target_alone():
    inputs = keras.Input((6,))
    outputs = [kd.MixtureHead(1).adapt(Y)(inputs), keras.layers.Dense(2)(inputs)]
    model, best = keras.Model(inputs, outputs), kd.KeepBest(HELD_OUT)
    model.compile("sgd", [kd.mdn_nll(), "categorical_crossentropy"], run_eagerly=True)
    model.fit(X[:8], [Y[:8], np.eye(8, 2)], verbose=0, callbacks=[best])
    dist = kd.predict_distribution(model, HELD_OUT[0])[0]
    assert best.nll_ == pytest.approx(-dist.log_prob(HELD_OUT[1]).mean(), abs=1e-4)


def test_the_best_weights_outlast_an_early_stopping_that_restores_its_own():
    model, best, pruner = (
        overfitting_model(),
        kd.KeepBest(HELD_OUT),
        kd.ComponentPruner(0.1),
    )
    stopper = keras.callbacks.EarlyStopping(
        "loss", mode="max", patience=9, restore_best_weights=True
    )
    model.fit(*TRAINING, 8, 6, 0, [pruner, best, stopper])
    assert stopper.best_epoch != best.best_epoch_
    assert held_out_nll(model) == pytest.approx(best.nll_, abs=1e-4)
    assert model.layers[-1].threshold == 0.1


def test_the_best_weights_outlast_an_interruption(tmp_path):
    def fit(model, *others):
        best, backup = (
            kd.KeepBest(HELD_OUT),
            keras.callbacks.BackupAndRestore(tmp_path / "backup"),
        )
        model.fit(*TRAINING, 8, 8, 0, [best, backup, *others])
        return best

    def interrupt(epoch, logs):
        if epoch == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(overfitting_model(), keras.callbacks.LambdaCallback(on_epoch_end=interrupt))
    resumed = overfitting_model()
    best = fit(resumed, keras.callbacks.LearningRateScheduler(lambda epoch: 0.5))
    assert best.best_epoch_ <= 5
    assert held_out_nll(resumed) == pytest.approx(best.nll_, abs=1e-4)
    assert not (tmp_path / "backup").exists()


def test_a_stateful_model_is_judged_and_predicts_in_its_own_batches():
    x, y = X[:64].reshape(64, 3, 2), Y[:64]
    histories = []
    for callbacks in [], [kd.KeepBest((x[48:62], y[48:62])), kd.ComponentPruner()]:
        keras.utils.set_random_seed(0)
        layers = [keras.layers.SimpleRNN(4, stateful=True), kd.MixtureHead(3).adapt(y)]
        model = keras.Sequential([keras.Input(batch_shape=(8, 3, 2)), *layers])
        model.compile("adam", kd.cec_nll())
        histories.append(
            model.fit(x[:48], y[:48], 8, 2, 0, callbacks, shuffle=False).history["loss"]
        )
    assert_allclose(*histories, rtol=1e-5)

    layers[0].reset_state()
    found = kd.predict_distribution(model, x)
    layers[0].reset_state()
    assert_array_equal(
        found.loc, kd.Mixture.from_output(model.predict(x, 8, verbose=0)).loc
    )
    with pytest.raises(ValueError, match="multiple of 8"):
        kd.predict_distribution(model, x[:13])


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize("steps", [None, 2])
@pytest.mark.parametrize("callback", [kd.KeepBest, kd.ComponentPruner])
def test_a_validation_generator_that_ends_is_named(callback, steps):
    batches = (HELD_OUT for _ in range(2))
    with pytest.raises(ValueError, match="validation_data is a generator"):
        overfitting_model().fit(
            *TRAINING,
            validation_data=batches,
            validation_steps=steps,
            verbose=0,
            callbacks=[callback()],
        )


def test_an_endless_validation_generator_serves():
    model, best = overfitting_model(), kd.KeepBest()
    batches = (HELD_OUT for _ in itertools.count())
    model.fit(
        *TRAINING,
        validation_data=batches,
        validation_steps=1,
        verbose=0,
        callbacks=[best],
    )
    assert held_out_nll(model) == pytest.approx(best.nll_, abs=1e-4)


def test_a_keras_whose_fit_has_changed_is_named():
    namespace = {"__name__": "keras.src.trainers", "look": running_fit.running_fit}
    exec("def fit(inputs):\n    return look()", namespace)
    with pytest.raises(RuntimeError, match=r"'x', 'y'.*Upgrade kdensity"):
        namespace["fit"](X)
