"""A limit on each site's pace."""

import time
from collections.abc import Callable


class RateLimit:
    """A token bucket for each name, which holds `burst_s` seconds' worth."""

    def __init__(self, per_second: float, burst_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second, self._burst_s, self._clock = per_second, burst_s, clock
        self._full_at: dict[str, float] = {}

    def wait(self, name: str) -> float:
        """Seconds until `name` may go on. 0 if it may now."""
        return max(self._full_at.get(name, float("-inf")) - self._burst_s - self._clock(), 0.0)

    def charge(self, name: str, cost: float) -> None:
        now = self._clock()
        self._full_at[name] = max(self._full_at.get(name, now), now) + cost / self._per_second
