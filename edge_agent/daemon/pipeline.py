"""From messages to events: the router, the frame worker and the engine, kept in step with the clock."""

import asyncio
import logging
import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from edge_agent.config.site import Site
from edge_agent.daemon.frame_queue import FrameQueue
from edge_agent.daemon.metrics import Stages
from edge_agent.daemon.mqtt.split_link import SplitLink
from edge_agent.engine import Engine
from edge_agent.engine.alarms.actions import Action
from edge_agent.engine.live import LiveSite
from edge_agent.events import Event
from edge_agent.inference.bundle import Models
from edge_agent.ingest.router import Message, Router
from edge_agent.readings import Cached, Flag, FrameScore, Invalid, Missed, Payload, Reading

log = logging.getLogger(__name__)

LOG_INVALID_EVERY_S = 10.0
OUTAGE_S = 30.0  # without a broker for this long, sensors that may be quiet for longer are taken as offline
SHED_WINDOW_S = 5.0
SHED_SHARE = 0.1
BEHIND_S = 5.0
RARE_REPORT_S = 300.0  # an alarm cannot wait this long for the sensor's next report
ZONES_PER_TURN, PAUSE_S = 10, 0.01


def new_engine(site: Site, models: Models, now: float) -> Engine:
    engine = Engine(site, models, now, run_id=secrets.token_hex(5))
    engine.set_time_of_day(time.time(), now)
    return engine


class Topics(NamedTuple):
    readings: list[str]
    frames: set[str]
    said_once: set[str]  # of sensors that may not repeat an alarm, or not soon


class Reload(NamedTuple):
    engine: Engine
    router: Router
    topics: Topics
    ask_again: set[str]  # for the retained state of new and changed sensors


def _topics(site: Site, router: Router) -> Topics:
    frames_only = {s.topic for s in site.sensor if s.is_camera} - {s.topic for s in site.sensor if not s.is_camera}
    frames = frames_only & {topic for topic in router.topics if "+" not in topic and "#" not in topic}
    said_once = router.filters_of(
        s.id for s in site.sensor if s.binary or (s.report_seconds or math.inf) >= RARE_REPORT_S
    )
    return Topics([topic for topic in router.topics if topic not in frames], frames, said_once)


