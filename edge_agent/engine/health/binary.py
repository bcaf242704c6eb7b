"""A detector that says only alarm or no alarm. It has decided already, so its alarm is never taken for a glitch."""

from edge_agent.engine.health.monitor import Monitor, Running

ALARMED = (1.5, 1.5, 1.5, 1.5, 0.0, 0.0, 1.0)  # what a detector in alarm looks like to its kind's model
AT_REST = (0.0,) * len(ALARMED)


class BinaryMonitor(Monitor):
    __slots__ = ()

    def read(self, now: float, value: float, cached: bool = False) -> Running | None:
        alarmed = value > 0
        if self.settled and not alarmed and not cached:
            self.heard = now
            return AT_REST
        self._accept(now, float(alarmed), float(alarmed), False, cached)
        self.refresh(now)
        return ALARMED if alarmed else AT_REST
