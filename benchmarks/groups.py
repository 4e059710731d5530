"""Whether tracks find a hidden group in real tables, beside GaussianMixture.

The folder has an `index.csv` that names each table's `file`, its `target`, and the
`hidden` column if it has one. Labels are scored on a fit to all rows, and the
likelihood on the last quarter of the file, from a fit to the rest.
"""

import itertools
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler, scale

import kdensity as kd
from benchmarks.common import Results, parser, timed
from benchmarks.overstated_k import fit
from kdensity.estimator.training.experts import with_experts

MODELS = ["estimator", "head", "GaussianMixture"]


def read(folder: Path, table: str) -> tuple[pd.DataFrame, np.ndarray, pd.Series | None]:
    """The features, the target and the hidden groups."""
    about = pd.read_csv(folder / "index.csv", index_col="file").loc[table]
    X = pd.read_csv(folder / f"{table}.csv")
    hidden = X.pop(about["hidden"]) if pd.notna(about["hidden"]) else None
    return X, X.pop(about["target"]).to_numpy(float), hidden


def as_numbers(X: pd.DataFrame) -> np.ndarray:
    return pd.get_dummies(X, drop_first=True).to_numpy(float)


class WatchedPruner(kd.ComponentPruner):
    """Also keeps its seconds, and what the model predicts for `x` before it acts."""

    def __init__(self, x: np.ndarray) -> None:
        super().__init__()
        self.x = x

    def _finish(self) -> None:
        self.before = kd.ComponentPruner().prune(
            kd.predict_distribution(self.model, self.x)
        )
        self.seconds = timed(super()._finish)[1]


def fit_head(X: pd.DataFrame, y: np.ndarray, rows: int, seed: int):
    """The prediction for every row from a fit to the first `rows`, and the pruner."""
    x = as_numbers(X)
    pruner = WatchedPruner(StandardScaler().fit(x[:rows]).transform(x))
    return fit("k=20", x[:rows], y[:rows], "validated", 300, seed, pruner)(x), pruner


def fit_estimator(X: pd.DataFrame, y: np.ndarray, seed: int, **options):
    return kd.MixtureDensityRegressor(random_state=seed, verbose=False, **options).fit(
        X, y
    )


def time_experts(X: pd.DataFrame, y: np.ndarray, seed: int):
    """A fitted estimator, and its experts' time over that of the rest of the fit."""
    spent = []

    def watched(*args):
        ensemble, seconds = timed(with_experts, *args)
        spent.append(seconds)
        return ensemble

    with mock.patch("kdensity.estimator.training.fit.with_experts", watched):
        estimator, seconds = timed(fit_estimator, X, y, seed)
    return estimator, sum(spent) / (seconds - sum(spent))


def label(folder: Path, model: str, table: str, seed: int) -> dict:
    (X, y, hidden), found = read(folder, table), {}
    if model == "GaussianMixture":
        points = scale(np.c_[as_numbers(X), y])
        fits = [
            GaussianMixture(k, n_init=3, random_state=seed).fit(points)
            for k in range(1, 9)
        ]
        chances = min(fits, key=lambda each: each.bic(points)).predict_proba(points)
    elif model == "head":
        (dist, pruner), seconds = timed(fit_head, X, y, len(y), seed)
        chances = kd.Tracks().fit(dist, y).probabilities(dist, y)
        found["components"] = dist.n_components.mean()
        found["refit time"] = pruner.seconds / (seconds - pruner.seconds)
    else:
        estimator, found["refit time"] = time_experts(X, y, seed)
        chances = estimator.tracks_.probabilities(
            dist := estimator.predict_distribution(X), y
        )
    if hidden is None and model != "GaussianMixture":
        found["one branch"] = np.mean(dist.n_branches == 1)
    labels = chances.argmax(axis=1)
    if hidden is None:
        return found | {"one track": float(chances.shape[1] == 1)}
    # Each track is read as its commonest group.
    right = (
        hidden.groupby(labels).transform(lambda groups: groups.mode().iloc[0]) == hidden
    )
    found |= {"right": right.mean(), "claimed": chances.max(axis=1).mean()}
    return found | {
        "rand": adjusted_rand_score(hidden, labels),
        "labels": labels.tolist(),
    }


def score(folder: Path, model: str, table: str, seed: int) -> dict[str, float]:
    X, y, _ = read(folder, table)
    rows = len(y) * 3 // 4
    if model == "head":
        dist, pruner = fit_head(X, y, rows, seed)
        dists = {"nll": dist, "nll before the refit": pruner.before}
    else:
        dists = {
            "nll": fit_estimator(
                X[:rows], y[:rows], seed, support=None
            ).predict_distribution(X)
        }
    return {name: -dist.log_prob(y)[rows:].mean() for name, dist in dists.items()}


def between_seeds(labels: pd.Series) -> float:
    pairs = itertools.combinations(labels.dropna(), 2)
    return pd.Series([adjusted_rand_score(*pair) for pair in pairs], dtype=float).mean()


if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    options.add_argument(
        "--parts", nargs="+", default=["labels", "nll"], choices=["labels", "nll"]
    )
    options.add_argument("--seeds", type=int, default=3)
    args = options.parse_args()
    folder, lines = args.data / "groups", []
    tables = pd.read_csv(folder / "index.csv")["file"]
    for seed, table, model, part in itertools.product(
        range(args.seeds), tables, args.models, args.parts
    ):
        if (model, part) != ("GaussianMixture", "nll"):
            results, measure = (
                Results(args.out, f"groups_{part}"),
                {"labels": label, "nll": score}[part],
            )
            lines.append(
                results.run(measure, folder, model=model, table=table, seed=seed)
            )
    groups = pd.DataFrame(lines).groupby(["model", "table"], sort=False)
    table = groups.mean(numeric_only=True).drop(columns="seed")
    if "labels" in args.parts:
        table["seeds agree"] = groups["labels"].apply(between_seeds)
    print(table.sort_index(level=0, sort_remaining=False).round(2).to_string(na_rep=""))
    print(table.groupby("model", sort=False).mean().round(3).to_string(na_rep=""))