class Pipeline:
    """`on_readings` is the hot path: do no work per reading there. It sees a batch before its events are published."""

    def __init__(
        self, live: LiveSite, link: SplitLink, stages: Stages, publish: Callable[[Sequence[Event]], list[Event]]
    ) -> None:
        self.on_readings: list[Callable[[Sequence[Reading]], None]] = []
        self.on_frame: list[Callable[[str, Payload, float], None]] = []  # (sensor, frame, time), once it is scored
        self.on_unsaved: Callable[[], None] = lambda: None  # after a step's events, if the engine has `unsaved` zones
        self.running = False  # readings are taken only while every part is there to hear of them
        self._live, self.now, self._link, self._stages, self._publish = live, live.now, link, stages, publish
        self.frames = FrameQueue(live, self.lag, self._take_score, self._count_drop)
        self.router = Router(live.site, self.frames.offer, link.publish)
        self._old_router: Router | None = None
        self._drops: Counter[tuple[str, str]] = Counter()
        self._kinds: dict[str, str] = {}
        self._stepped_to = self._next_invalid_log = 0.0
        self._outage_since: float | None = 0.0
        self._cut_off: list[str] | None = None
        self._frames_taken = self._frames_dropped = 0
        self._window_end, self._shedding = 0.0, False
        self._update_cameras()
        link.split_topics(*_topics(live.site, self.router))

    @property
    def counts(self) -> Counter[tuple[str, str]]:
        return self._drops + self._live.engine.counts

    def horizon(self) -> float:
        """How far the engine's time may run: not past a reading that is waiting, or its sensor would seem silent."""
        now, waiting = self.now(), self._link.backlog_since
        return now if waiting is None else waiting

    def lag(self) -> float:
        return max(0.0, self.now() - self.horizon()) if self._link.backlog_bytes else 0.0

    def take_messages(self, messages: list[Message], arrived: float, missed: bool = False) -> None:
        if not self.running:
            return
        started = time.perf_counter()
        readings: list[Reading] = []
        self.router.route_all(messages, arrived, readings)
        if missed:
            readings = [(t, name, Missed(v.value) if type(v) is Cached else v) for t, name, v in readings]
        self._stages.wait.observe(self.now() - arrived)
        self._stages.decode.observe(time.perf_counter() - started)
        if readings:
            self._step(readings, arrived)

    def feed(self, readings: Sequence[Reading]) -> None:
        """Readings that did not come through the broker."""
        if self.running:
            horizon = self.horizon()
            self._step([(min(t, horizon), sensor, value) for t, sensor, value in readings], horizon)

    def offer_frame(self, sensor: str, payload: Payload) -> None:
        if sensor in self._live.cameras:
            self.frames.offer(sensor, payload)

    def tick(self) -> None:
        self._live.engine.set_time_of_day(time.time(), self.now())
        if self._outage_since is not None and self._cut_off is None and self.now() - self._outage_since > OUTAGE_S:
            self._cut_off = self._slow_sensors(offline=False)
            self.feed([(self.now(), sensor, Flag("offline", True)) for sensor in self._cut_off])
        if self._link.connected:
            self.router.tick(self.now())
        self._step([], self.horizon())

    def act(self, action: Action, by: str) -> list[Event]:
        return self.change(lambda engine, now: engine.act(action, by, now))

    def change(self, change: Callable[[Engine, float], list[Event]]) -> list[Event]:
        """Make a change to the engine at its present time, and publish the events."""
        self._step([], self.horizon())
        return self._publish(change(self._live.engine, self._stepped_to))

    def on_connection(self, connected: bool) -> None:
        if not connected:
            self._outage_since = self.now()

    def on_session(self) -> None:
        """Retained availability follows, and marks again the devices that really are offline."""
        sensors = self._cut_off or []
        if not self._link.connections:
            sensors = self._slow_sensors(offline=True)  # an earlier run may have ended during an outage
        self._outage_since = self._cut_off = None
        self.feed([(self.now(), sensor, Flag("offline", False)) for sensor in sensors])

    def on_subscribed(self) -> None:
        self.router.on_subscribed(self.now())

    def overload(self) -> str | None:
        """What is being given up or delayed for want of CPU, if anything."""
        if self.now() >= self._window_end:
            # A few frames are replaced whenever a camera sends a burst, and that is no fault.
            limit = 0 if self._shedding else max(SHED_WINDOW_S, SHED_SHARE * self._frames_taken)
            self._shedding = self._frames_dropped > limit
            self._frames_taken = self._frames_dropped = 0
            self._window_end = self.now() + SHED_WINDOW_S
        if self.lag() > BEHIND_S:
            return f"readings wait over {BEHIND_S:g} s to be scored: lower the report rates, or split the site"
        return "frames are being dropped: lower the cameras' frame rates or sizes" if self._shedding else None

    def _take_score(self, sensor: str, payload: Payload, score: FrameScore | Invalid, seconds: float) -> None:
        self._frames_taken += 1
        self._stages.frame.observe(seconds)
        if isinstance(score, FrameScore):
            self._live.frames[sensor] = payload
            for listener in self.on_frame:
                listener(sensor, payload, self.horizon())
        self.feed([(self.now(), sensor, score)])

    def swap_models(self, models: Models) -> None:
        self._live.engine.swap_models(models)
        self._update_cameras()

    def prepare(self, site: Site) -> Reload:
        """It changes nothing, so it may run in a thread."""
        router = Router(site, self.frames.offer, self._link.publish, self.router)
        engine = self._live.engine.successor(site)
        return Reload(engine, router, _topics(site, router), router.filters_of(router.new_sensors))

    def switch(self, reload: Reload, models: Models) -> list[Event]:
        """Carry all state into the new engine. No message is handled meanwhile, so none is lost."""
        self._step([], self.horizon())
        reload.router.take_over(self.router)
        events = reload.engine.take_over(self._live.engine, models)
        self._live.engine, self.router, self._old_router = reload.engine, reload.router, self.router
        self._update_cameras()
        self._link.split_topics(*reload.topics)
        self._link.ask_again(reload.ask_again)
        return events

    async def finish_switch(self) -> None:
        """Move the zones that no reading has called for yet, and free what was replaced."""
        await asyncio.sleep(PAUSE_S)  # the readings that came during the switch go first
        if self._old_router:
            self._old_router.dismantle(self.router)
            self._old_router = None
        while self._live.engine.carry_over(ZONES_PER_TURN):
            await asyncio.sleep(0)
        self._step([], self.horizon())

    def _update_cameras(self) -> None:
        old, models = self._live.cameras, self._live.engine.models
        self._live.cameras = {}
        for sensor in self._live.site.sensor:
            if sensor.is_camera:
                camera, model = old.get(sensor.id), models[sensor.model_key]
                if camera and camera.sensor == sensor:
                    camera.model = model
                else:
                    from edge_agent.vision.camera import Camera  # a site without cameras is spared Pillow's memory

                    camera = Camera(sensor, model)
                self._live.cameras[sensor.id], self._kinds[sensor.id] = camera, sensor.kind
        self._live.frames = {name: frame for name, frame in self._live.frames.items() if name in self._live.cameras}

    def _slow_sensors(self, *, offline: bool) -> list[str]:
        """Sensors whose silence would not show an outage soon. One that would then warm up is left to its timer."""
        return [
            sensor.id
            for sensor in self._live.site.sensor
            if sensor.topic
            and (sensor.silence_limit == math.inf or (sensor.silence_limit > 2 * OUTAGE_S and not sensor.warm_up))
            and (self._live.engine.sensor_status(sensor.id).reason == "offline") == offline
        ]

    def _step(self, readings: list[Reading], now: float) -> None:
        started = time.perf_counter()
        events = self._live.engine.step(readings, now)
        self._stepped_to = now
        if readings:
            self._stages.engine.observe(time.perf_counter() - started)
            for listener in self.on_readings:
                listener(readings)
        if events:
            self._publish(events)
        if self._live.engine.unsaved:
            self.on_unsaved()
        if now >= self._next_invalid_log:
            for _, sensor, value in readings:
                if type(value) is Invalid:
                    self._next_invalid_log = now + LOG_INVALID_EVERY_S
                    log.warning(
                        "invalid payload from %s: %.300s (others are only counted for now)", sensor, value.reason
                    )
                    break

    def _count_drop(self, sensor: str) -> None:
        self._drops[self._kinds[sensor], "dropped"] += 1
        self._frames_dropped += 1
