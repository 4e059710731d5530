"""The speed and the working memory of `Mixture`'s queries, at k=20."""

import tracemalloc

import keras_mdn_layer
import numpy as np
from scipy import special

import kdensity as kd
from benchmarks.common import fit_reference, interleave, parser, ratio, timed

QUERIES = {
    "log_prob": lambda dist: dist.log_prob(0.0),
    "quantile": lambda dist: dist.quantile(0.3),
    "sample": lambda dist: dist.sample(1),
    "crps": lambda dist: dist.crps(0.0),
    "n_branches": lambda dist: dist.n_branches,
    "modes": lambda dist: dist.modes(),
    "hdr": lambda dist: dist.hdr(0.9),
}


def random_mixtures(rows: int, k: int = 20, live: int = 20) -> kd.Mixture:
    rng = np.random.default_rng(0)
    weights = np.zeros((rows, k))
    weights[:, :live] = rng.dirichlet(np.ones(live), rows)
    loc, scale = rng.normal(0, 3, (rows, k)), rng.uniform(0.1, 1, (rows, k))
    return kd.Mixture(rng.permuted(weights, axis=1), loc, scale)


def bisect(dist: kd.Mixture, q: float) -> np.ndarray:
    weights, loc, scale = dist.weights, dist.loc, dist.scale
    low, high = (loc - 10 * scale).min(axis=1), (loc + 10 * scale).max(axis=1)
    for _ in range(45):
        middle = (low + high) / 2
        below = (weights * special.ndtr((middle[:, None] - loc) / scale)).sum(
            axis=1
        ) < q
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return middle


def speed() -> None:
    dist, few, small = (
        random_mixtures(50_000, *sizes) for sizes in ((20, 20), (20, 2), (2, 2))
    )
    some = dist[:10_000]
    flat = np.c_[some.loc, some.scale, np.log(some.weights)]
    times = interleave(
        {
            **{
                name: lambda name=name: QUERIES[name](dist)
                for name in ("quantile", "hdr", "modes")
            },
            "bisection": lambda: bisect(dist, 0.3),
            "sample": lambda: some.sample(1),
            "sample_from_output": lambda: [
                keras_mdn_layer.sample_from_output(p, 1, 20) for p in flat
            ],
            "quantile, 2 of 20 live": lambda: few.quantile(0.3),
            "quantile, k=2": lambda: small.quantile(0.3),
        },
        rounds=3,
    )
    for pair in [
        ("bisection", "quantile"),
        ("sample_from_output", "sample"),
        ("hdr", "quantile"),
        ("modes", "quantile"),
        ("quantile, 2 of 20 live", "quantile, k=2"),
        ("quantile, 2 of 20 live", "quantile"),
    ]:
        print(" / ".join(pair), ratio(times, *pair), flush=True)


def grouping() -> None:
    (x, y), (rows, _) = kd.datasets.steps(4000), kd.datasets.steps(100_000, 1)
    pruner = kd.ComponentPruner()
    model = fit_reference(
        lambda: kd.MixtureHead().adapt(y), kd.cec_nll(), x, y, 0, [pruner]
    )
    fresh = [kd.predict_distribution(model, rows) for _ in range(6)]
    jobs = {
        "n_branches": lambda: fresh.pop().n_branches,
        "predict_distribution": lambda: kd.predict_distribution(model, rows),
    }
    print(" / ".join(jobs), ratio(interleave(jobs, rounds=5), *jobs), flush=True)


def growth() -> None:
    small, large = random_mixtures(100_000), random_mixtures(1_000_000)
    for name, query in QUERIES.items():
        tracemalloc.start()
        seconds = timed(query, small)[1]
        result, more_seconds = timed(query, large)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        del result
        print(
            f"{name}: 10× the rows take {more_seconds / seconds:.1f}× the time and "
            f"{(peak - kept) / 1e6:.0f} MB of working memory",
            flush=True,
        )


if __name__ == "__main__":
    parts = {"speed": speed, "grouping": grouping, "growth": growth}
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    for part in options.parse_args().parts:
        parts[part]()
