"""The pruner's refit.

One epoch leaves a network nearly random, so the refit does the work.
"""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdensity as kd
from kdensity.callbacks import refit
from tests.helpers import on_tensorflow

SHAPE = kd.datasets.cross
(X, Y), (X_TEST, Y_TEST) = SHAPE(500), SHAPE(500, seed=1)


def fitted(pruner, head=None, loss=None, data=(X, Y), others=(), **options):
    hidden = keras.layers.Dense(32, "gelu", bias_initializer="random_normal")
    model = keras.Sequential(
        [keras.Input((1,)), hidden, head or kd.MixtureHead(k=8).adapt(Y)]
    )
    model.compile("adam", loss or kd.cec_nll())
    if len(data) > 1:
        options["batch_size"] = 25  # a shorter last batch would be traced anew
    model.fit(*data, verbose=0, shuffle=False, callbacks=[pruner, *others], **options)
    return model


def gap(model):
    dist = kd.predict_distribution(model, X_TEST)
    return np.mean(SHAPE.log_prob(X_TEST, Y_TEST) - dist.log_prob(Y_TEST))


def test_the_refit_keeps_few_components_that_are_saved_shrunk_and_trained_on(tmp_path):
    model = fitted(pruner := kd.ComponentPruner(), validation_split=0.15)
    dist = kd.predict_distribution(model, X_TEST)
    assert pruner.refitted_
    assert gap(model) < 0.05
    assert dist.n_components.max() == 3  # two lines, and the cover for outliers
    assert model.layers[-1].tracks == (0, 1, *[-1] * 6)

    model.save(tmp_path / "model.keras")
    for copy in (
        keras.saving.load_model(tmp_path / "model.keras"),
        kd.shrink(model, X_TEST),
    ):
        again = kd.predict_distribution(copy, X_TEST)
        assert_allclose(again.log_prob(Y_TEST), dist.log_prob(Y_TEST), atol=1e-4)
        assert_array_equal(again.n_branches, dist.n_branches)

    model.fit(X, Y, 25, verbose=0)
    assert model.layers[-1].tracks is None
    assert gap(model) < 0.5


def test_tracks_that_overlap_are_two_branches_all_along(rng):
    x = rng.uniform(-1, 1, (1500, 1))
    y = x[:, 0] + 3 * (rng.random(1500) < 0.5 + 0.3 * x[:, 0]) + rng.normal(size=1500)
    model = fitted(kd.ComponentPruner(), kd.MixtureHead(8).adapt(y), data=(x, y))
    assert_array_equal(kd.predict_distribution(model, x).n_branches, 2)


def test_one_track_is_two_branches_where_it_jumps(rng):
    x = rng.uniform(-1, 1, (600, 1))
    y = 8 * (x[:, 0] > rng.normal(0, 0.01, 600)) + rng.normal(size=600)
    model = fitted(kd.ComponentPruner(), kd.MixtureHead(8).adapt(y), data=(x, y))
    dist = kd.predict_distribution(model, np.linspace(-1, 1, 2001)[:, None])
    upper = dist.probability(lower=4)
    assert max(model.layers[-1].tracks) == 0
    assert set(dist.n_branches[np.abs(upper - 0.5) < 0.4]) == {2}
    assert np.mean(dist.n_branches == 1) > 0.9


def test_a_kernel_head_is_refitted():
    centers = kd.make_centers(Y, 40)
    head, loss = kd.KernelMixtureHead(centers, [32], [8]), kd.kmn_nll(centers)
    assert gap(fitted(kd.ComponentPruner(), head, loss, validation_split=0.15)) < 0.15


@on_tensorflow
def test_an_endless_dataset_gives_the_training_rows():
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices((X, Y)).batch(250).repeat()
    assert gap(fitted(kd.ComponentPruner(), data=[rows], steps_per_epoch=2)) < 0.05


def head_with_lora():
    head = kd.MixtureHead(8).adapt(Y)
    head.build((None, 32))
    head.projection.enable_lora(2)
    return head


