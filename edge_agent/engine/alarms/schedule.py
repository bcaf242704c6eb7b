"""A zone's sensitivity at a moment on the engine's clock."""

from dataclasses import dataclass
from datetime import datetime, tzinfo

from edge_agent.config.zone import Sensitivity, Zone

EARLIEST_EPOCH, LATEST_EPOCH = 1e9, 1e11  # a gateway without a clock chip wakes up in 1970, which is no time of day


@dataclass
class Calendar:
    """The engine reads no clock, so it is told the time of day."""

    timezone: tzinfo | None
    epoch: float | None = None  # seconds since 1970 at the engine's time 0, if known


class Schedule:
    def __init__(self, zone: Zone, calendar: Calendar) -> None:
        self._zone, self._calendar = zone, calendar
        self._minute, self._sensitivity = 0.0, zone.sensitivity

    def sensitivity(self, now: float) -> Sensitivity:
        """The zone's own, while the time of day is unknown."""
        epoch = self._calendar.epoch
        if not self._zone.schedule or epoch is None or not EARLIEST_EPOCH < epoch + now < LATEST_EPOCH:
            return self._zone.sensitivity
        if (minute := (epoch + now) // 60) != self._minute:
            moment = datetime.fromtimestamp(60 * minute, self._calendar.timezone)
            self._minute, self._sensitivity = minute, self._zone.sensitivity_at(moment)
        return self._sensitivity
