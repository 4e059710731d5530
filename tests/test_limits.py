import numpy as np
import psutil
import pytest

import kdensity as kd


def fit(**options):
    kd.MixtureDensityRegressor(**options).fit(np.eye(9), np.arange(9))


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: kd.MixtureHead(10**7), "2,000"),
        (lambda: kd.MixtureHead(dim=10**7), "10,000"),
        (lambda: kd.MixtureHead(dim=5000, covariance="full"), "200"),
        (lambda: kd.MixtureHead(2000, 200, covariance="full"), "2,000,000"),
        (lambda: kd.KernelMixtureHead(np.arange(10**6)), "2,000"),
        (lambda: kd.KernelMixtureHead([0, 1], [10**6]), "8,192"),
        (lambda: fit(hidden_units=(10**6,)), "8,192"),
        (lambda: fit(n_members=10**6), "256"),
        (lambda: fit(k=10**7), "2,000"),
    ],
)
def test_a_size_past_its_limit_is_refused(make, limit):
    with pytest.raises(ValueError, match=f"at most {limit},"):
        make()


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux")
def test_a_result_beyond_the_limit_of_the_process_is_refused():
    process, dist = (
        psutil.Process(),
        kd.Mixture(np.ones((1000, 1)), np.zeros((1000, 1)), 1),
    )
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(
        psutil.RLIMIT_AS, (process.memory_info().vms + 300_000_000, before[1])
    )
    try:
        with pytest.raises(ValueError, match=r"take 0\.8 GB"):
            dist.sample(100_000)
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
