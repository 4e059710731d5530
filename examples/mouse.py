"""
The mouse
=========

A Gaussian mixture beside CEC on a mouse-shaped set, from 10 clusters: the paper's
Figure 1. With a constant input, a head is a plain mixture model, and `assign` clusters.

.. image:: /images/mouse.png
   :alt: Ten Gaussian clusters beside three CEC clusters on a mouse-shaped set.

Through a head with a constant input. The Gaussian mixture keeps all 10 clusters. CEC
ends with the paper's 3: the face and two ears. It needs :doc:`the prior </prior>` for
that, since gradient steps alone leave the face in pieces.
"""

# sphinx_gallery_thumbnail_path = "images/mouse.png"

import numpy as np
from common import keras, parser, save
from matplotlib import pyplot

import kdensity as kd

args = parser(__doc__).parse_args()
points = np.random.default_rng(0).uniform(-1.7, 1.7, (6000, 2))
discs = [((0, 0), 1.0), ((-1.08, 1.08), 0.55), ((1.08, 1.08), 0.55)]
points = points[
    np.any(
        [np.hypot(*(points - centre).T) < radius for centre, radius in discs], axis=0
    )
]
constant, steps = np.ones((len(points), 1)), args.epochs or 5000

figure, axes = pyplot.subplots(1, 2, figsize=(10, 4.8), layout="constrained")
methods = {"Gaussian mixture": (kd.mdn_nll(), None), "CEC": (kd.cec_nll(), "auto")}
for (name, (loss, prior)), ax in zip(methods.items(), axes, strict=True):
    head = kd.MixtureHead(k=10, dim=2, covariance="full", prior=prior).adapt(points)
    model = keras.Sequential([keras.Input((1,)), head])
    rate = keras.optimizers.schedules.CosineDecay(0.1, steps)
    model.compile(
        keras.optimizers.Adam(rate), loss, jit_compile=True, steps_per_execution=100
    )
    rows = np.random.default_rng(0).integers(len(points), size=steps * 256)
    model.fit(
        constant[rows],
        points[rows],
        256,
        verbose=0,
        callbacks=[kd.ComponentPruner(0.01)],
    )

    dist = kd.predict_distribution(model, constant)
    labels = np.unique(dist.assign(points), return_inverse=True)[1]
    ax.scatter(*points.T, s=7, c=np.array(kd.plots.COLORS)[labels], linewidths=0)
    ax.set(
        title=f"{name}: {dist.n_components[0]} of 10 clusters remain", aspect="equal"
    )
    print(ax.get_title())
save(figure, args.out, "mouse")
