"""The read-only API behind the console and `edge-agent status`."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Mapping, Sequence

from aiohttp import web

from edge_agent.config.sensor import Sensor
from edge_agent.daemon.http.guard import PRIVATE, Guard, json_response, refusal, whole_number
from edge_agent.daemon.http.site_view import SiteView
from edge_agent.daemon.http.trends import SPAN_S
from edge_agent.delivery.link import Link
from edge_agent.engine.live import LiveSite
from edge_agent.errors import InputError
from edge_agent.events import Event, iso_time
from edge_agent.pair.service import Partner
from edge_agent.readings import Box, Payload
from edge_agent.tasks import in_thread

LONGEST_WAIT_S = 1.5
MAX_ZONES = 100_000
MAX_SENSORS = 100


def _preview(payload: Payload, sensor: Sensor, box: Box | None) -> bytes:
    from edge_agent.vision.frames import preview  # a site without cameras never loads Pillow

    return preview(payload, sensor, box)


class StatusApi:
    def __init__(
        self, live: LiveSite, guard: Guard, link: Link, faults: Mapping[str, str], partner: Partner | None
    ) -> None:
        self._partner = partner
        self._live, self._guard, self._link, self._faults = live, guard, link, faults
        self._view = SiteView(live, link)
        self._revision = secrets.randbits(32)  # so that one from before a restart does not match
        self._changed = asyncio.Event()
        self._surveying, self._drawing = asyncio.Lock(), asyncio.Lock()
        self._previews: dict[str, bytes] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._view.trends.interval)
            await self._view.sample()

    def routes(self) -> list[web.RouteDef]:
        view = self._guard.view
        handlers = {"status": self._status, "zone": self._zone, "frame": self._frame}
        return [web.get(f"/api/{name}", view(handler)) for name, handler in handlers.items()]

    def on_events(self, events: Sequence[Event]) -> None:
        self._view.note_change(events)
        self._wake()

    def on_frame(self, sensor: str, payload: Payload, at: float) -> None:
        self._view.frame_times[sensor] = at
        self._previews.pop(sensor, None)

    def on_reload(self) -> None:
        self._view, self._previews = SiteView(self._live, self._link, self._view), {}
        self._wake()

    def _wake(self) -> None:
        self._revision += 1
        self._changed.set()
        self._changed.clear()

    async def _status(self, request: web.Request) -> web.Response:
        limit = whole_number(request, "limit", MAX_ZONES, 0, MAX_ZONES)
        if request.query.get("after") == str(self._revision):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_WAIT_S):
                    await self._changed.wait()
        async with self._surveying:
            revision = self._revision
            overview = await self._view.overview(request.query.get("search", ""), limit)
        agent = {
            "site": self._live.site.site,
            "time": iso_time(time.time()),
            "timezone": self._live.site.timezone,
            "revision": revision,
            "broker_connected": self._link.connected if self._live.site.uses_broker else None,
            "pair": self._partner and self._partner.summary(),
            "faults": dict(self._faults),
            "demo": "demo" in request.app.router,
        }
        return json_response(agent | overview)

    async def _zone(self, request: web.Request) -> web.Response:
        name, view = request.query.get("id", ""), self._view
        if name not in view.zones:
            raise refusal(web.HTTPNotFound, f"no zone {name[:128]!r}")
        seconds = whole_number(request, "seconds", SPAN_S, 1, SPAN_S)
        offset = whole_number(request, "offset", 0, 0, len(view.zones[name]))
        return json_response(await view.zone(name, seconds, offset, whole_number(request, "limit", 24, 1, MAX_SENSORS)))

    async def _frame(self, request: web.Request) -> web.Response:
        name = request.query.get("sensor", "")
        async with self._drawing:
            camera, payload = self._live.cameras.get(name), self._live.frames.get(name)
            if camera is None or payload is None:
                raise refusal(web.HTTPNotFound, f"no frame from {name[:128]!r}")
            if (jpeg := self._previews.get(name)) is None:
                try:
                    jpeg = await in_thread(_preview, payload, camera.sensor, camera.box)
                except InputError as error:
                    raise refusal(web.HTTPNotFound, str(error)) from None
                if self._live.frames.get(name) is payload:
                    self._previews[name] = jpeg
        return web.Response(body=jpeg, content_type="image/jpeg", headers=PRIVATE)
