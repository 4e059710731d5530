"""What the benchmarks share: resumable results, timing, and the reference network."""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras

RESULTS = Path(__file__).parent.parent / "output" / "benchmarks"


def parser(description: str | None, data: bool = False) -> argparse.ArgumentParser:
    """The options that every benchmark has."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument(
        "--out", type=Path, default=RESULTS, help="the folder for results"
    )
    if data:
        result.add_argument(
            "--data", type=Path, required=True, help="the folder of data sets"
        )
    return result


class Results:
    """A JSON line for each finished run, so that a stopped benchmark resumes."""

    def __init__(self, folder: Path, name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{name}.jsonl"
        self.path.touch()

    def _lines(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def run(
        self, measure: Callable[..., dict[str, Any]], *args: Any, **key: Any
    ) -> dict[str, Any]:
        """The line of this key.

        If there is none yet, record that of `measure(*args, **key)`.
        """
        for line in self._lines():
            if key.items() <= line.items():
                return line
        text = json.dumps(key | measure(*args, **key), default=float)
        with self.path.open("a") as file:
            file.write(text + "\n")
        print(text[:300], flush=True)
        return json.loads(text)

    def summarise(self, *by: str) -> None:
        """Print each measure's mean and standard error."""
        groups = pd.DataFrame(self._lines()).groupby(list(by), sort=False, dropna=False)
        mean, error = groups.mean(numeric_only=True), groups.sem(numeric_only=True)
        table = mean.map("{:.3f}".format) + error.map(" ± {:.3f}".format).where(
            error.notna(), ""
        )
        table = table.drop(columns=["seed", "split"], errors="ignore").replace(
            "nan", ""
        )
        print(table.assign(runs=groups.size()).to_string())


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    """A call's result, and the seconds it took."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def interleave(jobs: dict[str, Callable[[], Any]], rounds: int) -> pd.DataFrame:
    """Seconds for each job in each round, in shuffled order, after a warm-up."""
    rng = np.random.default_rng(0)
    times = [
        {name: timed(jobs[name])[1] for name in rng.permutation(list(jobs)).tolist()}
        for _ in range(rounds + 1)
    ]
    return pd.DataFrame(times[1:])


def ratio(times: pd.DataFrame, first: str, second: str) -> str:
    """The median of the rounds' ratios, with its quartiles."""
    return "{1:.2f} ({0:.2f} to {2:.2f})".format(
        *np.quantile(times[first] / times[second], [0.25, 0.5, 0.75])
    )


def fit_reference(
    make_head: Callable[[], keras.Layer],
    loss: Any,
    x: np.ndarray,
    y: np.ndarray,
    seed: int,
    callbacks: Any = (),
    fast: bool = True,
) -> keras.Model:
    """Two Dense layers of 64 gelu, for 200 epochs in batches of 128.

    Adam's rate decays from 3e-3 along a cosine.
    """
    keras.utils.set_random_seed(seed)
    hidden = [keras.layers.Dense(64, "gelu") for _ in range(2)]
    model = keras.Sequential([keras.Input(x.shape[1:]), *hidden, make_head()])
    schedule = keras.optimizers.schedules.CosineDecay(3e-3, 200 * -(-len(x) // 128))
    options = {"jit_compile": True, "steps_per_execution": 32} if fast else {}
    model.compile(keras.optimizers.Adam(schedule), loss, **options)
    model.fit(x, y, batch_size=128, epochs=200, verbose=0, callbacks=list(callbacks))
    return model
