"""Training the networks at the same time, and pooling their members."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tqdm.auto import tqdm

from kdensity.arrays import Ints
from kdensity.estimator import process
from kdensity.estimator.ensemble import Committee, Ensemble, needs_tails, pool, pulled
from kdensity.estimator.folds import Folds
from kdensity.estimator.ramps import STRAY
from kdensity.estimator.training.batches import Examples
from kdensity.estimator.training.calibration import calibrate, few_rows_widening
from kdensity.estimator.training.designs import Design
from kdensity.estimator.training.loop import Run, train
from kdensity.estimator.training.start import Problem, fresh_committee
from kdensity.families.components import Components, concatenate

_MOST_HELD_OUT = 2000  # a member loses few rows, and more would only make judging slower
_PROGRESS_DELAY = 15  # seconds


class Ensembling:
    """Trains the networks at the same time, one on each core, and pools them.

    Args:
        order: The rows for the Gaussian process, as `Process.fit` takes them.
        root: Whether that models the square root of y.

    Attributes:
        held_pool: After `run`, the members' pooled mixtures for the rows that they `held_out`.
    """

    held_pool: Components

    def __init__(
        self, problem: Problem, folds: Folds, order: Ints, root: bool, verbose: bool
    ) -> None:
        self.problem, self.folds, self.order, self.root = problem, folds, order, root
        self.examples = problem.examples
        self.process: process.Process | None = None
        self.stopped, self.verbose = threading.Event(), verbose
        turns = np.arange(problem.plan.repeats) % folds.count
        self.held_out = [self._held_out(fold) for fold in turns.tolist()]

    def _held_out(self, fold: int) -> Ints:
        """Whole groups of a fold, up to the limit."""
        rows = np.flatnonzero(self.folds.labels == fold)
        # Groups are numbered as they first appear, so a multiplicative hash shuffles them.
        shuffled = self.folds.groups[rows] * 2654435761 % 2**32
        return rows[np.argsort(shuffled, kind="stable")[:_MOST_HELD_OUT]]

    def run(self, rng: np.random.Generator) -> Ensemble:
        """Train and pool."""
        networks = self.problem.plan.networks
        bar = tqdm(
            total=len(networks),
            desc="Fitting",
            bar_format="{l_bar}{bar}| {elapsed}",
            delay=_PROGRESS_DELAY,
            disable=not self.verbose,
        )
        with bar, ThreadPoolExecutor(len(networks)) as threads:
            jobs = [
                threads.submit(self._train, *network, bar, own)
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

    def _fit_process(self, rng: np.random.Generator) -> tuple[process.Process, Examples]:
        examples, working, units = self.examples, self.problem.working, self.problem.units
        own = units.standardise(working.values).clip(-STRAY, STRAY)
        u = np.sqrt(working.values.clip(0)) if self.root else own
        fitted, trend = process.Process.fit(
            examples.x,
            u,
            working.weights,
            self.folds,
            self.order,
            self.problem.ramps.relevance,
            self.root,
            rng,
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
                folds = zip(members[i::count], self.held_out, strict=True)
                designs.append(concatenate([m.take(slice(len(r))) for m, r in folds], axis=0))
        held = np.concatenate(self.held_out)
        weights = self.examples.weights[held] / np.sqrt(self.folds.copies[held])
        pooling = calibrate(designs, self.examples.y[held], weights, committees[0].widen, rng)
        kept = [each for each, share in zip(designs, pooling.shares, strict=True) if share]
        own = pooling.shares[pooling.shares > 0]
        pooled = pool(pulled(kept, own, pooling.pull), own)
        self.held_pool = committees[0].widen(pooled, pooling.narrowing)
        shares = [np.tile(each, repeats) for each in np.split(pooling.shares, len(committees))]
        units = self.problem.units
        return Ensemble(
            units,
            committees,
            np.concatenate(shares) / repeats,
            self.process,
            pooling.pull,
            pooling.narrowing * few_rows_widening((1 / self.folds.copies).sum()),
            has_tails=needs_tails(units.family),
        )
