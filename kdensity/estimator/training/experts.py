"""One more member: a few smooth experts, on the last hidden layer of the first one."""

import dataclasses

import numpy as np
from scipy import special

from kdensity.arrays import NUMPY, TINY, Floats, Ints
from kdensity.distribution import Mixture
from kdensity.distribution.batch import Batch
from kdensity.distribution.mixture import as_mixture
from kdensity.estimator.ensemble import Ensemble, as_part_of
from kdensity.estimator.training.calibration import MOST_SURPRISE
from kdensity.estimator.training.ensembling import EnsembleTraining
from kdensity.experts import Experts, Sample
from kdensity.experts.experts import MOST_EXPERTS
from kdensity.experts.sample import LEAST_ROWS, MOST_ROWS
from kdensity.families.components import Components, concatenate
from kdensity.support.support import Supports
from kdensity.tracks.grouped import heavy_points

_SHARES = np.linspace(0.005, 0.8, 160)
_LEAST_SHARE = 0.03  # experts that earn less are left only what `_TRACE` gives
# This share changes no answer, but keeps the experts in every prediction, for the
# tracks.
_TRACE = 1e-9


def with_experts(
    ensemble: Ensemble,
    trained: EnsembleTraining,
    y: Floats,
    supports: Supports | None,
) -> Ensemble:
    """Fit the experts, and give them the share that held-out rows call for.

    Args:
        y: The exact targets, shape `(n, d)`; not finite where they are missing.
    """
    plan = trained.problem.plan
    x = trained.examples.x
    first = ensemble.networks[0]

    def mixture(parts: Components) -> Mixture:
        return as_mixture(Batch.join([parts], len(parts.loc), support=supports))

    rows = trained.order[:MOST_ROWS]
    weights = trained.examples.weights
    no_trend = np.zeros((1, 1, y.shape[1]))
    member = first.predict(x[None, rows], no_trend)[0]
    member = ensemble.units.restore(member)
    dist = mixture(member)
    values = first.hidden(x[rows], 0)
    sample = Sample.of(dist, y[rows], weights[rows], values, x[rows])
    if len(sample.y) < LEAST_ROWS:
        return ensemble
    errors = sample.y - member.average(member.loc, NUMPY)[sample.rows]
    copies = _design_effect(trained.folds.groups[rows[sample.rows]], errors[:, 0])
    sample = sample._replace(weights=sample.weights / copies)
    heavy = tuple(heavy_points(dist).tolist())
    curves = plan.n_tracks and max(plan.n_tracks - len(heavy), 1)
    experts = Experts.search(sample, curves, min(plan.k or MOST_EXPERTS, MOST_EXPERTS))
    ensemble = dataclasses.replace(ensemble, experts=experts, track_points=heavy)
    if first.architecture.has_kernels:
        return dataclasses.replace(ensemble, expert_share=_TRACE)

    def without(repeat: int, held: Ints) -> Components:
        """The experts' prediction for held-out rows, from a refit without them."""
        member = repeat * first.architecture.members // plan.repeats
        seen = sample.take(~np.isin(rows[sample.rows], held))
        values = first.hidden(seen.inputs, member)
        refitted = experts.refit(seen, seen._replace(values=values))
        predicted = refitted.predict(first.hidden(x[held], member))
        return as_part_of(pooled.take(places == repeat), predicted)

    held = np.concatenate(trained.held_out)
    pooled = ensemble.units.restore(trained.held_pool)
    places = np.repeat(np.arange(plan.repeats), list(map(len, trained.held_out)))
    own = concatenate([without(*each) for each in enumerate(trained.held_out)], axis=0)
    known = np.isfinite(y[held]).all(axis=1)
    ours, theirs = (mixture(each.take(known)) for each in (own, pooled))
    targets = y[held][known]
    gains = ours.log_prob(targets) - theirs.log_prob(targets)
    share = _share(gains, weights[held][known])
    if ensemble.units.is_logarithmic and not y[rows[sample.rows]].all():
        # Counts of zero widen them, which inflates the variance.
        share = min(share, _SHARES[0])
    return dataclasses.replace(ensemble, expert_share=share)


def _design_effect(groups: Ints, errors: Floats) -> Floats:
    """How many rows of each one's group are worth one independent row, after Kish."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    deviations = errors - (np.bincount(places, errors) / sizes)[places]
    within = deviations @ deviations / max(len(errors) - len(sizes), 1)
    correlation = np.clip(1 - within / max(errors.var(), TINY), 0, 1)
    return 1 + (sizes[places] - 1) * correlation


def _share(gains: Floats, weights: Floats) -> float:
    """From the experts' gain in log-likelihood on each held-out row.

    It lies a deviation below its posterior mean, since the search has seen those rows.
    """
    ratios = np.exp(np.nan_to_num(gains).clip(-MOST_SURPRISE, MOST_SURPRISE))
    evidence = np.log1p(_SHARES[:, None] * (ratios - 1)) @ weights
    posterior = special.softmax(evidence)
    mean = posterior @ _SHARES
    cautious = max(mean - np.sqrt(posterior @ (_SHARES - mean) ** 2), _SHARES[0])
    return float(cautious) if mean >= _LEAST_SHARE else _TRACE
