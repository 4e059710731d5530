"""The milliseconds of every query and plot, by kind of prediction and by rows.

A blank is a query that the kind refuses, or one that would take over --limit seconds.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import kdensity as kd
from benchmarks.common import parser, timed

QUERIES = {
    "log_prob": lambda dist, y: dist.log_prob(y),
    "cdf": lambda dist, y: dist.cdf(y),
    "mean": lambda dist, y: dist.mean(),
    "std": lambda dist, y: dist.std(),
    "interval": lambda dist, y: dist.interval(),
    "sample": lambda dist, y: dist.sample(),
    "crps": lambda dist, y: dist.crps(y),
    "mode": lambda dist, y: dist.mode(),
    "hdr": lambda dist, y: dist.hdr(),
    "n_branches": lambda dist, y: dist.n_branches,
    "branches": lambda dist, y: dist.branches(),
    "assign_branch": lambda dist, y: dist.assign_branch(y),
    "Tracks.fit": lambda dist, y: kd.Tracks().fit(dist, y),
    "plots.density": lambda dist, y: kd.plots.density(dist, np.arange(len(dist))),
    "plots.branches": lambda dist, y: kd.plots.branches(dist, np.arange(len(dist))),
    "plots.calibration": lambda dist, y: kd.plots.calibration(dist, y),
}


def pruned(dim: int = 1, **options):
    """Like a pruned head: two live components of twenty."""

    def predict(x: np.ndarray) -> kd.Mixture:
        weights, loc, scale = (
            np.tile(a, 10) for a in kd.datasets.two_branches.parameters(x)
        )
        weights[:, 2:] = 0
        loc, scale = (np.repeat(a[..., None], dim, axis=-1) for a in (loc, scale))
        return kd.Mixture(weights, loc, scale, **options)

    return predict


def pooled(record):
    x, y = kd.datasets.two_branches(1000)
    return (
        kd.MixtureDensityRegressor(random_state=0)
        .fit(x, record(y))
        .predict_distribution
    )


def kinds() -> dict:
    return {
        "normal": pruned(),
        "lognormal": pruned(family="lognormal"),
        "student_t": pruned(family="student_t", df=5.0),
        "step": pruned(support=kd.Support(step=0.1)),
        "atom, bound": pruned(support=kd.Support(-1, atoms=[0]), atom_weights=[0.2]),
        "2 targets": pruned(2),
        "10 targets": pruned(10),
        "pooled": pooled(lambda y: y),
        "pooled counts": pooled(lambda y: np.round(10 * y + 20)),
    }


def seconds(query, dist: kd.Mixture, y: np.ndarray) -> float:
    try:
        # A fresh copy, which has grouped nothing yet.
        return timed(query, dist[:], y)[1]
    except ValueError:
        return np.nan
    finally:
        pyplot.close("all")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--limit", type=float, default=30, help="default: %(default)s")
    limit, times = options.parse_args().limit, {}
    for kind, predict in kinds().items():
        for rows in 1, 1000, 100_000:
            dist = predict(np.linspace(-1, 1, rows)[:, None])
            y, before = dist.sample(seed=0)[0], times.get((1000, kind), {})
            times[rows, kind] = {
                name: seconds(query, dist, y)
                if before.get(name, 0) * 100 < limit
                else np.nan
                for name, query in QUERIES.items()
            }
    for rows in 1, 1000, 100_000:
        table = 1e3 * pd.DataFrame(times)[rows]
        print(
            f"\n{rows:,} rows",
            table.to_string(float_format="{:.1f}".format, na_rep=""),
            sep="\n",
        )
