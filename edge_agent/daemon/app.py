"""Builds each part of the daemon, gives it what it needs, and runs it. No other file joins parts together.

A part that an alarm depends on is called as it is, and its error ends the daemon, for systemd to start it again.
Every other part is called through `faults.tolerate` or `faults.keep_running`, and its error is only a fault.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry

from edge_agent.config.site import Site, load_site
from edge_agent.daemon.allocator import return_memory, settle_memory, tidy_regularly, without_collections
from edge_agent.daemon.bus import EventBus, log_events
from edge_agent.daemon.camera_feeds import CameraFeeds
from edge_agent.daemon.clock import TICK_S, Clock
from edge_agent.daemon.faults import Faults
from edge_agent.daemon.heartbeat import HeartbeatCaller
from edge_agent.daemon.http.actions import action_routes
from edge_agent.daemon.http.backup import backup_routes
from edge_agent.daemon.http.console import console_routes
from edge_agent.daemon.http.guard import Guard
from edge_agent.daemon.http.incidents import IncidentApi
from edge_agent.daemon.http.listener import Listener
from edge_agent.daemon.http.models import model_routes
from edge_agent.daemon.http.report import report_routes
from edge_agent.daemon.http.status import StatusApi
from edge_agent.daemon.metrics import Metrics, Stages
from edge_agent.daemon.modbus.server import ModbusServer
from edge_agent.daemon.model_loader import ModelLoader
from edge_agent.daemon.mqtt.broker import embedded_broker
from edge_agent.daemon.mqtt.commands import CommandTopic
from edge_agent.daemon.mqtt.handshake import Will
from edge_agent.daemon.mqtt.home_assistant import HomeAssistant
from edge_agent.daemon.mqtt.retained import RetainedTopics, marker_topic, status_topic
from edge_agent.daemon.mqtt.rivals import Rivals
from edge_agent.daemon.mqtt.split_link import SplitLink
from edge_agent.daemon.mqtt.zone_topics import ZoneTopics
from edge_agent.daemon.operators import Operators
from edge_agent.daemon.pipeline import Pipeline, Reload, new_engine
from edge_agent.daemon.preflight import check_modbus, check_reloadable
from edge_agent.daemon.restorer import Restorer
from edge_agent.daemon.systemd import Notifier
from edge_agent.delivery.logbook import Logbook
from edge_agent.delivery.service import Delivery
from edge_agent.engine.live import LiveSite
from edge_agent.errors import InputError
from edge_agent.events import Event
from edge_agent.fleet.model_updater import ModelUpdater
from edge_agent.fleet.shadow import Tap
from edge_agent.fleet.uplink import Uplink
from edge_agent.inference.bundle import Models
from edge_agent.ingest.modbus.devices import Devices
from edge_agent.ingest.modbus.poller import Poller
from edge_agent.pair.service import Partner, pair_topic
from edge_agent.store.broker_session import BrokerSession
from edge_agent.store.checkpoint import Checkpoint
from edge_agent.store.incidents import IncidentLog
from edge_agent.store.merge import begin_history
from edge_agent.store.model_store import ModelStore
from edge_agent.store.recorder import Recorder
from edge_agent.store.records import Store
from edge_agent.tasks import Callbacks, cancel_all, in_thread

log = logging.getLogger(__name__)

STOP_S = 10.0


class Daemon:
    """Make it on the loop, and await `run`. `path` is the file to read again on a reload."""

    def __init__(self, site: Site, path: Path | None = None) -> None:
        check_modbus(site)
        self.ready = asyncio.Event()  # the engine runs; the broker may still be away
        self._path, self._stopping, self._reload_wanted = path, asyncio.Event(), asyncio.Event()
        self._systemd, self._loader = Notifier(), ModelLoader()
        clock, registry, model_store = Clock(), CollectorRegistry(), ModelStore(site)
        stages = Stages(registry)

        # From a message to an event.
        engine = new_engine(site, self._loader.load(site, model_store.bundles(site)), clock.now())
        self.live = live = LiveSite(engine, clock.now)
        self.bus = bus = EventBus(site.site, clock, stages.announce)
        self.faults = faults = Faults(live, bus.publish)
        self._store = store = Store(site.state_folder, faults.report)
        self._session = session = BrokerSession(site, store)
        self.link = link = SplitLink(
            site.mqtt,
            lambda messages, arrived: pipeline.take_messages(messages, arrived),
            client_id=session.client_id,
            will=Will(status_topic(site), b"offline"),
            marker_topic=marker_topic(site),
            clock=clock.now,
        )
        self.pipeline = pipeline = Pipeline(live, link, stages, bus.publish)
        feeds = CameraFeeds(live, pipeline.offer_frame, pipeline.feed)
        devices = Devices()
        poller = Poller(devices, clock.now, pipeline.feed)
        poller.configure(site.sensor)

        # From an event to the disk and to people.
        self._checkpoint = checkpoint = Checkpoint(live, store, faults.report)
        self._incidents = incidents = IncidentLog(store)
        self._recorder = recorder = Recorder(live, incidents, faults.report)
        self._logbook = logbook = Logbook(live, store, incidents, faults.report)
        self.delivery = delivery = Delivery(
            live, store, checkpoint, incidents, logbook, link, devices, bus.publish, faults.report
        )

        # Other agents, and the topics that they share with this one.
        self._partner = partner = (
            Partner(live, store, incidents, delivery.outbox, link, pipeline.change, faults.report)
            if site.pair
            else None
        )
        rivals = Rivals(live, link, faults.report)
        zone_topics = ZoneTopics(live, self._knows, lambda zone: zone in rivals.contested)
        self._retained = retained = RetainedTopics(live, link, session, bus.stamp, zone_topics, partner)
        home_assistant = HomeAssistant(live, link, store)

        # Model updates.
        tap = Tap(live)
        self._updater = updater = ModelUpdater(live, model_store, tap, self._use_models, faults.report)
        self._uplink = uplink = Uplink(live, updater, tap, store, delivery.outbox, link, faults.current, faults.report)
        updater.on_change = uplink.on_models_changed

        # Operators, by MQTT and HTTP.
        self._operators = operators = Operators(live, pipeline.act, faults.report)
        CommandTopic(live, link, operators, store)
        self.guard = guard = Guard(live, operators)
        status = StatusApi(live, guard, link, faults.current, partner)
        metrics = Metrics(registry, live, pipeline, link, faults.current, delivery.outbox, incidents, updater, partner)
        self.listener = listener = Listener(site.http, self._unhealthy, self._unready, faults.report)
        restorer = Restorer(live, store, checkpoint, incidents, bus.publish, updater)
        listener.routes += [
            *guard.routes(),
            *metrics.routes(guard),
            *status.routes(),
            *IncidentApi(live, guard, incidents, recorder, delivery.outbox).routes(),
            *action_routes(live, guard, operators, incidents, delivery.outbox, store),
            *report_routes(guard, live, store, logbook),
            *model_routes(updater, guard),
            *backup_routes(restorer, guard, site.state_folder),
            *console_routes(guard),
        ]

        # PLCs, and the outside monitor.
        modbus = ModbusServer(live, lambda: link.connected, self._cannot_alarm, faults.report)
        self._heartbeat = heartbeat = HeartbeatCaller(live, delivery.outbox, link, self._cannot_alarm, faults.report)

        # Who hears of what, in this order.
        tolerate, keep_running = faults.tolerate, faults.keep_running
        fatal = Callbacks()  # an event may be published from within a part whose errors are tolerated
        self._on_session: list[Callable[[], None]] = [pipeline.on_session]
        link.on_session, link.on_subscribed = self._begin_session, pipeline.on_subscribed
        link.on_connection, link.on_fault = self._on_connection, faults.report
        link.on_missed, link.saving = partial(pipeline.take_messages, missed=True), store.saving
        link.subscriptions.remember = partial(session.remember, "filters")
        pipeline.on_unsaved = tolerate("memory", checkpoint.save_changes)
        pipeline.on_readings += [
            tolerate("logbook", logbook.on_readings),
            tolerate("recorder", recorder.on_readings),
            tolerate("home_assistant", home_assistant.on_readings),
        ]
        pipeline.on_frame += [tolerate("recorder", recorder.on_frame), tolerate("console", status.on_frame)]
        bus.subscribers += [
            lambda events: fatal.call(delivery.on_events, events),
            tolerate("recorder", recorder.on_events),
            tolerate("tokens", operators.on_events),
            tolerate("model_updates", updater.on_events),
            tolerate("uplink", uplink.on_events),
            tolerate("home_assistant", home_assistant.on_events),
            tolerate("console", status.on_events),
            tolerate("retained_topics", retained.on_events),
            lambda events: link.flush(),
            log_events,
        ]
        self.on_connection: list[Callable[[bool], None]] = [
            pipeline.on_connection,
            delivery.on_connection,
            tolerate("logbook", logbook.on_connection),
            tolerate("uplink", uplink.on_connection),
            tolerate("home_assistant", home_assistant.on_connection),
            tolerate("retained_topics", retained.on_connection),
            tolerate("rivals", rivals.on_connection),
        ]
        self._on_reload: list[Callable[[], None]] = [
            checkpoint.on_reload,
            delivery.on_reload,
            lambda: poller.configure(live.site.sensor),
            tolerate("logbook", logbook.on_reload),
            tolerate("recorder", recorder.on_reload),
            tolerate("tokens", operators.on_reload),
            tolerate("model_updates", tap.attach),
            tolerate("uplink", uplink.on_reload),
            tolerate("camera_feeds", feeds.on_reload),
            tolerate("modbus", modbus.on_reload),
            tolerate("heartbeat", heartbeat.on_reload),
            tolerate("home_assistant", home_assistant.on_reload),
            tolerate("console", status.on_reload),
            tolerate("rivals", rivals.on_reload),
        ]
        self._on_reloaded = tolerate("retained_topics", retained.on_reload)  # once every zone has its state
        restorer.on_restored += [
            delivery.on_reload,
            tolerate("logbook", logbook.take_up),
            tolerate("recorder", recorder.on_restored),
            tolerate("home_assistant", home_assistant.on_reload),
            tolerate("console", status.on_reload),
            self._on_reloaded,
        ]
        self.jobs: list[Callable[[], Coroutine[Any, Any, None]]] = [
            self._tick,
            fatal.run,
            self._reload_on_request,
            pipeline.frames.run,
            poller.run,
            store.run,
            session.save_copy,
            checkpoint.run,
            delivery.run,
            operators.run,
            retained.run,
            listener.run,
            tidy_regularly,
            lambda: keep_running("logbook", logbook.run),
            lambda: keep_running("recorder", recorder.run),
            lambda: keep_running("model_updates", updater.run),
            lambda: keep_running("uplink", uplink.run),
            lambda: keep_running("camera_feeds", feeds.run),
            lambda: keep_running("modbus", modbus.run),
            lambda: keep_running("heartbeat", heartbeat.run),
            lambda: keep_running("home_assistant", home_assistant.run),
            lambda: keep_running("console", status.run),
            lambda: keep_running("rivals", rivals.run),
        ]
        if partner:
            self._join(partner)

    def _join(self, partner: Partner) -> None:
        """If any of this fails, the agent goes on as if it were alone."""
        tolerate, outbox = partial(self.faults.tolerate, "pairing"), self.delivery.outbox
        outbox.turn, outbox.on_delivered = partner.turn, tolerate(partner.on_delivered)
        outbox.shared_id = partner.shared_id
        self._operators.own_id, partner.on_settled = partner.own_id, self._retained.release
        self.link.subscribe(pair_topic(self.live.site, partner.name), tolerate(partner.on_message))
        self._on_session.insert(0, tolerate(partner.on_session))
        self.pipeline.on_readings.append(tolerate(partner.on_readings))
        self.bus.subscribers.insert(1, tolerate(partner.on_events))  # once the events are stored
        self.on_connection.insert(0, tolerate(partner.on_connection))
        self._on_reload.append(tolerate(partner.on_reload))
        self.jobs.append(lambda: self.faults.keep_running("pairing", partner.run))

    def stop(self) -> None:
        self._stopping.set()

    def reload(self) -> None:
        self._reload_wanted.set()

    async def run(self) -> None:
        """Until `stop`. The first error of a job ends it too, and is raised. What starts first ends last."""
        async with contextlib.AsyncExitStack() as stack:
            if (mqtt := self.live.site.mqtt).embedded:
                await stack.enter_async_context(embedded_broker(mqtt.addresses[0]))
            link_task: list[asyncio.Task[Any]] = []
            stack.push_async_callback(cancel_all, link_task)
            stack.push_async_callback(_finish, self._tell_hub_of_stop)  # after the outbox has sent its last status
            await self._start(stack)
            if self.live.site.uses_broker:
                link_task.append(asyncio.create_task(self.link.run()))
            tasks = [asyncio.create_task(job()) for job in (self._stopping.wait, *self.jobs)]
            stack.push_async_callback(cancel_all, tasks)
            stack.callback(self._stop_taking_readings)
            settle_memory()
            self.ready.set()
            self._systemd.ready(self._status_line())
            running = {*link_task, *tasks}
            while not self._stopping.is_set():
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
            await _finish(self._heartbeat.say_goodbye)

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        await self._store.open()
        stack.push_async_callback(_finish, self._store.close)
        begin_history(self._store)
        await self._session.load()
        self.link.client_id = self._session.client_id
        self.link.subscriptions.held = self._session.recall("filters") or set()
        self._retained.recall(self._store.keys("zones"))
        self._incidents.load()
        restored = self._checkpoint.restore()
        self._uplink.configure()
        self.faults.tolerate("logbook", self._logbook.start)()
        if self._partner:
            self.faults.tolerate("pairing", self._partner.start)()
        self.delivery.start(restored)
        self.faults.recall(self.delivery.standing_faults)
        await self._operators.start()
        self.faults.report("models", self._updater.store.damage)
        stack.callback(self._checkpoint.save_all)
        stack.push_async_callback(_finish, self._logbook.stop)
        for stop in (self.delivery.stop, self._recorder.stop, self._retained.stop, self.listener.stop):
            stack.push_async_callback(_finish, stop)
        self.pipeline.running = True
        self.bus.open()
        await self.listener.start()

    async def _tell_hub_of_stop(self) -> None:
        if self._stopping.is_set():  # an error's exit is not meant, and must look like any other death
            await self._uplink.say_goodbye()

    def _stop_taking_readings(self) -> None:
        self.pipeline.running = False
        if self._partner:
            self._partner.stop()
        self.link.stop_acknowledging()
        self._systemd.stopping()

    def _begin_session(self) -> None:
        for listener in self._on_session:
            listener()

    def _knows(self, incident: str) -> bool:
        return self._incidents.get(incident) is not None or bool(self._partner and self._partner.knows(incident))

    def _on_connection(self, connected: bool) -> None:
        for listener in self.on_connection if self.pipeline.running else ():
            listener(connected)

    async def _tick(self) -> None:
        for turn in itertools.count():
            self.pipeline.tick()
            self.faults.report("overload", self.pipeline.overload())
            self.faults.tick()
            if not self._unhealthy():
                self._systemd.progress()
            if turn % 4 == 0:
                self._systemd.status(self._status_line())
            await asyncio.sleep(TICK_S)

    def _use_models(self, bundles: Sequence[Path]) -> None:
        self.pipeline.swap_models(self._loader.load(self.live.site, bundles))
        settle_memory()

    async def _reload_on_request(self) -> None:
        while True:
            await self._reload_wanted.wait()
            self._reload_wanted.clear()
            self._systemd.reloading()
            try:
                events = await self._switch_engine()
            except Exception as error:
                if not isinstance(error, InputError):
                    log.exception("the reload failed")
                log.error("reload refused: %s", error)
                self.faults.report("config", f"the new site file was refused, and the old one still runs: {error}")
            else:
                self.link.configure(self.live.site.mqtt)
                for listener in self._on_reload:
                    listener()
                self.bus.publish(events)
                await self.pipeline.finish_switch()
                self._on_reloaded()
                self.faults.report("config", None)
                log.info("reloaded %s: %s", self._path, self._status_line())
                return_memory()
            self._systemd.ready(self._status_line())

    async def _switch_engine(self) -> list[Event]:
        in_use = self.live.engine.models
        with without_collections():
            reload, models = await in_thread(self._prepare_reload)
        if self.live.engine.models is not in_use:  # an update was swapped in meanwhile
            models = self._loader.load(reload.engine.site, self._updater.bundles(reload.engine.site))
        return self.pipeline.switch(reload, models)

    def _prepare_reload(self) -> tuple[Reload, Models]:
        """The slow part of a reload. It runs in a thread, while the old engine goes on."""
        site = load_site(self._path, before=self.live.site) if self._path else self.live.site
        check_reloadable(self.live.site, site)
        return self.pipeline.prepare(site), self._loader.load(site, self._updater.bundles(site))

    def _unhealthy(self) -> str | None:
        return "the frame worker is stuck" if self.pipeline.frames.stuck else None

    def _unready(self) -> str | None:
        if not self._retained.online and self.live.site.uses_broker:
            return "the broker is not connected"
        return "the broker refused a subscription" if "subscription" in self.faults.current else None

    def _cannot_alarm(self) -> str | None:
        """Why a fire might go unnoticed. Heartbeats stop for it. The broker counts only if a sensor needs it."""
        return self._unhealthy() or (self._unready() if self.pipeline.router.topics else None)

    def _status_line(self) -> str:
        broker = "connected" if self.link.connected else "not connected" if self.live.site.uses_broker else "not needed"
        faults = f"; at fault: {', '.join(self.faults.current)}" if self.faults.current else ""
        return self._unhealthy() or f"watching {len(self.live.site.sensor)} sensors; broker {broker}{faults}"


async def _finish(stop: Callable[[], Awaitable[None]]) -> None:
    try:
        await asyncio.wait_for(stop(), STOP_S)
    except Exception:
        log.exception("%s did not end cleanly", stop.__qualname__)
