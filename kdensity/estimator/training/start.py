"""Members before training."""

import dataclasses

import numpy as np

from kdensity.arrays import Floats
from kdensity.estimator.members import Network
from kdensity.estimator.network import Architecture
from kdensity.estimator.ramps import Ramps, ramp_weights, shared_size
from kdensity.estimator.training.batches import Examples
from kdensity.estimator.training.designs import (
    Design,
    dense_weights,
    head_bias,
    used_components,
)
from kdensity.estimator.training.plan import Plan
from kdensity.estimator.units import Units
from kdensity.families import get_family
from kdensity.heads.centers import make_centers
from kdensity.heads.parameterization import SHARED, kernel_units
from kdensity.heads.working_targets import WorkingTargets

# Held-out rows may narrow the scales down to this share of their floor.
_NARROWEST = 0.75
_CENTERS = 40  # fixed centres must cover the whole range


@dataclasses.dataclass(frozen=True)
class Problem:
    """What every member is trained from."""

    plan: Plan
    examples: Examples
    working: WorkingTargets
    units: Units
    ramps: Ramps


def fresh_network(
    problem: Problem,
    designs: list[Design],
    rng: np.random.Generator,
) -> Network:
    """A member of each of `designs`, adapted to the targets."""
    plan = problem.plan
    working = problem.working
    units = problem.units
    y = units.standardise(working.values)
    encodings = [getattr(problem.ramps, design.ramps) for design in designs]
    weights = ramp_weights(
        encodings,
        [each.size for each in designs],
        problem.examples.x,
    )
    for name in "dropout", "follows_trend":
        values = [getattr(design, name) for design in designs]
        weights[name] = np.array(values, float)[:, None, None]

    counts = [plan.k or design.k for design in designs]
    if plan.method == "kmn":
        weights |= _kernel_weights(y, working.weights, plan.k, units.standard_family)
        counts = [len(weights["centers"])] * len(designs)
    k = max(counts)
    used = [used_components(count, k) for count in counts]
    architecture = _architecture(
        problem,
        len(designs),
        weights["ramp_bias"].shape[-1],
        k,
    )
    weights |= dense_weights(architecture, rng)
    if architecture.has_kernels:
        floor = np.sqrt(weights["variance_floor"].min())
    else:
        weights |= _mixture_weights(problem, architecture, designs, used)
        floor = weights["floor"]

    if architecture.fits_mean:
        weights["log_unit"] = units.unit[:, None]
        weights["least_amount"] = np.exp(y.min(axis=0) * units.unit)[:, None]
    if architecture.censored:
        weights |= units.standardise_follow_up(working.follow_up)._asdict()
    if architecture.atoms:
        shape = len(designs), architecture.head_inputs, len(working.atom_odds)
        weights["atom_kernel"] = np.zeros(shape)
        weights["atom_bias"] = np.tile(working.atom_odds, (len(designs), 1, 1, k))
    widening = np.ones(len(designs))
    return Network(architecture, weights, used, widening, _NARROWEST * floor)


def _architecture(problem: Problem, members: int, ramps: int, k: int) -> Architecture:
    plan = problem.plan
    working = problem.working
    y = problem.examples.y
    dim = y.shape[1]
    has_intervals = y.ndim > 2
    has_open_top = has_intervals and np.isposinf(y[..., 1])[working.known].any()
    return Architecture(
        members=members,
        features=shared_size(problem.examples.x.shape[1]),
        ramps=ramps,
        hidden_units=plan.hidden_units,
        method=plan.method,
        k=k,
        dim=dim,
        family=problem.units.standard_family,
        covariance=plan.covariance,
        atoms=len(working.atom_odds) // dim,
        intervals=has_intervals,
        censored=bool(working.follow_up.tail.any()),
        fits_mean=problem.units.is_logarithmic and not has_open_top,
    )


def _mixture_weights(
    problem: Problem,
    architecture: Architecture,
    designs: list[Design],
    used: list[list[int]],
) -> dict[str, Floats]:
    """The head's scaling, and a bias that starts each member as its design asks."""
    working, units = problem.working, problem.units
    scaling = working.scaling(get_family(units.family), architecture.k)
    scaling = units.standardise_scaling(scaling)
    errors = np.abs(units.standardise(working.values) - problem.examples.trend)
    typical = np.quantile(errors[working.weights > 0], 0.75, axis=0)
    spread = typical[:, None].clip(1e-3, 1)
    biases = [
        head_bias(architecture, design, own, scaling, spread**design.follows_trend)
        for design, own in zip(designs, used, strict=True)
    ]
    gate_start = np.array(SHARED.gate_start)
    return scaling._asdict() | {"gate_start": gate_start, "head_bias": np.array(biases)}


def _kernel_weights(
    y: Floats,
    weights: Floats,
    k: int | None,
    family: str,
) -> dict[str, Floats]:
    if y.shape[1] > 1 or family != "normal":
        raise ValueError(
            "method='kmn' has normal or lognormal kernels for one target. For several "
            "targets, or family='student_t', use 'mdn' or 'cec'."
        )
    k = k or min(_CENTERS, len(np.unique(y[weights > 0])))
    centers = make_centers(y, k, sample_weight=weights)
    unit, floor = kernel_units(centers)
    return {"centers": centers, "variance_unit": unit, "variance_floor": floor}
