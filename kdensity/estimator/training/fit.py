"""From a table to a fitted ensemble."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from kdensity.arrays import NUMPY, Floats, Ints
from kdensity.checks import as_choice
from kdensity.estimator import process
from kdensity.estimator.folds import Folds
from kdensity.estimator.model import Fitted
from kdensity.estimator.ramps import Ramps
from kdensity.estimator.rows import Rows
from kdensity.estimator.table import Cells, Table, as_name
from kdensity.estimator.training.batches import Examples, pack
from kdensity.estimator.training.effects import with_effects
from kdensity.estimator.training.ensembling import Ensembling
from kdensity.estimator.training.experts import with_experts
from kdensity.estimator.training.plan import Plan
from kdensity.estimator.training.start import Problem
from kdensity.estimator.training.weighting import fold_rows, trim_weights
from kdensity.estimator.units import Units
from kdensity.experts.experts import SEARCH_TARGETS
from kdensity.families import FAMILIES, NORMAL, Family, get_family
from kdensity.heads.ceiling import ENDLESS
from kdensity.heads.working_targets import WorkingTargets, resolve_support
from kdensity.support.inference import heap_spacing
from kdensity.support.intervals import Intervals, is_censored, require_independent
from kdensity.support.support import SupportArrays, Supports
from kdensity.support.targets import Targets
from kdensity.tables.columns import Reader

_LEAST_ROWS_FOR_POWER = 30


@threadpool_limits.wrap(limits=1, user_api="blas")  # its waiting threads would starve the networks
def fit_table(rows: Rows, named: bool, **options: Any) -> Fitted:
    """Train by the estimator's parameters."""
    targets, rng = rows.targets, np.random.default_rng(options["random_state"])
    if targets.rows < 2:
        raise ValueError("fit needs at least 2 rows of non-zero weight, but got 1 sample.")
    rng = np.random.default_rng(rng.integers(2**63))  # one from a RandomState cannot spawn others
    readers = {as_name(name): Reader.settle(column) for name, column in rows.frame.items()}
    cells = [Cells.read(readers[as_name(name)], column) for name, column in rows.frame.items()]
    family = _stated_family(options["family"])
    supports = resolve_support(options["support"], targets, family, options["covariance"] == "full")
    WorkingTargets.of(targets, supports, family)  # names bad rows while they have their numbers
    cells, targets, folds = fold_rows(cells, targets, rows.groups, rng)
    plan, working = Plan.make(folds, options), WorkingTargets.of(targets, supports, family)
    y = Units.fit(family.name, working.values, working.weights).standardise(working.values)
    columns = dict(zip(readers, zip(readers.values(), cells, strict=True), strict=True))
    table, x = Table.fit(columns, named, y, working.weights, folds)
    _warn_of_unused(table, targets.rows)
    weights, atom_shares = trim_weights(targets.weights, x, y, working.on_atoms)
    targets = dataclasses.replace(targets, weights=weights)

    order = _informative_order(working.weights, folds, rng)
    power = _choose_power(plan, targets, supports, x[order], order, rng)
    # Small counts are skewed even where their square root is the better trend.
    counts = power == 0.5 and working.fills_steps.all()
    guessed_log = plan.family == "auto" and (power == 0 or counts)
    family = get_family("lognormal") if guessed_log else family
    problem = _pose(plan, x, targets, supports, family, order, rng)
    ensembling = Ensembling(problem, folds, order, power == 0.5, options["verbose"])
    ensemble = ensembling.run(rng)
    if y.shape[1] <= SEARCH_TARGETS and not is_censored(targets.values, targets.high).any():
        ensemble = with_experts(ensemble, ensembling, targets.values, supports)
    ensemble = dataclasses.replace(
        ensemble,
        extent=_extent(problem.working, family, supports) if family.is_logarithmic else None,
        atom_shares=atom_shares if atom_shares.any() else None,
    )
    ensemble, table = with_effects(ensemble, ensembling, table, cells)
    stand_in = tuple(problem.working.values.min(axis=0) / 2) if guessed_log else None
    sample = x[rng.permutation(len(x))[: process.BASIS_ROWS]]
    exact = targets.values[targets.values == targets.high]
    heaping = heap_spacing(exact) if y.shape[1] == 1 else 0.0
    return Fitted(
        table,
        ensemble,
        rows.column_target,
        sample,
        supports,
        stand_in,
        heaping=heaping,
        n_tracks=plan.n_tracks,
        target_names=rows.target_names,
    )


