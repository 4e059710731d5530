"""Each head on generated data of its kind, and both covariances on real data."""

from pathlib import Path

import numpy as np
import pandas as pd

import kdensity as kd
from benchmarks.common import Results, fit_reference, parser
from benchmarks.tabular import random_split


def truth(kind: str, x: np.ndarray) -> kd.Mixture:
    """Two branches of this kind."""
    weights, loc, scale = kd.datasets.two_branches.parameters(x)
    if kind == "student_t":
        return kd.Mixture(weights, loc, scale, "student_t", df=3.0)
    if kind == "lognormal":
        return kd.Mixture(weights, 10 + 2 * loc, 2 * scale, "lognormal")
    if kind == "full":  # correlation 0.9, in units that differ by 1e5
        units = np.array([1.0, 1e5])
        factor = units[:, None] * np.linalg.cholesky([[1, 0.9], [0.9, 1]])
        loc = np.stack([loc, loc * x], axis=-1) * units
        return kd.Mixture(weights, loc, scale_tril=scale[..., None, None] * factor)
    return kd.Mixture(weights, loc, scale)


CASES = {  # the kind of data, and the options of the head
    "mdn": ("normal", {}),
    "cec": ("normal", {}),
    "cec, not adapted": ("normal", {}),
    "kernel head": ("normal", {}),
    "student_t": ("student_t", {"family": "student_t"}),
    "student_t data, normal head": ("student_t", {}),
    "lognormal": ("lognormal", {"family": "lognormal"}),
    "lognormal data, normal head": ("lognormal", {}),
    "full": ("full", {"dim": 2, "covariance": "full"}),
    "correlated data, diagonal head": ("full", {"dim": 2}),
}


def generated(case: str, seed: int) -> dict[str, float]:
    (kind, options), rng = CASES[case], np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (10_000, 1))
    y = truth(kind, x).sample(1, rng)[0]
    train, val, test = np.s_[:4000], np.s_[4000:5000], np.s_[5000:]
    centers = kd.make_centers(y[train], 40) if case == "kernel head" else None

    def make_head():
        if centers is not None:
            return kd.KernelMixtureHead(centers)
        head = kd.MixtureHead(20, **options)
        return head if case == "cec, not adapted" else head.adapt(y[train])

    loss = (kd.mdn_nll if case in ("mdn", "kernel head") else kd.cec_nll)(
        centers=centers
    )
    pruner = kd.ComponentPruner(validation_data=(x[val], y[val]))
    model = fit_reference(make_head, loss, x[train], y[train], seed, [pruner])
    dist = kd.predict_distribution(model, x[test])
    return {
        "nll_gap": np.mean(
            truth(kind, x[test]).log_prob(y[test]) - dist.log_prob(y[test])
        ),
        "two_branches": np.mean(dist.n_branches == 2),
        "components": dist.n_components.mean(),
    }


def energy(folder: Path, case: str, seed: int) -> dict[str, float]:
    values = pd.read_csv(folder / "energy_two_targets.csv").to_numpy(float)
    x, y, x_test, y_test = random_split(values[:, :-2], values[:, -2:], 0.2, seed)
    model = kd.MixtureDensityRegressor(
        covariance=case.split()[-1], random_state=seed, support=None, verbose=False
    )
    return {"nll": -kd.log_likelihood_scorer(model.fit(x, y), x_test, y_test)}


if __name__ == "__main__":
    args = parser(__doc__, data=True).parse_args()
    results = Results(args.out, "families")
    for seed in range(3):
        for case in CASES:
            results.run(generated, case=case, seed=seed)
        for case in ("energy, diag", "energy, full"):
            results.run(energy, args.data, case=case, seed=seed)
    results.summarise("case")
