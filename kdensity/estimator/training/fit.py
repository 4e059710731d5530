"""From a table to a fitted ensemble."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import pandas as pd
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
from kdensity.estimator.training.ensembling import EnsembleTraining
from kdensity.estimator.training.experts import with_experts
from kdensity.estimator.training.plan import Plan
from kdensity.estimator.training.start import Problem
from kdensity.estimator.training.weighting import fold_rows, trim_weights
from kdensity.estimator.units import Units
from kdensity.experts.experts import SEARCH_TARGETS
from kdensity.families import FAMILIES, NORMAL, Family, get_family
from kdensity.families.lognormal import LOGNORMAL
from kdensity.heads.ceiling import ENDLESS
from kdensity.heads.working_targets import WorkingTargets, resolve_support
from kdensity.layers.forking import require_own_threads
from kdensity.support.inference import heap_spacing
from kdensity.support.intervals import Intervals, is_censored, require_independent
from kdensity.support.support import SupportArrays, Supports
from kdensity.support.targets import Targets
from kdensity.tables.columns import Reader

_LEAST_ROWS_FOR_POWER = 30


# The waiting threads of BLAS would starve the networks.
@threadpool_limits.wrap(limits=1, user_api="blas")
def fit_table(rows: Rows, named: bool, **options: Any) -> Fitted:
    """Train by the estimator's parameters."""
    require_own_threads()
    targets = rows.targets
    rng = np.random.default_rng(options["random_state"])
    if targets.rows < 2:
        raise ValueError(
            "fit needs at least 2 rows of non-zero weight, but got 1 sample."
        )
    # A generator that came from a RandomState cannot spawn others.
    rng = np.random.default_rng(rng.integers(2**63))
    given = {as_name(name): column for name, column in rows.frame.items()}
    readers = {name: Reader.settle(column) for name, column in given.items()}
    cells = [Cells.read(readers[name], column) for name, column in given.items()]
    family = _stated_family(options["family"])
    full = options["covariance"] == "full"
    supports = resolve_support(options["support"], targets, family, full)
    # Refuse bad rows now, while they still have their numbers.
    WorkingTargets.of(targets, supports, family)
    cells, targets, folds = fold_rows(cells, targets, rows.groups, rng)
    plan = Plan.make(folds, options)
    working = WorkingTargets.of(targets, supports, family)
    units = Units.fit(family.name, working.values, working.weights)
    y = units.standardise(working.values)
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
    family = LOGNORMAL if guessed_log else family
    problem = _pose(plan, x, targets, supports, family, order, rng)
    ensembling = EnsembleTraining(
        problem,
        folds,
        order,
        power == 0.5,
        options["verbose"],
    )
    ensemble = ensembling.run(rng)
    has_censored = is_censored(targets.values, targets.high).any()
    if y.shape[1] <= SEARCH_TARGETS and not has_censored:
        ensemble = with_experts(ensemble, ensembling, targets.values, supports)
    if family.is_logarithmic:
        extent = _extent(problem.working, family, supports)
        ensemble = dataclasses.replace(ensemble, extent=extent)
    if atom_shares.any():
        ensemble = dataclasses.replace(ensemble, atom_shares=atom_shares)
    ensemble, table = with_effects(ensemble, ensembling, table, cells)
    below_all = tuple(problem.working.values.min(axis=0) / 2)
    sample = x[rng.permutation(len(x))[: process.BASIS_ROWS]]
    exact = targets.values[targets.values == targets.high]
    heaping = heap_spacing(exact) if y.shape[1] == 1 else 0.0
    return Fitted(
        table,
        ensemble,
        rows.column_target,
        sample,
        supports,
        zero_substitute=below_all if guessed_log else None,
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
    amounts = _amounts(targets, working, units)
    no_trend = np.zeros_like(values)
    examples = Examples(x, no_trend, observed, targets.weights, amounts)
    ramps = Ramps.design(x[order], values[order], rng)
    return Problem(plan, examples, working, units, ramps)


def _stated_family(name: Any) -> Family:
    """The normal one stands for `"auto"`, until the rows have been compared."""
    return FAMILIES.get(as_choice(name, "family", ("auto", *FAMILIES)), NORMAL)


def _extent(
    working: WorkingTargets,
    family: Family,
    supports: Supports | None,
) -> Floats:
    """The extent, with no ceiling where rows reach a cap: that bounds the mean."""
    extent = working.extent(family)
    caps = SupportArrays.of(supports).upper
    is_capped = caps <= 3 * np.exp(extent[1])
    extent[1] = np.where(is_capped, ENDLESS, extent[1])
    return extent


def _amounts(targets: Targets, working: WorkingTargets, units: Units) -> Floats:
    """Those of `Examples`."""
    if not units.is_logarithmic:
        return np.zeros(working.values.shape)
    is_amount = working.known & (targets.high > 0)
    amounts = working.values / np.exp(units.offset) * is_amount
    return np.where(np.isinf(targets.high), np.nan, amounts)


def _warn_of_unused(table: Table, rows: int) -> None:
    for column in table.columns:
        is_unused = column.width == 1 and column.levels and not column.levels.common
        if is_unused and rows > 20:
            warnings.warn(
                f"No value repeats in column {column.name!r}, so as labels it teaches "
                "nothing. Drop it if it is an ID; convert it if it holds numbers or "
                "dates.",
                stacklevel=4,
            )


def _informative_order(weights: Floats, folds: Folds, rng: np.random.Generator) -> Ints:
    """The rows with a known target, shuffled, with one of each group first."""
    order = rng.permutation(np.flatnonzero(weights))
    is_repeat = pd.Series(folds.groups[order]).duplicated().to_numpy()
    return order[np.argsort(is_repeat, kind="stable")]


def _choose_power(
    plan: Plan,
    targets: Targets,
    supports: Supports | None,
    x: np.ndarray,
    order: Ints,
    rng: np.random.Generator,
) -> float:
    """The Box-Cox power for the targets: 1 unless they are positive and skewed."""
    has_negatives = (np.isfinite(targets.values) & (targets.values < 0)).any()
    if _stated_family(plan.family).is_logarithmic or has_negatives:
        return 1.0
    try:
        logs = WorkingTargets.of(targets, supports, LOGNORMAL)
    except ValueError:  # some are zero or less
        return 1.0
    if plan.family == "auto" and logs.follow_up.tail.all():
        return 0.0  # censoring hides the skew, and only log y has room for a wide tail
    values = logs.values[order]
    if len(x) < _LEAST_ROWS_FOR_POWER or not np.ptp(values, axis=0).all():
        return 1.0
    power = process.best_power(x[:, : process.MOST_FEATURES], values, rng)
    return 0.5 if power == 0 and plan.family != "auto" else power


def _training_targets(
    targets: Targets,
    supports: Supports | None,
    working: WorkingTargets,
    units: Units,
    plan: Plan,
) -> Floats:
    """The `y` of `Examples`."""
    low = targets.values
    high = targets.high
    family = get_family(units.family)
    is_exact = np.array_equal(low, high)
    dim = low.shape[1]
    if supports is None and is_exact:
        return units.standardise(low)
    require_independent(family, dim, plan.covariance == "full")
    intervals = Intervals.of(low, high, SupportArrays.of(supports, dim), family, NUMPY)
    has_points = not np.isfinite(intervals.width).all() or intervals.hits.size
    # A step far finer than the data changes the likelihood by a constant, and a density
    # is quicker.
    if is_exact and not has_points and not working.fills_steps.any():
        return units.standardise(low)
    return pack(units.standardise_intervals(intervals))
