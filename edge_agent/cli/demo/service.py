"""Publishes the plant's messages to the broker, plays the story, and lets the console's visitor take over."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple, get_args

from aiohttp import web

from edge_agent.cli.demo.plant import FRAME_PERIOD_S, PERIOD_S, Happening, Plant
from edge_agent.cli.demo.views import View
from edge_agent.config.site import Site
from edge_agent.daemon.http.guard import Guard, json_response, refusal
from edge_agent.daemon.mqtt.link import listening
from edge_agent.delivery.link import Link
from edge_agent.errors import RunError
from edge_agent.events import Event, SensorEvent, ZoneEvent
from edge_agent.tasks import in_thread

MIN_PAUSE_S = 1.0
OUTCOME_TIMEOUT_S = 60.0


class Scene(NamedTuple):
    at: float  # seconds after the command began, so that a slow start shortens the pauses
    what: Happening
    zone: str
    outcome: str  # the zone's state, or a sensor's health, that it should lead to
    caption: str


STORY = (
    Scene(3, "break", "warehouse", "faulty", "A wire breaks in the warehouse. No alarm should follow."),
    Scene(6, "steam", "wash-bay", "warning", "Steam fills the wash bay. It should give only a warning."),
    Scene(10, "smoulder", "boiler-room", "warning", "Boxes smoulder in the boiler room. Only the camera can see that."),
    Scene(19, "fire", "boiler-room", "fire", "The boxes burst into flame."),
)
VISITOR_CAPTIONS: dict[Happening, str] = {
    "smoulder": "Something smoulders in {}.",
    "fire": "A fire starts in {}.",
    "steam": "Steam fills {}.",
    "leak": "Gas leaks in {}.",
    "break": "A sensor's wire breaks in {}.",
    "clear": "The air clears in {}, and its sensors are mended.",
}


class Demo:
    """`began` is on the monotonic clock. `burning` is set when the agent reports a fire."""

    def __init__(self, site: Site, guard: Guard, began: float, view: View, burning: asyncio.Event) -> None:
        self._site, self._guard = site, guard
        self._began, self._view, self._burning = began, view, burning
        self._plant, self._caption = Plant(), ""
        self._subscribed = asyncio.Event()
        self._outcomes = {scene: asyncio.Event() for scene in STORY}
        self._story: asyncio.Task[None] | None = None

    def routes(self) -> list[web.RouteDef]:
        # The plant is make-believe, so whoever may look at it may play with it.
        view = self._guard.view
        return [web.get("/api/demo", view(self._describe), name="demo"), web.post("/api/demo", view(self._play))]

    def on_connection(self, connected: bool) -> None:
        if connected:
            self._subscribed.set()

    def on_events(self, events: Sequence[Event]) -> None:
        for event in events:
            self._view.event(event)
            if isinstance(event, ZoneEvent | SensorEvent):
                news = event.state if isinstance(event, ZoneEvent) else event.health
                if news == "fire":
                    self._burning.set()
                for scene, seen in self._outcomes.items():
                    if (event.zone, news) == (scene.zone, scene.outcome):
                        seen.set()

    async def run(self) -> None:
        await self._subscribed.wait()
        try:
            async with (
                listening(self._site.mqtt, [self._site.topic("status")], lambda *_: None) as link,
                asyncio.TaskGroup() as tasks,
            ):
                tasks.create_task(self._send_readings(link))
                tasks.create_task(self._send_frames(link))
                if not self._caption:  # unless a visitor was quicker
                    self._story = tasks.create_task(self._tell_story())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _send_readings(self, link: Link) -> None:
        while True:
            for topic, payload in self._plant.readings(PERIOD_S):
                link.publish(topic, payload)
            await asyncio.sleep(PERIOD_S)

    async def _send_frames(self, link: Link) -> None:
        numbers = itertools.count()
        while True:
            for topic, payload in await in_thread(lambda: self._plant.frames(next(numbers))):
                link.publish(topic, payload)
            await asyncio.sleep(FRAME_PERIOD_S)

    async def _tell_story(self) -> None:
        self._say("All is quiet.")
        for scene in STORY:
            await asyncio.sleep(max(self._began + scene.at - time.monotonic(), MIN_PAUSE_S))
            for room in self._plant.rooms.values():
                room.air = "clear"
            self._plant.rooms[scene.zone].let_happen(scene.what)
            self._say(scene.caption)
            try:
                await asyncio.wait_for(self._outcomes[scene].wait(), OUTCOME_TIMEOUT_S)
            except TimeoutError:
                raise RunError(f"the agent never reported {scene.outcome!r} in {scene.zone}") from None

    def _say(self, caption: str) -> None:
        self._caption = caption
        self._view.caption(caption)

    async def _describe(self, request: web.Request) -> web.Response:
        return json_response({"caption": self._caption, "zones": list(self._plant.rooms)})

    async def _play(self, request: web.Request) -> web.Response:
        zone, rooms = request.query.get("zone", ""), self._plant.rooms
        what = next((name for name in get_args(Happening) if name == request.query.get("what")), None)
        if what is None or zone not in rooms:
            choices = f"what as one of {', '.join(get_args(Happening))}, and zone as one of {', '.join(rooms)}"
            raise refusal(web.HTTPBadRequest, f"give {choices}")
        if self._story:
            self._story.cancel()
        rooms[zone].let_happen(what)
        self._say(VISITOR_CAPTIONS[what].format(zone))
        return await self._describe(request)
