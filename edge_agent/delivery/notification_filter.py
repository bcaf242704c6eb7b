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
from edge_agent.daemon.service import Host
from edge_agent.events import Payload, ZoneEvent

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


class Attention:
    """Calls `tell(event, severity)`, now or later."""

    def __init__(self, host: Host, tell: Callable[[Payload, Severity], None]) -> None:
        self._host, self._tell = host, tell
        self._troubles: dict[_Subject, _Trouble] = {}
        self._faulty: set[str] = set()
        self._blind: set[str] = set()

    def recall(self) -> None:
        """Take up the trouble that was there before a restart, so that its end is told."""
        for event in self._host.engine.latest_events():
            if not isinstance(event, ZoneEvent):
                if event.health == "faulty":
                    self._faulty.add(event.sensor)
            elif event.state == "blind":
                self._blind.add(event.zone)
            elif event.state == "warning":
                self._troubles["warning", event.zone] = _Trouble({"before the restart"})
            elif event.state == "fire" and not self._host.engine.zone_status(event.zone).cleared:
                self._troubles["fire", event.zone] = _Trouble({"fire"})

    def consider(self, event: Payload, *, opens_incident: bool) -> None:
        match event["type"]:
            case "zone":
                self._zone(event, opens_incident)
            case "sensor":
                self._fault(self._faulty, event["sensor"], event["health"] == "faulty", event)
            case "system" if event["health"] == "faulty":
                self._begin(("fault", event["component"]), [event["reason"]], event)
            case "system":
                self._end(("fault", event["component"]), event)
            case "returned":
                self._begin(("fire", event["zone"]), ["fire"], event)
            case "cleared":
                self._end(("fire", event["zone"]), event)
            case "reset":
                self._forget(("fire", event["zone"]))
                self._tell(event, "fire")
            case "ack" | "repeat" | "escalation" | "shutdown_result" | "drill":
                self._tell(event, "fire")
            case "shelve" | "unshelve" | "permit" | "end_permit":
                self._tell(event, "fault")

    def _zone(self, event: Payload, opens_incident: bool) -> None:
        zone, state = event["zone"], event["state"]
        if state in ("blind", "normal"):
            self._fault(self._blind, zone, state == "blind", event)
        else:
            self._blind.discard(zone)
        if state == "warning":
            # A warning that another sensor has joined is news.
            alarmed = [
                item["sensor"] for item in event["evidence"] if (item["p_fire"] or 0) > 0.5 or item["past_level"]
            ]
            self._begin(("warning", zone), ["", *alarmed], event)
        elif state == "normal":
            self._end(("warning", zone), event)
        else:
            self._forget(("warning", zone))
        if opens_incident:
            self._forget(("fire", zone))
            self._begin(("fire", zone), ["fire"], event)

    def _fault(self, at_fault: set[str], name: str, faulty: bool, event: Payload) -> None:
        """These need no settling, as each channel groups them."""
        if faulty:
            at_fault.add(name)
        elif name in at_fault:
            at_fault.remove(name)
        else:
            return
        self._tell(event, "fault")

    def _begin(self, subject: _Subject, causes: Iterable[str], event: Payload) -> None:
        trouble = self._troubles.setdefault(subject, _Trouble())
        if trouble.all_clear:
            trouble.all_clear.cancel()
            trouble.all_clear = None
        if not trouble.told:
            recent = self._host.now() - trouble.ended_at < FORGIVEN_AFTER_S
            trouble.relapses = min(trouble.relapses + 1, 10) if recent else 0
        if not trouble.told.issuperset(causes):
            trouble.told.update(causes)
            self._tell(event, subject[0])

    def _end(self, subject: _Subject, event: Payload) -> None:
        trouble = self._troubles.get(subject)
        if trouble is None or not trouble.told or trouble.all_clear:
            return

        def all_clear() -> None:
            trouble.told, trouble.all_clear, trouble.ended_at = set(), None, self._host.now()
            self._tell(event, subject[0])

        settle = self._host.site.alarms.settle
        wait = max(settle, min(settle * SETTLE_GROWTH**trouble.relapses, LONGEST_SETTLE_S))
        trouble.all_clear = asyncio.get_running_loop().call_later(wait, all_clear)

    def _forget(self, subject: _Subject) -> None:
        trouble = self._troubles.pop(subject, None)
        if trouble and trouble.all_clear:
            trouble.all_clear.cancel()
