"""Which events are worth a person's attention.

Bad news goes at once. Good news waits until it has held, and for longer each time the trouble has come back, so a
sensor that flaps floods nobody. Trouble that returns meanwhile needs no message: people still believe that it is there.
"""

import asyncio
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from edge_agent.config.delivery import Severity
from edge_agent.engine.live import LiveSite
from edge_agent.events import (
    ActionEvent,
    Event,
    IncidentEvent,
    RepeatEvent,
    SensorEvent,
    ShutdownResult,
    SystemEvent,
    ZoneEvent,
)
from edge_agent.tasks import Callbacks

SETTLE_GROWTH = 4
LONGEST_SETTLE_S = 900.0
FORGIVEN_AFTER_S = 3600.0

_Subject: TypeAlias = tuple[Severity, str]


@dataclass
class _Trouble:
    told: set[str] = field(default_factory=set)  # the causes that people have heard of; empty once it is over
    relapses: int = 0
    ended_at: float = -math.inf
    all_clear: asyncio.TimerHandle | None = None


class NotificationFilter:
    """Calls `tell(event, severity)`, now or later, and notes that people know only once that has returned.

    All that belongs to an incident is told as `fire`, also while it is an urgent warning.
    """

    def __init__(self, live: LiveSite, callbacks: Callbacks, tell: Callable[[Event, Severity], None]) -> None:
        self._live, self._callbacks, self._tell = live, callbacks, tell
        self._troubles: dict[_Subject, _Trouble] = {}
        self._faulty: set[str] = set()
        self._blind: set[str] = set()

    def recall(self) -> None:
        """Take up the trouble that was there before a restart, so that its end is told."""
        for event in self._live.engine.latest_events():
            if not isinstance(event, ZoneEvent):
                if event.health == "faulty":
                    self._faulty.add(event.sensor)
            elif event.state == "blind":
                self._blind.add(event.zone)
            elif event.state == "warning" and not event.urgent:
                self._troubles["warning", event.zone] = _Trouble({"before the restart"})
            elif event.urgent and not self._live.engine.zone_status(event.zone).cleared:
                self._troubles["fire", event.zone] = _Trouble({"fire"})

    def consider(self, event: Event, *, is_alarm: bool) -> None:
        match event:
            case ZoneEvent():
                self._zone(event, is_alarm)
            case SensorEvent():
                self._fault(self._faulty, event.sensor, event.health == "faulty", event)
            case SystemEvent(health="faulty"):
                self._begin(("fault", event.component), [event.reason], event)
            case SystemEvent():
                self._end(("fault", event.component), event)
            case IncidentEvent(type="returned"):
                self._begin(("fire", event.zone), ["fire"], event)
            case IncidentEvent(type="cleared"):
                self._end(("fire", event.zone), event)
            case ActionEvent(type="reset") | IncidentEvent(type="closed"):
                self._forget(("fire", event.zone))
                self._tell(event, "fire")
            case ActionEvent(type="ack" | "drill") | RepeatEvent() | ShutdownResult():
                self._tell(event, "fire")
            case ActionEvent(type="shelve" | "unshelve" | "permit" | "end_permit"):
                self._tell(event, "fault")

    def _zone(self, event: ZoneEvent, is_alarm: bool) -> None:
        zone, state = event.zone, event.state
        if state in ("blind", "normal"):
            self._fault(self._blind, zone, state == "blind", event)
        else:
            self._blind.discard(zone)
        if state == "warning" and not event.urgent:
            # A warning that another sensor has joined is news.
            alarmed = [item.sensor for item in event.evidence if (item.p_fire or 0) > 0.5 or item.past_level]
            self._begin(("warning", zone), ["", *alarmed], event)
        elif state == "normal":
            self._end(("warning", zone), event)
        else:
            self._forget(("warning", zone))
        if is_alarm:
            self._forget(("fire", zone))
            self._begin(("fire", zone), ["fire"], event)

    def _fault(self, at_fault: set[str], name: str, faulty: bool, event: Event) -> None:
        """These need no settling, as each channel groups them."""
        if faulty or name in at_fault:
            self._tell(event, "fault")
            (at_fault.add if faulty else at_fault.remove)(name)

    def _begin(self, subject: _Subject, causes: Iterable[str], event: Event) -> None:
        trouble = self._troubles.setdefault(subject, _Trouble())
        if trouble.all_clear:
            trouble.all_clear.cancel()
            trouble.all_clear = None
        if not trouble.told:
            recent = self._live.now() - trouble.ended_at < FORGIVEN_AFTER_S
            trouble.relapses = min(trouble.relapses + 1, 10) if recent else 0
        if not trouble.told.issuperset(causes):
            self._tell(event, subject[0])
            trouble.told.update(causes)

    def _end(self, subject: _Subject, event: Event) -> None:
        trouble = self._troubles.get(subject)
        if trouble is None or not trouble.told or trouble.all_clear:
            return

        def all_clear() -> None:
            trouble.told, trouble.all_clear, trouble.ended_at = set(), None, self._live.now()
            self._tell(event, subject[0])

        settle = self._live.site.alarms.settle
        wait = max(settle, min(settle * SETTLE_GROWTH**trouble.relapses, LONGEST_SETTLE_S))
        trouble.all_clear = self._callbacks.later(wait, all_clear)

    def _forget(self, subject: _Subject) -> None:
        trouble = self._troubles.pop(subject, None)
        if trouble and trouble.all_clear:
            trouble.all_clear.cancel()
