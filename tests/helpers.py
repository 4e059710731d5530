"""Random mixtures, SciPy's view of them, and small models."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
from scipy import special, stats

import kdensity as kd

ROOT = Path(__file__).parent.parent
FAMILIES = ["normal", "student_t", "lognormal"]
on_tensorflow = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="needs TensorFlow"
)
to_numpy = keras.ops.convert_to_numpy


def random_mixture(family="normal", n=20, k=5, dim=1, full=False, seed=0):
    """Overlapping components, some of them pruned."""
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(k), n) * (rng.random((n, k)) > 0.25)
    weights[:, 0] += 0.01
    weights /= weights.sum(axis=1, keepdims=True)
    shape = (n, k) if dim == 1 else (n, k, dim)
    size = 0.4 if family == "lognormal" else 1.0
    loc, scale = (
        rng.normal(0, 2 * size, shape),
        size * np.exp(rng.uniform(-2, 0.3, shape)),
    )
    df = rng.uniform(2.5, 12, (n, k)) if family == "student_t" else None
    if not full:
        return kd.Mixture(weights, loc, scale, family, df)
    factor = (np.tril(rng.normal(0, 0.5, (*shape, dim)), -1) + np.eye(dim)) * scale[
        ..., None
    ]
    return kd.Mixture(weights, loc, family=family, df=df, scale_tril=factor)


def scipy_components(dist):
    """The components of one target, as one frozen SciPy distribution."""
    return {
        "normal": lambda: stats.norm(dist.loc, dist.scale),
        "student_t": lambda: stats.t(dist.df, dist.loc, dist.scale),
        "lognormal": lambda: stats.lognorm(dist.scale, scale=np.exp(dist.loc)),
    }[dist.family]()


def oracle(dist, method, y):
    """Σ weight × SciPy's `method`, for one target; `y` broadcasts against the rows."""
    values = getattr(scipy_components(dist), method)(np.asarray(y)[..., None])
    return (dist.weights * values).sum(axis=-1)


def oracle_terms(dist, y):
    """log weight + log density from SciPy, for any family and number of targets."""
    n, k, dim = len(dist), dist.k, dist.dim
    y, loc, factors = (
        np.reshape(y, (n, dim)),
        dist.loc.reshape(n, k, dim),
        dist.scale_tril,
    )
    if factors is None:
        factors = dist.scale.reshape(n, k, dim, 1) * np.eye(dim)
    terms = np.empty((n, k))
    for i, j in np.ndindex(n, k):
        matrix = factors[i, j] @ factors[i, j].T
        if dist.family == "student_t":
            terms[i, j] = stats.multivariate_t.logpdf(
                y[i], loc[i, j], matrix, dist.df[i, j]
            )
        elif dist.family == "lognormal":
            log_y = np.log(y[i])
            terms[i, j] = (
                stats.multivariate_normal.logpdf(log_y, loc[i, j], matrix) - log_y.sum()
            )
        else:
            terms[i, j] = stats.multivariate_normal.logpdf(y[i], loc[i, j], matrix)
    with np.errstate(divide="ignore"):
        return terms + np.log(dist.weights)


def oracle_log_prob(dist, y):
    return special.logsumexp(oracle_terms(dist, y), axis=-1)


def lively_output(head, shape=(12, 4)):
    """A head's output with widely varying components."""
    output = head(np.random.default_rng(0).normal(0, 8, shape).astype("float32"))
    return to_numpy(output)


def small_model(head, loss=None, inputs=1, rate=1e-2, **options):
    hidden = [keras.layers.Dense(32, "gelu") for _ in range(2)]
    model = keras.Sequential([keras.Input((inputs,)), *hidden, head])
    model.compile(keras.optimizers.Adam(rate), loss or kd.cec_nll(), **options)
    return model


def trained_model(head, loss, x, y, steps=800, callbacks=()):
    """Trained in one long epoch, which is much quicker than many short ones."""
    rate = keras.optimizers.schedules.CosineDecay(1e-2, steps)
    options = (
        {"steps_per_execution": 100} if keras.backend.backend() == "tensorflow" else {}
    )
    model = small_model(head, loss, x.shape[1], rate, **options)
    rows = np.random.default_rng(0).integers(len(x), size=steps * 128)
    model.fit(
        x[rows],
        y[rows],
        batch_size=128,
        shuffle=False,
        verbose=0,
        callbacks=list(callbacks),
    )
    return model


def quick(**options):
    """A small estimator. Tests that keep these settings share its compiled networks."""
    defaults = {
        "n_members": 2,
        "hidden_units": (32,),
        "max_steps": 300,
        "random_state": 0,
    }
    return kd.MixtureDensityRegressor(**defaults | options)


def coverage(estimator, x, y):
    lower, upper = estimator.predict_interval(x)
    return np.mean((lower <= y) & (y <= upper))


def after_one_step(model, x, y, sample_weight=None):
    """The loss, and the change from a step of gradient descent, which is undone."""
    before = model.get_weights()
    if model.optimizer.name != "one_step":  # else its compiled step serves again
        model.compile(keras.optimizers.SGD(1.0, name="one_step"), model.loss)
    model.reset_metrics()  # `train_on_batch` does not in Keras 3.12
    loss = model.train_on_batch(x, y, sample_weight)
    change = np.concatenate(
        [np.ravel(a - b) for a, b in zip(model.get_weights(), before, strict=True)]
    )
    model.set_weights(before)
    return float(loss), change


QUICKLY = (
    "from tests import quick_backend; quick_backend.speed_up()\n"  # opens a script
)


def run_python(*arguments, cwd=ROOT, check=True, **environment):
    """Run a new interpreter, and return its finished process."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=400
    )
    assert not (check and done.returncode), done.stderr[-3000:]
    return done


def run_example(name, *arguments):
    """Run a script of `examples` in this process, which has imported Keras already."""
    folder = ROOT / "examples"
    with (
        mock.patch.object(sys, "argv", [name, *map(str, arguments)]),
        mock.patch.object(sys, "path", [str(folder), *sys.path]),
    ):
        runpy.run_path(str(folder / f"{name}.py"), run_name="__main__")
