"""The time of a training step, beside keras-mdn-layer's head and a plain MSE head.

The network has 16 inputs and two Dense layers of 128. Set KERAS_BACKEND for
another back end, and --batch 8192 on a GPU.
"""

import functools

import keras_mdn_layer
import numpy as np

import kdensity as kd
from benchmarks.common import interleave, keras, parser, ratio


def mean_square(y, output):
    """The cheapest loss that uses every output: a floor under any head's cost."""
    return keras.ops.mean(keras.ops.square(output), axis=-1)


def heads(k: int, y: np.ndarray) -> dict:
    dim, centers = y.shape[1], kd.make_centers(y[:, 0], k)
    result = {
        "mse": (keras.layers.Dense(dim), "mse"),
        "bare Dense of the same size": (
            keras.layers.Dense(k * (1 + 2 * dim)),
            mean_square,
        ),
        "keras-mdn-layer": (
            keras_mdn_layer.MDN(dim, k),
            keras_mdn_layer.get_mixture_loss_func(dim, k),
        ),
        "cec_nll": (kd.MixtureHead(k, dim).adapt(y), kd.cec_nll(k)),
        "mdn_nll": (kd.MixtureHead(k, dim).adapt(y), kd.mdn_nll(k)),
    }
    return result | (
        {"kmn_nll": (kd.KernelMixtureHead(centers), kd.kmn_nll(centers))}
        if dim == 1
        else {}
    )


def as_batches(x: np.ndarray, y: np.ndarray, size: int) -> dict:
    """Arguments for `fit` that add as little as possible to the steps themselves."""
    if keras.backend.backend() != "tensorflow":
        return {"x": x, "y": y, "batch_size": size}
    import tensorflow as tf

    options = tf.data.Options()
    # Its thread can sleep on after a fit, which doubles the time.
    options.autotune.enabled = False
    batches = tf.data.Dataset.from_tensor_slices((x, y)).batch(size).cache()
    return {"x": batches.with_options(options)}


def compare(k: int, dim: int, batch: int, rounds: int, **options) -> None:
    rng, steps = np.random.default_rng(0), 128
    x, y = (
        rng.normal(size=(steps * batch, width)).astype("float32") for width in (16, dim)
    )
    jobs, data = {}, as_batches(x, y, batch)
    for name, (head, loss) in heads(k, y).items():
        hidden = [keras.layers.Dense(128, "relu") for _ in range(2)]
        model = keras.Sequential([keras.Input((16,)), *hidden, head])
        model.compile("adam", loss, **options)
        jobs[name] = functools.partial(model.fit, **data, shuffle=False, verbose=0)
    times = interleave(jobs, rounds) / steps
    print(f"{keras.backend.backend()}, k={k}, {dim} target(s), {options}")
    for name in list(jobs)[1:]:
        print(
            f"  {name}: {1e3 * times[name].median():.2f} ms; "
            f"{ratio(times, name, 'mse')} × MSE; "
            f"{ratio(times, name, 'keras-mdn-layer')} × keras-mdn-layer",
            flush=True,
        )


def prediction(rounds: int) -> None:
    x = np.random.default_rng(0).normal(size=(50_000, 16)).astype("float32")
    hidden = [keras.layers.Dense(128, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((16,)), *hidden, kd.MixtureHead(20)])
    jobs = {
        "ours": lambda: kd.predict_distribution(model, x),
        "predict": lambda: model.predict(x, verbose=0),
        "predict, batch 4096": lambda: model.predict(x, 4096, verbose=0),
    }
    times = interleave(jobs, rounds)
    for name in list(jobs)[1:]:
        print(f"predict_distribution: {ratio(times, 'ours', name)} × {name}")


CASES = {  # k, targets, steps_per_execution, jit_compile
    "plain": (20, 1, 1, False),
    "steps": (20, 1, 32, False),
    "xla": (20, 1, 32, True),
    "k100": (100, 1, 32, False),
    "targets31": (20, 31, 32, False),
    "jax": (20, 1, 1, True),
}

if __name__ == "__main__":
    options = parser(__doc__)
    default = ["jax"] if keras.backend.backend() == "jax" else list(CASES)[:-1]
    options.add_argument(
        "--cases", nargs="+", default=[*default, "predict"], choices=[*CASES, "predict"]
    )
    options.add_argument("--batch", type=int, default=256)
    options.add_argument("--rounds", type=int, default=20)
    args = options.parse_args()
    for case in args.cases:
        if case == "predict":
            prediction(args.rounds)
        else:
            k, dim, steps, xla = CASES[case]
            compare(
                k,
                dim,
                args.batch,
                args.rounds,
                steps_per_execution=steps,
                jit_compile=xla,
            )
