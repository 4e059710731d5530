"""The measurements of `release`, for whichever kdensity is first on the path."""

import json
import pickle
import sys
import time
import timeit
from pathlib import Path

START = time.perf_counter()
TABLES = ["cps", "abalone", "bike", "ames", "diamonds", "airfoil"]


def grid_crps(dist, y, y_test) -> float:
    """As published: on 200 points over the training range ± 5%, renormalised."""
    import numpy as np

    grid, step = np.linspace(
        y.min() - 0.05 * np.ptp(y), y.max() + 0.05 * np.ptp(y), 200, retstep=True
    )
    cdf = dist.cdf_grid(grid)
    cdf = (cdf - cdf[:, :1]) / (cdf[:, -1:] - cdf[:, :1])
    return float(((cdf - (grid >= y_test[:, None])) ** 2).sum(axis=1).mean() * step)


def tables(folder: str, splits: str):
    import pandas as pd
    from sklearn.model_selection import train_test_split

    import kdensity as kd

    runs = [(1000, 0), (5000, 0), *((1000, split) for split in range(1, int(splits)))]
    for rows, split in runs:
        # Airfoil has only 1,503 rows.
        for name in TABLES[: -1 if rows > 1000 else None]:
            table = pd.read_csv(
                f"{folder}/tables/{name}.csv", keep_default_na=False, na_values=[""]
            )[:rows]
            x, x_test, y, y_test = train_test_split(
                table.iloc[:, :-1],
                table.iloc[:, -1].to_numpy(float),
                test_size=0.25,
                random_state=split,
            )
            start = time.perf_counter()
            model = kd.MixtureDensityRegressor(random_state=split, verbose=False).fit(
                x, y
            )
            seconds, dist = (
                time.perf_counter() - start,
                model.predict_distribution(x_test),
            )
            yield {
                "rows": rows, "table": name, "split": split, "seconds": seconds,
                "crps": dist.crps(y_test).mean(),
                "grid_crps": grid_crps(dist, y, y_test),
                "nll": -dist.log_prob(y_test).mean(),
                "one_branch": (dist.n_branches == 1).mean(),
            }  # fmt: skip


def prepare(folder: str):
    from sklearn.datasets import make_friedman1

    import kdensity as kd

    x, y = make_friedman1(2000, noise=1.0, random_state=0)
    model = kd.MixtureDensityRegressor(random_state=0).fit(x[:1000], y[:1000])
    Path(folder, "model").write_bytes(pickle.dumps((model, x[1000:], y[1000:])))
    yield {}


class WithoutKeras:
    """Makes the packages that serving leaves out look absent."""

    @staticmethod
    def find_spec(name: str, *_) -> None:
        if name in ("keras", "tensorflow", "pyarrow", "polars"):
            raise ModuleNotFoundError(name, name=name)


def serving(folder: str):
    if Path(sys.path[1], "kdensity", "estimator", "storage.py").exists():
        sys.meta_path.insert(0, WithoutKeras)
    model, x, y = pickle.loads(Path(folder, "model").read_bytes())
    model.predict_interval(x[:1])
    seconds = time.perf_counter() - START
    import psutil

    line = {"start, s": seconds, "memory, MB": psutil.Process().memory_info().rss / 1e6}
    for name in "one interval, ms", "a conformal one, ms":
        line[name] = (
            1e3
            * sorted(
                timeit.repeat(
                    lambda: model.predict_interval(x[:1]), number=1, repeat=31
                )
            )[15]
        )
        model.conformalize(x, y)
    yield line | {
        "10,000 means, s": timeit.timeit(
            lambda: model.predict(x.repeat(10, 0)), number=1
        )
    }


def queries(_: str):
    import numpy as np

    import kdensity as kd

    rng, line = np.random.default_rng(0), {}

    def mixtures(rows: int, dim: int, **options):
        weights, loc = (
            rng.dirichlet(np.ones(30), rows),
            rng.normal(0, 2, (rows, 30, dim)),
        )
        scale = rng.uniform(0.3, 1, loc.shape)
        if dim < 10:
            return kd.Mixture(weights, loc, scale, **options)
        factor = np.tril(rng.normal(0, 0.3, (*loc.shape, dim)), -1) + np.eye(dim)
        return kd.Mixture(weights, loc, scale_tril=factor * scale[..., None])

    for dist in mixtures(300, 2), mixtures(100, 10):
        for name in "mode", "hdr":
            getattr(dist[:2], name)()
            line[f"{name}, {dist.dim} targets, ms a row"] = (
                1e3 * timeit.timeit(getattr(dist, name), number=1) / len(dist)
            )
    heavy = mixtures(1000, 1, family="student_t", df=rng.uniform(2, 20, (1000, 30)))
    yield line | {
        "Student-t crps, ms a row": timeit.timeit(lambda: heavy.crps(0.0), number=1)
    }


if __name__ == "__main__":
    for result in globals()[sys.argv[1]](*sys.argv[2:]):
        print(json.dumps(result, default=float), flush=True)
