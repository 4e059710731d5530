import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kdensity as kd
from kdensity.arrays import NUMPY
from kdensity.families import NORMAL
from kdensity.families.components import Components
from kdensity.heads.follow_up import FollowUp, remaining_time

TIME, EVENT = np.arange(3.0, 23), np.arange(20) % 2


def test_the_wait_for_an_exponential_time_is_its_mean():
    time = np.random.default_rng(0).exponential(2, 50_000)
    wait = remaining_time(time.clip(0, 1), time > 1, np.ones(len(time)))
    assert wait == pytest.approx(2, rel=0.05)


def test_components_past_the_end_are_wide_and_those_before_it_stay():
    loc, scale = np.array([[2.0, 9.9, 10.1, 12, 1e6]]), np.full((1, 5), 0.01)
    follow_up = FollowUp(np.array([[10.0]]), np.array([[5.0]]))
    found = follow_up.with_wide_tail(Components(NORMAL, np.zeros(5), loc, scale), NUMPY)
    assert_array_equal(found.loc, [[2, 9.9, 10.1, 12, 15]])
    assert_allclose(found.scale[0, :2], 0.01)
    assert (found.scale[0, 2:] > 1).all()


def test_right_censored_opens_the_rows_without_an_event():
    expected = [[3, np.inf], [4, 4]]
    for event in [0, 1], [False, True], pd.Series([False, True], dtype="boolean"):
        assert_array_equal(kd.right_censored(pd.Series([3, 4]), event), expected)


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        (EVENT, TIME, "true or false"),
        (TIME, EVENT + 1, "status == 2"),
        (TIME, EVENT[1:], "one value a row"),
        ([np.nan], [1], "time holds NaN"),
        (pd.Series(TIME), pd.Series(EVENT)[::-1], "another order"),
    ],
)
def test_right_censored_names_mistakes(time, event, message):
    with pytest.raises(ValueError, match=message):
        kd.right_censored(time, event)


@pytest.mark.parametrize(
    "y",
    [
        np.c_[TIME, EVENT],
        np.c_[EVENT, TIME],
        np.c_[EVENT + 1, TIME],
        np.c_[-TIME, EVENT],
        TIME,
    ],
)
def test_a_time_and_an_event_are_not_taken_for_two_ends(y):
    with pytest.raises(ValueError, match="right_censored"):
        kd.MixtureHead().adapt(y, censored=True)
    with pytest.raises(ValueError, match="right_censored"):
        kd.MixtureDensityRegressor(censored=True).fit(TIME[:, None], y)
