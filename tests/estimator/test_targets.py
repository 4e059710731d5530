"""Targets of every kind get sane answers, and no guess is taken as certain."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score

import kdensity as kd
from kdensity.arrays import NUMPY
from kdensity.estimator.folds import Folds
from kdensity.estimator.training.weighting import trim_weights
from kdensity.sample_weights import effective_rows
from tests.helpers import coverage, quick

pytestmark = pytest.mark.slow


KINDS = {
    "counts": lambda rng, x: rng.poisson(np.exp(0.5 + x)),
    "rare counts": lambda rng, x: rng.poisson(np.exp(2 * x - 2)),
    "zeros or many": lambda rng, x: (x > 0) * rng.poisson(15, len(x)),
    "zeros or amounts": lambda rng, x: (
        (rng.normal(x) > 1) * rng.lognormal(9, 0.7, len(x))
    ),
    "exports": lambda rng, x: np.round(rng.lognormal(3 * x, 2)) * 1e6,
    "a flat price": lambda rng, x: np.where(x > 0.3, 52, rng.lognormal(3 + x, 0.5)),
    "heavy tails": lambda rng, x: np.exp(x + rng.standard_t(3, len(x))),
    "zeros or levels": lambda rng, x: np.maximum(rng.normal(1 + 2 * x), 0),
    "a cap": lambda rng, x: np.minimum(rng.lognormal(3 + x, 1), 80),
    "nearly constant": lambda rng, x: 1e6 + x + rng.normal(size=len(x)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("seed", "rows", "family"), [(0, 100, "auto"), (1, 40, "lognormal")]
)
@pytest.mark.extra
def test_no_mean_lies_three_ranges_from_the_data(kind, seed, rows, family):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(rows, 3)), rng.lognormal(0, seed, rows)
    y = KINDS[kind](rng, x[:, 0])
    stated = seed and kind in ("zeros or amounts", "zeros or levels")
    support = kd.Support(0, atoms=[0]) if stated else "auto"
    model = quick(family=family, support=support, max_steps=500).fit(x, y, weights)
    dist = model.predict_distribution(
        np.r_[rng.normal(0, 3, (38, 3)), [[1e9] * 3, [-1e9] * 3]]
    )
    assert np.abs(dist.mean() - y.mean()).max() < 3 * np.ptp(y)
    assert np.isfinite([dist.std(), dist.crps(y[0])]).all()
    draws = dist.sample(4000, seed=0)  # the mean is that of the distribution
    assert (np.abs(draws.mean(axis=0) - dist.mean()) <= 0.15 * dist.std() + 1e-9).all()


def test_a_record_value_of_a_skewed_feature_leaves_the_interval_of_use(rng):
    size = rng.lognormal(0, 3, 300)
    y = rng.normal(np.log(size))
    model = quick(max_steps=500).fit(size[:, None], y)
    assert np.ptp(model.predict_interval([[1.5 * size.max()]])) < 1.5 * np.ptp(y)


def test_rare_claims_add_up(rng):
    x = rng.normal(size=(4000, 3))
    y = (rng.random(4000) < 0.03 * np.exp(x[:, 0])) * rng.lognormal(9, 0.7, 4000)
    model = quick(max_steps=1000).fit(x, y)
    assert model.predict(x).mean() == pytest.approx(y.mean(), rel=0.15)
    network = model._fitted.ensemble.networks[0]
    member = network.predict(model._fitted.encode(x[:9])[0][None], np.zeros((1, 9, 1)))[
        0
    ]
    pair = member, network.widen(member, 1.1)
    assert_allclose(
        *(model._fitted.ensemble.units.restore(each).mean(NUMPY) for each in pair)
    )


def test_a_small_mean_is_found_beside_large_ones(rng):
    means, item = 10.0 ** np.arange(-1, 5), rng.integers(6, size=900)
    y, items = (
        rng.negative_binomial(2, 2 / (2 + means[item])),
        np.array(list("abcdef"))[:, None],
    )
    found = quick(max_steps=1000).fit(items[item], y).predict(items)
    assert_allclose(found, means, rtol=0.4, atol=0.15)


def test_a_categorys_zeros_are_not_held_out_together_but_copies_are(rng):
    item = np.tile(rng.integers(5, size=500), 2)
    y = np.tile(rng.lognormal(size=500) * (rng.random(500) < 0.3), 2)
    folds = Folds.draw([], [item], y[:, None], None, rng).labels
    assert len(set(folds[(item == 0) & (y == 0)])) == 10
    assert (folds[:500] == folds[500:])[y[:500] > 0].all()


@pytest.mark.parametrize("step", [0.001, 1])
def test_a_target_that_a_label_decides_is_not_blurred_by_the_gaps_between_its_values(
    step, rng
):
    heights, station = (
        np.round(rng.uniform(250, 500, 14) / step) * step,
        rng.integers(14, size=400),
    )
    x, y = np.array(list("abcdefghijklmn"))[station, None], heights[station]
    dist = quick(max_steps=1000).fit(x, y).predict_distribution(x)
    assert dist.crps(y).mean() < 0.01 * np.median(np.diff(np.sort(heights)))


def test_a_noisy_target_with_few_values_gets_no_spikes(rng):
    x = rng.normal(size=(1000, 1))
    y = np.log1p(rng.poisson(np.exp(1 + x[:, 0] / 2)))
    dist, gap = (
        quick(max_steps=1000).fit(x, y).predict_distribution(x),
        np.diff(np.unique(y)),
    )
    assert dist.scale[dist.weights > 0.01].min() > 0.25 * np.median(gap)


def test_heaps_from_rounding_are_no_branches_but_two_groups_are(rng):
    x, tall = rng.normal(size=(1000, 1)), rng.random(1000) < 0.5
    y = rng.normal(150 + 50 * tall, 6)
    y = np.where(rng.random(1000) < 0.6, y.round(-1), y.round(1))
    model = quick(max_steps=1000).fit(x, y)
    assert model.support_ is None
    assert np.mean(model.predict_distribution(x).n_branches == 2) > 0.95
    assert model.tracks_.n_tracks == 2


def test_counts_as_weights_are_repeated_rows(rng):
    x = rng.integers(3, size=4000) / 2
    rows, counts = np.unique(
        np.c_[x, rng.poisson(2 + 3 * x)], axis=0, return_counts=True
    )
    dist = quick().fit(rows[:, :1], rows[:, 1], counts).predict_distribution([[0], [1]])
    assert_allclose([dist.mean(), dist.std() ** 2], [[2, 5], [2, 5]], rtol=0.15)


@pytest.mark.parametrize(("heavy", "weight"), [(4, 297), (12, 97.0001)])
def test_a_few_heavy_rows_on_one_value_are_an_atom(heavy, weight, rng):
    x, is_heavy = rng.normal(size=(400, 2)), np.arange(400) < heavy
    y = np.where(is_heavy, 52.5, rng.normal(50 + 5 * x[:, 0], 5))
    dist = (
        quick().fit(x, y, np.where(is_heavy, weight, 1)).predict_distribution(x[heavy:])
    )
    assert_allclose(dist.mass(52.5), 0.75, atol=0.05)


def test_wild_weights_are_not_learned_by_heart(rng):
    x = rng.normal(size=(2000, 2))
    y = rng.normal(x[:, 0])
    weights = rng.lognormal(0, 2.5, 600)
    trimmed, _ = trim_weights(weights, x[:600], y[:600, None], np.empty((600, 0), bool))
    dist = (
        quick(max_steps=800)
        .fit(x[:600], y[:600], weights)
        .predict_distribution(x[600:])
    )
    assert effective_rows(trimmed) > 5 * effective_rows(weights)
    assert dist.n_branches.mean() < 1.5
    assert -dist.log_prob(y[600:]).mean() < 1.42 + 0.1


@pytest.mark.parametrize("heavy", ["high targets", "one region", "another slope"])
def test_heavy_rows_that_differ_keep_their_weights(heavy, rng):
    x, y = rng.normal(size=(2, 1000, 1))
    trait = {"high targets": y, "one region": x, "another slope": x * y}[heavy][:, 0]
    weights = np.where(trait > np.quantile(trait, 0.98), 100.0, 1)
    assert_allclose(
        trim_weights(weights, x, y, np.empty((1000, 0), bool))[0],
        weights / weights.mean(),
    )


def test_a_dozen_rows_give_honest_intervals(rng):
    x = rng.normal(size=(12, 300, 3))
    y = rng.normal(x[..., 0])
    fits = (quick().fit(a[:12], b[:12]) for a, b in zip(x, y, strict=True))
    assert np.mean(list(map(coverage, fits, x[:, 12:], y[:, 12:], strict=True))) > 0.8


@pytest.mark.parametrize("kind", ["counts", "a cap", "heavy tails"])
def test_a_guess_is_not_certain(kind, rng):
    x = rng.normal(size=(4500, 1))
    y = KINDS[kind](rng, x[:, 0]).astype(float)
    model, x, y = quick().fit(x[:500], y[:500]), x[500:], y[500:]
    dist = model.predict_distribution(x[:50])
    scores = dist.log_prob(np.repeat([[-1], [-100], [-9999]], 50, axis=1))
    assert np.isfinite(scores).all()
    assert (np.diff(scores, axis=0) < -1).all()
    assert scores[-1].max() < np.quantile(dist.log_prob(y[:50]), 0.05) - 15
    assert (dist.log_prob(1000 * y.max()) < dist.log_prob(y[:50]) - 5).all()

    noisy = y * rng.lognormal(0, 1, len(y))
    assert (
        model.conformalize(x[:500], noisy[:500]).predict_interval(x[:200])[0].min() >= 0
    )
    y = np.where(rng.random(len(y)) < 0.25, -rng.exponential(5, len(y)), y)
    model, x, y = model.conformalize(x[:2000], y[:2000]), x[2000:], y[2000:]
    region = model.predict_region(x)
    pieces, inside = region.to_frame(), region.contains(y)
    held = pieces[
        (pieces["lower"] <= y[pieces["row"]]) & (y[pieces["row"]] <= pieces["upper"])
    ]
    assert 0.88 < coverage(model, x, y) < 0.93
    assert 0.88 < inside.mean() < 0.93
    assert np.mean(np.isin(np.arange(len(y)), held["row"]) == inside) > 0.99


def test_conformalize_refuses_what_a_stated_support_excludes(rng):
    x = rng.normal(size=(100, 1))
    model = quick(support=kd.Support(0, step=1), max_steps=25).fit(
        x, rng.poisson(3, 100)
    )
    with pytest.raises(ValueError, match="stated support or family excludes"):
        model.conformalize(x, np.r_[-1, np.ones(99)])


def censored(time, end):
    return kd.right_censored(np.minimum(time, end), time <= end)


@pytest.mark.parametrize(("family", "least"), [("auto", 0.85), ("normal", 0.8)])
def test_past_a_short_follow_up_lies_one_wide_tail(family, least, rng):
    x = rng.uniform(-1, 1, (2000, 1))
    time = rng.exponential(np.exp(-x[:, 0]))
    y = censored(time, rng.uniform(0.25, 0.3, 2000))
    model = quick(censored=True, family=family, max_steps=800).fit(x, y)
    dist = model.predict_distribution(x)
    assert coverage(model, x, time) > least
    assert np.mean(dist.n_branches == 1) > 0.95
    assert dist.mean().max() < 3 * np.e


def test_those_who_outlast_follow_up_may_last_much_longer(rng):
    x = rng.normal(size=(1000, 1))
    time = np.where(rng.random(1000) < 0.7, np.inf, rng.exponential(2, 1000))
    model = quick(censored=True, max_steps=800).fit(
        x, censored(time, rng.uniform(5, 10, 1000))
    )
    dist = model.predict_distribution(x[:100])
    assert dist.probability(lower=10).mean() == pytest.approx(0.7, abs=0.06)
    assert (dist.probability(lower=20) > dist.probability(lower=10) / 2).all()
    network = model._fitted.ensemble.networks[0]
    member = network.predict(model._fitted.encode(x[:9])[0][None], np.zeros((1, 9, 1)))[
        0
    ]
    factors = network.widen(member, 2.0).scale / member.scale
    # The events, and the tail.
    assert_allclose(factors[..., [0, -1]], np.tile([2, 1], (9, 1, 1)))


@pytest.mark.parametrize("decimals", [0, 9])
def test_three_deaths_on_day_zero_put_no_mass_there(decimals, rng):
    x = rng.uniform(0, 1, (2000, 1))
    time = np.r_[0, 0, 0, 1 + rng.exponential(np.exp(10 - 4 * x[3:, 0]))].round(
        decimals
    )
    model = quick(censored=True, max_steps=800).fit(
        x, censored(time, np.full(2000, 4000))
    )
    assert model.predict_distribution([[1.0]]).mass(0) < 0.01


def test_a_censored_y_is_scored_and_plotted(rng):
    x = rng.normal(size=(300, 1))
    y = censored(time := rng.lognormal(x[:, 0]), rng.uniform(0, 5, 300))
    model = quick(censored=True).fit(x, y)
    expected = model.predict_distribution(x).log_prob(y, censored=True).mean()
    assert model.score(x, y) == pytest.approx(expected)
    assert np.isfinite(cross_val_score(model, x, y, cv=2, error_score="raise")).all()
    ax = kd.plots.profile(model, x, 0, y)
    markers = [len(each.get_offsets()) for each in ax.collections[:2]]
    assert ax.get_ylim()[1] < 6  # where follow-up ends
    assert markers == pytest.approx([np.isinf(y).sum(), 300 - np.isinf(y).sum()], abs=3)
    with pytest.raises(ValueError, match=r"exact targets.*plots.calibration"):
        model.conformalize(x, y)
    assert coverage(model.conformalize(x, time), x, time) == pytest.approx(
        0.9, abs=0.01
    )


def test_a_partly_missing_y_is_scored_and_plotted(rng):
    x = rng.normal(size=(300, 1))
    y = pd.DataFrame(rng.normal(x * [1, 3]), columns=["a", "b"]).mask(
        rng.random((300, 2)) < 0.2
    )
    model = quick(allow_missing=True).fit(x, y)
    means, known = model.predict(x), y.notna().to_numpy()
    each = [r2_score(y.iloc[known[:, i], i], means[known[:, i], i]) for i in range(2)]
    assert model.score(x, y) == pytest.approx(np.mean(each))
    assert kd.plots.profile(model, x, 0, y, target=1).get_ylabel() == "b"
    with pytest.raises(ValueError, match="Pass target=0"):
        kd.plots.profile(model, x, 0, y)
    with pytest.raises(ValueError, match="exact targets"):
        model.conformalize(x, y)
