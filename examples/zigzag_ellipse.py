"""
Zigzag and ellipse
==================

MDN beside CEC on a zigzag and an ellipse at k=10: the paper's Figure 3.

.. image:: /images/zigzag_ellipse.png
   :alt: Surviving components of MDN and CEC on a zigzag and an ellipse.

CEC keeps 5 components on the zigzag and 4 on the ellipse, where the paper keeps 9 and
6. Unlike the paper, we see no region that CEC fits and MDN misses.
"""

# sphinx_gallery_thumbnail_path = "images/zigzag_ellipse.png"

import numpy as np
from common import fit, parser, save
from matplotlib import pyplot

import kdensity as kd

args = parser(__doc__).parse_args()
grid = np.linspace(-1, 1, 400)[:, None]
figure, axes = pyplot.subplots(2, 2, figsize=(11, 7), sharex=True, layout="constrained")
for name, column in zip(("zigzag", "ellipse"), axes.T, strict=True):
    shape = kd.datasets.SHAPES[name]
    x, y = shape(4000)
    for method, loss, ax in zip(
        ("MDN", "CEC"), (kd.mdn_nll(), kd.cec_nll()), column, strict=True
    ):
        pruner = kd.ComponentPruner(validation_data=shape(1000, seed=1))
        model = fit(
            kd.MixtureHead(k=10, prior=None).adapt(y),
            loss,
            x,
            y,
            args.epochs or 200,
            [pruner],
        )
        dist = kd.predict_distribution(model, grid)
        title = f"{method}: {dist.weights.any(axis=0).sum()} of 10 survive somewhere"
        kd.plots.components(dist, grid, (x, y), ax).set_title(title)
        print(f"{name}, {title}; {dist.n_components.mean():.1f} an input")
save(figure, args.out, "zigzag_ellipse")
