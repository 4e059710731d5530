"""Train one model in two processes, each reading its own shard of a stream.

Run without options, it starts both workers on this machine. On real machines, run it on
each with the same --workers and its own --index.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

SHARDS, ROWS, BATCH = 8, 4096, 128


def train(workers: list[str], index: int, epochs: int, out: Path) -> None:
    config = {
        "cluster": {"worker": workers},
        "task": {"type": "worker", "index": index},
    }
    os.environ["TF_CONFIG"] = json.dumps(config)
    import tensorflow as tf

    # Before any other TensorFlow call.
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    import keras

    import kdensity as kd

    def read(shard):  # stands in for reading one file
        x, y = tf.numpy_function(
            kd.datasets.two_branches, [ROWS, shard], [tf.float64] * 2
        )
        x, y = (
            tf.reshape(tf.cast(x, "float32"), (-1, 1)),
            tf.reshape(tf.cast(y, "float32"), (-1,)),
        )
        return tf.data.Dataset.from_tensor_slices((x, y))

    def stream(parts=1, part=0):
        return (
            tf.data.Dataset.range(SHARDS).shard(parts, part).flat_map(read).batch(BATCH)
        )

    with strategy.scope():
        # Every worker adapts on the whole stream, so that they agree.
        head = kd.MixtureHead(k=10).adapt(stream())
        hidden = [keras.layers.Dense(32, "gelu") for _ in range(2)]
        model = keras.Sequential([keras.Input((1,)), *hidden, head])
        optimizer, loss = keras.optimizers.Adam(3e-3), kd.cec_nll()
        optimizer.build(model.trainable_variables)

    def step(x, y):
        with tf.GradientTape() as tape:
            value = loss(y, model(x, training=True))
            # The prior's charges, on a small table.
            value += sum(model.losses) / len(workers)
        optimizer.apply(tape.gradient(value, model.trainable_variables))

    # `model.fit` does not work under this strategy in Keras 3.16.
    run = tf.function(lambda batch: strategy.run(step, batch))
    batches = strategy.distribute_datasets_from_function(
        lambda _: stream(len(workers), index)
    )
    for _ in range(epochs):
        for batch in batches:
            run(batch)

    pruner = kd.ComponentPruner(
        validation_data=kd.datasets.two_branches(1000, seed=SHARDS)
    )
    pruner.apply(model).save(out / f"worker_{index}.keras")
    print(f"Worker {index}: {pruner.report_}")


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", nargs="+", metavar="HOST:PORT")
    parser.add_argument("--index", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    if args.workers:
        train(args.workers, args.index, args.epochs, args.out)
    else:
        command = [
            sys.executable,
            *sys.argv,
            "--workers",
            free_address(),
            free_address(),
        ]
        children = [subprocess.Popen([*command, "--index", str(i)]) for i in range(2)]
        sys.exit(any([child.wait() for child in children]))  # noqa: C419 (waits for both)
