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
        (np.where(RNG.random(3000) < 0.05, (NORMAL / 2.5).round() * 2.5, NORMAL), Support()),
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
        (np.r_[np.full(200, 52.3), np.full(100, 20.0), NORMAL], Support(atoms=[20, 52.3])),
    ],
)
def test_inference_finds_what_is_there_and_no_more(y, expected):
    assert Support.infer(y) == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Support(2, 1), "below upper"),
        (lambda: Support(step=0), "above 0"),
        (lambda: Support(0, atoms=[-1]), "within the bounds"),
        (lambda: kd.MixtureHead(support=Support(0)).adapt([-1.0, 2]), "excludes.*row 0"),
        (lambda: kd.MixtureHead(support="auto")(np.ones((1, 2))), "adapt"),
        (lambda: kd.MixtureHead(dim=2, covariance="full", support=Support(0)), "'diag'"),
        (lambda: kd.MixtureHead().adapt([[2.0, 1.0]], censored=True), "Swap"),
        (lambda: kd.MixtureHead(dim=2).adapt([[2.0, np.nan]]), "allow_missing"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
