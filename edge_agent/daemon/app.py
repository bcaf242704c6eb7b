"""The daemon: it owns the pipeline, the link and the listener, and is the `Host` of every service."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry, ProcessCollector

from edge_agent.config.site import Site, load_site
from edge_agent.daemon import console_services as console
from edge_agent.daemon import integrations
from edge_agent.daemon.allocator import settle_memory
from edge_agent.daemon.clock import TICK_S, Clock
from edge_agent.daemon.http.listener import Listener
from edge_agent.daemon.metrics import AgentMetrics, Stages
from edge_agent.daemon.model_loader import ModelLoader
from edge_agent.daemon.mqtt.broker import embedded_broker
from edge_agent.daemon.mqtt.retained import RetainedTopics, status_topic
from edge_agent.daemon.mqtt.split_link import SplitLink
from edge_agent.daemon.pipeline import Pipeline, new_engine
from edge_agent.daemon.preflight import check_reloadable, client_id
from edge_agent.daemon.service import Host, Service
from edge_agent.daemon.systemd import Notifier
from edge_agent.delivery import services as delivery
from edge_agent.engine import Engine
from edge_agent.engine.alarms.actions import Action
from edge_agent.errors import InputError
from edge_agent.events import Event, Payload, SystemEvent
from edge_agent.fleet import services as fleet
from edge_agent.ingest.router import Router
from edge_agent.readings import Reading
from edge_agent.tasks import in_thread

if TYPE_CHECKING:
    from edge_agent.vision.camera import Camera

log = logging.getLogger(__name__)

STOP_S = 10.0
CANCEL_AGAIN_S = 1.0
HOOK_FAULT_S = 60.0  # a service is at fault until it has gone this long without an error


class Daemon:
    """Make it on the loop, and await `run`. `path` is the file to read again on a reload."""

    def __init__(self, site: Site, path: Path | None = None, extra: Sequence[Callable[[Host], Service]] = ()) -> None:
        self.site, self._path = site, path
        self.registry = CollectorRegistry()
        self.ready = asyncio.Event()  # the engine runs; the broker may still be away
        self._stopping, self._reload_wanted = asyncio.Event(), asyncio.Event()
        self._clock, self._systemd, self._stages = Clock(), Notifier(), Stages(self.registry)
        self._faults: dict[str, str] = {}
        self._hook_errors: dict[str, float] = {}
        self._unannounced: deque[Sequence[Payload]] = deque()
        self._announcing = True  # events wait until every service has started
        self._stepping = False
        self.link = SplitLink(
            site.mqtt,
            self._take_messages,
            client_id=client_id(site),
            will=(status_topic(site), b"offline"),
            clock=self.now,
        )
        self._listener = Listener(self, self._unhealthy, self._unready)
        self._retained = RetainedTopics(self, self.link, self._payload)
        essential = delivery.services(self)
        self._optional = [*fleet.services(self), *integrations.services(self), *console.services(self)]
        self._services = [*essential, *self._optional, self._retained, *(make(self) for make in extra)]
        self._loader = ModelLoader()
        models = self._loader.load(site, self._bundles())
        self._pipeline = Pipeline(site, models, self._clock, self.link, self._stages, self._after_step, self._on_frame)
        self.link.as_published.add(self.topic("command"))
        self.link.on_session = self._pipeline.broker_found
        self.link.on_subscribed = lambda: self._pipeline.router.on_subscribed(self.now())
        self.link.on_connection, self.link.on_fault = self._on_connection, self.report
        ProcessCollector(registry=self.registry)
        self.registry.register(AgentMetrics(self, self._pipeline, self.link))

    @property
    def engine(self) -> Engine:
        return self._pipeline.engine

    @property
    def cameras(self) -> Mapping[str, "Camera"]:
        return self._pipeline.cameras

    @property
    def faults(self) -> Mapping[str, str]:
        return self._faults

    def now(self) -> float:
        return self._clock.now()

    def topic(self, name: str) -> str:
        return f"edge-agent/{self.site.site}/{name}"

    def feed(self, readings: Sequence[Reading]) -> None:
        if self._stepping:
            self._pipeline.feed(readings)

    def offer_frame(self, sensor: str, payload: bytes) -> None:
        if sensor in self.cameras:
            self._pipeline.frames.offer(sensor, payload)

    def latest_frame(self, sensor: str) -> bytes | None:
        return self._pipeline.latest_frames.get(sensor)

    def act(self, action: Action, by: str) -> list[Payload]:
        payloads = [self._payload(event) for event in self._pipeline.act(action, by)]
        self.announce(payloads)
        return payloads

    def announce(self, payloads: Sequence[Payload]) -> None:
        """Events that a service announces from within a hook follow the present ones, for every service alike."""
        if payloads:
            self._unannounced.append(payloads)
        if self._announcing or not self._unannounced:
            return
        self._announcing, started = True, time.perf_counter()
        while self._unannounced:
            payloads = self._unannounced.popleft()
            self._each("on_events", payloads)
            self.link.flush()
            for payload in payloads:
                _log_event(payload)
        self._announcing = False
        self._stages.announce.observe(time.perf_counter() - started)

    def report(self, component: str, fault: str | None) -> None:
        # Attempts on a broker that is away fail in varying ways, and that is no news.
        if fault == self._faults.get(component) or (fault and component == "broker" and component in self._faults):
            return
        if fault:
            self._faults[component] = fault
        else:
            del self._faults[component]
        event = SystemEvent(
            id=self.engine.new_id(),
            t=self.now(),
            component=component,
            health="faulty" if fault else "ok",
            reason=fault or "recovered",
        )
        self.announce([self._payload(event)])

    def reload_models(self) -> None:
        self._pipeline.swap_models(self._loader.load(self.site, self._bundles()))
        settle_memory()

    def stop(self) -> None:
        self._stopping.set()

    def reload(self) -> None:
        self._reload_wanted.set()

    async def run(self) -> None:
        """Until `stop`. The first error of a background task ends it too, and is raised."""
        async with contextlib.AsyncExitStack() as stack:
            if self.site.mqtt.embedded:
                await stack.enter_async_context(embedded_broker(self.site.mqtt.addresses[0]))
            link_task: list[asyncio.Task[Any]] = []
            stack.push_async_callback(_cancel, link_task)
            for service in self._services:
                await service.start()
                stack.push_async_callback(self._stop_service, service)
            self._announcing, self._stepping = False, True
            self.announce([])
            stack.push_async_callback(self._listener.stop)
            await self._listener.start(route for service in self._services for route in service.routes())
            work: list[Coroutine[Any, Any, Any]] = [
                self._tick(),
                self._pipeline.frames.run(),
                self._reload_on_request(),
            ]
            work += [self._listener.run(), *map(self._run_service, self._services)]
            link_task.append(asyncio.create_task(self.link.run()))
            tasks = [asyncio.create_task(job) for job in (self._stopping.wait(), *work)]
            stack.push_async_callback(_cancel, tasks)
            stack.callback(self._end_stepping)
            settle_memory()
            self.ready.set()
            self._systemd.ready(self._status_line())
            running = {*link_task, *tasks}
            while not self._stopping.is_set():
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()

    def _end_stepping(self) -> None:
        self._stepping = False
        self.link.stop_acknowledging()
        self._systemd.stopping()

    async def _run_service(self, service: Service) -> None:
        # A defect in a dashboard or an integration must not keep restarting the fire detection.
        while True:
            try:
                return await service.run()
            except Exception as error:
                if service not in self._optional:
                    raise
                self._blame(service, "run", error)
            await asyncio.sleep(HOOK_FAULT_S / 2)

    async def _stop_service(self, service: Service) -> None:
        try:
            await asyncio.wait_for(service.stop(), STOP_S)
        except Exception:
            log.exception("%s did not stop cleanly", type(service).__name__)

    async def _tick(self) -> None:
        for turn in itertools.count():
            self._pipeline.tick()
            self.report("overload", self._pipeline.overload())
            for name in [name for name, at in self._hook_errors.items() if self.now() - at > HOOK_FAULT_S]:
                del self._hook_errors[name]
                self.report(name, None)
            if not self._unhealthy():
                self._systemd.progress()
            if turn % 4 == 0:
                self._systemd.status(self._status_line())
            await asyncio.sleep(TICK_S)

    async def _reload_on_request(self) -> None:
        while True:
            await self._reload_wanted.wait()
            self._reload_wanted.clear()
            self._systemd.reloading()
            try:
                await self._reload()
                settle_memory()
            except Exception as error:
                if not isinstance(error, InputError):
                    log.exception("the reload failed")
                log.error("reload refused: %s", error)
                self.report("config", f"the new site file was refused, and the old one still runs: {error}")
            self._systemd.ready(self._status_line())

    async def _reload(self) -> None:
        bundles, models = self._bundles(), self.engine.models
        site, engine, router = await in_thread(lambda: self._prepare(bundles))
        if self.engine.models is not models:
            engine.swap_models(self._loader.load(site, self._bundles()))  # an update was swapped in meanwhile
        events = self._pipeline.switch(site, engine, router)
        self.site = site
        self.link.configure(site.mqtt)
        self._each("on_reload")
        self._after_step([], events)
        self.report("config", None)
        log.info("reloaded %s: %s", self._path, self._status_line())

    def _prepare(self, bundles: Sequence[Path]) -> tuple[Site, Engine, Router]:
        """The slow part of a reload. It runs in a thread, while the old engine goes on."""
        site = load_site(self._path) if self._path else self.site
        check_reloadable(self.site, site)
        return (
            site,
            new_engine(site, self._loader.load(site, bundles), self._pipeline.stepped_to),
            self._pipeline.new_router(site),
        )

    def _bundles(self) -> list[Path]:
        return [bundle for service in self._services for bundle in service.bundles()]

    def _payload(self, event: Event) -> Payload:
        return event.payload(self.site.site, self._clock.epoch(event.t))

    def _take_messages(self, messages: list[tuple[str, bytes, bool]], arrived: float) -> None:
        if self._stepping:
            self._pipeline.take_messages(messages, arrived)

    def _after_step(self, readings: Sequence[Reading], events: list[Event]) -> None:
        if readings:
            self._each("on_readings", readings)
        if events:
            self.announce([self._payload(event) for event in events])

    def _on_frame(self, sensor: str, payload: bytes, at: float) -> None:
        self._each("on_frame", sensor, payload, at)

    def _on_connection(self, connected: bool) -> None:
        if self._stepping:
            if not connected:
                self._pipeline.broker_lost()
            self._each("on_connection", connected)

    def _each(self, hook: str, *arguments: object) -> None:
        for service in self._services:
            try:
                getattr(service, hook)(*arguments)
            except Exception as error:
                self._blame(service, hook, error)

    def _blame(self, service: Service, hook: str, error: Exception) -> None:
        name = type(service).__name__.lower()
        first = name not in self._hook_errors
        self._hook_errors[name] = self.now()
        if first:
            log.error("%s failed in %s", name, hook, exc_info=error)
            self.report(name, f"{type(error).__name__} in {hook}: see the log")

    def _unhealthy(self) -> str | None:
        return "the frame worker is stuck" if self._pipeline.frames.stuck else None

    def _unready(self) -> str | None:
        if not self._retained.online:
            return "the broker is not connected"
        return "the broker refused a subscription" if "subscription" in self._faults else None

    def _status_line(self) -> str:
        broker = "connected" if self.link.connected else "not connected"
        faults = f"; at fault: {', '.join(self._faults)}" if self._faults else ""
        return self._unhealthy() or f"watching {len(self.site.sensor)} sensors; broker {broker}{faults}"


async def _cancel(tasks: Sequence[asyncio.Task[Any]]) -> None:
    # Again and again, because Python 3.11's wait_for swallows a cancellation that comes with its result.
    while pending := [task for task in tasks if task.cancel()]:
        await asyncio.wait(pending, timeout=CANCEL_AGAIN_S)
    await asyncio.gather(*tasks, return_exceptions=True)


def _log_event(payload: Payload) -> None:
    subject = payload.get("sensor") or payload.get("zone") or payload.get("component") or payload["site"]
    state = payload.get("state") or payload.get("health")
    level = logging.WARNING if state in ("fire", "warning", "blind", "faulty") else logging.INFO
    details = [str(detail) for detail in (state, payload.get("reason"), payload.get("by")) if detail]
    log.log(level, "%s %s: %s", payload["type"], subject, ", ".join(details))
