"""What overstating k costs: on few rows, noise inputs, steep branches and real tables.

Every fit has standardised inputs, two Dense layers of 64 gelu, Adam and batches of 32.
The plain recipe is 100 epochs with the pruner alone. The validated one is up to 300
epochs with `KeepBest` and the pruner, on the last 15% of the rows. The pruner does not
refit here, so that this measures the prior alone.
"""

from pathlib import Path

import numpy as np
from sklearn.preprocessing import StandardScaler

import kdensity as kd
from benchmarks import counts
from benchmarks.common import Results, fit_reference, keras, parser
from benchmarks.real_tables import TABLES, read_table
from benchmarks.tabular import random_split


def parallel(count: int, slope: float) -> kd.datasets.Curves:
    """Branches 10σ apart on one slope."""
    return kd.datasets.Curves(lambda x: [(1, slope * x + i, 0.1) for i in range(count)])


SHAPES = {name: kd.datasets.SHAPES[name] for name in counts.SHAPES}
STEEP = {
    f"{n} on slope {slope}": parallel(n, slope) for n in (2, 3) for slope in (10, 30)
}
# Each setting: its shapes, the rows, the inputs of pure noise, the recipe and its
# epochs.
SETTINGS = {
    "400 rows, plain": (SHAPES, 400, 0, "plain", 400),
    "400 rows, validated": (SHAPES, 400, 0, "validated", 300),
    "noise inputs": (SHAPES, 2000, 9, "validated", 300),
    "steep": (STEEP, 2000, 0, "plain", 100),
}
MODELS = {
    "plain": ["k=20", "k=1"],
    "validated": ["k=20", "k=1", "k=3", "k=5", "kernel"],
}
PARTS = ["shapes", "tables", "kernel", "counts"]


def fit(
    model: str,
    x: np.ndarray,
    y: np.ndarray,
    recipe: str,
    epochs: int,
    seed: int,
    pruner=None,
):
    """A function from inputs to a `Mixture`. By default the pruner does not refit."""
    keras.utils.set_random_seed(seed)
    if model == "kernel":
        centers = kd.make_centers(y, 20)
        head, loss = kd.KernelMixtureHead(centers), kd.kmn_nll(centers)
    else:
        head, loss = (
            kd.MixtureHead(int(model.removeprefix("k="))).adapt(y),
            kd.cec_nll(),
        )
    hidden, scaler = (
        [keras.layers.Dense(64, "gelu") for _ in range(2)],
        StandardScaler().fit(x),
    )
    network = keras.Sequential([keras.Input(x.shape[1:]), *hidden, head])
    tensorflow = keras.backend.backend() == "tensorflow"
    network.compile("adam", loss, steps_per_execution=32 if tensorflow else 1)
    options = {"callbacks": [pruner or kd.ComponentPruner(refit=False)]}
    if recipe == "validated":
        options = {
            "callbacks": [kd.KeepBest(), *options["callbacks"]],
            "validation_split": 0.15,
        }
    network.fit(scaler.transform(x), y, epochs=epochs, verbose=0, **options)
    return lambda rows: kd.predict_distribution(network, scaler.transform(rows))


def shape_scores(
    dist: kd.Mixture, truth, x: np.ndarray, y: np.ndarray
) -> dict[str, float]:
    return {
        "exact": np.mean((dist.n_branches == truth.n_branches(x))[truth.is_clear(x)]),
        "nll_gap": np.mean(truth.log_prob(x, y) - dist.log_prob(y)),
    }


def on_shape(setting: str, shape: str, seed: int) -> dict[str, float]:
    (shapes, rows, noise, recipe, epochs), rng = (
        SETTINGS[setting],
        np.random.default_rng(seed),
    )
    (x, y), (x_test, y_test) = shapes[shape](rows, rng), shapes[shape](5000, rng)
    x, inputs = (
        np.c_[each, rng.uniform(-1, 1, (len(each), noise))] for each in (x, x_test)
    )
    dist = fit("k=20", x, y, recipe, epochs, seed)(inputs)
    return shape_scores(dist, shapes[shape], x_test, y_test)


def on_table(
    folder: Path, recipe: str, model: str, table: str, seed: int
) -> dict[str, float]:
    x, y, x_test, y_test = random_split(*read_table(folder, table), 0.2, seed)
    # Validation takes the last rows.
    order = np.random.default_rng(seed).permutation(len(y))
    dist = fit(
        model, x[order], y[order], recipe, 100 if recipe == "plain" else 300, seed
    )(x_test)
    return {
        "nll": -dist.log_prob(y_test).mean(),
        "interval_90": np.mean(np.abs(dist.cdf(y_test) - 0.5) < 0.45),
        "2+ branches": np.mean(dist.n_branches > 1),
        "3+ branches": np.mean(dist.n_branches > 2),
    }


def narrow_kernels(prior: str | None, seed: int) -> dict[str, float]:
    """y = ±sin 1.5x on ±2, with 40 centres and the count benchmark's training."""
    truth = kd.datasets.Curves(
        lambda x: [(1, s * np.sin(3 * x), 0.075 + 0.015 * x) for s in (-1, 1)]
    )
    (x, y), (x_test, y_test) = truth(4000, seed), truth(5000, seed + 100)
    centers = kd.make_centers(y, 40)
    model = fit_reference(
        lambda: kd.KernelMixtureHead(centers, prior=prior),
        kd.kmn_nll(centers),
        2 * x,
        y,
        seed,
    )
    dist = kd.ComponentPruner().prune(kd.predict_distribution(model, 2 * x_test))
    return shape_scores(dist, truth, x_test, y_test)


if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    options.add_argument("--seeds", type=int, default=3)
    args = options.parse_args()
    results = {part: Results(args.out, f"overstated_k_{part}") for part in args.parts}
    for seed in range(10, 10 + args.seeds):
        if "shapes" in results:
            for setting, (shapes, *_) in SETTINGS.items():
                for shape in shapes:
                    results["shapes"].run(
                        on_shape, setting=setting, shape=shape, seed=seed
                    )
        if "tables" in results:
            for recipe, models in MODELS.items():
                for model in models:
                    for table in TABLES:
                        key = {
                            "recipe": recipe,
                            "model": model,
                            "table": table,
                            "seed": seed,
                        }
                        results["tables"].run(on_table, args.data, **key)
        if "kernel" in results:
            for prior in "auto", None:
                results["kernel"].run(narrow_kernels, prior=prior, seed=seed)
        if "counts" in results:
            for shape in SHAPES:
                key = {"setting": "cec", "shape": shape, "seed": seed, "plain": False}
                results["counts"].run(counts.measure, **key)
    groups = {
        "shapes": [("setting", "shape"), ("setting",)],
        "tables": [("recipe", "table", "model"), ("recipe", "model")],
        "kernel": [("prior",)],
        "counts": [("shape",)],
    }
    for part, table in results.items():
        for by in groups[part]:
            table.summarise(*by)
