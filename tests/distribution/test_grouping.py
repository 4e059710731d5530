import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import kdensity as kd
from tests.helpers import oracle, random_mixture

CASES = {
    "copies of two curves": ([0.25] * 4, [0, 0.1, 9, 9.2], [1, 1.1, 1, 0.9], 2),
    "a skewed hump": (
        [0.5, 0.3, 0.15, 0.05],
        [0.5, 1.2, 2.5, 5],
        [0.25, 0.5, 1, 2.5],
        1,
    ),
    "heavy tails": ([0.8, 0.18, 0.02], [0, 0.1, -1], [1, 3, 15], 1),
    "a spike on a hump": ([0.3, 0.7], [4, 4.3], [0.007, 0.35], 1),
    "a 2% branch 6σ away": ([0.98, 0.02], [0, 6], [1, 1], 2),
    "a rare, wide branch": ([0.95, 0.05], [60, 35], [3, 12], 2),
    "eight branches 6σ apart": ([0.125] * 8, 6 * np.arange(8), [1] * 8, 8),
    "a faint, wide bridge": ([0.49, 0.02, 0.49], [-4, 0, 4], [1, 8, 1], 2),
    "a narrow peak beside a wide hump": (
        [0.55, 0.1, 0.35],
        [52, 55, 65],
        [0.4, 18, 7],
        2,
    ),
    "the same, in pieces": (
        [0.3, 0.3, 0.2, 0.2],
        [52, 52.1, 62, 68],
        [0.2, 1, 5, 6],
        2,
    ),
    "a thin tail": ([0.99, 0.01], [0, 10], [1, 5], 1),
    "a tail in thin slices": ([0.985, *[0.003] * 5], [0, 4, 6, 8, 10, 12], [1] * 6, 1),
    "a 2% branch in thin slices": (
        [0.98, *[0.004] * 5],
        [0, 8, 8.5, 9, 9.5, 10],
        [1] * 6,
        2,
    ),
    "a weightless spike on a slope": ([0.999, 0.001], [0, 2], [1, 1e-4], 1),
    "a stray": ([0.998, 0.002], [0, 30], [1, 1], 1),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_counts_for_one_target_and_for_two(case, unit):
    weights, loc, scale, count = CASES[case]
    loc, scale = unit * np.array(loc), unit * np.array(scale)
    assert kd.Mixture(weights, loc, scale).n_branches == count
    assert (
        kd.Mixture(
            weights, np.c_[0 * loc, loc], np.c_[np.ones(len(loc)), scale]
        ).n_branches
        == count
    )


def test_a_ripple_among_many_kernels_parts_nothing():
    loc = np.linspace(-3, 3, 19)
    weights = np.exp(-(loc**2) / 2) * np.where(np.arange(19) == 9, 0.4, 1)
    assert kd.Mixture(weights / weights.sum(), loc, np.full(19, 0.14)).n_branches == 1


def test_the_count_lies_between_the_deep_peaks_and_all_peaks_of_a_fine_grid():
    dist, grid = random_mixture(n=300, k=7), np.linspace(-12, 12, 12_000)
    for row in dist:
        log_density = np.log(oracle(row, "pdf", grid) + 1e-300)
        deep = signal.find_peaks(log_density, height=np.log(0.03), prominence=2)[0]
        assert (
            len(deep)
            <= row.n_branches
            <= len(signal.find_peaks(log_density, prominence=0.4)[0])
        )


def test_turning_the_plane_changes_no_count():
    rng = np.random.default_rng(0)
    dist, turn = (
        random_mixture(n=200, k=6, dim=2, full=True),
        np.linalg.qr(rng.random((2, 2))).Q,
    )
    factor = turn @ dist.scale_tril
    factor = np.linalg.cholesky(factor @ factor.swapaxes(-1, -2))
    turned = kd.Mixture(dist.weights, dist.loc @ turn.T, scale_tril=factor)
    assert_array_equal(turned.n_branches, dist.n_branches)
    assert len(set(dist.n_branches)) > 3


@pytest.mark.parametrize("dim", [1, 3])
def test_branches_add_up_to_the_mixture(dim):
    dist = random_mixture(n=50, k=8, dim=dim, full=dim > 1)
    branches, suffix = dist.branches(), "_0" if dim > 1 else ""
    weight, mean, std = (
        branches["weight"],
        branches[f"mean{suffix}"],
        branches[f"std{suffix}"],
    )
    first, rows = dist.marginal(0), branches["row"]
    assert_array_equal(rows.value_counts(sort=False), dist.n_branches)
    assert_allclose((weight * mean).groupby(rows).sum(), first.mean())
    assert_allclose(
        (weight * (mean**2 + std**2)).groupby(rows).sum(),
        first.mean() ** 2 + first.std() ** 2,
    )
    assert (mean.groupby(rows).diff().dropna() > 0).all()
    assert_array_equal(dist.n_branches, [row.n_branches for row in dist])


def test_observations_get_their_branch_whatever_the_order_of_components():
    dist = kd.Mixture([0.2, 0.3, 0, 0.25, 0.25], [9, 0, 5, 9.3, -9], 1.0)
    assert dist.assign_branch([-8, 0.5, 8.5, 10]).tolist() == [0, 1, 2, 2]