@pytest.mark.parametrize("case", ["fixed", "off", "paper", "lora", "censored", "worse"])
def test_the_weights_stay_as_they_were_trained(case):
    options = {
        "paper": {"head": lambda: kd.MixtureHead(8, prior=None)},
        "lora": {"head": head_with_lora},
        "censored": {
            "loss": lambda: kd.cec_nll(censored=True),
            "data": lambda: (X, kd.right_censored(np.minimum(Y, 0.8), Y < 0.8)),
        },
        "worse": {"validation_data": lambda: (X_TEST, np.zeros(500))},
    }.get(case, {})
    pruner = kd.ComponentPruner(
        0.01 if case == "fixed" else "auto", refit=case != "off"
    )
    trained = []
    recorder = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: trained.extend(
            each.numpy().copy() for each in recorder.model.trainable_weights
        )
    )
    options = {name: make() for name, make in options.items()}
    pruned = fitted(pruner, others=[recorder], **options)
    assert not pruner.refitted_
    for now, before in zip(pruned.trainable_weights, trained, strict=True):
        assert_array_equal(now.numpy(), before)


def test_one_great_loss_does_not_pass_for_noise(rng):
    losses = rng.normal(0.03, 0.3, 50)
    assert refit._is_harmless(losses - losses.mean() + 0.03, np.ones(50))
    assert not refit._is_harmless(np.r_[losses, 100], np.ones(51))


class Batches(keras.utils.PyDataset):
    def __init__(self, x, y, size, reshuffles=False):
        super().__init__()
        self.x, self.y, self.size = x, y, size
        self.rng = np.random.default_rng(0) if reshuffles else None

    def __len__(self):
        return len(self.y) // self.size

    def __getitem__(self, index):
        rows = index * self.size + np.arange(self.size)
        rows = self.rng.permutation(rows) if self.rng else rows
        return self.x[rows], self.y[rows]


@pytest.mark.parametrize("size", [50, 6000])
def test_a_sorted_dataset_gives_rows_from_all_along_it(size):
    x = np.linspace(-1, 1, 18_000)[:, None]
    y = np.abs(x[:, 0]) + np.random.default_rng(0).normal(0, 0.1, len(x))
    model = fitted(kd.ComponentPruner(), data=[Batches(x, y, size)])
    assert_allclose(
        kd.predict_distribution(model, X).mean(), np.abs(X[:, 0]), atol=0.15
    )


def test_each_row_is_judged_beside_itself_in_a_dataset_that_reshuffles(monkeypatch):
    judged = []
    monkeypatch.setattr(kd.MixtureHead, "adopt", lambda *_: None)
    monkeypatch.setattr(
        refit, "_is_harmless", lambda losses, _: judged.append(losses) or False
    )
    fitted(
        kd.ComponentPruner(),
        validation_data=Batches(X_TEST, Y_TEST, 250, reshuffles=True),
    )
    assert_allclose(judged, np.zeros((1, 500)), atol=1e-5)


def test_a_refitted_scale_does_not_vanish_far_from_the_rows(rng):
    x = rng.uniform(-1, 1, (500, 1))
    y = rng.normal(0, np.exp(x[:, 0]))
    model = fitted(kd.ComponentPruner(), kd.MixtureHead(8).adapt(y), data=(x, y))
    near, *far = kd.predict_distribution(model, [[-1], [-5], [-20]]).std()
    assert near == pytest.approx(np.exp(-1), rel=0.25)
    assert min(far) > near


def test_an_outlier_beside_tight_tracks_costs_few_nats(rng):
    x = rng.uniform(-1, 1, (1500, 1))
    y = rng.integers(2, size=1500) + rng.normal(0, 0.01, 1500)
    model = fitted(kd.ComponentPruner(), kd.MixtureHead(8).adapt(y), data=(x, y))
    dist = kd.predict_distribution(model, X)
    assert dist.log_prob(np.full(500, 3.0)).min() > -10
    assert_allclose(dist.std(), 0.5, rtol=0.05)


@pytest.mark.parametrize("outliers", [0, 1])
def test_ample_validation_rows_say_whether_the_cover_stays(outliers):
    x, y = kd.datasets.two_branches(1000)
    validation = x, y + 10 * (np.arange(1000) < outliers)
    model = fitted(kd.ComponentPruner(), data=(x, y), validation_data=validation)
    assert np.median(kd.predict_distribution(model, x).n_components) == 2 + outliers
