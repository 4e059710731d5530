import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import kdensity as kd
from tests.helpers import FAMILIES, oracle, random_mixture


def fine_grid(row, points=1500):
    grid = np.unique(
        row.loc + row.scale * np.sinh(np.linspace(-4.5, 4.5, points))[:, None]
    )
    return np.exp(grid) if row.family == "lognormal" else grid


@pytest.mark.parametrize("family", FAMILIES)
def test_modes_are_those_of_a_fine_grid(family):
    dist = random_mixture(family, n=40, k=8)
    for (i, modes), top in zip(dist.modes().groupby("row"), dist.mode(), strict=True):
        grid = fine_grid(dist[i])
        density = oracle(dist[i], "pdf", grid)
        peaks = signal.find_peaks(density, prominence=1e-13)[0]
        assert_allclose(modes["value"], grid[peaks], atol=0.01, rtol=0.01)
        assert_allclose(modes["density"], density[peaks], rtol=1e-4)
        assert modes["mass"].sum() == pytest.approx(1)
        assert top == pytest.approx(grid[density.argmax()], abs=0.01)


@pytest.mark.parametrize(
    ("half", "count"), [(0, 1), (0.5, 1), (0.999, 1), (1.001, 2), (1e3, 2)]
)
@pytest.mark.parametrize("offset", [0, 0.123, 1e6])
def test_two_equal_normals_part_at_two_sigma(half, count, offset):
    modes = kd.Mixture([0.5, 0.5], [offset - half, offset + half], 1.0).modes()
    assert len(modes) == count
    assert modes["value"].mean() == pytest.approx(offset, abs=1e-5)


def test_a_wide_peak_between_two_spikes_is_found():
    modes = kd.Mixture([0.1, 0.8, 0.1], [-1, 0.3, 1], [1e-6, 1e3, 1e-6]).modes()
    assert_allclose(modes["value"], [-1, 0.3, 1], atol=1e-6)


def test_a_flat_top_is_one_mode():
    assert len(kd.Mixture(np.full(200, 0.005), np.arange(200.0), 3.0).modes()) == 1


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("level", [0.2, 0.9, 0.99])
def test_regions_match_the_densest_cells_of_a_fine_grid(family, level):
    dist = random_mixture(family, n=8, k=6, seed=1)
    region = dist.hdr(level)
    for row, width in zip(dist, region.width, strict=True):
        grid = fine_grid(row, 6000)
        mass, length = np.diff(oracle(row, "cdf", grid)), np.diff(grid)
        order = np.argsort(-oracle(row, "pdf", grid[:-1] + length / 2))
        assert width == pytest.approx(
            np.interp(level, mass[order].cumsum(), length[order].cumsum()), rel=1e-4
        )
    assert_allclose(region.to_frame().groupby("row")["mass"].sum(), level, rtol=1e-6)
    assert region.contains(dist.sample(4000, seed=0)).mean() == pytest.approx(
        level, abs=0.01
    )


def test_a_region_comes_in_pieces():
    region = kd.Mixture([[0.5, 0.5]], [[-1000, 1000]], 1.0).hdr(0.9)
    assert len(region.to_frame()) == 2
    assert region.width == pytest.approx(6.5794, abs=1e-4)
    assert region.contains([[-1000], [0], [1001.6], [1001.7]]).ravel().tolist() == [
        1,
        0,
        1,
        0,
    ]


@pytest.mark.parametrize("level", [1e-4, 0.4, 0.6, 1 - 1e-9])
def test_regions_of_scales_a_billion_apart_hold_their_mass(level):
    dist = kd.Mixture([0.5, 0.5], [1, 0], [1e-6, 1e3])
    pieces = dist.hdr(level).to_frame()
    assert dist.probability(pieces["lower"], pieces["upper"]).sum() == pytest.approx(
        level, rel=1e-4
    )


def test_a_margin_lowers_the_edge():
    dist = random_mixture()
    region = dist.hdr(0.5, margin=1.0)
    pieces = region.to_frame()
    edge = dist[pieces["row"]].log_prob(pieces["upper"])
    assert_allclose(edge, dist.hdr(0.5).log_density[pieces["row"]] - 1, atol=1e-6)
