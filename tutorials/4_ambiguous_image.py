"""
An image with two answers
=========================

By how much has this digit been turned? A 4 has one answer. A 0 looks the same upside
down, so it has two, half a turn apart. A network trained on squared error would answer
with their mean, which is wrong for both.

The digits ship with scikit-learn, and are from Alpaydin and Kaynak (1998).
"""

# %%
# Turn each digit several times
# -----------------------------

import keras
import numpy as np
from matplotlib import pyplot
from scipy import ndimage
from sklearn.datasets import load_digits

import kdensity as kd

keras.utils.set_random_seed(0)
digits, rng = load_digits(), np.random.default_rng(0)
upright = ndimage.zoom(
    np.pad(digits.images / 16, [(0, 0), (1, 1), (1, 1)]), (1, 1.6, 1.6), order=1
)
zeros, fours = upright[digits.target == 0], upright[digits.target == 4]
zeros = np.concatenate([zeros, zeros[:, ::-1, ::-1]], axis=1).reshape(-1, 16, 16)


def turn(images, angles):
    pairs = zip(images, angles, strict=True)
    return np.array([ndimage.rotate(*pair, reshape=False, order=1) for pair in pairs])[
        ..., None
    ]


known = np.concatenate([zeros[2:], fours[1:]])
angles = rng.uniform(0, 360, 8000)
images = turn(rng.choice(known, len(angles)), angles)

# %%
# A small convolutional network
# -----------------------------
# Only its last layer and its loss differ from those of a plain regression.

model = keras.Sequential(
    [
        keras.Input((16, 16, 1)),
        keras.layers.Conv2D(16, 3, strides=2, activation="gelu"),
        keras.layers.Conv2D(32, 3, strides=2, activation="gelu"),
        keras.layers.Flatten(),
        keras.layers.Dense(64, "gelu"),
        kd.MixtureHead(k=10).adapt(angles),
    ]
)
model.compile(keras.optimizers.Adam(3e-3), kd.mdn_nll(), steps_per_execution=32)
callbacks = [kd.KeepBest(), kd.ComponentPruner()]
_ = model.fit(
    images, angles, epochs=25, validation_split=0.1, callbacks=callbacks, verbose=0
)

# %%
# Two digits that it has not seen
# -------------------------------
# Both are turned by 60°.

new = turn([fours[0], zeros[0]], [60, 60])
dist = kd.predict_distribution(model, new)

_, axes = pyplot.subplots(
    2, 2, figsize=(9, 5), width_ratios=[1, 3], layout="constrained"
)
for image, one, (left, right) in zip(new, dist, axes, strict=True):
    left.imshow(image, cmap="Greys")
    left.set_axis_off()
    kd.plots.row(one, ax=right).set(xlim=(0, 360), xlabel="angle")
    right.axvline(one.mean(), color="k", ls=":")
    right.set_title(f"The mean, dotted, is {one.mean():.0f}°")
pyplot.show()
