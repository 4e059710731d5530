"""
A car
=====

A car as two surfaces over the ground plane, from 2,048 points: the paper's Figure 4.

.. image:: /images/car.png
   :alt: A car's points split into a floor and a body, and the two fitted surfaces.

From 2,048 points; `--obj FILE` takes any mesh. The generated car splits into floor and
body, as the paper's ShapeNet cars do. A low-polygon sedan with wheels splits
differently: into the cabin, and everything below it.
"""

# sphinx_gallery_thumbnail_path = "images/car.png"

from pathlib import Path

import numpy as np
from common import fit, parser, save
from matplotlib import pyplot

import kdensity as kd

POINTS, rng = 2048, np.random.default_rng(0)


def generated_car():
    """Points (x, height, z) on a flat floor and on a body with a cabin."""
    x, z = rng.uniform(-0.4, 0.4, POINTS), rng.uniform(-1, 1, POINTS)
    body = np.interp(
        z,
        [-1, -0.9, -0.6, -0.4, 0.15, 0.45, 0.9, 1],
        [0.3, 0.4, 0.42, 0.7, 0.7, 0.42, 0.36, 0.25],
    )
    height = np.where(rng.random(POINTS) < 0.55, body * (1 - 0.8 * x**2), 0.08)
    return np.c_[x, height + rng.normal(0, 0.01, POINTS), z]


def sample_mesh(path):
    """Points spread evenly over the faces of a Wavefront .obj file, with y up."""
    lines = [line.split() for line in path.read_text(errors="replace").splitlines()]
    vertices, triangles = [], []
    for kind, *values in filter(None, lines):
        if kind == "v":
            vertices.append([float(value) for value in values[:3]])
        elif kind == "f":  # indices count from 1, or back from the latest vertex
            face = [int(value.split("/")[0]) for value in values]
            face = [i - 1 if i > 0 else len(vertices) + i for i in face]
            triangles += [
                (face[0], face[i], face[i + 1]) for i in range(1, len(face) - 1)
            ]
    if not triangles:
        raise SystemExit(
            f"error: {path} has no faces. Export the mesh as Wavefront .obj."
        )
    corners = np.array(vertices)[np.array(triangles)]
    area = np.linalg.norm(
        np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1
    )
    chosen = corners[rng.choice(len(area), POINTS, p=area / area.sum())]
    return np.einsum("pc,pcd->pd", rng.dirichlet(np.ones(3), POINTS), chosen)


options = parser(__doc__)
options.add_argument(
    "--obj", type=Path, help="a mesh to use in place of the generated car"
)
args = options.parse_args()
points = sample_mesh(args.obj) if args.obj else generated_car()
ground, height = points[:, [2, 0]], points[:, 1]
inputs = (ground - ground.mean(axis=0)) / ground.std(axis=0)
model = fit(
    kd.MixtureHead(k=2, prior=None).adapt(height),
    kd.cec_nll(k=2),
    inputs,
    height,
    args.epochs or 400,
)
dist = kd.predict_distribution(model, inputs).prune(0.05)

figure, axes = pyplot.subplots(
    1, 2, figsize=(9, 4.4), subplot_kw={"projection": "3d"}, layout="constrained"
)
axes[0].scatter(
    *ground.T, height, s=3, c=np.array(kd.plots.COLORS)[dist.assign(height)]
)
for component, color in enumerate(kd.plots.COLORS[:2]):
    live = dist.weights[:, component] > 0
    axes[1].plot_trisurf(
        *ground[live].T, dist.loc[live, component], color=color, linewidth=0
    )
for ax, title in zip(
    axes, ("Points, by component", "The two components' locations"), strict=True
):
    ax.set(title=title, zlim=(height.min(), height.max()))
    ax.set_box_aspect(np.ptp(np.c_[ground, height], axis=0), zoom=1.08)
    ax.view_init(14, -65)
    ax.set_axis_off()
save(figure, args.out, args.obj.stem if args.obj else "car")
