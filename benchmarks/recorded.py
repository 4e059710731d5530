"""Zeros, a flat price, counts and censoring, each beside a peer."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kdensity as kd
from benchmarks.common import Results, fit_reference, parser
from benchmarks.real_tables import read_table
from benchmarks.tabular import read_uci


def fitted(x, y, seed: int, **options):
    """The training rows, the test rows, and the default estimator's prediction."""
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.25, random_state=seed)
    model = kd.MixtureDensityRegressor(random_state=seed, verbose=False, **options).fit(
        x, y
    )
    return x, y, x_test, y_test, model.predict_distribution(x_test)


def claims(folder: Path, seed: int) -> dict[str, float]:
    table = pd.read_csv(folder / "car_claims.csv")
    x, y, x_test, y_test, dist = fitted(table.iloc[:, :-1], table.iloc[:, -1], seed)
    dummies, chance = pd.get_dummies(table.iloc[:, :-1]), dist.probability(lower=0)
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(
        dummies.loc[x.index], y > 0
    )
    return {
        "chance": chance.mean(),
        "observed": np.mean(y_test > 0),
        "ours": log_loss(y_test > 0, chance),
        "peer": log_loss(y_test > 0, peer.predict_proba(dummies.loc[x_test.index])),
        "mean ratio": dist.mean().mean() / y.mean(),
        "below zero": dist.cdf(-1e-9).max(),
        "branches": dist.n_branches.mean(),
    }


def taxi(folder: Path, seed: int) -> dict[str, float]:
    _, _, x, y, dist = fitted(*read_table(folder, "taxi"), seed)
    airport = (x[:, 0] >= 14) & (x[:, 0] <= 23) & (x[:, 2] == 1)
    lines = dist[airport].branches()
    there = lines.loc[(lines["mean"] - 52).abs() < 0.1, "row"].nunique() / airport.sum()
    chance, observed = dist[airport].mass(52).mean(), np.mean(y[airport] == 52)
    return {"chance": chance, "observed": observed, "branch at 52": there}


def bike(folder: Path, seed: int) -> dict[str, float]:
    table = pd.read_csv(folder / "bike_hour.csv")
    x, y, x_test, y_test, dist = fitted(
        table.loc[:, "season":"windspeed"], table["cnt"], seed
    )
    x, x_val, y, y_val = train_test_split(x, y, test_size=0.1, random_state=seed)
    trees = HistGradientBoostingRegressor(
        loss="poisson", max_iter=1000, early_stopping=True
    )
    mean_val, mean = map(trees.fit(x, y).predict, (x_val, x_test))

    def nll(size: float, mean: np.ndarray, y: np.ndarray) -> float:
        return -stats.nbinom.logpmf(y, size, size / (size + mean)).mean()

    size = optimize.minimize_scalar(nll, bounds=(1, 200), args=(mean_val, y_val)).x
    return {"ours": -dist.log_prob(y_test).mean(), "peer": nll(size, mean, y_test)}


def wine(folder: Path, seed: int) -> dict[str, float]:
    """The peer is the same estimator without a support, scored on each cell."""
    *_, y, dist = fitted(*read_uci(folder, "wine"), seed)
    plain = fitted(*read_uci(folder, "wine"), seed, support=None)[-1]
    return {
        "ours": -dist.log_prob(y).mean(),
        "peer": -np.log(plain.probability(y - 0.5, y + 0.5)).mean(),
    }


def survival(folder: Path, seed: int) -> dict[str, float]:
    from lifelines import KaplanMeierFitter, LogNormalAFTFitter

    table = pd.read_csv(folder / "rotterdam.csv")
    ends = kd.right_censored(table["dtime"], table["death"])
    x, _, x_test, y_test, dist = fitted(table.iloc[:, :-2], ends, seed, censored=True)
    dummies, test = pd.get_dummies(table, drop_first=True), table.loc[x_test.index]
    peer = LogNormalAFTFitter().fit(dummies.loc[x.index], "dtime", "death")
    curve = KaplanMeierFitter().fit(test["dtime"], test["death"])
    scores = {
        "ours": -dist.log_prob(y_test, censored=True).mean(),
        "peer": -peer.score(dummies.loc[test.index]),
    }
    return scores | {
        f"{years} years, less Kaplan-Meier": dist.probability(
            lower=365.25 * years
        ).mean()
        - curve.predict(365.25 * years)
        for years in (5, 10)
    }


def generated(case: str, seed: int) -> dict[str, float]:
    """The NLL gap of a k=20 head on two branches, under each loss."""
    rng, censored = np.random.default_rng(seed), case == "censored"
    support = {"clipped": kd.Support(-0.8, 1.2), "rounded": kd.Support(step=0.5)}.get(
        case
    )
    x = rng.uniform(-1, 1, (8000, 1))
    truth = kd.Mixture(*kd.datasets.two_branches.parameters(x), support=support)
    y = truth.sample(1, rng)[0]
    if censored:
        end = rng.uniform(-2, 3, len(y))  # which cuts off about 40%
        y = kd.right_censored(np.minimum(y, end), y <= end)
    gaps, train, test = {}, slice(4000), slice(4000, None)
    for loss in kd.mdn_nll, kd.cec_nll:
        head = kd.MixtureHead(20, support=support).adapt(y[train], censored=censored)
        model = fit_reference(
            lambda head=head: head,
            loss(censored=censored),
            x[train],
            y[train],
            seed,
            [kd.ComponentPruner()],
        )
        scores = (
            d.log_prob(y[test], censored=censored)
            for d in (truth[test], kd.predict_distribution(model, x[test]))
        )
        gaps[f"gap, {loss.__name__}"] = np.mean(np.subtract(*scores))
    return gaps


TABLES = {each.__name__: each for each in (claims, taxi, survival, wine, bike)}


def measure(folder: Path, case: str, seed: int) -> dict[str, float]:
    return TABLES[case](folder, seed) if case in TABLES else generated(case, seed)


if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument(
        "--cases", nargs="+", default=[*TABLES, "clipped", "rounded", "censored"]
    )
    options.add_argument("--seeds", type=int, default=3)
    args = options.parse_args()
    results = Results(args.out, "recorded")
    for seed in range(10, 10 + args.seeds):
        for case in args.cases:
            results.run(measure, args.data, case=case, seed=seed)
    results.summarise("case")
