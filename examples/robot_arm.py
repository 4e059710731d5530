"""
A two-link arm
==============

Inverse kinematics of a two-link arm: the mean of two solutions misses, and each mode
reaches.

.. image:: /images/robot_arm.png
   :alt: Two arm poses reach the goal, and their mean points past it.

The elbow can bend either way. Over 201 goals, the mean of the predicted angles misses
by 0.5 on average, and the two modes by less than 0.01.
"""

# sphinx_gallery_thumbnail_path = "images/robot_arm.png"

import numpy as np
from common import fit, parser, save
from matplotlib import pyplot

import kdensity as kd


def joints(angles):
    """The base, the elbow and the hand, shape (..., 3, 2)."""
    directions = np.cumsum(angles, axis=-1)
    links = np.stack([np.cos(directions), np.sin(directions)], axis=-1) * [[1.0], [0.8]]
    return np.cumsum(np.insert(links, 0, 0, axis=-2), axis=-2)


def miss(angles, goals):
    return np.linalg.norm(joints(angles)[:, -1] - goals, axis=1).mean()


args, rng = parser(__doc__).parse_args(), np.random.default_rng(0)
angles = rng.uniform([-0.8, -2.4], [2.4, 2.4], (6000, 2))
hands = joints(angles)[:, -1] + rng.normal(0, 0.01, (6000, 2))
head = kd.MixtureHead(k=8, dim=2, covariance="full").adapt(angles)
model = fit(
    head, kd.cec_nll(), hands, angles, args.epochs or 200, [kd.ComponentPruner(0.02)]
)

goals = np.r_[[[0.9, 0.9]], rng.uniform(0.7, 1.1, (200, 2))]
dist = kd.predict_distribution(model, goals)
modes = dist.modes()
solutions = modes[["value_0", "value_1"]].to_numpy()
print(f"The mean misses by {miss(dist.mean(), goals):.3f} on average,")
print(
    f"and the {len(modes) / len(goals):.1f} modes by "
    f"{miss(solutions, goals[modes['row']]):.3f}."
)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
for solution, color in zip(solutions[modes["row"] == 0], kd.plots.COLORS, strict=False):
    left.plot(*joints(solution).T, "o-", color=color, lw=4, label="a mode")
left.plot(*joints(dist.mean()[0]).T, "o--", color="0.4", label="the mean")
left.plot(*goals[0], "k*", ms=16, label="the goal")
left.set(aspect="equal", title="The arm", ylim=(-0.1, 1.6))
left.legend(frameon=False, loc="upper left", ncols=2)
kd.plots.contour(dist[0], ax=right).set(
    xlabel="shoulder", ylabel="elbow", title="Its angles"
)
save(figure, args.out, "robot_arm")
