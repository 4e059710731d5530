"""From a table to a fitted ensemble."""

import warnings
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from kdensity.core.arrays import NUMPY, Floats, Ints
from kdensity.core.intervals import Intervals, require_independent
from kdensity.core.support import SupportArrays, Supports
from kdensity.core.targets import Targets
from kdensity.core.working_targets import WorkingTargets, resolve_support
from kdensity.estimator import process
from kdensity.estimator.folds import Folds
from kdensity.estimator.model import Fitted
from kdensity.estimator.ramps import Ramps
from kdensity.estimator.rows import Rows
from kdensity.estimator.table import Cells, Table, as_name
from kdensity.estimator.training.batches import Examples, pack
from kdensity.estimator.training.ensembling import Ensembling
from kdensity.estimator.training.plan import Plan
from kdensity.estimator.training.start import Problem
from kdensity.estimator.units import Units
from kdensity.families import NORMAL, get_family
from kdensity.tables.columns import Reader

_LEAST_ROWS_FOR_POWER = 30


@threadpool_limits.wrap(limits=1, user_api="blas")  # its waiting threads would starve the networks
def fit_table(rows: Rows, named: bool, **options: Any) -> Fitted:
    """Train by the estimator's parameters."""
    targets, rng = rows.targets, np.random.default_rng(options["random_state"])
    if targets.rows < 2:
        raise ValueError("fit needs at least 2 rows of non-zero weight, but got 1 sample.")
    rng = np.random.default_rng(rng.integers(2**63))  # one from a RandomState cannot spawn others
    columns = {}
    for name, column in rows.frame.items():
        reader = Reader.settle(column)
        columns[as_name(name)] = reader, Cells.read(reader, column)
    folds = _draw_folds([cells for _, cells in columns.values()], rows, rng)
    plan = Plan.make(folds, options)
    family = NORMAL if plan.family == "auto" else get_family(plan.family)
    supports = resolve_support(options["support"], targets, family, plan.covariance == "full")
    working = WorkingTargets.of(targets, supports, family)
    y = Units.fit(family.name, working.values, working.weights).standardise(working.values)
    table, x = Table.fit(columns, named, y, working.weights, folds)
    _warn_of_unused(table, targets.rows)

    order = _informative_order(working.weights, folds, rng)
    power = _choose_power(plan, targets, supports, x[order], order, rng)
    # Small counts are skewed even where their square root is the better trend.
    counts = power == 0.5 and working.fills_steps.all()
    guessed_log = plan.family == "auto" and (power == 0 or counts)
    if guessed_log:
        family = get_family("lognormal")
        working = WorkingTargets.of(targets, supports, family)
    units = Units.fit(family.name, working.values, working.weights)
    examples = Examples(
        x, 0 * y, _training_targets(targets, supports, working, units, plan), targets.weights
    )
    ramps = Ramps.design(x[order], units.standardise(working.values)[order], rng)
    problem = Problem(plan, examples, working, units, ramps)
    fitting = Ensembling(problem, folds, order, power == 0.5, options["verbose"])
    stand_in = tuple(working.values.min(axis=0) / 2) if guessed_log else None
    sample = x[rng.permutation(len(x))[: process.BASIS_ROWS]]
    return Fitted(table, fitting.run(rng), rows.column_target, sample, supports, stand_in)


def _draw_folds(cells: list[Cells], rows: Rows, rng: np.random.Generator) -> Folds:
    numbers = [each.numbers[:, 0] for each in cells if each.numbers.size]
    labels = [each.labels for each in cells if each.labels is not None]
    return Folds.draw(numbers, labels, rows.targets.values, rows.groups, rng)


def _warn_of_unused(table: Table, rows: int) -> None:
    for column in table.columns:
        if not column.scales and column.levels and not column.levels.common and rows > 20:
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
    if plan.family == "lognormal" or len(x) < _LEAST_ROWS_FOR_POWER:
        return 1.0
    try:
        values = WorkingTargets.of(targets, supports, get_family("lognormal")).values[order]
    except ValueError:  # some are zero or less
        return 1.0
    if (np.isfinite(targets.values) & (targets.values < 0)).any() or not np.ptp(
        values, axis=0
    ).all():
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
