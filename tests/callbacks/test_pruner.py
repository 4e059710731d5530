import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import kdensity as kd
from tests.helpers import on_tensorflow, random_mixture, small_model, trained_model

X, Y = kd.datasets.two_branches(64)


def counts(model):
    return kd.predict_distribution(model, X).n_components


def test_pruning_is_algorithm_one():
    dist = random_mixture(n=200, k=8)
    kept = np.where(dist.weights > 0.1, dist.weights, 0)
    assert_allclose(
        kd.ComponentPruner(0.1).prune(dist).weights, kept / kept.sum(1, keepdims=True)
    )
    assert (
        kd.ComponentPruner(0.25).prune(kd.Mixture([0.75, 0.25], [0, 1], 1)).n_components
        == 1
    )


def test_pruning_keeps_the_heaviest_component():
    dist = kd.Mixture([[0.2, 0.5, 0.3], [0.4, 0.4, 0.2]], np.zeros((2, 3)), 1)
    assert_array_equal(
        kd.ComponentPruner(0.9).prune(dist).weights, [[0, 1, 0], [1, 0, 0]]
    )


@pytest.mark.parametrize("order", [1, -1])
def test_it_judges_and_prunes_the_weights_that_early_stopping_restores(order):
    model, pruner = small_model(kd.MixtureHead(5).adapt(Y)), kd.ComponentPruner(0.9)
    assert_array_equal(counts(model), 5)
    stopper = keras.callbacks.EarlyStopping("loss", 9, 9, restore_best_weights=True)
    model.fit(
        X,
        Y,
        epochs=3,
        validation_data=(X, Y),
        callbacks=[pruner, stopper][::order],
        verbose=0,
    )
    assert_array_equal(counts(model), 1)
    assert pruner.report_.nll == pytest.approx(
        -kd.predict_distribution(model, X).log_prob(Y).mean(), rel=1e-5
    )


def test_more_training_lowers_a_chosen_threshold_but_not_one_that_was_set():
    model = small_model(head := kd.MixtureHead(2).adapt(Y))
    for pruner, after in (
        (kd.ComponentPruner(0.3), 0.3),
        (kd.ComponentPruner("auto", kd.datasets.two_branches(400)), 0.001),
    ):
        pruner.apply(model)
        assert head.threshold == pruner.threshold_ > 0.01
        model.train_on_batch(X, Y)
        assert head.threshold == after


def test_an_interrupted_fit_leaves_the_model_pruned():
    def interrupt(epoch, logs):
        raise KeyboardInterrupt

    model = small_model(kd.MixtureHead(5, threshold=0.9))
    callbacks = [
        kd.ComponentPruner(),
        keras.callbacks.LambdaCallback(on_epoch_end=interrupt),
    ]
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, callbacks=callbacks, verbose=0)
    assert_array_equal(counts(model), 1)


def test_a_model_that_wraps_one_which_is_pruned_later_predicts_pruned():
    inner = small_model(kd.MixtureHead(5))
    outer = keras.Sequential([keras.Input((1,)), inner])
    assert_array_equal(counts(outer), 5)
    kd.ComponentPruner(0.9).apply(inner)
    assert_array_equal(counts(outer), 1)


def test_training_is_never_pruned():
    pruned, whole = (
        small_model(kd.MixtureHead(5, threshold=0.9)),
        small_model(kd.MixtureHead(5)),
    )
    whole.set_weights(pruned.get_weights())
    assert pruned.train_on_batch(X, Y) == pytest.approx(whole.train_on_batch(X, Y))


def test_a_nested_head_beside_a_plain_output_trains_prunes_and_predicts():
    inputs = keras.Input((1,))
    inner = keras.Sequential(
        [keras.Input((1,)), kd.MixtureHead(5).adapt(Y)], name="inner"
    )
    model = keras.Model(
        inputs, [inner(inputs), keras.layers.Dense(1, name="plain")(inputs)]
    )
    model.compile("adam", {"inner": kd.cec_nll(5), "plain": "mse"})
    targets = {"inner": Y, "plain": Y}
    model.fit(X, targets, callbacks=[kd.ComponentPruner(0.9, (X, targets))], verbose=0)
    dist, plain = kd.predict_distribution(model, X)
    assert_array_equal(dist.n_components, 1)
    assert plain.shape == (64, 1)


