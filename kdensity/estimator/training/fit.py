"""From a table to a fitted ensemble."""

import dataclasses
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from kdensity.core.arrays import NUMPY, Floats, Ints
from kdensity.core.components import Components, as_fields
from kdensity.core.intervals import Intervals, require_independent
from kdensity.core.support import SupportArrays, Supports
from kdensity.core.targets import Targets
from kdensity.core.working_targets import WorkingTargets, resolve_support
from kdensity.estimator import process
from kdensity.estimator.ensemble import Committee, Ensemble, needs_tails
from kdensity.estimator.folds import Folds
from kdensity.estimator.model import Fitted
from kdensity.estimator.ramps import Ramps
from kdensity.estimator.rows import Rows
from kdensity.estimator.table import Cells, Table, as_name
from kdensity.estimator.training.batches import Examples, pack
from kdensity.estimator.training.calibration import calibrate
from kdensity.estimator.training.designs import Design
from kdensity.estimator.training.loop import Run, train
from kdensity.estimator.training.plan import Plan
from kdensity.estimator.training.start import Problem, fresh_committee
from kdensity.estimator.units import Units
from kdensity.families import NORMAL, get_family
from kdensity.tables.columns import Reader

_MOST_HELD_OUT = 2000  # a member loses few rows, and more would only make judging slower
_LEAST_ROWS_FOR_POWER = 30
_PROGRESS_DELAY = 15  # seconds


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
    fitting = _Fitting(problem, folds, order, power == 0.5, options["verbose"])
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


class _Fitting:
    """Trains the networks at the same time, one on each core, and pools them."""

    def __init__(
        self, problem: Problem, folds: Folds, order: Ints, root: bool, verbose: bool
    ) -> None:
        self.problem, self.folds, self.order, self.root = problem, folds, order, root
        self.examples, self.process = problem.examples, None
        self.stopped, self.verbose = threading.Event(), verbose
        turns = np.arange(problem.plan.repeats) % folds.count
        self.held_out = [self._held_out(fold) for fold in turns]

    def _held_out(self, fold: int) -> Ints:
        """Whole groups of a fold, up to the limit."""
        rows = np.flatnonzero(self.folds.labels == fold)
        # Groups are numbered as they first appear, so a multiplicative hash shuffles them.
        shuffled = self.folds.groups[rows] * 2654435761 % 2**32
        return rows[np.argsort(shuffled, kind="stable")[:_MOST_HELD_OUT]]

    def run(self, rng: np.random.Generator) -> Ensemble:
        networks = self.problem.plan.networks
        bar = tqdm(
            total=len(networks),
            desc="Fitting",
            bar_format="{l_bar}{bar}| {elapsed}",
            delay=_PROGRESS_DELAY,
            disable=not self.verbose,
        )
        with bar, ThreadPoolExecutor(len(networks)) as pool:
            jobs = [
                pool.submit(self._train, *network, bar, own)
                for network, own in zip(networks, rng.spawn(len(networks)), strict=True)
            ]
            try:
                committees = [job.result() for job in jobs]
            finally:
                self.stopped.set()  # after an error or Ctrl-C, the other thread ends too
        return self._pool(committees, rng)

    def _train(
        self, designs: tuple[Design, ...], rate: float, bar: tqdm, rng: np.random.Generator
    ) -> Committee:
        problem, plan = self.problem, self.problem.plan
        if plan.method != "kmn" and any(design.follows_trend for design in designs):
            self.process, self.examples = self._fit_process(rng)
            problem = dataclasses.replace(problem, examples=self.examples)

        def report(share: float) -> bool:
            bar.update(min(share, bar.total - bar.n))
            return self.stopped.is_set()

        held_out = [rows for rows in self.held_out for _ in designs]
        groups = self.folds.groups
        seen = [np.flatnonzero(~np.isin(groups, groups[rows])) for rows in held_out]
        start = fresh_committee(problem, list(designs) * plan.repeats, rng)
        run = Run(plan.steps, plan.batch_size, rate, report)
        return train(start, problem.examples, held_out, seen, run, rng)

    def _fit_process(self, rng: np.random.Generator) -> tuple[Any, Examples]:
        _, examples, working, units, ramps = vars(self.problem).values()
        u = np.sqrt(working.values.clip(0)) if self.root else units.standardise(working.values)
        u = (
            u
            if self.root
            else u.clip(*np.quantile(u, [0.05, 0.95], axis=0) + np.array([[-10], [10]]))
        )
        fitted, trend = process.Process.fit(
            examples.x, u, working.weights, self.folds, self.order, ramps.relevance, self.root, rng
        )
        return fitted, dataclasses.replace(examples, trend=fitted.in_units(trend, units))

    def _pool(self, committees: list[Committee], rng: np.random.Generator) -> Ensemble:
        repeats, size = len(self.held_out), max(map(len, self.held_out))
        designs = []
        for committee in committees:
            count = committee.architecture.members // repeats
            rows = self.examples.take(
                np.repeat([np.resize(each, size) for each in self.held_out], count, 0)
            )
            members = committee.predict(rows.x, rows.trend)
            for i in range(count):
                designs.append(
                    _joined(
                        [
                            m.take(slice(len(r)))
                            for m, r in zip(members[i::count], self.held_out, strict=True)
                        ]
                    )
                )
        held = np.concatenate(self.held_out)
        weights = self.examples.weights[held] / np.sqrt(self.folds.copies[held])
        pooling = calibrate(designs, self.examples.y[held], weights, committees[0].widen, rng)
        shares = [np.tile(each, repeats) for each in np.split(pooling.shares, len(committees))]
        units = self.problem.units
        return Ensemble(
            units,
            committees,
            np.concatenate(shares) / repeats,
            self.process,
            pooling.pull,
            pooling.narrowing,
            self.problem.ramps.effects,
            needs_tails(units.family),
        )


def _joined(parts: list[Components]) -> Components:
    """The rows of one after those of another."""
    arrays = {name: np.concatenate([p.arrays()[name] for p in parts]) for name in parts[0].arrays()}
    return Components(**as_fields(parts[0].family, arrays))
