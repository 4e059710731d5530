"""
Two circles
===========

MDN beside CEC on two circles at k=10, as training goes on: the paper's Figure 2.

.. image:: /images/circles.png
   :alt: Components of MDN and CEC on two circles at six stages of training.

At k=10. Both methods cover the circles. CEC is down to one component an arc by epoch
16, and MDN keeps overlapping ones for much longer. As in the paper, the final fits look
alike.
"""

# sphinx_gallery_thumbnail_path = "images/circles.png"

import numpy as np
from common import fit, keras, parser, save
from matplotlib import pyplot

import kdensity as kd

args = parser(__doc__).parse_args()
stops = [epoch for epoch in (1, 4, 16, 64, 512, 1024) if epoch <= (args.epochs or 1024)]
(x, y), grid = kd.datasets.two_circles(2048), np.linspace(-1, 1, 400)[:, None]
figure, axes = pyplot.subplots(
    2,
    len(stops),
    figsize=(2.5 * len(stops), 5.4),
    sharex=True,
    sharey=True,
    squeeze=False,
    layout="constrained",
)


class Draw(keras.callbacks.Callback):
    def __init__(self, name, row):
        self.name, self.axes = name, dict(zip(stops, row, strict=True))

    def on_epoch_end(self, epoch, logs=None):
        if ax := self.axes.get(epoch + 1):
            dist = kd.predict_distribution(self.model, grid).prune(0.01)
            kd.plots.components(dist, grid, (x, y), ax).set_title(
                f"{self.name}, epoch {epoch + 1}"
            )
            ax.label_outer()


for name, loss, row in zip(
    ("MDN", "CEC"), (kd.mdn_nll(), kd.cec_nll()), axes, strict=True
):
    model = fit(
        kd.MixtureHead(k=10, prior=None).adapt(y),
        loss,
        x,
        y,
        stops[-1],
        [Draw(name, row)],
    )
    dist = kd.predict_distribution(model, grid).prune(0.01)
    print(f"{name}: {dist.n_components.mean():.1f} components an input")
save(figure, args.out, "circles")