def test_a_subclassed_model_trains_prunes_and_predicts():
    class Model(keras.Model):
        def build(self, input_shape):
            self.head = kd.MixtureHead(5).adapt(Y)
            self.head.build(input_shape)

        def call(self, inputs):
            return self.head(inputs)

    model = Model()
    model.compile("adam", kd.cec_nll())
    model.fit(X, Y, callbacks=[kd.ComponentPruner(0.9, (X, Y))], verbose=0)
    assert_array_equal(counts(model), 1)
    pruned = model.evaluate(X, Y, verbose=0)
    assert model.fit(X, Y, verbose=0).history["loss"][0] < pruned - 1
    assert_array_equal(counts(model), 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rare_branch", "three_branches"])
def test_the_default_recipe_counts_branches_and_shrinks(name, tmp_path):
    shape = kd.datasets.SHAPES[name]
    (x, y), (x_test, y_test) = shape(4000), shape(2000, seed=2)
    pruner = kd.ComponentPruner(validation_data=shape(1000, seed=1))
    model = trained_model(
        kd.MixtureHead().adapt(y), kd.cec_nll(20), x, y, 3800, [pruner]
    )
    dist = kd.predict_distribution(model, x_test)
    assert np.mean(dist.n_branches == shape.n_branches(x_test)) > 0.95
    assert np.mean(shape.log_prob(x_test, y_test) - dist.log_prob(y_test)) < 0.07
    assert pruner.report_.cost < 0.01
    assert pruner.report_.branches == pytest.approx(dist.n_branches.mean(), abs=0.1)

    kd.shrink(model, x_test).save(tmp_path / "small.keras")
    small = kd.predict_distribution(
        keras.saving.load_model(tmp_path / "small.keras"), x_test
    )
    assert small.k < 15
    assert_array_equal(small.n_components, dist.n_components)
    assert_allclose(small.log_prob(y_test), dist.log_prob(y_test), atol=1e-4)


def test_auto_drops_a_ghost_but_not_a_real_branch_of_the_same_weight():
    dist = kd.Mixture(np.tile([0.98, 0.02], (1000, 1)), np.tile([0, 10], (1000, 1)), 1)
    for y, count in (dist.sample(1, seed=0)[0], 2), (np.zeros(1000), 1):
        assert_array_equal(kd.ComponentPruner().prune(dist, y).n_components, count)
    assert_array_equal(
        kd.ComponentPruner().prune(dist[:30], np.zeros(30)).n_components, 2
    )


def test_auto_keeps_the_cover_for_outliers_that_validation_has_not_met():
    for scale, count in (30, 2), (1, 1):
        dist = kd.Mixture(
            np.tile([0.998, 0.002], (500, 1)), np.zeros((500, 2)), [[1, scale]] * 500
        )
        assert_array_equal(
            kd.ComponentPruner().prune(dist, np.zeros(500)).n_components, count
        )


def test_validation_rows_of_weight_zero_are_ignored():
    model = small_model(kd.MixtureHead(5))
    padded = np.r_[X, X], np.r_[Y, Y * np.nan], np.arange(128) < 64
    reports = []
    for data in (X.tolist(), Y.tolist()), padded:
        pruner = kd.ComponentPruner(validation_data=data)
        pruner.apply(model)
        reports.append(str(pruner.report_))
    assert reports[0] == reports[1]


def test_masked_steps_are_ignored_in_batches_of_any_length():
    layers = (
        keras.Input((None, 1)),
        keras.layers.Masking(-99),
        kd.MixtureHead(3).adapt(Y),
    )
    model, real = keras.Sequential(layers), np.arange(8) < np.arange(1, 9)[:, None]
    x, y = (
        np.where(real, X.reshape(8, 8), -99)[..., None],
        np.where(real, Y.reshape(8, 8), -99),
    )
    expected = -kd.predict_distribution(model, x).log_prob(y)[real].mean()

    class Buckets:
        def __iter__(self):
            return iter([(x[:4, :4], y[:4, :4]), (x[4:], y[4:])])

    for data in (x, y), Buckets():
        pruner = kd.ComponentPruner(validation_data=data)
        pruner.apply(model)
        assert pruner.report_.nll == pytest.approx(expected, rel=1e-5)


def test_sparse_validation_rows_score_as_dense_ones():
    model, scores = small_model(kd.MixtureHead(3)), []
    for x in X, sparse.coo_matrix(X):
        pruner = kd.ComponentPruner(validation_data=(x, Y))
        pruner.apply(model)
        scores.append(pruner.report_.nll)
    assert scores[0] == scores[1]


@on_tensorflow  # on the others, Keras tries the metric before any callback runs
@pytest.mark.parametrize("metric", ["mae", keras.metrics.RootMeanSquaredError])
def test_a_metric_that_cannot_read_a_mixture_is_refused(metric):
    model = small_model(
        kd.MixtureHead(3), metrics=[metric() if callable(metric) else metric]
    )
    with pytest.raises(ValueError, match=r"kd\.metrics\.MAE"):
        model.fit(X, Y, callbacks=[kd.ComponentPruner()], verbose=0)


def test_a_diverged_fit_warns_and_ends():
    model, pruner = (
        small_model(kd.MixtureHead(5)),
        kd.ComponentPruner(validation_data=(X, Y)),
    )
    with pytest.warns(UserWarning, match="NaN in x"):
        model.fit(X, Y * np.nan, callbacks=[pruner], verbose=0)


@pytest.mark.parametrize(
    ("head", "data", "message"),
    [
        (lambda: keras.layers.Dense(1), None, "no MixtureHead"),
        (kd.MixtureHead, (X, np.c_[Y, Y]), "head needs"),
        (kd.MixtureHead, (X, Y * np.nan), "NaN"),
        (kd.MixtureHead, (X, Y[:9]), "as many in x as in y"),
        (kd.MixtureHead, X, r"must be \(x, y\)"),
    ],
)
def test_mistakes_are_named_before_training(head, data, message):
    model = small_model(head(), kd.cec_nll() if head is kd.MixtureHead else "mse")
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, callbacks=[kd.ComponentPruner(validation_data=data)], verbose=0)
    assert int(model.optimizer.iterations.numpy()) == 0


@pytest.mark.parametrize("threshold", [-0.1, 5, "high", float("nan"), None])
def test_a_bad_threshold_is_refused(threshold):
    with pytest.raises(ValueError, match="threshold must be"):
        kd.ComponentPruner(threshold)
