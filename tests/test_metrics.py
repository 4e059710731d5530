import keras
import numpy as np
import pytest

import kdensity as kd
from tests.helpers import lively_output, small_model

CENTERS = [-1.0, 0.5, 2.0]
HEADS = {
    "normal": lambda: kd.MixtureHead(4, threshold=0.2),
    "lognormal": lambda: kd.MixtureHead(4, family="lognormal"),
    "student_t": lambda: kd.MixtureHead(4, family="student_t"),
    "two targets": lambda: kd.MixtureHead(4, 2, "lognormal", "full"),
    "kernel": lambda: kd.KernelMixtureHead(CENTERS, threshold=0.2),
}
EXPECTED = {
    "NLL": lambda dist, y: -dist.log_prob(y),
    "CRPS": lambda dist, y: dist.crps(y),
    "MAE": lambda dist, y: np.abs(dist.mean() - y).reshape(3, 8, -1).mean(axis=-1),
    "RMSE": lambda dist, y: np.square(dist.mean() - y).reshape(3, 8, -1).mean(axis=-1),
    "Coverage": lambda dist, y: (dist.interval()[0] <= y) & (y <= dist.interval()[1]),
    "ComponentCount": lambda dist, y: dist.prune(1e-3).n_components,
}
REFUSED = {
    ("CRPS", "lognormal"): "lognormal",
    ("CRPS", "student_t"): "student_t",
    ("CRPS", "two targets"): "marginal",
    ("Coverage", "two targets"): "marginal",
}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("name", EXPECTED)
def test_metrics_equal_the_weighted_queries_or_refuse_by_name(name, head):
    centers = CENTERS if head == "kernel" else None
    output, metric = (
        lively_output(HEADS[head](), (3, 8, 4)),
        getattr(kd.metrics, name)(centers=centers),
    )
    dist = kd.Mixture.from_output(output, centers)
    y = dist.sample(1, seed=0, scale_temperature=2)[0]
    if (name, head) in REFUSED:
        with pytest.raises(ValueError, match=f"{name}.*{REFUSED[name, head]}"):
            metric.update_state(y, output)
        return
    weights = np.arange(24.0).reshape(3, 8) % 3
    expected = np.average(EXPECTED[name](dist, y), weights=weights) ** (
        0.5 if name == "RMSE" else 1
    )
    y[weights == 0] = np.nan
    metric.update_state(y[:1], output[:1], weights[:1])
    metric.update_state(y[1:], output[1:], weights[1:])
    assert float(metric.result()) == pytest.approx(expected, rel=1e-4)


def test_metrics_train_on_integers_stop_early_and_reload(tmp_path):
    metrics = [getattr(kd.metrics, name)() for name in EXPECTED if name != "Coverage"]
    metrics.append(kd.metrics.Coverage(0.5))
    model, x, y = (
        small_model(kd.MixtureHead(3), metrics=metrics),
        np.ones((8, 1)),
        np.arange(8),
    )
    stoppers = [
        keras.callbacks.EarlyStopping(f"val_{metric.name}") for metric in metrics
    ]
    model.fit(x, y, validation_data=(x, y), callbacks=stoppers, verbose=0)
    assert [bool(stopper.monitor_op(0, 1)) for stopper in stoppers] == [True] * 5 + [
        False
    ]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    scores = [
        each.evaluate(x, y, verbose=0, return_dict=True) for each in (model, loaded)
    ]
    assert scores[1] == pytest.approx(scores[0])


def test_masked_steps_are_left_out():
    model = keras.Sequential(
        [keras.Input((2, 1)), keras.layers.Masking(), kd.MixtureHead(2)]
    )
    model.compile("sgd", kd.mdn_nll(), metrics=[kd.metrics.NLL()])
    x, y = np.array([[[1.0], [0.0]]]), np.array([[0.5, np.nan]])
    expected = -kd.predict_distribution(model, x)[0, 0].log_prob(0.5)
    assert model.evaluate(x, y, verbose=0)[1] == pytest.approx(expected, rel=1e-5)
