"""The models and scores that the table benchmarks share."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

import kdensity as kd
from benchmarks.common import keras, timed

UCI_SETS = ["boston", "concrete", "energy", "yacht", "wine", "power"]
PAPER_STEPS = 5000  # the paper gives no number of epochs
# X and y for training, then for testing.
Split = tuple[Any, np.ndarray, Any, np.ndarray]


def read_uci(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A small set's features and its target, which is the last column."""
    values = pd.read_csv(folder / "uci" / f"{name}.csv").to_numpy(float)
    return values[:, :-1], values[:, -1]


def hold_out(x: np.ndarray, y: np.ndarray, test_rows: np.ndarray) -> Split:
    """These rows for testing, and the rest for training."""
    test = np.isin(np.arange(len(y)), test_rows)
    return x[~test], y[~test], x[test], y[test]


def standard_split(folder: Path, name: str, split: int) -> Split:
    """One of a small set's 20 published 90/10 splits."""
    lines = (folder / "uci" / f"{name}_test_rows.txt").read_text().splitlines()
    return hold_out(*read_uci(folder, name), np.array(lines[split].split(), int))


def random_split(x: np.ndarray, y: np.ndarray, share: float, seed: int) -> Split:
    """A random `share` of the rows for testing."""
    return hold_out(
        x, y, np.random.default_rng(seed).permutation(len(y))[: round(share * len(y))]
    )


def evaluate(data: Split, model: str, split: int, **_: Any) -> dict[str, float]:
    """Fit the named model, and score it on the test rows."""
    x, y, x_test, y_test = data
    predict, seconds = timed(_fit, model, x, y, split)
    dist = predict(x_test)
    (lower, upper), error = dist.interval(0.9), dist.mean() - y_test
    scores = {
        "nll": -dist.log_prob(y_test).mean(),
        "rmse": np.sqrt(np.mean(error**2)),
        "mae": np.abs(error).mean(),
        "interval_90": np.mean((lower <= y_test) & (y_test <= upper)),
        "region_90": dist.hdr(0.9).contains(y_test).mean(),
        "seconds": seconds,
    }
    if np.array_equal(y, np.round(y)):
        scores["cell_nll"] = -np.log(
            dist.probability(y_test - 0.5, y_test + 0.5)
        ).mean()
    return scores


def _fit(model: str, x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """A function from features to a `Mixture`."""
    if model == "ngboost":
        return _fit_ngboost(x, y, seed)
    if model.startswith("estimator"):
        options = {"method": model.split("-")[1]} if "-" in model else {}
        estimator = kd.MixtureDensityRegressor(
            random_state=seed, support=None, verbose=False, **options
        )
        return estimator.fit(x, y).predict_distribution
    method, k = model.split("-")
    return _fit_paper_network(method, int(k), x, y, seed)


def _fit_ngboost(x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    from ngboost import NGBRegressor
    from sklearn.tree import DecisionTreeRegressor

    x, y, x_val, y_val = random_split(x, y, 0.1, seed)
    tree = DecisionTreeRegressor(max_depth=3, random_state=seed)
    booster = NGBRegressor(
        Base=tree, n_estimators=2000, random_state=seed, verbose=False
    )
    booster.fit(x, y, x_val, y_val, early_stopping_rounds=50)

    def predict(rows: np.ndarray) -> kd.Mixture:
        normal = booster.pred_dist(rows, max_iter=booster.best_val_loss_itr + 1)
        return kd.Mixture(
            np.ones((len(rows), 1)), normal.loc[:, None], normal.scale[:, None]
        )

    return predict


def _fit_paper_network(
    method: str, k: int, x: np.ndarray, y: np.ndarray, seed: int
) -> Any:
    """Train from fresh weights in batches of 32, and keep the last weights."""
    centers = (
        tuple(kd.make_centers(y, min(k, len(np.unique(y)))))
        if method == "kmn"
        else None
    )
    network, scaler = (
        _paper_network(method, k, x.shape[1], centers),
        StandardScaler().fit(x),
    )
    keras.utils.set_random_seed(seed)
    network.set_weights(_paper_layers(k, x.shape[1], centers).get_weights())
    for variable in network.optimizer.variables:
        variable.assign(np.zeros(variable.shape))
    if centers is None:
        network.layers[-1].adapt(y)
    rng, rows = np.random.default_rng(seed), 32 * PAPER_STEPS
    order = np.concatenate(
        [rng.permutation(len(y)) for _ in range(rows // len(y) + 1)]
    )[:rows]
    network.fit(
        scaler.transform(x)[order], y[order], batch_size=32, shuffle=False, verbose=0
    )
    return lambda rows: kd.Mixture.from_output(network(scaler.transform(rows)), centers)


def _paper_layers(k: int, width: int, centers: Any) -> keras.Model:
    """2×64 tanh with batch normalisation and dropout 0.2."""
    layers, network = keras.layers, keras.Sequential([keras.Input((width,))])
    for _ in range(2):
        for layer in (
            layers.Dense(64, "tanh"),
            layers.BatchNormalization(),
            layers.Dropout(0.2),
        ):
            network.add(layer)
    network.add(
        kd.MixtureHead(k, prior=None)
        if centers is None
        else kd.KernelMixtureHead(centers, (), (), prior=None)
    )
    return network


@functools.cache  # compiling takes longer than training
def _paper_network(method: str, k: int, width: int, centers: Any) -> keras.Model:
    """With Adam at the paper's β2 of 0.99, and a cosine decay from 3e-3."""
    network = _paper_layers(k, width, centers)
    rate = keras.optimizers.schedules.CosineDecay(3e-3, PAPER_STEPS)
    loss = (kd.cec_nll if method == "cec" else kd.mdn_nll)(centers=centers)
    network.compile(
        keras.optimizers.Adam(rate, beta_2=0.99),
        loss,
        jit_compile=True,
        steps_per_execution=500,
    )
    return network
