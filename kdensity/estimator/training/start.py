"""Members before training."""

import dataclasses

import numpy as np

from kdensity.arrays import Floats
from kdensity.estimator.ensemble import Committee
from kdensity.estimator.network import Architecture
from kdensity.estimator.ramps import Ramps, ramp_weights, shared_size
from kdensity.estimator.training.batches import Examples
from kdensity.estimator.training.designs import Design, dense_weights, head_bias, used_components
from kdensity.estimator.training.plan import Plan
from kdensity.estimator.units import Units
from kdensity.families import get_family
from kdensity.heads.centers import make_centers
from kdensity.heads.parameterization import SHARED, kernel_units
from kdensity.heads.working_targets import WorkingTargets

_NARROWEST = 0.75  # of the floor under the scales: as far as held-out rows may narrow them
_CENTERS = 40  # fixed centres must cover the whole range


@dataclasses.dataclass(frozen=True)
class Problem:
    """What every member is trained from."""

    plan: Plan
    examples: Examples
    working: WorkingTargets
    units: Units
    ramps: Ramps


def fresh_committee(problem: Problem, designs: list[Design], rng: np.random.Generator) -> Committee:
    """A member of each of `designs`, adapted to the targets."""
    plan, examples, working, units = problem.plan, problem.examples, problem.working, problem.units
    y, kernels = units.standardise(working.values), plan.method == "kmn"
    encodings = [getattr(problem.ramps, design.ramps) for design in designs]
    weights = ramp_weights(encodings, [design.size for design in designs], examples.x)
    k = plan.k or max(design.k for design in designs)
    if kernels:
        weights |= _kernel_weights(y, working.weights, plan.k, units.standard_family)
        k = len(weights["centers"])
    censored = bool(working.follow_up.tail.any())
    has_open_top = examples.y.ndim == 3 and np.isposinf(examples.y[..., 1])[working.known].any()
    architecture = Architecture(
        len(designs),
        shared_size(examples.x.shape[1]),
        weights["ramp_bias"].shape[-1],
        plan.hidden_units,
        plan.method,
        k,
        y.shape[1],
        units.standard_family,
        plan.covariance,
        len(working.atom_odds) // y.shape[1],
        examples.y.ndim == 3,
        censored,
        units.family == "lognormal" and not has_open_top,
    )
    if architecture.fits_mean:
        weights["log_unit"] = units.unit[:, None]
        weights["least_amount"] = np.exp(y.min(axis=0) * units.unit)[:, None]
    if architecture.censored:
        weights |= units.standardise_follow_up(working.follow_up)._asdict()
    used = [used_components(k if plan.k or kernels else design.k, k) for design in designs]
    weights |= dense_weights(architecture, rng)
    for name in "dropout", "follows_trend":
        weights[name] = np.array([getattr(design, name) for design in designs], float)[
            :, None, None
        ]
    if architecture.atoms:
        inputs = (architecture.ramps, *plan.hidden_units)[: 2 if kernels else None][-1]
        weights["atom_kernel"] = np.zeros((len(designs), inputs, len(working.atom_odds)))
        weights["atom_bias"] = np.tile(working.atom_odds, (len(designs), 1, 1, k))
    if not kernels:
        scaling = units.standardise_scaling(working.scaling(get_family(units.family), k))
        errors = np.quantile(np.abs(y - examples.trend)[working.weights > 0], 0.75, axis=0)
        spread = np.clip(errors[:, None], 1e-3, 1)
        weights |= scaling._asdict() | {"gate_start": np.array(SHARED.gate_start)}
        weights["head_bias"] = np.array([
            head_bias(architecture, design, own, scaling, spread ** design.follows_trend)
            for design, own in zip(designs, used, strict=True)
        ])  # fmt: skip
    floor = np.sqrt(weights["variance_floor"].min()) if kernels else weights["floor"]
    return Committee(architecture, weights, used, np.ones(len(designs)), _NARROWEST * floor)


def _kernel_weights(y: Floats, weights: Floats, k: int | None, family: str) -> dict[str, Floats]:
    if y.shape[1] > 1 or family != "normal":
        raise ValueError(
            "method='kmn' has normal or lognormal kernels for one target. For several "
            "targets, or family='student_t', use 'mdn' or 'cec'."
        )
    centers = make_centers(
        y, k or min(_CENTERS, len(np.unique(y[weights > 0]))), sample_weight=weights
    )
    unit, floor = kernel_units(centers)
    return {"centers": centers, "variance_unit": unit, "variance_floor": floor}
