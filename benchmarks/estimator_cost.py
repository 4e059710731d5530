"""The estimator's time and memory: beside NGBoost, by rows, and over 100 fits."""

import gc
import multiprocessing
import resource
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.datasets import make_friedman1

import kdensity as kd
from benchmarks.common import Results, parser
from benchmarks.tabular import UCI_SETS, evaluate, hold_out, standard_split


def fit_once(model: str, rows: int, noise: float) -> dict[str, float]:
    """Friedman's first problem, with ten features, in a process of its own."""
    x, y = make_friedman1(rows + 5000, noise=noise, random_state=0)
    scores = evaluate(hold_out(x, y, np.arange(5000)), model, split=0)
    return scores | {
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    }


def in_new_process(model: str, rows: int, noise: float) -> dict[str, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(fit_once, (model, rows, noise))


def small_sets(folder: Path, **_: str) -> dict[str, float]:
    """Each model's seconds on the first split of all UCI sets, with compiling."""
    splits = [standard_split(folder, name, 0) for name in UCI_SETS]
    seconds = pd.DataFrame(
        {
            model: evaluate(data, model, split=0)["seconds"]
            for model in ("estimator", "ngboost")
        }
        for data in splits
    )
    without_power = (
        seconds[np.array(UCI_SETS) != "power"].sum().add_suffix("_without_power")
    )
    return {**seconds.sum(), **without_power}


def hundred_fits(model: str, rows: int) -> dict[str, float]:
    """Memory after the 10th and the 100th short fit, on 5 to 24 features."""
    used = {}
    for fit in range(1, 101):
        x, y = make_friedman1(rows + fit, 5 + fit % 20, noise=1.0, random_state=fit)
        kd.MixtureDensityRegressor(max_steps=50).fit(x, y).predict(x)
        gc.collect()
        used[fit] = psutil.Process().memory_info().rss / 2**20
    return {"mb_after_10": used[10], "mb_after_100": used[100]}


if __name__ == "__main__":
    args = parser(__doc__, data=True).parse_args()
    results = Results(args.out, "estimator_cost")
    for noise in (1.0, 10.0):  # NGBoost stops much sooner on noisy data
        for model in ("estimator", "ngboost"):
            results.run(in_new_process, model=model, rows=30_000, noise=noise)
    for rows in (50_000, 500_000):
        results.run(in_new_process, model="estimator", rows=rows, noise=1.0)
    # These come last, since a new process inherits this one's peak memory.
    results.run(small_sets, args.data, model="small sets")
    results.run(hundred_fits, model="100 fits", rows=300)
    results.summarise("rows", "noise", "model")
