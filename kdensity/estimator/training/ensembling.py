"""Training the networks at the same time, and pooling their members."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
from tqdm.auto import tqdm

from kdensity.arrays import Ints
from kdensity.estimator import process
from kdensity.estimator.ensemble import Ensemble, centered, pool
from kdensity.estimator.folds import Folds
from kdensity.estimator.members import Network
from kdensity.estimator.ramps import STRAY
from kdensity.estimator.training.batches import Examples
from kdensity.estimator.training.calibration import calibrate, few_rows_widening
from kdensity.estimator.training.designs import Design
from kdensity.estimator.training.loop import Run, train
from kdensity.estimator.training.start import Problem, fresh_network
from kdensity.families.components import Components, concatenate
from kdensity.families.normal import NORMAL
from kdensity.layers.keras_compat import current_device

# A member loses few rows, and more would only make judging slower.
_MOST_HELD_OUT = 2000
_PROGRESS_DELAY = 15  # seconds


class EnsembleTraining:
    """Trains the networks at the same time, one on each core, and pools them.

    Args:
        order: The rows for the Gaussian process, as `Process.fit` takes them.
        root: Whether that models the square root of y.

    Attributes:
        held_pool: After `run`, the members' pooled mixtures for the rows that they
            `held_out`.
    """

    held_pool: Components

    def __init__(
        self,
        problem: Problem,
        folds: Folds,
        order: Ints,
        root: bool,
        verbose: bool,
    ) -> None:
        self.problem = problem
        self.folds = folds
        self.order = order
        self.root = root
        self.examples = problem.examples
        self.process: process.Process | None = None
        self.stopped = threading.Event()
        self.verbose = verbose
        self.device = current_device()  # whose scope holds for this thread alone
        turns = np.arange(problem.plan.repeats) % folds.count
        self.held_out = [self._held_out(fold) for fold in turns.tolist()]

    def _held_out(self, fold: int) -> Ints:
        """Whole groups of a fold, up to the limit."""
        rows = np.flatnonzero(self.folds.labels == fold)
        # Groups are numbered as they first appear, so a multiplicative hash shuffles
        # them.
        shuffled = self.folds.groups[rows] * 2654435761 % 2**32
        return rows[np.argsort(shuffled, kind="stable")[:_MOST_HELD_OUT]]

    def run(self, rng: np.random.Generator) -> Ensemble:
        """Train and pool."""
        plans = self.problem.plan.networks
        bar = tqdm(
            total=len(plans),
            desc="Fitting",
            bar_format="{l_bar}{bar}| {elapsed}",
            delay=_PROGRESS_DELAY,
            disable=not self.verbose,
        )
        with bar, ThreadPoolExecutor(len(plans)) as threads:
            jobs = [
                threads.submit(self._train, *plan, bar, own)
                for plan, own in zip(plans, rng.spawn(len(plans)), strict=True)
            ]
            try:
                networks = [job.result() for job in jobs]
            finally:
                # After an error or Ctrl-C, the other thread ends too.
                self.stopped.set()
        return self._pool(networks, rng)

    def _train(
        self,
        designs: tuple[Design, ...],
        rate: float,
        bar: tqdm,
        rng: np.random.Generator,
    ) -> Network:
        problem = self.problem
        plan = self.problem.plan
        if plan.method != "kmn" and any(design.follows_trend for design in designs):
            self.process, self.examples = self._fit_process(rng)
            problem = dataclasses.replace(problem, examples=self.examples)

        def report(share: float) -> bool:
            bar.update(min(share, bar.total - bar.n))
            return self.stopped.is_set()

        held_out = [rows for rows in self.held_out for _ in designs]
        groups = self.folds.groups
        seen = [np.flatnonzero(~np.isin(groups, groups[rows])) for rows in held_out]
        start = fresh_network(problem, list(designs) * plan.repeats, rng)
        run = Run(plan.steps, plan.batch_size, rate, report)
        with keras.device(self.device):
            return train(start, problem.examples, held_out, seen, run, rng)

    def _fit_process(
        self,
        rng: np.random.Generator,
    ) -> tuple[process.Process, Examples]:
        examples = self.examples
        working = self.problem.working
        units = self.problem.units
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
        return fitted, dataclasses.replace(
            examples,
            trend=fitted.in_units(trend, units),
        )

    def _held_out_mixtures(self, network: Network) -> list[Components]:
        """For each of its designs, what the members predict for their held-out rows."""
        size = max(map(len, self.held_out))
        designs = network.architecture.members // len(self.held_out)
        padded = [np.resize(rows, size) for rows in self.held_out]
        examples = self.examples.take(np.repeat(padded, designs, axis=0))
        members = [
            member.take(slice(len(self.held_out[i // designs])))
            for i, member in enumerate(network.predict(examples.x, examples.trend))
        ]
        return [concatenate(members[i::designs], axis=0) for i in range(designs)]

    def _pool(self, networks: list[Network], rng: np.random.Generator) -> Ensemble:
        designs = [each for net in networks for each in self._held_out_mixtures(net)]
        held = np.concatenate(self.held_out)
        widen = networks[0].widen
        weights = self.examples.weights[held] / np.sqrt(self.folds.copies[held])
        shares, centering, narrowing = calibrate(
            designs,
            self.examples.y[held],
            weights,
            widen,
            rng,
        )
        self.held_pool = widen(
            pool(centered(designs, shares, centering), shares),
            narrowing,
        )

        repeats = len(self.held_out)
        units = self.problem.units
        by_network = shares.reshape(len(networks), -1)
        return Ensemble(
            units,
            networks,
            np.tile(by_network, repeats).ravel() / repeats,
            self.process,
            centering,
            narrowing * few_rows_widening((1 / self.folds.copies).sum()),
            has_tails=units.standard_family == NORMAL.name,  # others have their own
        )
