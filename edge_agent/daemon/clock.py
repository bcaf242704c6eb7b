"""The engine's clock."""

import time

TICK_S = 0.25
STALL_S = 2 * TICK_S


class Clock:
    """Seconds for which the agent has been listening. It must be read at least every TICK_S.

    It ignores the time of day, which steps on a gateway without a clock chip. It also leaves out stalls of the
    process: readings were waiting in the socket then, so no sensor was silent.
    """

    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self._now = 0.0

    def now(self) -> float:
        moment = time.monotonic()
        self._now += min(moment - self._read_at, STALL_S)
        self._read_at = moment
        return self._now

    def epoch(self, t: float) -> float:
        """The time of day, in seconds since 1970, of a moment on this clock."""
        return time.time() - (self.now() - t)
