"""Who is told: routing by zone and severity, repeats and escalation, and shutdowns."""

import asyncio
import math
import time
from collections.abc import Sequence
from typing import Any

from edge_agent.config.delivery import Notify, Severity
from edge_agent.daemon.service import Host
from edge_agent.delivery.channels import url_senders
from edge_agent.delivery.notification import Lane, Letter, Result, is_fire
from edge_agent.delivery.notification_filter import Attention
from edge_agent.delivery.outbox import Line, Outbox
from edge_agent.delivery.pictures import Pictures
from edge_agent.delivery.sender_queue import ChannelLine
from edge_agent.delivery.shutdown import Confirmations, ShutdownLine, shutdown_command
from edge_agent.events import Payload, iso_time
from edge_agent.store.incidents import Incident, IncidentLog
from edge_agent.store.stamp import age
from edge_agent.tasks import wait_for


def is_redundant(event: Payload, line: Line) -> bool:
    """A repeat adds nothing while the fire or an earlier repeat still waits for the same channel."""
    return event["type"] == "repeat" and any(
        letter.event.get("incident") == event["incident"]
        and (is_fire(letter.event) or letter.event["type"] == "repeat")
        for letter in line.lanes[Lane.ALARM].values()
    )


class Dispatcher:
    def __init__(self, host: Host, outbox: Outbox, incidents: IncidentLog) -> None:
        self._host, self._outbox, self._incidents = host, outbox, incidents
        self.attention = Attention(host, self._tell)
        self._pictures = Pictures(host)
        self._confirmations = Confirmations(host.link)
        self._people: dict[str, Notify] = {}
        self._shutdowns: dict[str, Notify] = {}
        self._faults: dict[str, list[Payload]] = {}  # by channel, while a batch is dispatched
        self._changed = asyncio.Event()

    def configure(self) -> None:
        """Bring the channels in line with the site file. Raises InputError, and then changes nothing."""
        senders, channels = url_senders(self._host.site, self._pictures.jpeg), self._host.site.channels
        before = self._people | self._shutdowns
        for name in before:
            if name not in channels or channels[name].channel != before[name].channel:
                self._outbox.remove(name)
                self._outbox.drop_unclaimed()
        for name, notify in channels.items():
            send, line = senders.get(name) or self._confirmations.sender(notify), self._outbox.lines.get(name)
            if isinstance(line, ChannelLine | ShutdownLine) and notify == before.get(name):
                line.send = send  # its secrets may be new, and what is in flight goes on
            elif notify.channel == "shutdown":
                self._outbox.add(ShutdownLine(name, self._outbox, send, notify))
            else:
                self._outbox.add(ChannelLine(name, self._outbox, send))
        self._people = {name: notify for name, notify in channels.items() if notify.channel != "shutdown"}
        self._shutdowns = {name: notify for name, notify in channels.items() if notify.channel == "shutdown"}
        self._changed.set()

    def dispatch(self, events: Sequence[Payload]) -> None:
        """Log the events, and queue each for the channels that should have it."""
        for event in events:
            if opens_incident := self._incidents.note(event):
                self._changed.set()
            if self._people:
                self._pictures.remember(event)
            self.attention.consider(event, opens_incident=opens_incident)
            if event["type"] == "reset" and (incident := self._incidents.get(event["incident"])):
                self.end_shutdowns(incident)
            elif event["type"] == "shutdown_warranted" and (incident := self._incidents.get(event["incident"])):
                self._shut_down(incident, event)
        while self._faults:
            name, faults = self._faults.popitem()
            self._outbox.lines[name].post({"id": faults[0]["id"], "type": "faults", "events": faults}, Lane.GATHERING)

    def on_shutdown_result(self, name: str, letter: Letter, result: Result) -> None:
        if incident := self._incidents.get(letter.event["incident"]):
            # Only the incident's end calls a shutdown off. A channel that went away has left the plant running.
            state = "confirmed" if result == "delivered" else "cancelled" if incident.closed else "unconfirmed"
            incident.shutdowns[name] = state
            self._incidents.save(incident)
            asyncio.get_running_loop().call_soon(self._announce_result, incident, name, state, letter)

    def report_shutdowns(self, incident: Incident) -> None:
        """An unconfirmed shutdown is a fault until its incident is reset."""
        for name, state in incident.shutdowns.items():
            fault = f"the shutdown of {incident.zone} through {name} was not confirmed: check the plant by hand"
            at_fault = state == "unconfirmed" and not incident.closed
            self._host.report(f"shutdown:{name}:{incident.zone}", fault if at_fault else None)

    def end_shutdowns(self, incident: Incident) -> None:
        self.report_shutdowns(incident)
        for name in self._shutdowns:
            line = self._outbox.lines[name]
            for letter in [letter for letter in line if letter.event.get("incident") == incident.id]:
                line.finish(letter, "cancelled")

    async def run(self) -> None:
        """Repeat and escalate each fire until someone acknowledges it."""
        while True:
            self._changed.clear()
            waiting = [incident for incident in self._incidents.open.values() if not incident.acknowledged]
            await wait_for(self._changed, max(min(map(self._remind, waiting), default=math.inf), 0.1))

    def _remind(self, incident: Incident) -> float:
        """Returns the seconds until the incident next needs a look."""
        waited, every = age(incident.since), self._host.site.alarms.repeat
        untold = self._untold(incident)
        if waited >= incident.reminded_s + every:
            self._host.announce([self._reminder(incident, "repeat")])
        if due := [name for name, after in untold.items() if after <= waited]:
            self._host.announce([self._reminder(incident, "escalation") | {"channels": due}])
        return min([incident.reminded_s + every, *(after for after in untold.values() if after > waited)]) - waited

    def _untold(self, incident: Incident) -> dict[str, float]:
        """The channels that have yet to hear of the fire, and at what age of it they will."""
        return {
            name: notify.escalate_after
            for name, notify in self._people.items()
            if notify.hears_of("fire") and notify.covers(incident.zone) and name not in incident.told
        }

    def _reminder(self, incident: Incident, kind: str) -> Payload:
        cleared = self._host.engine.zone_status(incident.zone).cleared
        news = {"unacknowledged_s": round(age(incident.since)), "cleared": cleared}
        return incident.events[0] | self._heading(kind) | news

    def _heading(self, kind: str) -> dict[str, Any]:
        return {"id": self._host.engine.new_id(), "type": kind, "time": iso_time(time.time())}

    def _tell(self, event: Payload, severity: Severity) -> None:
        lane = Lane.FAULT if severity == "fault" else Lane.ALARM
        for name in self._audience(event, severity):
            if severity == "fault" and event["type"] in ("sensor", "zone"):
                self._faults.setdefault(name, []).append(event)
            elif not is_redundant(event, line := self._outbox.lines[name]):
                line.post(event, lane)

    def _audience(self, event: Payload, severity: Severity) -> list[str]:
        if event["type"] == "drill":
            return list(self._people)
        if severity != "fire":
            # A channel would hear of its own trouble only once that is over.
            subject, _, about = event.get("component", "").partition(":")
            excluded = about if subject in ("notify", "outbox") else None
            return [
                name
                for name, notify in self._people.items()
                if notify.hears_of(severity) and notify.covers(event.get("zone")) and name != excluded
            ]
        if (incident := self._incidents.get(event["incident"])) is None:
            return []
        if not is_fire(event):
            return [name for name in incident.told if name in self._people]
        names: list[str] = event.get("channels") or [n for n, after in self._untold(incident).items() if not after]
        incident.told += names
        self._incidents.save(incident)
        return names

    def _shut_down(self, incident: Incident, warrant: Payload) -> None:
        for name, notify in self._shutdowns.items():
            if notify.covers(incident.zone) and name not in incident.shutdowns:
                incident.shutdowns[name] = "pending"
                self._outbox.lines[name].post(shutdown_command(incident.events[0], warrant, notify.expires), Lane.ALARM)
        self._incidents.save(incident)

    def _announce_result(self, incident: Incident, name: str, state: str, letter: Letter) -> None:
        reason = f"{name} {state}"
        if state == "unconfirmed":
            reason = f"NOT CONFIRMED by {name}, check by hand ({letter.error or 'expired'})"
        about = {key: letter.event[key] for key in ("site", "zone", "incident")}
        result = {"channel": name, "result": state, "reason": reason}
        self._host.announce([self._heading("shutdown_result") | about | result])
        self.report_shutdowns(incident)
