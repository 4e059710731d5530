import numpy as np
import pytest

import kdensity as kd
from kdensity import Support

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(50, 10, 3000)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (NORMAL, Support()),
        (NORMAL.round(1), Support()),
        (RNG.random(3000).round(2) + 1, Support()),
        (
            np.where(RNG.random(3000) < 0.05, (NORMAL / 2.5).round() * 2.5, NORMAL),
            Support(),
        ),
        (NORMAL.round() - 50, Support(step=1)),
        (RNG.poisson(0.3, 3000), Support(0, step=1)),
        (RNG.geometric(0.2, 3000), Support(0, step=1)),
        (np.minimum(NORMAL, 65), Support(upper=65)),
        (np.maximum(NORMAL, 35), Support(lower=35)),
        (np.r_[np.zeros(9000), NORMAL], Support(0, atoms=[0])),
        (
            np.repeat(np.r_[0, 1, 45, NORMAL], [40_000, 400, 150] + [1] * 3000),
            Support(0, atoms=[0, 1]),
        ),
        (
            np.r_[np.full(200, 52.3), np.full(100, 20.0), NORMAL],
            Support(atoms=[20, 52.3]),
        ),
        ((2 * NORMAL).round() / 2, Support(0, step=0.5)),
        ((NORMAL - 50).round(-1), Support(step=10)),
        ((NORMAL / 20 - 2.5).round(1).astype("float32"), Support(step=0.1)),
        (RNG.integers(2, 11, 200) / 2, Support(0, step=0.5)),
        ([2, 4, 8], Support(0, step=1)),
        ([1.5, 2.5, 4], Support()),
    ],
)
def test_inference_finds_what_is_there_and_no_more(y, expected):
    assert Support.infer(y) == expected
    assert Support.infer(*np.unique(y, return_counts=True)) == expected


@pytest.mark.parametrize(("unit", "decimals"), [(1, 1), (5, 1), (10, 0), (2.54, 2)])
def test_heaps_from_rounding_are_no_atoms_but_a_flat_fare_among_them_is(unit, decimals):
    for rng in map(np.random.default_rng, range(20)):
        y = rng.normal(44, 7, 400)
        y = np.where(
            rng.random(400) < 0.4, (y / unit).round() * unit, y.round(decimals)
        )
        assert not Support.infer(y).atoms
        assert 52 in Support.infer(np.r_[y, np.full(400, 52)]).atoms


def test_weight_makes_an_atom_of_a_few_rows_but_never_of_one():
    y, weights = (
        np.r_[np.full(4, 52.5), NORMAL],
        np.r_[np.full(4, 900.5), np.ones(3000)],
    )
    assert kd.MixtureHead(support="auto").adapt(y, weights).support.atoms == (52.5,)
    assert not Support.infer(y).atoms
    assert not Support.infer(y[3:], weights[3:]).atoms


def test_a_decimal_step_gives_the_numbers_that_a_table_holds():
    dist = kd.Mixture([1.0], [0.3], [1e-3], support=Support(step=0.1))
    assert dist.median() == 0.3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Support(2, 1), "below upper"),
        (lambda: Support(step=0), "above 0"),
        (lambda: Support(0, atoms=[-1]), "within the bounds"),
        (
            lambda: kd.MixtureHead(support=Support(0)).adapt([-1.0, 2]),
            "excludes.*row 0",
        ),
        (lambda: kd.MixtureHead(support="auto")(np.ones((1, 2))), "adapt"),
        (
            lambda: kd.MixtureHead(dim=2, covariance="full", support=Support(0)),
            "'diag'",
        ),
        (
            lambda: kd.MixtureHead().adapt([[2.0, 1.0]], censored=True),
            "right_censored.*Swap",
        ),
        (lambda: kd.MixtureHead(dim=2).adapt([[2.0, np.nan]]), "allow_missing"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
