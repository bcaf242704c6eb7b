"""Hands each event to every part that wants it, in one order for all."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence

from prometheus_client import Histogram

from edge_agent.daemon.clock import Clock
from edge_agent.engine.alarms.steps import step_of
from edge_agent.events import (
    ActionEvent,
    Event,
    IncidentEvent,
    SensorEvent,
    ShutdownResult,
    SystemEvent,
    ZoneReport,
    zone_of,
)

log = logging.getLogger(__name__)


class EventBus:
    """Events wait until it is opened, by when every part has started."""

    def __init__(self, site: str, clock: Clock, seconds: Histogram) -> None:
        self.subscribers: list[Callable[[Sequence[Event]], None]] = []
        self._site, self._clock, self._seconds = site, clock, seconds
        self._waiting: deque[list[Event]] = deque()
        self._holding = True

    def open(self) -> None:
        self._holding = False
        self.publish([])

    def stamp(self, event: Event) -> Event:
        return event if event.time else event.stamped(self._site, self._clock.epoch(event.t))

    def publish(self, events: Sequence[Event]) -> list[Event]:
        """Returns them with their site and time of day. What a subscriber publishes follows the present events."""
        stamped = [*map(self.stamp, events)]
        if stamped:
            self._waiting.append(stamped)
        if self._waiting and not self._holding:
            self._holding, started = True, time.perf_counter()
            try:
                while self._waiting:
                    batch = self._waiting.popleft()
                    for subscriber in self.subscribers:
                        subscriber(batch)
            finally:
                self._holding = False
            self._seconds.observe(time.perf_counter() - started)
        return stamped


def log_events(events: Sequence[Event]) -> None:
    for event in events:
        subject, state, detail = zone_of(event) or event.site, "", None
        match event:
            case ZoneReport():
                state, detail = "urgent warning" if step_of(event) == "urgent" else event.state, event.reason
            case SensorEvent():
                subject, state, detail = event.sensor, event.health, event.reason
            case SystemEvent():
                subject, state, detail = event.component, event.health, event.reason
            case ActionEvent():
                subject, detail = event.sensor or event.zone, event.by
            case IncidentEvent() | ShutdownResult():
                detail = event.reason
        level = logging.WARNING if state in ("fire", "urgent warning", "warning", "blind", "faulty") else logging.INFO
        log.log(level, "%s %s: %s", event.type, subject, ", ".join(filter(None, (state, detail))))
