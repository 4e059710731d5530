"""Heads in the ways that Keras lets users train, call and save them."""

import zipfile

import h5py
import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdensity as kd
from tests.helpers import on_tensorflow, small_model, to_numpy

X, Y = kd.datasets.two_branches(64)
X = X.astype("float32")


def linear_model(head, optimizer="sgd", loss=None, **options):
    model = keras.Sequential([keras.Input((1,)), head])
    model.compile(optimizer, loss or kd.cec_nll(), **options)
    return model


@pytest.mark.parametrize(("before", "after"), [(40, 10_000), (30_000, 40)])
def test_adapting_again_needs_no_new_compile(before, after):
    used, fresh = (
        linear_model(kd.MixtureHead(4).adapt(np.resize(Y, n))) for n in (before, after)
    )
    used.train_on_batch(X, Y)
    used.layers[0].adapt(np.resize(Y, after))
    assert used.layers[0].state.numpy("steps") == 0
    used.layers[0].projection.set_weights(fresh.layers[0].projection.get_weights())
    for model in used, fresh:
        model.layers[0].state["steps"] = 1500.0
        model.reset_metrics()
    assert used.train_on_batch(X, Y) == pytest.approx(fresh.train_on_batch(X, Y), 1e-5)


def test_without_adapt_an_epoch_tells_the_number_of_rows():
    head = kd.KernelMixtureHead([-1, 0, 1], [4], [4])
    model = linear_model(head, loss=kd.kmn_nll(head.centers))
    for _ in range(3):
        model.reset_metrics()  # as `train_on_batch` does itself, in Keras 3.16
        model.train_on_batch(X[:8], Y[:8])
    assert head.bumps.state.numpy("rows") == 0
    for rows in 40, 64:
        history = model.fit(X[:rows], Y[:rows], 8, epochs=2, verbose=0).history
        assert head.bumps.state.numpy("rows") == rows
    assert list(history) == ["loss"]


def test_a_call_with_training_true_changes_nothing_and_has_no_noise():
    head = kd.MixtureHead(4, prior="auto").adapt(Y)
    model = linear_model(head)
    model.fit(X, Y, 1, verbose=0)
    assert head.state.numpy("steps") == 64
    head.state["rows"] = 1e9  # so that inference adds no cover
    before = model.get_weights()
    for _ in range(2):
        assert_allclose(
            to_numpy(model(X, training=True)), to_numpy(model(X)), 1e-5, 1e-6
        )
    for now, then in zip(model.get_weights(), before, strict=True):
        assert_array_equal(now, then)


@pytest.mark.parametrize("loss", [kd.cec_nll, kd.mdn_nll])
def test_only_the_cec_loss_trains_with_noise(loss):
    head = kd.MixtureHead(4).adapt(np.resize(Y, 30_000))  # too many rows for charges
    model = linear_model(head, keras.optimizers.SGD(0.0), loss())
    head.state["steps"] = 100.0
    change = model.train_on_batch(X, Y) - model.test_on_batch(X, Y)
    assert (abs(change) > 0.01) == (loss is kd.cec_nll)


def test_a_wrapped_head_follows_the_schedule():
    head = kd.MixtureHead(3).adapt(Y)
    model = keras.Sequential([keras.Input((2, 1)), keras.layers.TimeDistributed(head)])
    model.compile("sgd", kd.cec_nll())
    model.fit(X.reshape(-1, 2, 1), Y.reshape(-1, 2), 8, verbose=0)
    assert head.state.numpy("steps") >= 4


class Untold(keras.Model):
    """Keras never tells the layers of this model that they train."""

    def __init__(self, head):
        super().__init__()
        self.head = head

    def call(self, inputs):
        return self.head(inputs)


def test_a_model_whose_call_has_no_training_flag_trains_as_any_other():
    results = []
    for wrap in Untold, lambda head: keras.Sequential([head]):
        keras.utils.set_random_seed(0)
        model = wrap(kd.MixtureHead(4, threshold=0.3))
        model(X)
        model.compile("sgd", kd.cec_nll())
        history = model.fit(X, 1e3 * Y, 1, shuffle=False, verbose=0).history
        weights = kd.Mixture.from_output(to_numpy(model(X))).weights
        assert weights[weights > 0].min() > 0.3
        results.append([*history["loss"], model.test_on_batch(X, 1e3 * Y)])
    assert_allclose(*results, rtol=1e-4)


@pytest.mark.slow
def test_units_that_turn_out_wrong_are_learned_again():
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, 4000)[:, None]
    y = np.r_[rng.normal(0, 0.01, 1100), rng.normal(100 * x[1100:, 0], 20)]
    rows = np.r_[:4000, rng.integers(4000, size=24_000)]

    def nll_after_fit(model, y):
        model.fit(x[rows], y[rows], shuffle=False, verbose=0)
        # On the narrow rows, the optimiser's jitter moves the score by nats.
        return -kd.predict_distribution(model, x).log_prob(y)[1500:].mean()

    adapted, unadapted = (
        small_model(head, kd.mdn_nll(), rate=3e-3, steps_per_execution=25)
        for head in (kd.MixtureHead(3).adapt(y), kd.MixtureHead(3))
    )
    expected = nll_after_fit(adapted, y)
    assert nll_after_fit(unadapted, y) < expected + 0.3
    assert nll_after_fit(unadapted, 1000 * y) - np.log(1000) < expected + 0.3


def test_no_saved_weight_holds_the_targets(tmp_path):
    y = np.random.default_rng(0).normal(50, 9, 64).astype("float32")
    model = linear_model(kd.MixtureHead(3))
    model.fit(X, y, verbose=0)
    model.save(tmp_path / "model.keras")
    arrays = model.get_weights()
    with h5py.File(
        zipfile.ZipFile(tmp_path / "model.keras").extract("model.weights.h5", tmp_path)
    ) as file:
        file.visititems(
            lambda _, item: (
                arrays.append(np.ravel(item))
                if isinstance(item, h5py.Dataset)
                else None
            )
        )
    held = np.isin(y, np.concatenate([np.ravel(each) for each in arrays]))
    assert held.sum() <= 4  # the median, and a start for each component
    assert np.isin(y, model.layers[0].scratch.sample.numpy()).all()


@on_tensorflow
def test_no_export_holds_the_targets(tmp_path):
    y = np.random.default_rng(0).normal(50, 9, 64).astype("float32")
    model = linear_model(kd.MixtureHead(3))
    model.fit(X, y, verbose=0)
    model.export(str(tmp_path), verbose=False)
    saved = b"".join(
        file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()
    )
    assert 0 < sum(value.tobytes() in saved for value in y) <= 4


@pytest.mark.parametrize("make", [kd.MixtureHead, lambda: kd.KernelMixtureHead([0, 1])])
def test_integer_features_go_straight_into_a_head(make):
    head, x = make(), np.arange(6).reshape(3, 2)
    assert_allclose(to_numpy(head(x)), to_numpy(head(x.astype("float32"))))


@on_tensorflow
def test_a_draw_has_a_gradient_for_one_location_and_scale_alone():
    import tensorflow as tf

    output = tf.constant(
        [[[np.log(0.5), -1.0, 0.3], [np.log(0.5), 1.0, 0.3]]], dtype="float32"
    )
    with tf.GradientTape() as tape:
        tape.watch(output)
        draw = kd.MixtureSampler(seed=0)(output)
    reached = tape.gradient(draw, output).numpy()[0] != 0
    assert sorted(reached.tolist()) == [[False, False, False], [False, True, True]]
