"""What each part of the prior buys: the counts and the hidden groups, with it off.

Run it with KERAS_BACKEND=jax. Keras's own loop would spend most of the time between
epochs, so each network is compiled once, and trains in rounds of 50 steps. The summary
gives each change from the whole prior, on the same rows and seeds, with its standard
error.

With --kernel the head is a kernel head, whose whole prior is its bumps.
"""

import contextlib
import functools
import itertools
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import kdensity as kd
from benchmarks import groups
from benchmarks.common import Results, keras, parser
from benchmarks.overstated_k import SHAPES, STEEP
from kdensity.heads.parameterization import SHARED
from kdensity.layers import charges, prior

NO_NOISE = prior, {"_gumbel_like": lambda values, step: 0 * values}
CHARGES = ["ENTROPY", "JITTER_ENTROPY", "KERNEL", "GATING", "IMAGINED_ROWS"]
# For each part, where its constants are, and the values that switch it off.
OFF = {
    "nothing": [],
    "the whole prior": [],
    "noise and all charges": [NO_NOISE, (charges, dict.fromkeys(CHARGES, 0.0))],
    "shared trend": [(SHARED, {"trend_rate": 1e-4})],
    "shared spread": [(SHARED, {"spread_rate": 1e-4})],
    "gates": [(SHARED, {"gate_start": -200.0})],
    "noise": [NO_NOISE],
    "growth": [(prior, {"GROWING": 1})],
    "longer exploring": [(prior, {"EXPLORING_PER_ROW": 0.0})],
    **{name.lower(): [(charges, {name: 0.0})] for name in CHARGES},
}
EXACT = {f"exact {i}": kd.datasets.Curves(lambda x: [(1, x, 1e-4)]) for i in range(6)}
# Each setting: its shapes, the rows, the inputs of pure noise, the batch, the epochs.
SETTINGS = {
    "4,000 rows": (SHAPES, 4000, 0, 128, 200),
    "400 rows": (SHAPES, 400, 0, 32, 400),
    "60 rows": (SHAPES, 60, 0, 32, 300),
    "noise inputs": (SHAPES, 2000, 9, 32, 100),
    "steep": (STEEP, 2000, 0, 32, 100),
    "exact": (EXACT, 2000, 0, 32, 100),
}
INPUTS, ROUND = 16, 50  # every table is padded with zeros to this many inputs


def network(off: str, inputs: int, y: np.ndarray, centers: tuple | None) -> keras.Model:
    form = None if off == "the whole prior" else "auto"
    if centers:
        head = kd.KernelMixtureHead(centers, (), (), prior=form)
    else:
        head = kd.MixtureHead(20, prior=form).adapt(y)
    hidden = [keras.layers.Dense(64, "gelu") for _ in range(2)]
    return keras.Sequential([keras.Input((inputs,)), *hidden, head])


@functools.lru_cache(maxsize=1)
def compiled(off: str, centers: tuple | None):
    """A model, and a function that makes a round of its training steps."""
    model = network(off, INPUTS, np.arange(9.0), centers)
    model.compile("adam", kd.kmn_nll(centers) if centers else kd.cec_nll())
    model.optimizer.build(model.trainable_variables)

    def step(state, batch):
        return model.train_step(state, batch)[1], None

    return model, jax.jit(lambda *arguments: jax.lax.scan(step, *arguments)[0])


def padded(x: np.ndarray) -> np.ndarray:
    return np.pad(x, [(0, 0), (0, INPUTS - x.shape[1])]).astype("float32")


