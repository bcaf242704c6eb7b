"""Calls an outside monitor while the agent could raise an alarm. The monitor tells people when the calls stop."""

import asyncio
import logging
import time
from collections.abc import Callable

import aiohttp

from edge_agent.config.runtime import Heartbeat
from edge_agent.delivery.link import Link
from edge_agent.delivery.notification import SendError
from edge_agent.delivery.outbox import Outbox
from edge_agent.delivery.sender_queue import SenderQueue
from edge_agent.delivery.webhook import as_send_errors, http_url, tls_for
from edge_agent.engine.live import LiveSite
from edge_agent.errors import InputError
from edge_agent.events import ReportFault, SystemEvent
from edge_agent.tasks import wait_for

log = logging.getLogger(__name__)

TIMEOUT_S = RETRY_S = 10.0
LOOK_EVERY_S = 1.0
FAILURES_TO_FAULT = 3
GOODBYE_S = 3.0
STOPPED = "agent"  # the fault that a deliberate stop is told as


class Monitor:
    def __init__(self, settings: Heartbeat) -> None:
        """Reads the secrets. Raises InputError."""
        try:
            self._url = http_url(settings.url.reveal().strip())
            self._tls = tls_for(settings.ca_file)
            self._proxy = settings.proxy.reveal() if settings.proxy else None
        except InputError as error:
            raise InputError(f"heartbeat: {error}") from None
        self.every = settings.every

    async def call(self) -> None:
        """Raises SendError. A redirect is a failure: a portal's login page would answer 200."""
        with as_send_errors(TIMEOUT_S):
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_S), proxy=self._proxy) as session,
                session.get(self._url, headers={"User-Agent": "edge-agent"}, ssl=self._tls, allow_redirects=False) as r,
            ):
                if not 200 <= r.status < 300:
                    raise SendError(f"HTTP {r.status}")


class HeartbeatCaller:
    """`cannot_alarm` gives the reason why the agent could not raise an alarm, or None."""

    def __init__(
        self, live: LiveSite, outbox: Outbox, link: Link, cannot_alarm: Callable[[], str | None], report: ReportFault
    ) -> None:
        self._live, self._outbox, self._cannot_alarm, self._report = live, outbox, cannot_alarm, report
        self._link, self._changed = link, asyncio.Event()
        self._failures = 0
        self.on_reload()

    def on_reload(self) -> None:
        settings = self._live.site.heartbeat
        self._monitor = Monitor(settings) if settings else None
        self._changed.set()

    async def run(self) -> None:
        self._report(STOPPED, None)
        withheld: str | None = None
        while True:
            self._changed.clear()
            if (monitor := self._monitor) is None:
                self._report("heartbeat", None)
                await self._changed.wait()
            elif why := self._why_withheld():
                if why != withheld:
                    log.info("the heartbeat waits: %s", why)
                withheld = why
                await wait_for(self._changed, min(LOOK_EVERY_S, monitor.every))
            else:
                withheld, began = None, time.monotonic()
                await self._beat(monitor)
                pause = min(RETRY_S, monitor.every) if self._failures else monitor.every
                await wait_for(self._changed, began + pause - time.monotonic())

    async def say_goodbye(self) -> None:
        """Tell the fault channels of a deliberate stop, so that people know why the monitor is about to call."""
        if self._monitor is None:
            return
        self._monitor = None
        self._report(STOPPED, "was stopped on purpose, and raises no alarm until it runs again")
        deadline = time.monotonic() + GOODBYE_S
        while time.monotonic() < deadline and any(map(_has_goodbye, self._queues())):
            await asyncio.sleep(0.02)

    async def _beat(self, monitor: Monitor) -> None:
        try:
            await monitor.call()
        except SendError as error:
            self._failures += 1
            if self._failures == FAILURES_TO_FAULT:
                self._report("heartbeat", f"cannot call the monitor: {error}")
        else:
            self._failures = 0
            self._report("heartbeat", None)

    def _why_withheld(self) -> str | None:
        """A PLC reads each zone's blindness and needs no channel. A monitor knows nothing but the call."""
        if why := self._cannot_alarm():
            return why
        site, engine = self._live.site, self._live.engine
        if not any(engine.zone_status(sensor.zone).watching for sensor in site.sensor):  # also under a latched fire
            return "no sensor is usable"
        queues = [queue for queue in self._queues() if site.channels[queue.name].hears_of("fire")]
        if queues:
            return "every channel for fires is failing" if all(each.is_failing for each in queues) else None
        if site.uses_broker and not (self._link.connected or site.modbus.listen):
            return "the broker is not connected, and no channel hears of fires"
        return None

    def _queues(self) -> list[SenderQueue]:
        queues = map(self._outbox.queues.get, self._live.site.channels)
        return [queue for queue in queues if isinstance(queue, SenderQueue)]


def _has_goodbye(queue: SenderQueue) -> bool:
    """A channel that is known to be down is not waited for."""
    events = (message.event for message in queue)
    return not queue.is_failing and any(isinstance(each, SystemEvent) and each.component == STOPPED for each in events)
