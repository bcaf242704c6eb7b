"""A detector that says only alarm or no alarm. It has decided already, so its alarm is never taken for a glitch."""

from edge_agent.engine.health.monitor import Monitor
from edge_agent.engine.saved import NEVER, SavedMonitor
from edge_agent.inference.features import RUNNING_VALUES, Running, pack_running

ALARMED = pack_running(1.5, 1.5, 1.5, 1.5, 0.0, 0.0, 1.0)  # what a detector in alarm looks like to its kind's model
AT_REST = pack_running(*[0.0] * RUNNING_VALUES)


class BinaryMonitor(Monitor):
    """With `clear_after`, the detector is at rest from that many seconds after its last alarm message."""

    __slots__ = ("_alarmed_at",)

    def read(self, now: float, value: float, cached: bool = False) -> Running | None:
        alarmed = value > 0
        if self.settled and not alarmed and not cached:
            self.heard = now
            return AT_REST
        if self.sensor.clear_after and not self.exceedance.past:
            self.live_past = 0  # its silence was its "no alarm"
        self._alarmed_at = now
        self._accept(now, float(alarmed), float(alarmed), False, cached)
        self.refresh(now)
        return ALARMED if alarmed else AT_REST

    def due(self, now: float) -> float:
        return min(super().due(now), max(self._clears_at, now))

    def wake(self, now: float) -> Running | None:
        running = super().wake(now)
        if now < self._clears_at:
            return running
        self.value, self.cached = 0.0, False
        self.exceedance.update(now, 0.0, jumped=False, counts=False)
        return AT_REST

    def load(self, saved: SavedMonitor, then: float) -> None:
        super().load(saved, then)
        self._alarmed_at = self.heard

    @property
    def _clears_at(self) -> float:
        return self._alarmed_at + (self.sensor.clear_after or NEVER) if self.exceedance.past else NEVER
