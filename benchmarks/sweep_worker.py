"""Scores one model on tables of `sweep`, with whichever kdensity is first on the path.

It reads a JSON line for each job, and answers with a JSON line.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor

LEAVES = (2, 5, 15)


def split_table(path: str, target: str):
    """x and y of the first three quarters, which train, and then those of the rest."""
    x = pd.read_csv(path)
    y, cut = x.pop(target).to_numpy(float), len(x) * 3 // 4
    return x[:cut], y[:cut], x[cut:], y[cut:]


def estimator(x, y, x_test, y_test, seed: int) -> dict:
    import kdensity as kd

    start = time.perf_counter()
    model = kd.MixtureDensityRegressor(random_state=seed, verbose=False).fit(x, y)
    seconds, dist = time.perf_counter() - start, model.predict_distribution(x_test)
    blind = [model.predict_distribution(x_test.assign(**{name: None})) for name in x]
    means = np.r_[dist.mean(), model.predict(x)]
    return {
        "crps": dist.crps(y_test).mean(),
        "nll": -dist.log_prob(y_test).mean(),
        "coverage": coverage(dist, y_test),
        "blind coverage": min(coverage(each, y_test) for each in blind),
        "furthest mean": np.abs(means - y.mean()).max() / np.ptp(y),
        "branches": dist.n_branches.mean(),
        "family": model.family_,
        "seconds": seconds,
    }


def coverage(dist, y) -> float:
    lower, upper = dist.interval(0.9)
    return np.mean((lower <= y) & (y <= upper))


def forest(x, y, x_test, y_test, seed: int) -> dict:
    """Meinshausen's quantile forest: a row gets the targets of its leaves."""
    both = pd.concat([x, x_test])
    numbers = both.apply(as_numbers)
    numbers = numbers.fillna(numbers[: len(y)].median()).fillna(0).to_numpy(float)
    x, x_test = np.split(numbers, [len(y)])
    options = {
        "bootstrap": True,
        "max_features": 0.7,
        "oob_score": True,
        "random_state": seed,
    }
    fits = [
        ExtraTreesRegressor(200, min_samples_leaf=size, **options).fit(x, y)
        for size in LEAVES
    ]
    trees = max(fits, key=lambda fit: fit.oob_score_)
    order = np.argsort(y)
    values, weights = y[order], np.zeros((len(y_test), len(y)))
    for known, new in zip(trees.apply(x[order]).T, trees.apply(x_test).T, strict=True):
        together = new[:, None] == known
        weights += together / together.sum(axis=1, keepdims=True) / len(trees)
    cdf = weights.cumsum(axis=1)
    error = (weights * np.abs(values - y_test[:, None])).sum(axis=1)
    half_spread = (cdf * (1 - cdf))[:, :-1] @ np.diff(values)
    return {"crps": np.mean(error - half_spread)}


def as_numbers(column: pd.Series) -> pd.Series:
    """Text becomes its rank, which keeps ISO dates in order."""
    return (
        column if pd.api.types.is_numeric_dtype(column) else column.astype(str).rank()
    )


if __name__ == "__main__":
    for job in map(json.loads, sys.stdin):
        model = forest if job["model"] == "forest" else estimator
        try:
            scores = model(*split_table(job["path"], job["target"]), job["seed"])
        # An error is a result, and the other tables still run.
        except Exception as error:
            scores = {"error": repr(error)}
        print(json.dumps(scores, default=float), flush=True)
