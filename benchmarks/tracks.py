"""Whether tracks follow the true curves, and the estimator counts 1 to 10 of them."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import kdensity as kd
from benchmarks import overstated_k
from benchmarks.common import Results, parser, timed
from benchmarks.overstated_k import fit, shape_scores

THREE_LINES = kd.datasets.Curves(
    lambda x: [(1, 2 * x, 0.06), (1, -2 * x, 0.06), (1, 0.9, 0.06)]
)
SHAPES = overstated_k.SHAPES | {"three_lines": THREE_LINES}


def fit_tracks(model: str, x: np.ndarray, y: np.ndarray, seed: int):
    """A function from inputs to a `Mixture`, and its tracks."""
    if model == "head":
        predict = fit("k=20", x, y, "validated", 300, seed, kd.ComponentPruner())
        return predict, kd.Tracks().fit(predict(x), y)
    estimator = kd.MixtureDensityRegressor(random_state=seed, verbose=False).fit(x, y)
    return estimator.predict_distribution, estimator.tracks_


def on_shape(model: str, noise: int, shape: str, seed: int) -> dict[str, float]:
    truth, rng = SHAPES[shape], np.random.default_rng(seed)
    (x, y), (x_test, y_test, curve) = truth(4000, rng), truth.labelled(4000, rng)
    x, inputs = (np.c_[each, rng.uniform(-1, 1, (4000, noise))] for each in (x, x_test))
    predict, tracks = fit_tracks(model, x, y, seed)
    scored = truth.is_clear(x_test) & (
        (truth.n_branches(x_test) > 1) | (shape == "one_branch")
    )
    dist = predict(inputs)
    rand = adjusted_rand_score(curve[scored], tracks.assign(dist, y_test)[scored])
    return {
        "rand": rand,
        "tracks": tracks.n_tracks,
        **shape_scores(dist, truth, x_test, y_test),
    }


def two_lines(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's responsibilities under a mixture of two regressions, fitted by EM."""
    design, lines, scale, share = (
        np.c_[np.ones(len(y)), x],
        np.array([[2, 0], [0, 1]]),
        0.1,
        0.5,
    )
    for _ in range(200):
        shares = special.softmax(
            np.log(share) + stats.norm.logpdf(y[:, None], design @ lines.T, scale), 1
        )
        lines = np.array(
            [np.linalg.solve(design.T * w @ design, design.T * w @ y) for w in shares.T]
        )
        scale = np.sqrt(np.average((y[:, None] - design @ lines.T) ** 2, 0, shares))
        share = shares.mean(axis=0)
    return shares


def on_tone(folder: Path, model: str, seed: int, **_) -> dict[str, float]:
    values = (
        pd.read_csv(folder / "tone.csv").sample(frac=1, random_state=seed).to_numpy()
    )
    x, y = values[:, :1], values[:, 1]
    (predict, tracks), shares = fit_tracks(model, x, y, seed), two_lines(x, y)
    sure = shares.max(axis=1) > 0.9
    rand = adjusted_rand_score(
        shares.argmax(axis=1)[sure], tracks.assign(predict(x), y)[sure]
    )
    return {"rand": rand, "tracks": tracks.n_tracks}


def count(branches: int, seed: int) -> dict[str, float]:
    truth = kd.datasets.Curves(
        lambda x: [(1, i + 0.6 * np.cos(2 * x), 0.1) for i in range(branches)]
    )
    model = kd.MixtureDensityRegressor(random_state=seed, verbose=False).fit(
        *truth(1500, seed)
    )
    x, y = truth(3000, seed + 100)
    return shape_scores(model.predict_distribution(x), truth, x, y)


def cost() -> float:
    """Fitting tracks on 100,000 rows of a head, over their `n_branches`."""
    predict = fit("k=20", *kd.datasets.cross(2000), "plain", 40, 0)
    first, second = (predict(kd.datasets.cross(100_000)[0]) for _ in range(2))
    return timed(kd.Tracks().fit, first)[1] / timed(lambda: second.n_branches)[1]


if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument("--models", nargs="+", default=["estimator", "head"])
    options.add_argument(
        "--noise", nargs="+", type=int, default=[0, 4], help="inputs of noise"
    )
    options.add_argument("--seeds", type=int, default=3)
    args = options.parse_args()
    results, counts = Results(args.out, "tracks"), Results(args.out, "estimator_counts")
    for seed in range(10, 10 + args.seeds):
        for model in args.models:
            results.run(
                on_tone, args.data, model=model, noise=0, shape="tone", seed=seed
            )
            for noise in args.noise:
                for shape in SHAPES:
                    results.run(
                        on_shape, model=model, noise=noise, shape=shape, seed=seed
                    )
        for branches in (1, 2, 4, 6, 8, 10) if "estimator" in args.models else ():
            counts.run(count, branches=branches, seed=seed)
    results.summarise("model", "noise", "shape")
    if "estimator" in args.models:
        counts.summarise("branches")
    if "head" in args.models:
        print(f"Tracks.fit takes {cost():.2f} times as long as n_branches.")
