"""How often the count of components, and of branches, is exactly right."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

import kdensity as kd
from benchmarks.common import Results, fit_reference, parser, timed

SHAPES = [
    "one_branch", "three_branches", "steps", "split", "cross", "eight_branches",
    "rare_branch",
    "close_branches",
]  # fmt: skip
# Each setting: the loss, k, the training rows, and the number of inputs that are noise.
SETTINGS = {
    "cec": (kd.cec_nll, 20, 4000, 0),
    "mdn": (kd.mdn_nll, 20, 4000, 0),
    "cec, 400 rows": (kd.cec_nll, 20, 400, 0),
    "cec, 10 inputs": (kd.cec_nll, 20, 4000, 8),
    "cec, k=5": (kd.cec_nll, 5, 4000, 0),
    "cec, k=50": (kd.cec_nll, 50, 4000, 0),
}


def with_noise(x: np.ndarray, noise: int, rng: np.random.Generator) -> np.ndarray:
    """Two inputs whose sum is `x`, and then those that carry nothing."""
    if not noise:
        return x
    other = rng.uniform(-0.5, 0.5, x.shape)
    return np.c_[x / 2 + other, x / 2 - other, rng.uniform(-1, 1, (len(x), noise))]


def agreement(labels: np.ndarray, truth: np.ndarray) -> float:
    """The share of equal labels, under the best renaming."""
    table = pd.crosstab(labels, truth).to_numpy()
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(labels)


def assignment_scores(dist: kd.Mixture, shape, x, y, curve) -> dict[str, float]:
    """Labels renamed to the nearest true curve: at each input, and once for all."""
    labels = dist.assign_branch(y)
    means = (
        dist.branches()
        .set_index(["row", "branch"])
        .loc[list(enumerate(labels)), "mean"]
    )
    weights, loc, _ = shape.parameters(x)
    nearest = np.where(
        weights > 0, np.abs(loc - means.to_numpy()[:, None]), np.inf
    ).argmin(axis=1)
    return {
        "assigned": np.mean(nearest == curve),
        "label_kept": agreement(labels, curve),
    }


def measure(setting: str, shape: str, seed: int, plain: bool) -> dict[str, float]:
    (loss, k, rows, noise), truth = SETTINGS[setting], kd.datasets.SHAPES[shape]
    rng = np.random.default_rng(seed)
    (x, y), (x_val, y_val) = truth(rows, rng), truth(rows // 4, rng)
    x_test, y_test, curve = truth.labelled(5000, rng)
    x, x_val, inputs = (with_noise(values, noise, rng) for values in (x, x_val, x_test))
    model, fit_time = timed(
        fit_reference,
        lambda: kd.MixtureHead(k).adapt(y),
        loss(k),
        x,
        y,
        seed,
        fast=not plain,
    )
    whole = kd.predict_distribution(model, inputs)
    _, prune_time = timed(
        kd.ComponentPruner(validation_data=(x_val, y_val)).apply, model
    )
    auto, default = (
        kd.predict_distribution(model, inputs),
        kd.ComponentPruner().prune(whole),
    )
    clear, count = truth.is_clear(x_test), truth.n_branches(x_test)
    true_log_prob = truth.log_prob(x_test, y_test)
    return {
        "fixed": np.mean((whole.prune(0.005).n_components == count)[clear]),
        "auto": np.mean((auto.n_components == count)[clear]),
        "branches": np.mean((auto.n_branches == count)[clear]),
        "nll_gap": np.mean(true_log_prob - auto.log_prob(y_test)),
        "branches_no_val": np.mean((default.n_branches == count)[clear]),
        "nll_gap_no_val": np.mean(true_log_prob - default.log_prob(y_test)),
        **assignment_scores(
            auto[clear], truth, x_test[clear], y_test[clear], curve[clear]
        ),
        "pruner_time": prune_time / fit_time,
    }


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument(
        "--settings", nargs="+", default=list(SETTINGS), choices=SETTINGS
    )
    options.add_argument("--shapes", nargs="+", default=SHAPES)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument(
        "--plain", action="store_true", help="without XLA or steps_per_execution"
    )
    args = options.parse_args()
    results = Results(args.out, "counts")
    for setting in args.settings:
        for seed in range(10, 10 + args.seeds):
            for shape in args.shapes:
                results.run(
                    measure, setting=setting, shape=shape, seed=seed, plain=args.plain
                )
    results.summarise("plain", "setting", "shape")
    results.summarise("plain", "setting")
