"""A simulated stream and broker, so that nothing here depends on this machine's speed."""

import numpy as np
import pytest

from edge_agent.daemon.mqtt.pace import PACE_S, Pace

ROUND_TRIP_S = 0.0002


def stream(rate, window, seconds=10):
    """The most messages that ever waited at the broker, and how often the agent woke in a second."""
    pace, now, taken, most, wakes, pause = Pace(), 0.0, 0, 0, 0, None
    arrivals = np.sort(np.random.default_rng(0).uniform(0, seconds, rate * seconds))
    while now < seconds:
        waiting = int(arrivals.searchsorted(now)) - taken
        batch = min(waiting, window)
        pace.note_batch(batch, pause is not None)
        taken, most, wakes = taken + batch, max(most, waiting - batch), wakes + 1
        now += (pause := pace.pause_after(0.0)) or ROUND_TRIP_S
    return most, wakes / seconds


def test_a_lone_message_causes_no_pause():
    assert Pace().pause_after(2 * PACE_S) is None


@pytest.mark.parametrize("window", [10, 20, 32, 100])
@pytest.mark.parametrize("rate", [500, 2000, 10_000, 20_000])
def test_pauses_never_fill_the_queue_of_a_broker_that_waits_for_acknowledgements(rate, window):
    assert stream(rate, window)[0] < 1000  # Mosquitto's default


@pytest.mark.parametrize("window", [1, 2, 5, 9])
@pytest.mark.parametrize("rate", [100, 1000])
def test_no_message_waits_long_at_a_broker_that_sends_only_a_few_at_a_time(rate, window):
    assert stream(rate, window)[0] / rate < 0.05


@pytest.mark.parametrize("rate", [300, 1000, 10_000])
def test_a_broker_with_a_wide_window_is_read_about_fifty_times_a_second(rate):
    assert stream(rate, 65_535)[1] < 1.3 / PACE_S
