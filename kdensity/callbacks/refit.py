"""Refitting a head's last layer as a few experts."""

from collections import Counter

import keras
import numpy as np

from kdensity.arrays import Floats
from kdensity.callbacks.batches import to_numpy
from kdensity.callbacks.held_out import HeldOut
from kdensity.callbacks.validation import Validation
from kdensity.distribution import Mixture
from kdensity.experts import Experts, Sample
from kdensity.experts.experts import MOST_EXPERTS, SEARCH_TARGETS
from kdensity.experts.sample import HEAVY_BOUND, LEAST_ROWS, MOST_ROWS, bounds
from kdensity.layers import Head
from kdensity.support.intervals import is_censored

_MOST_FEATURES = 1024  # of the head's input; their principal components cost the cube
# A refit is kept unless it is worse by this many nats a row, and this many standard
# errors more.
_HARM, _ERRORS = 0.01, 2.0
# Without validation rows, one training row in this many judges the refit.
_SPARE_ONE_IN = 6


def refit_heads(model: keras.Model, validation: Validation) -> bool:
    """Refit each head that can be, and keep what is no worse.

    Tell whether any was kept.
    """
    trained, validated = (
        rows.predict(model, MOST_ROWS, with_inputs=True)
        for rows in (Validation.training_rows(model, MOST_ROWS), validation)
    )
    held_out = {rows.head: rows for rows in validated}
    uses = Counter(rows.head for rows in trained)
    kept = False
    for rows in trained:
        if (head := rows.head) is None or uses[head] > 1 or not _can_refit(head, rows):
            continue
        y = rows.y[..., 0]
        weights = rows.weights / rows.weights.mean()
        values = head.last_values(rows.values)
        sample = Sample.of(rows.dist, y, weights, values, rows.inputs)
        # Without validation rows, some training rows judge. The head has seen them, so
        # they favour it as it is.
        if not (judge := held_out.get(head)):
            spare = len(sample.y) // _SPARE_ONE_IN
            judge = rows.take(sample.rows[:spare])
            sample = sample.take(slice(spare, None))
        if len(sample.y) >= LEAST_ROWS:
            kept |= _try(head, sample, judge)
    return kept


def _try(head: Head, sample: Sample, judge: HeldOut) -> bool:
    """Give the head experts, and take them back if the rows of `judge` show harm."""
    saved = head.get_weights()
    experts = Experts.search(sample, most=min(head.most_experts, MOST_EXPERTS))
    head.adopt(experts, sample.values)
    with head.unpruned():
        output = to_numpy(head(judge.values, training=False))
    dist = Mixture.from_output(output, getattr(head, "centers", None))
    losses = judge.log_probs() - judge._replace(dist=dist).log_probs()
    is_kept = _is_harmless(losses, judge.weights)
    if not is_kept:
        head.set_weights(saved)
    return is_kept


def _can_refit(head: Head, rows: HeldOut) -> bool:
    """Experts learn from exact values, so censoring or a bound would bias them."""
    low, high = np.moveaxis(rows.y, -1, 0)
    dist = rows.dist
    return bool(
        rows.values is not None
        and head.trainable
        and head.most_experts > 0
        and rows.values.shape[1] <= _MOST_FEATURES
        and dist.dim <= SEARCH_TARGETS
        and not is_censored(low, high).any()
        and np.isin(low, bounds(dist)).mean() < HEAVY_BOUND
    )


def _is_harmless(losses: Floats, weights: Floats) -> bool:
    """From each row's loss in log-likelihood.

    A few great losses must not pass for noise.
    """
    if not np.isfinite(losses).all():
        return False
    shares = weights / weights.sum()
    clipped = losses.clip(-1, 1)
    error = np.sqrt(shares**2 @ (clipped - shares @ clipped) ** 2)
    return bool(shares @ losses < _HARM + _ERRORS * error)
