"""The epochs that `mdn_nll` needs to reach keras-mdn-layer's best validation NLL.

Both have k=20, two Dense layers of 64 relu, Adam, batches of 128 and standardised data.
"""

from pathlib import Path

import keras_mdn_layer
import numpy as np
from sklearn.preprocessing import scale

import kdensity as kd
from benchmarks.common import Results, keras, parser
from benchmarks.real_tables import read_table


def curve(head, loss, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """The validation NLL after each of 100 epochs."""
    keras.utils.set_random_seed(seed)
    hidden = [keras.layers.Dense(64, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input(x.shape[1:]), *hidden, head])
    model.compile("adam", loss, steps_per_execution=64)
    history = model.fit(x, y, 128, 100, validation_split=0.2, verbose=0).history
    return np.array(history["val_loss"])


def measure(folder: Path, table: str, seed: int) -> dict[str, float]:
    x, y = map(scale, read_table(folder, table))
    order = np.random.default_rng(seed).permutation(len(y))
    x, y = x[order], y[order, None]
    peer = curve(
        keras_mdn_layer.MDN(1, 20),
        keras_mdn_layer.get_mixture_loss_func(1, 20),
        x,
        y,
        seed,
    )
    ours = curve(kd.MixtureHead(20).adapt(y), kd.mdn_nll(), x, y, seed)
    reached = np.flatnonzero(ours <= peer.min())
    share = (reached[0] + 1) / (peer.argmin() + 1) if len(reached) else np.nan
    return {"ours": ours.min(), "peer": peer.min(), "share of its epochs": share}


if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument(
        "--tables", nargs="+", default=["power", "concrete", "speed_flow"]
    )
    options.add_argument("--seeds", type=int, default=3)
    args = options.parse_args()
    results = Results(args.out, "convergence")
    for seed in range(10, 10 + args.seeds):
        for name in args.tables:
            results.run(measure, args.data, table=name, seed=seed)
    results.summarise("table")
