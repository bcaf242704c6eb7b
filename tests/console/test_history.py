import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.daemon.http.trends import MAX_POINTS, SPAN_S, Trends

A, B = ("sensor", "a"), ("sensor", "b")


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1, max_size=60), st.integers(1, SPAN_S))
def test_joining_samples_loses_no_peak(values, seconds):
    history = Trends([A])
    for time, value in enumerate(values):
        history.add(time, [value])
    window = history.window(0, seconds)
    assert (window.trace(A).max(), window.trace(A, falling=True).min()) == (max(values), min(values))


def test_only_the_last_half_hour_is_kept_in_order_and_in_few_points():
    history = Trends([A])
    for time in range(3 * SPAN_S):
        history.add(time, [time])
    window = history.window(0, SPAN_S)
    assert (window.times[0], len(window.times)) == (2 * SPAN_S, MAX_POINTS)
    assert (np.diff(window.trace(A)) == SPAN_S / MAX_POINTS).all()


def test_a_gap_stays_a_gap_and_a_new_sensor_has_no_past():
    before = Trends([A])
    assert len(before.window(0, 60).trace(A)) == 0
    for time, value in enumerate([1, math.nan, 3]):
        before.add(time, [value])
    window = Trends([B, A], before).window(0, 60)
    np.testing.assert_array_equal([window.trace(A), window.trace(B)], [[1, math.nan, 3], [math.nan] * 3])


@pytest.mark.parametrize("count", [1000, 10_000, 30_000])
def test_memory_is_bounded_for_any_site(count):
    series = [("sensor", str(n)) for n in range(count)]
    tracemalloc.start()
    history = Trends(series)
    taken = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert taken < 10e6
    assert history.interval == count / 1000
