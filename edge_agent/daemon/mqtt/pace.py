"""How long a stream of messages is left to gather in the socket.

Waking up costs as much as twenty readings, and no fire needs an alert sooner than this. A lone message never waits.
"""

PACE_S = 0.02
SHORTEST_S = 0.001  # the loop cannot sleep for less
RECOVERY = 1.05


class Pace:
    """A broker that waits for acknowledgements would overflow if each pause let only one window through.

    Its window is at least the largest batch so far. So a batch of that size halves the pause, which then grows back.
    """

    def __init__(self) -> None:
        self.seconds, self._window = PACE_S, 1

    def note_batch(self, to_acknowledge: int, after_pause: bool) -> None:
        if after_pause and to_acknowledge >= self._window:
            self.seconds, self._window = self.seconds / 2, to_acknowledge
        else:
            self.seconds = min(self.seconds * RECOVERY, PACE_S)

    def pause_after(self, quiet_s: float) -> float | None:
        """For a read that came so long after the one before."""
        return self.seconds if self.seconds >= SHORTEST_S and quiet_s < self.seconds else None
