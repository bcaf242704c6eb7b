import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.daemon.http.trends import MAX_POINTS, RECENT_S, SPAN_S, Trends

A, B, FALLING = ("sensor", "a"), ("sensor", "b"), ("falling", "c")


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=60), st.integers(60, SPAN_S))
def test_joining_samples_loses_no_peak(values, seconds):
    history = Trends([A, FALLING])
    for time, value in enumerate(values):
        history.add(time, [value, value])
    assert history.trace(A, 60, seconds).max() == max(values)
    assert history.trace(FALLING, 60, seconds).min() == min(values)


@pytest.mark.parametrize("seconds", [RECENT_S, SPAN_S])
def test_the_last_minutes_and_the_last_half_hour_are_kept_in_order_and_in_few_points_through_a_reload(seconds):
    history = Trends([A])
    for time in range(3 * SPAN_S):
        history.add(time, [time])
    for each in (history, Trends([B, A], history)):
        times = each.times(3 * SPAN_S, seconds)
        assert (times[0], len(times)) == (3 * SPAN_S - seconds, MAX_POINTS)
        assert (np.diff(each.trace(A, 3 * SPAN_S, seconds)) == seconds / MAX_POINTS).all()


def test_a_gap_stays_a_gap_and_a_new_sensor_has_no_past():
    before = Trends([A])
    assert len(before.trace(A, 60, 60)) == 0
    for time, value in enumerate([1, math.nan, 3]):
        before.add(time, [value])
    after = Trends([B, A], before)
    np.testing.assert_array_equal([after.trace(A, 60, 60), after.trace(B, 60, 60)], [[1, math.nan, 3], [math.nan] * 3])


@pytest.mark.parametrize(("count", "most"), [(1000, 2.6e6), (5900, 10e6), (10_000, 10e6), (30_000, 10e6)])
def test_memory_is_bounded_for_any_site(count, most):
    series = [("sensor", str(n)) for n in range(count)]
    tracemalloc.start()
    history = Trends(series)
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert taken < most
    assert history.interval == count / 1000
