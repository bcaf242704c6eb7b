"""Serves the console's files. They hold nothing of the site, so they need no token."""

from collections.abc import Sequence
from pathlib import Path

from aiohttp import web

from edge_agent.daemon.http.guard import Guard
from edge_agent.daemon.service import Service

STATIC = Path(__file__).with_name("static")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; object-src 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Pages(Service):
    async def start(self) -> None:
        # Read once, so that a failing disk or an upgrade on the way cannot break the page.
        self._files = {path.name: path.read_bytes() for path in STATIC.iterdir() if path.suffix in TYPES}

    def routes(self) -> Sequence[web.AbstractRouteDef]:
        return [web.get("/", self._file), web.get("/static/{name}", self._file)]

    async def _file(self, request: web.Request) -> web.Response:
        Guard.of(self.host).check_origin(request)
        name = request.match_info.get("name", "index.html")
        if name not in self._files:
            raise web.HTTPNotFound
        content_type = TYPES[Path(name).suffix]
        return web.Response(body=self._files[name], content_type=content_type, charset="utf-8", headers=HEADERS)
