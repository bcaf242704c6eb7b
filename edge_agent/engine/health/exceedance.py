"""How long and how often a sensor has been past its level."""

from typing import Any

from edge_agent.engine.saved import LONG_AGO, NEVER, SavedExceedance, times

WINDOW_S = 180.0
MIN_EPISODE_S = 150.0
RECHECK_S = 5.0
SLOT_S = 1.0  # spans closer than this are joined, which bounds the memory of a fast sensor


class Exceedance:
    """An episode starts when the level is passed, and ends a window after it was last past."""

    __slots__ = ("hold", "last_past", "past", "past_readings", "readings", "recheck_at", "spans", "started", "streak")

    def __init__(self, period: float | None) -> None:
        self.hold = NEVER if period is None else 2 * period  # how long one reading vouches for
        self.past = False
        self.streak = 0  # readings in a row on the present side of the level
        self.readings = self.past_readings = 0  # in this episode
        self.spans: list[list[float]] = []  # [end, seconds past], counted from the episode's start
        self.started = self.last_past = LONG_AGO
        self.recheck_at = NEVER  # a value that is held until it changes brings no reading to count its time by

    @property
    def share(self) -> float:
        """Of the episode's readings, the share that were past the level."""
        return self.past_readings / self.readings if self.readings else 0.0

    def update(self, time: float, past: bool) -> None:
        self.streak = self.streak + 1 if past == self.past else 1
        self._extend(time)
        if not self.past and time - self.last_past > WINDOW_S:
            self.end()
        if past and not self.readings:
            self.started = time
        if past or self.readings:
            self.readings += 1
            self.past_readings += past
        if past:
            self.last_past = time
        self.past = past
        self._plan_recheck(time)

    def recheck(self, time: float) -> None:
        if time >= self.recheck_at:
            self._extend(time)
            self._plan_recheck(time)

    def _plan_recheck(self, time: float) -> None:
        waits = self.past and self.hold == NEVER and not self.persists
        self.recheck_at = max(self.started + MIN_EPISODE_S, time + RECHECK_S) if waits else NEVER

    def _extend(self, time: float) -> None:
        """Count the time since the last reading, if that was past the level."""
        if not self.past:
            return
        end, seconds = time - self.started, min(time - self.last_past, self.hold)
        self.last_past = time
        if self.spans and end // SLOT_S == self.spans[-1][0] // SLOT_S:
            seconds += self.spans.pop()[1]
        self.spans.append([end, seconds])
        while self.spans[0][0] < end - WINDOW_S:
            del self.spans[0]

    def end(self) -> None:
        self.past, self.recheck_at = False, NEVER
        self.readings = self.past_readings = 0
        self.spans = []

    @property
    def persists(self) -> bool:
        """Past the level now, and for most of the window."""
        age = self.last_past - self.started
        if not self.past or age < MIN_EPISODE_S:
            return False
        return sum(min(seconds, end - (age - WINDOW_S)) for end, seconds in self.spans) > WINDOW_S / 2

    def save(self, now: float) -> dict[str, Any]:
        return {
            "past": self.past,
            "streak": self.streak,
            "readings": self.readings,
            "past_readings": self.past_readings,
            "spans": self.spans.copy(),
        } | times(now, started=self.started, last_past=self.last_past, recheck_at=self.recheck_at)

    def load(self, saved: SavedExceedance, then: float) -> None:
        self.past, self.streak, self.readings = saved["past"], saved["streak"], saved["readings"]
        self.past_readings, self.spans = saved["past_readings"], saved["spans"]
        self.started = then + saved.get("started", LONG_AGO)
        self.last_past = then + saved.get("last_past", LONG_AGO)
        self.recheck_at = then + saved.get("recheck_at", NEVER)
