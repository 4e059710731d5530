"""How much each column matters, found by hiding it from the fitted ensemble.

Members learn what a missing value or a new label costs only from training rows of the kind, and
most tables have few or none. What lies beyond the range they never learn. `Ensemble.doubt` adds
what is measured here to such rows alone.
"""

import dataclasses

import numpy as np
import pandas as pd

from kdensity.core.arrays import NUMPY, Bools, Floats, Ints
from kdensity.core.components import concatenate
from kdensity.estimator.ensemble import Ensemble
from kdensity.estimator.table import Cells, Table
from kdensity.estimator.training.ensembling import Ensembling

_ROWS, _PREDICTIONS = (16, 256), 16_000  # for each column, and for all of them
_COMPARED_ROWS = 2000
_ENOUGH_EXAMPLES = 30  # of an unknown value in training, from which on the members take over
_TREND_MARGIN = 1.5  # a trend is often steeper at the edge of the data than on average


def with_effects(
    ensemble: Ensemble, trained: Ensembling, table: Table, cells: list[Cells]
) -> Ensemble:
    """Measure its `effects` and `blind_errors`.

    Args:
        cells: The training rows' columns.
    """
    x, y = trained.examples.x, ensemble.units.standardise(trained.problem.working.values)
    sample = x[trained.order[: np.clip(_PREDICTIONS // len(cells), *_ROWS)]]
    extent = np.quantile(y, [0, 1], axis=0)[..., None]
    seeing, average = _moments(ensemble, sample, extent), sample.mean(axis=0)

    def change(rows: np.ndarray) -> Floats:
        return _without_strays(seeing - _moments(ensemble, rows, extent))

    effects, errors = np.zeros((x.shape[1], seeing.shape[-1])), []
    for i, (column, own) in enumerate(zip(table.columns, cells, strict=True)):
        blind, examples, margin = sample, column.is_unknown(own), 1.0
        if is_label := column.reader.kind == "label":
            codes = pd.factorize(own.labels)[0]
            examples |= ~trained.folds.span_groups(codes)[codes]
            margin += 2 / max(codes.max(), 1)  # a new level lies further out than a few seen ones
            # Members also know a town by its latitude, which is of no help in a new town.
            blind = np.where(_is_fixed_by(codes, x), average, sample)
        shifts, lost_variance = change(table.hide(blind, i))
        excess = np.maximum(margin * shifts**2 + lost_variance, 0).mean(axis=0)
        excess /= 1 + (examples.sum() / _ENOUGH_EXAMPLES) ** 2
        errors.append(shifts * np.sqrt(excess / ((shifts**2).sum(axis=0) + 1e-300)))
        if not is_label:
            if column.width > 1:  # the trend is in the first feature, not in a flag or a season
                is_trend = np.arange(x.shape[1]) == table.starts[i]
                shifts = change(np.where(is_trend, average, sample))[0]
            effects[table.starts[i]] = _TREND_MARGIN * shifts.std(axis=0)
    factor = np.linalg.qr(np.transpose(errors), mode="r")
    return dataclasses.replace(ensemble, effects=effects, blind_errors=factor)


def _moments(ensemble: Ensemble, x: np.ndarray, extent: Floats) -> Floats:
    """The centre and the squared spread of each row's standardised targets, shape `(2, n, d)`.

    A component counts as two points, a scale from its centre. They are kept within the `extent`
    of the targets, since one that stands for zeros can lie anywhere below. The spread is a mean
    distance: a variance can come from components too light to widen an interval.
    """
    pooled = concatenate(list(ensemble.predict(x, np.zeros(len(x)))), axis=0)
    points = np.array([pooled.loc - pooled.scale, pooled.loc + pooled.scale])
    points = ((points - ensemble.units.offset[:, None]) / ensemble.units.unit[:, None]).clip(
        *extent
    )
    centre = pooled.average(points.mean(axis=0), NUMPY)
    distances = np.sqrt(np.mean((points - centre[..., None]) ** 2, axis=0))
    return np.array([centre, pooled.average(distances, NUMPY) ** 2])


def _without_strays(changes: Floats) -> Floats:
    """The largest hundredth of the rows, along axis 1, count as no larger than the next."""
    limit = np.quantile(np.abs(changes), 0.99, axis=1, method="lower", keepdims=True)
    return changes.clip(-limit, limit)


def _is_fixed_by(codes: Ints, x: np.ndarray) -> Bools:
    """For each feature, whether rows with the same code agree in it."""
    rows = np.arange(0, len(x), len(x) // _COMPARED_ROWS + 1)
    firsts = np.unique(codes, return_index=True)[1]
    return (x[rows] == x[firsts[codes[rows]]]).all(axis=0)
