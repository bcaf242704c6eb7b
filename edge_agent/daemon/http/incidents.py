"""The routes for the incident log, and for one incident's frames, report and download."""

import contextlib
from typing import Any
from urllib.parse import quote

import orjson
from aiohttp import web

from edge_agent.daemon.http.guard import PRIVATE, Guard, json_response, refusal, whole_number
from edge_agent.daemon.http.incident_archive import archive
from edge_agent.daemon.http.incident_view import incident_view
from edge_agent.daemon.http.incident_words import standing
from edge_agent.daemon.http.recorded import Recorded
from edge_agent.daemon.http.recordings import Recordings
from edge_agent.delivery.outbox import Outbox
from edge_agent.engine.live import LiveSite
from edge_agent.errors import InputError
from edge_agent.store.incidents import Incident, IncidentLog
from edge_agent.store.recorder import Recorder
from edge_agent.tasks import Worker, in_thread

NO_RECORDING = "There is no recording, so the sensors are known only at the moments of the events."


def _report(view: dict[str, Any], recorded: Recorded | None, live: LiveSite) -> bytes:
    from edge_agent.daemon.http.incident_report import IncidentReport  # Jinja is loaded only when a report is wanted

    return IncidentReport(view, recorded, live.site.tzinfo).html().encode()


def _attachment(view: dict[str, Any], extension: str) -> dict[str, str]:
    return PRIVATE | {
        "Content-Disposition": f'attachment; filename="incident-{quote(view["id"], safe="")}.{extension}"'
    }


class IncidentApi:
    def __init__(self, live: LiveSite, guard: Guard, log: IncidentLog, recorder: Recorder, outbox: Outbox) -> None:
        self._live, self._guard, self._log, self._recorder, self._outbox = live, guard, log, recorder, outbox
        self._recordings = Recordings()

    def routes(self) -> list[web.RouteDef]:
        handlers = {
            "": self._incidents,
            "/{id}": self._incident,
            "/{id}/frame": self._frame,
            "/{id}/report": self._report,
            "/{id}/download": self._download,
        }
        return [
            web.get(f"/api/incidents{path}", self._guard.view(handler), allow_head=handler != self._download)
            for path, handler in handlers.items()
        ]

    async def _incidents(self, request: web.Request) -> web.Response:
        summaries = self._log.summaries(whole_number(request, "limit", 50), request.query.get("zone"))
        return json_response({"incidents": [self._summary(summary) for summary in summaries]})

    async def _incident(self, request: web.Request) -> web.Response:
        view, _ = await self._view(request)
        return json_response(view)

    async def _frame(self, request: web.Request) -> web.Response:
        recorded, _ = await self._recording_of(self._find(request))
        frames, place = recorded.frames if recorded else [], whole_number(request, "n", 0)
        if place >= len(frames):
            raise refusal(web.HTTPNotFound, f"the incident has {len(frames)} frames")
        try:
            return web.Response(body=await in_thread(frames[place].jpeg), content_type="image/jpeg", headers=PRIVATE)
        except InputError as error:
            raise refusal(web.HTTPNotFound, str(error)) from None

    async def _report(self, request: web.Request) -> web.Response:
        view, recorded = await self._view(request, newest=True)
        report = await in_thread(_report, view, recorded, self._live)
        return web.Response(body=report, content_type="text/html", charset="utf-8", headers=_attachment(view, "html"))

    async def _download(self, request: web.Request) -> web.StreamResponse:
        view, recorded = await self._view(request, newest=True)
        made = {
            "report.html": await in_thread(_report, view, recorded, self._live),
            "record.json": orjson.dumps(view, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_INDENT_2),
        }
        pieces = archive(made, self._recorder.folder_of(view["id"]))
        response = web.StreamResponse(headers=_attachment(view, "zip") | {"Content-Type": "application/zip"})
        await response.prepare(request)
        with contextlib.closing(Worker("download")) as worker:
            while (piece := await worker.call(lambda: next(pieces, None))) is not None:
                await response.write(piece)
        return response

    def _find(self, request: web.Request) -> Incident:
        if (incident := self._log.get(request.match_info["id"])) is None:
            raise refusal(web.HTTPNotFound, "there is no such incident")
        return incident

    def _summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        folder, step = self._recorder.folder_of(summary["id"]), "fire" if summary["state"] == "fire" else "urgent"
        return summary | {"step": step, "standing": standing(summary), "recording": folder and str(folder)}

    async def _recording_of(self, incident: Incident, newest: bool = False) -> tuple[Recorded | None, str | None]:
        """The recording, or else why there is none."""
        if (folder := self._recorder.folder_of(incident.id)) is None:
            return None, NO_RECORDING
        found = await self._recordings.get(folder, newest)
        return (None, found) if isinstance(found, str) else (found, None)

    async def _view(self, request: web.Request, newest: bool = False) -> tuple[dict[str, Any], Recorded | None]:
        incident = self._find(request)
        recorded, lack = await self._recording_of(incident, newest)
        sensors = [] if recorded else self._live.site.zones.get(incident.zone, [])
        view = incident_view(incident, self._outbox.pending(incident.id), sensors, recorded)
        return self._summary(incident.summary()) | view | {"no_recording": lack}, recorded
