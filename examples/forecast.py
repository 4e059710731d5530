"""
A series that switches regime
=============================

Sampled futures of a series that switches between two regimes.

.. image:: /images/forecast.png
   :alt: Sampled futures stay near one of two levels; their mean drifts between them.

A GRU with `MixtureSampler`. The futures switch at 4% of steps, as the series does.
"""

# sphinx_gallery_thumbnail_path = "images/forecast.png"

import numpy as np
from common import keras, parser, save
from matplotlib import pyplot

import kdensity as kd

args, rng = parser(__doc__).parse_args(), np.random.default_rng(0)
level = np.where(
    np.cumsum(rng.random((1024, 41)) < 0.04, axis=1) % 2, 1, -1
) * rng.choice([-1, 1], (1024, 1))
series = (level + rng.normal(0, 0.12, level.shape))[..., None]
x, y = series[:, :-1], series[:, 1:]

model = keras.Sequential(
    [
        keras.Input((None, 1)),
        keras.layers.GRU(16, return_sequences=True),
        kd.MixtureHead(k=5).adapt(y),
    ]
)
epochs = args.epochs or 40
model.compile(
    keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, 16 * epochs)),
    kd.mdn_nll(),
)
model.fit(
    x, y, batch_size=64, epochs=epochs, verbose=0, callbacks=[kd.ComponentPruner()]
)

generator = keras.Sequential([keras.Input((None, 1)), model, kd.MixtureSampler(seed=0)])
paths = np.repeat(series[:1], 300, axis=0)
for _ in range(30):
    paths = np.concatenate([paths, generator.predict_on_batch(paths)[:, -1:]], axis=1)

figure, ax = pyplot.subplots(figsize=(10, 3.8), layout="constrained")
future, steps = paths[:, 40:, 0].T, np.arange(40, 71)
ax.plot(series[0], color="black", label="observed")
ax.plot(steps, future[:, 3:60], color=kd.plots.COLORS[0], alpha=0.08)
ax.plot(
    steps, future[:, :3], color=kd.plots.COLORS[0], label=["sampled futures", "_", "_"]
)
ax.plot(
    steps,
    future.mean(axis=1),
    "--",
    color=kd.plots.COLORS[1],
    lw=2.5,
    label="their mean",
)
ax.set(xlabel="step", ylabel="value")
figure.legend(frameon=False, ncols=3, loc="outside upper center")
print(
    f"Futures switch at {np.mean(np.diff(future > 0, axis=0)):.1%} of steps; the "
    "series at 4%."
)
save(figure, args.out, "forecast")
