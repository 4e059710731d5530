"""The network and the output folder that the gallery's scripts share."""

import argparse
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras


def parser(description):
    options = argparse.ArgumentParser(description=description.split("\n\n")[1])
    options.add_argument(
        "--out", type=Path, default=Path("output"), help="default: %(default)s"
    )
    options.add_argument("--epochs", type=int, help="fewer, for a quick look")
    return options


def fit(head, loss, x, y, epochs, callbacks=(), batch_size=128):
    """Two Dense layers of 64 gelu and `head`, trained by Adam with a cosine decay."""
    hidden = [keras.layers.Dense(64, "gelu") for _ in range(2)]
    model = keras.Sequential([keras.Input(x.shape[1:]), *hidden, head])
    rate = keras.optimizers.schedules.CosineDecay(
        3e-3, epochs * -(-len(x) // batch_size)
    )
    model.compile(
        keras.optimizers.Adam(rate), loss, jit_compile=True, steps_per_execution=32
    )
    model.fit(x, y, batch_size, epochs, verbose=0, callbacks=list(callbacks))
    return model


def save(figure, folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=90)
    print(f"Wrote {folder / name}.png")


keras.utils.set_random_seed(0)