def train(kernel, off, x, y, batch, epochs, seed, best=None) -> keras.Model:
    """With `"adam"`; or on batches of 128, with the cosine decay of `fit_reference`."""
    k = min(40, len(np.unique(y)))
    centers = tuple(kd.make_centers(y, k)) if kernel else None
    model, run_round = compiled(off, centers)
    keras.utils.set_random_seed(seed)
    first, *others = network(off, x.shape[1], y, centers).get_weights()
    model.set_weights([padded(first.T).T, *others])
    for variable in model.optimizer.variables:
        variable.assign(np.zeros(variable.shape, variable.dtype))
    rng, size = np.random.default_rng(seed), ROUND * batch
    rows = np.concatenate([rng.permutation(len(y)) for _ in range(epochs)])
    rounds = rows[: len(rows) // size * size].reshape(-1, ROUND, batch)
    variables = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    model.stop_training = False
    callbacks = keras.callbacks.CallbackList([best] if best else [], model=model)
    callbacks.on_train_begin()
    for turn, rows in enumerate(rounds):
        cosine = 1.5e-3 * (1 + np.cos(np.pi * turn / len(rounds)))
        model.optimizer.learning_rate.assign(cosine if batch == 128 else 1e-3)
        callbacks.on_epoch_begin(turn)
        state = jax.tree.map(lambda variable: variable.value, variables)
        state = run_round(state, (padded(x)[rows], y.astype("float32")[rows]))
        jax.tree.map(lambda variable, value: variable.assign(value), variables, state)
        callbacks.on_epoch_end(turn)
        if model.stop_training:
            break
    callbacks.on_train_end()
    return model


def predict(model: keras.Model, x: np.ndarray) -> kd.Mixture:
    return kd.predict_distribution(model, np.resize(padded(x), (2048, INPUTS)))[
        : len(x)
    ]


def count(
    kernel: bool, off: str, setting: str, case: str, seed: int
) -> dict[str, float]:
    """What training alone reaches, pruned at the safe threshold."""
    shapes, rows, noise, batch, epochs = SETTINGS[setting]
    truth, rng = shapes[case], np.random.default_rng([seed, list(shapes).index(case)])
    (x, y), (x_test, y_test) = truth(rows, rng), truth(2000, rng)
    x, inputs = (
        np.c_[each, rng.uniform(-1, 1, (len(each), noise))] * 3**0.5
        for each in (x, x_test)
    )
    model = train(kernel, off, x, y, batch, epochs, seed)
    dist = predict(model, inputs).prune(0.001)
    right = dist.n_branches == truth.n_branches(x_test)
    return {
        "exact": right[truth.is_clear(x_test)].mean(),
        "nll": np.mean(truth.log_prob(x_test, y_test) - dist.log_prob(y_test)),
        "components": dist.n_components.mean(),
    }


def find_groups(
    folder: Path, kernel: bool, off: str, setting: str, case: str, seed: int
) -> dict:
    """By the validated recipe with its refit; the last quarter gives the NLL."""
    X, y, hidden = groups.read(folder, case)
    x, end = scale(groups.as_numbers(X)), len(y) * 3 // 4
    cut = int(0.85 * end)
    validation = padded(x[cut:end]), y[cut:end]
    best = kd.KeepBest(validation)
    model = train(kernel, off, x[:cut], y[:cut], 32, 300, seed, best)
    pruner = kd.ComponentPruner(validation_data=validation)
    model.fit(padded(x[:cut]), y[:cut], epochs=0, verbose=0, callbacks=[pruner])
    dist = predict(model, x)
    tracks = kd.Tracks().fit(dist[:end], y[:end])
    found = {
        "nll": -dist.log_prob(y)[end:].mean(),
        "components": dist.n_components.mean(),
    }
    if hidden is None:
        return found | {"exact": np.mean(dist.n_branches == 1)}
    return found | {"rand": adjusted_rand_score(hidden, tracks.assign(dist, y))}


def summarise(lines: list[dict]) -> None:
    table = pd.DataFrame(lines).set_index(["off", "setting", "case", "seed"])
    whole = table.loc["nothing"]
    print(whole.groupby("setting").mean().round(3).to_string(na_rep=""))
    changes = (table - whole).drop("nothing", level="off").groupby(["off", "setting"])
    errors = changes.sem().map(" ± {:.3f}".format)
    text = changes.mean().map("{:+.3f}".format) + errors
    print(text.where(changes.count() > 0, "").to_string())


@contextlib.contextmanager
def switched_off(part: str):
    with contextlib.ExitStack() as stack:
        for owner, values in OFF[part]:
            stack.enter_context(mock.patch.dict(vars(owner), values))
        yield


if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument("--off", nargs="+", default=list(OFF), choices=OFF)
    options.add_argument("--settings", nargs="+", default=[*SETTINGS, "groups"])
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--kernel", action="store_true")
    args = options.parse_args()
    name = "kernel_ablation" if args.kernel else "ablation"
    folder, results, lines = args.data / "groups", Results(args.out, name), []
    cases = {setting: list(shapes) for setting, (shapes, *_) in SETTINGS.items()}
    cases["groups"] = list(pd.read_csv(folder / "index.csv")["file"])
    for seed, off, setting in itertools.product(
        range(args.seeds), args.off, args.settings
    ):
        measure = functools.partial(count, args.kernel)
        if setting == "groups":
            measure = functools.partial(find_groups, folder, args.kernel)
        with switched_off(off):
            lines += [
                results.run(
                    measure,
                    off=off,
                    setting=setting,
                    case=case,
                    seed=seed,
                )
                for case in cases[setting]
            ]
    summarise(lines)
