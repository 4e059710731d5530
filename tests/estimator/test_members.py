"""Each kind of default member, and each option of the estimator, earns its place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.helpers import coverage, quick

pytestmark = pytest.mark.slow


def error_of_the_mean(x, truth, noise, rows, rng):
    """With one member of each default design."""
    y = truth + rng.normal(0, noise, len(truth))
    model = quick(n_members=4).fit(x[:rows], y[:rows])
    return np.sqrt(np.mean((model.predict(x[rows:]) - truth[rows:]) ** 2))


def test_the_gaussian_process_interpolates_a_small_smooth_table(rng):
    x = rng.uniform(-1, 1, (1200, 4))
    truth = np.sin(3 * x[:, 0] * x[:, 1]) + np.cos(2 * x[:, 2] + 2 * x[:, 3])
    assert error_of_the_mean(x, truth, 0.02, 200, rng) < 0.22


def test_fine_ramps_follow_many_steps(rng):
    x = rng.uniform(-1, 1, (2000, 3))
    truth = (8 * x // 1 % [3, 2, 4]).sum(axis=1)
    assert error_of_the_mean(x, truth, 0.05, 1000, rng) < 1.15


def test_the_trees_splits_find_two_steps_among_many_features(rng):
    errors = []
    for x in rng.normal(size=(3, 1500, 25)):
        truth = 2.0 * (x[:, 0] > 0.3) + 2.0 * (x[:, 1] > -0.5)
        errors.append(error_of_the_mean(x, truth, 0.3, 500, rng))
    assert np.mean(errors) < 0.305


def test_groups_keep_the_coverage_of_new_subjects_whose_features_vary(rng):
    def draw(subjects, rows):
        subject = np.arange(subjects).repeat(rows)
        traits, level = rng.normal(size=(subjects, 8)), rng.normal(size=subjects)
        x = traits[subject] + rng.normal(0, 0.01, (len(subject), 8))
        return x, level[subject] + rng.normal(0, 0.1, len(subject)), subject

    x, y, subject = draw(300, 4)
    model = quick(n_members=4).fit(x, y, groups=subject)
    assert coverage(model, *draw(2000, 1)[:2]) > 0.83


def test_rows_with_one_target_missing_still_teach_the_other(rng):
    x = rng.uniform(-1, 1, (800, 1))
    y = np.c_[2 * x, x**2] + rng.normal(0, 0.1, (800, 2))
    y[x[:, 0] > 0, 1] = y[::7, 0] = np.nan  # so no whole row has a positive x
    dist = quick(allow_missing=True).fit(x, y).predict_distribution([[0.8], [-0.8]])
    assert_allclose(dist.mean()[:, 0], [1.6, -1.6], atol=0.1)
    assert dist.mean()[1, 1] == pytest.approx(0.64, abs=0.1)


def test_student_t_members_learn_heavy_tails(rng):
    x = rng.uniform(-1, 1, (4000, 1))
    noise = rng.standard_t(1.5, 4000)
    y = x[:, 0] + noise
    model = quick(family="student_t", k=1, max_steps=1000).fit(x[:2000], y[:2000])
    dist = model.predict_distribution(x[2000:])
    assert np.median(dist.df) < 3
    gap = stats.t.logpdf(noise[2000:], 1.5) - dist.log_prob(y[2000:])
    assert gap.mean() < 0.05
