"""Takes each event, stores it together with the state that it stems from, and only then sends it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence

from edge_agent.daemon.service import Host
from edge_agent.daemon.shared import SharedService
from edge_agent.delivery.broker_queue import BrokerLine
from edge_agent.delivery.dispatch import Dispatcher, is_redundant
from edge_agent.delivery.notification import Lane, Letter, Result, Send, is_fault
from edge_agent.delivery.outbox import Outbox
from edge_agent.delivery.sender_queue import ChannelLine
from edge_agent.errors import InputError
from edge_agent.events import Payload
from edge_agent.store.checkpoint import SiteMemory
from edge_agent.store.incidents import IncidentLog
from edge_agent.store.recorder import Recorder
from edge_agent.store.records import Store

SLICE = 32  # of a larger batch, the zones with an alarm go at once and the rest in slices
DRAIN_S = 1.0


def _is_urgent(event: Payload) -> bool:
    return not is_fault(event) and event.get("state") != "normal"


class Delivery(SharedService):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.store = Store(host.site.state_folder, host.report)
        self.incidents = IncidentLog(self.store)
        self.recorder = Recorder(host, self.incidents)
        self.outbox = Outbox(host, self.store, self._on_result)
        self._memory = SiteMemory(host, self.store)
        self._alerts = BrokerLine(self.outbox)
        self._dispatcher = Dispatcher(host, self.outbox, self.incidents)
        self._wants: dict[str, Callable[[Payload], bool]] = {self._alerts.name: lambda event: True}
        self._alarmed: set[str] = set()  # zones in warning or fire
        self._deferred: dict[str | None, list[Payload]] = {}  # by zone
        self._next_slice: asyncio.Handle | None = None

    def add_channel(self, name: str, send: Send, wants: Callable[[Payload], bool]) -> None:
        """Deliver each event that it `wants`, as it is. Call it during start, with one of RESERVED_CHANNELS."""
        self.outbox.add(ChannelLine(name, self.outbox, send))
        self._wants[name] = wants

    async def start(self) -> None:
        await self.store.open()
        self.incidents.load()
        self.outbox.load()
        self.outbox.add(self._alerts)
        self._dispatcher.configure()
        events = self._memory.restore()
        self._dispatcher.attention.recall()
        # A latch that the log lacks has lost its messages too, so it is told again.
        latched = self._reconcile()
        unlogged = {zone for zone, incident in latched.items() if self.incidents.get(incident) is None}
        if unlogged:
            events += [e for e in self.host.engine.latest_events() if e.type == "zone" and e.zone in unlogged]
        self.host.announce([event.payload(self.host.site.site, time.time()) for event in events])
        for incident in self.incidents.open.values():
            self._dispatcher.report_shutdowns(incident)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as jobs:
            for part in (self.store, self._memory, self.outbox, self._dispatcher):
                jobs.create_task(part.run())

    async def stop(self) -> None:
        while self._deferred:
            self._take_slice()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._alerts.drain(), DRAIN_S)
        self._memory.save_all()
        await self.store.close()

    def on_events(self, payloads: Sequence[Payload]) -> None:
        if len(payloads) <= SLICE and not self._deferred:
            self._take(payloads)
            return
        for event in payloads:
            self._deferred.setdefault(event.get("zone"), []).append(event)
        urgent = dict.fromkeys(event.get("zone") for event in payloads if _is_urgent(event))
        self._schedule_slice()
        self._take([event for zone in urgent for event in self._deferred.pop(zone)])

    def on_connection(self, connected: bool) -> None:
        self._alerts.flush(backlog=True)

    def on_reload(self) -> None:
        self._memory.on_reload()
        self._reconcile()
        try:
            self._dispatcher.configure()
            self.host.report("channels", None)
        except InputError as error:
            self.host.report("channels", f"the old channels stay in use: {error}")

    def _schedule_slice(self) -> None:
        if self._deferred and self._next_slice is None:
            self._next_slice = asyncio.get_running_loop().call_soon(self._take_slice)

    def _take_slice(self) -> None:
        self._next_slice = None
        events: list[Payload] = []
        while self._deferred and len(events) < SLICE:
            events += self._deferred.pop(next(iter(self._deferred)))
        self._schedule_slice()
        self._take(events)

    def _take(self, payloads: Sequence[Payload]) -> None:
        lines = [(line, self._wants[name]) for name, line in self.outbox.lines.items() if name in self._wants]
        try:
            with self.store.transaction():
                lanes = [self._lane(event) for event in payloads]
                for event, lane in zip(payloads, lanes, strict=True):
                    for line, wants in lines:
                        if wants(event) and not is_redundant(event, line):
                            line.post(event, lane)
                # A latch or a shelf is saved with its event. A sensor's health can be found again.
                self._memory.save_soon(event["zone"] for event in payloads if event.get("zone"))
                alarms = (event for event, lane in zip(payloads, lanes, strict=True) if lane is Lane.ALARM)
                self._memory.save({event["zone"] for event in alarms if event.get("zone")})
                self._dispatcher.dispatch(payloads)
        finally:
            self._alerts.flush()

    def _lane(self, event: Payload) -> Lane:
        if event["type"] != "zone":
            return Lane.FAULT if is_fault(event) else Lane.ALARM
        # The end of an alarm belongs with the alarm, and the end of blindness with the faults.
        if _is_urgent(event):
            self._alarmed.add(event["zone"])
        elif event["zone"] in self._alarmed:
            self._alarmed.remove(event["zone"])
        else:
            return Lane.FAULT
        return Lane.ALARM

    def _reconcile(self) -> dict[str, str]:
        """Close the logged incidents that the engine does not have. Returns those that it has, by zone."""
        statuses = [self.host.engine.zone_status(zone) for zone in self.host.site.zones]
        self._alarmed = {status.zone for status in statuses if status.state in ("fire", "warning")}
        latched = {status.zone: status.incident for status in statuses if status.incident}
        for incident in [
            incident for zone, incident in self.incidents.open.items() if latched.get(zone) != incident.id
        ]:
            self.incidents.abandon(incident, "its zone left the site file, or its saved state was unusable")
            self._dispatcher.end_shutdowns(incident)
            self.host.report(f"incident:{incident.zone}", f"the fire alarm in {incident.zone} ended without a reset")
        return latched

    def _on_result(self, channel: str, letter: Letter, result: Result) -> None:
        self.incidents.note_delivery(channel, letter.event, result, letter.attempts, letter.error)
        if letter.event["type"] == "shutdown":
            self._dispatcher.on_shutdown_result(channel, letter, result)
