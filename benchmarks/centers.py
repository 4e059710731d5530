"""`make_centers` beside the exact solver ckwrap, on a million values."""

import ckwrap
import numpy as np

import kdensity as kd
from benchmarks.common import Results, parser, timed

N = 1_000_000
SAMPLES = {
    "normal": lambda rng: rng.normal(size=N),
    "lognormal": lambda rng: rng.lognormal(0, 2, N),
    "skewed integers": lambda rng: np.round(rng.lognormal(2, 1.5, N)),
    "60% tied": lambda rng: rng.exponential(size=N) * (rng.random(N) > 0.6),
}


def sum_of_squares(values: np.ndarray, centers: np.ndarray) -> float:
    nearest = centers[np.searchsorted((centers[1:] + centers[:-1]) / 2, values)]
    return float(np.sum((values - nearest) ** 2))


def measure(sample: str, k: int) -> dict[str, float]:
    values = SAMPLES[sample](np.random.default_rng(0))
    ours, our_time = timed(kd.make_centers, values, k)
    exact, exact_time = timed(ckwrap.ckmeans, values, k)
    error = sum_of_squares(values, ours) / sum_of_squares(values, exact.centers)
    return {"sum_of_squares_ratio": error, "time_ratio": our_time / exact_time}


if __name__ == "__main__":
    results = Results(parser(__doc__).parse_args().out, "centers")
    for k in (20, 100):
        for sample in SAMPLES:
            results.run(measure, sample=sample, k=k)
    results.summarise("k", "sample")