def _pose(
    plan: Plan,
    x: np.ndarray,
    targets: Targets,
    supports: Supports | None,
    family: Family,
    order: Ints,
    rng: np.random.Generator,
) -> Problem:
    """In the members' units, once the family is known."""
    working = WorkingTargets.of(targets, supports, family)
    units = Units.fit(family.name, working.values, working.weights)
    values = units.standardise(working.values)
    observed = _training_targets(targets, supports, working, units, plan)
    examples = Examples(x, 0 * values, observed, targets.weights, _amounts(targets, working, units))
    return Problem(plan, examples, working, units, Ramps.design(x[order], values[order], rng))


def _stated_family(name: Any) -> Family:
    """The normal one stands for `"auto"`, until the rows have been compared."""
    return NORMAL if as_choice(name, "family", ("auto", *FAMILIES)) == "auto" else get_family(name)


def _extent(working: WorkingTargets, family: Family, supports: Supports | None) -> Floats:
    """Without a ceiling where rows reach a cap: that bounds the mean, and they lie beyond it."""
    extent, caps = working.extent(family), SupportArrays.of(supports, len(working.steps)).upper
    extent[1] = np.where(caps <= 3 * np.exp(extent[1]), ENDLESS, extent[1])
    return extent


def _amounts(targets: Targets, working: WorkingTargets, units: Units) -> Floats:
    """Those of `Examples`."""
    if units.family != "lognormal":
        return np.zeros(working.values.shape)
    amounts = working.values / np.exp(units.offset) * (working.known & (targets.high > 0))
    return np.where(np.isinf(targets.high), np.nan, amounts)


def _warn_of_unused(table: Table, rows: int) -> None:
    for column in table.columns:
        if column.width == 1 and column.levels and not column.levels.common and rows > 20:
            warnings.warn(
                f"No value repeats in column {column.name!r}, so as labels it teaches nothing. "
                "Drop it if it is an ID; convert it if it holds numbers or dates.",
                stacklevel=4,
            )


def _informative_order(weights: Floats, folds: Folds, rng: np.random.Generator) -> Ints:
    """The rows with a known target, shuffled, and one of each group before a second of any."""
    order = rng.permutation(np.flatnonzero(weights))
    first = np.isin(np.arange(len(order)), np.unique(folds.groups[order], return_index=True)[1])
    return np.r_[order[first], order[~first]]


def _choose_power(
    plan: Plan,
    targets: Targets,
    supports: Supports | None,
    x: np.ndarray,
    order: Ints,
    rng: np.random.Generator,
) -> float:
    """The Box-Cox power that suits the targets: 1 unless they are positive and skewed."""
    if plan.family == "lognormal" or (np.isfinite(targets.values) & (targets.values < 0)).any():
        return 1.0
    try:
        logs = WorkingTargets.of(targets, supports, get_family("lognormal"))
    except ValueError:  # some are zero or less
        return 1.0
    if plan.family == "auto" and logs.follow_up.tail.all():
        return 0.0  # censoring hides the skew, and only log y has room for a wide tail
    values = logs.values[order]
    if len(x) < _LEAST_ROWS_FOR_POWER or not np.ptp(values, axis=0).all():
        return 1.0
    power = process.best_power(x[:, :400], values, rng)
    return 0.5 if power == 0 and plan.family != "auto" else power


def _training_targets(
    targets: Targets, supports: Supports | None, working: WorkingTargets, units: Units, plan: Plan
) -> Floats:
    """The `y` of `Examples`."""
    low, high, family = targets.values, targets.high, get_family(units.family)
    if supports is None and np.array_equal(low, high):
        return units.standardise(low)
    require_independent(family, low.shape[1], plan.covariance == "full")
    intervals = Intervals.of(low, high, SupportArrays.of(supports, low.shape[1]), family, NUMPY)
    # A step far finer than the data changes the likelihood by a constant, and a density is quicker.
    plain = (
        np.isfinite(intervals.width).all() and not intervals.hits.size and np.array_equal(low, high)
    )
    if plain and not working.fills_steps.any():
        return units.standardise(low)
    return pack(units.standardise_intervals(intervals), intervals.hits.shape[-2])
