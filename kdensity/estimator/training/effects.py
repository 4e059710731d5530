"""How much each column matters, found by hiding it from the fitted ensemble.

Members learn what a missing value or a new label costs only from training rows of the
kind, and most tables have few or none. What lies beyond the range they never learn.
`Ensemble.extra_spread` adds what is measured here to such rows alone.
"""

import dataclasses

import numpy as np
import pandas as pd
from scipy import stats

from kdensity.arrays import NUMPY, TINY, Bools, Floats, Ints
from kdensity.estimator.ensemble import Ensemble
from kdensity.estimator.table import Cells, Table
from kdensity.estimator.training.ensembling import EnsembleTraining
from kdensity.families.components import concatenate

_ROWS, _PREDICTIONS = (16, 256), 6000  # for each column, and for all of them
_COMPARED_ROWS = 2000
_TREND_MARGIN = 1.5  # a trend is often steeper at the edge of the data than on average
# Training rows in which a column was unknown. From the first number on, their own
# errors are heeded, and around the second the members take over.
_SOME_EXAMPLES, _ENOUGH_EXAMPLES = 8, 40
# The second bounds the square of a trend's t statistic.
_LEAST_KEYS, _BY_CHANCE = 30, 5.0
# A new row's squared error, at most, over that of a few training rows.
_OVERFITTING = 3.0


def with_effects(
    ensemble: Ensemble,
    trained: EnsembleTraining,
    table: Table,
    cells: list[Cells],
) -> tuple[Ensemble, Table]:
    """Measure the ensemble's `effects` and `unknown_errors`, and mark the table's keys.

    Args:
        cells: The training rows' columns.
    """
    probe = _Probe(ensemble, trained, np.clip(_PREDICTIONS // len(cells), *_ROWS))
    effects = np.zeros((probe.x.shape[1], probe.y.shape[1]))
    errors = []
    columns = list(table.columns)
    for i, (column, own) in enumerate(zip(table.columns, cells, strict=True)):
        rows = probe.sample
        examples = column.is_unknown(own)
        margin = 1.0
        if is_label := column.reader.kind == "label":
            codes = pd.factorize(own.labels)[0]
            examples |= ~trained.folds.span_groups(codes)[codes]
            margin += 4 / (codes.max() + 1)  # about as Student has it for a few levels
            # Members also know a town by its latitude, which is of no help in a new
            # town.
            rows = probe.averaged(_is_fixed_by(codes, probe.x))
        shifts, lost_variance = probe.change(table.hide(rows, i))
        excess = np.maximum(margin * shifts**2 + lost_variance, 0).mean(axis=0)
        excess = probe.left_to_add(excess, np.flatnonzero(examples))
        errors.append(shifts * np.sqrt(excess / ((shifts**2).sum(axis=0) + TINY)))
        if not is_label:
            # The trend is in the first feature, not in a flag or a season.
            if column.width > 1:
                shifts = probe.change(probe.averaged(table.starts[i]))[0]
            effects[table.starts[i]] = _TREND_MARGIN * shifts.std(axis=0)
        if column.reader.kind == "number" and probe.is_key(own.numbers[:, 0], shifts):
            columns[i] = dataclasses.replace(column, is_key=True)
    factor = np.linalg.qr(np.transpose(errors), mode="r")
    ensemble = dataclasses.replace(ensemble, effects=effects, unknown_errors=factor)
    return ensemble, dataclasses.replace(table, columns=columns)


class _Probe:
    """An ensemble, with encoded rows `x`, standard targets `y`, and a `sample`."""

    def __init__(
        self,
        ensemble: Ensemble,
        trained: EnsembleTraining,
        rows: int,
    ) -> None:
        self.ensemble = ensemble
        self.x = trained.examples.x
        self.y = ensemble.units.standardise(trained.problem.working.values)
        self.extent = np.quantile(self.y, [0, 1], axis=0)[..., None]
        self.rows = trained.order[:rows]
        self.subjects = trained.folds.independent_rows
        self.sample = self.x[self.rows]
        self.seeing = self.moments(self.sample)

    def averaged(self, features: Bools | int) -> np.ndarray:
        """The sample, with these features at their means."""
        rows = self.sample.copy()
        rows[:, features] = rows[:, features].mean(axis=0)
        return rows

    def change(self, altered: np.ndarray) -> Floats:
        """What the `moments` lose when the sample is altered so."""
        return _without_strays(self.seeing - self.moments(altered))

    def is_key(self, values: Floats, shifts: Floats) -> bool:
        """Whether a column numbers the rows or subjects: its `shifts` are flat."""
        least = max(self.subjects, _LEAST_KEYS)
        if (values % 1).any() or len(np.unique(values)) < least:
            return False
        trends = stats.zscore(values[self.rows]) @ shifts / len(shifts)
        noise = self.seeing[1].mean(axis=0)
        is_flat = trends**2 < _BY_CHANCE * noise / self.subjects
        return bool((is_flat & (shifts.var(axis=0) < noise)).all())

    def left_to_add(self, variance: Floats, examples: Ints) -> Floats:
        """What remains of it, given the training rows in which the column was unknown.

        A gap can have a meaning, such as no garage. Its rows are then easier to predict
        than those whose value was hidden.
        """
        if len(examples) >= _SOME_EXAMPLES:
            some = examples[: len(self.sample)]
            errors = self.y[some] - self.moments(self.x[some])[0]
            variance = np.minimum(variance, _OVERFITTING * np.mean(errors**2, axis=0))
        return variance * np.exp(-((len(examples) / _ENOUGH_EXAMPLES) ** 2))

    def moments(self, x: np.ndarray) -> Floats:
        """The centre and the squared spread of each row's targets, shape `(2, n, d)`.

        A component counts as two points, a scale from its centre. They are kept within
        the targets' extent, since one that stands for zeros can lie anywhere below. The
        spread is a mean distance: a variance can come from components too light to
        widen an interval.
        """
        units = self.ensemble.units
        pooled = concatenate(list(self.ensemble.predict(x, np.zeros(len(x)))), axis=0)
        points = np.array([pooled.loc - pooled.scale, pooled.loc + pooled.scale])
        points = units.standardise_latent(points).clip(*self.extent)
        centre = pooled.average(points.mean(axis=0), NUMPY)
        distances = np.sqrt(np.mean((points - centre[..., None]) ** 2, axis=0))
        return np.array([centre, pooled.average(distances, NUMPY) ** 2])


def _without_strays(changes: Floats) -> Floats:
    """The largest hundredth, along axis 1, count as no larger than the next."""
    limit = np.quantile(np.abs(changes), 0.99, axis=1, method="lower", keepdims=True)
    return changes.clip(-limit, limit)


def _is_fixed_by(codes: Ints, x: np.ndarray) -> Bools:
    """For each feature, whether rows with the same code agree in it."""
    rows = np.arange(0, len(x), len(x) // _COMPARED_ROWS + 1)
    firsts = np.unique(codes, return_index=True)[1]
    return (x[rows] == x[firsts[codes[rows]]]).all(axis=0)
