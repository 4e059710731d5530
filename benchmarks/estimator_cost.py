"""The estimator's time and memory: beside NGBoost, as rows grow, and over a hundred fits."""

import gc
import multiprocessing
import resource

import numpy as np
import psutil
from sklearn.datasets import make_friedman1

import kdensity as kd
from benchmarks.common import Results, parser
from benchmarks.tabular import evaluate, hold_out


def fit_once(model: str, rows: int) -> dict[str, float]:
    """Friedman's first problem, with ten features, in a process of its own."""
    x, y = make_friedman1(rows + 5000, noise=1.0, random_state=0)
    scores = evaluate(hold_out(x, y, np.arange(5000)), model, split=0)
    return scores | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def in_new_process(model: str, rows: int) -> dict[str, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(fit_once, (model, rows))


def hundred_fits(model: str, rows: int) -> dict[str, float]:
    """Memory in use after the 10th and the 100th short fit, each on a table of its own."""
    used = {}
    for fit in range(1, 101):
        x, y = make_friedman1(rows + fit, noise=1.0, random_state=fit)
        kd.MixtureDensityRegressor(max_steps=50).fit(x, y).predict(x)
        gc.collect()
        used[fit] = psutil.Process().memory_info().rss / 2**20
    return {"mb_after_10": used[10], "mb_after_100": used[100]}


if __name__ == "__main__":
    results = Results(parser(__doc__).parse_args().out, "estimator_cost")
    results.run(hundred_fits, model="100 fits", rows=300)
    for rows in (1000, 30_000):
        for model in ("estimator", "ngboost"):
            results.run(in_new_process, model=model, rows=rows)
    for rows in (50_000, 500_000):
        results.run(in_new_process, model="estimator", rows=rows)
    results.summarise("rows", "model")
