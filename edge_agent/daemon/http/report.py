"""The route for the log's report."""

import asyncio
from typing import Any

import orjson
from aiohttp import web

from edge_agent.daemon.http.guard import PRIVATE, Guard, refusal
from edge_agent.daemon.log_report.content import COLLECTIONS
from edge_agent.daemon.log_report.formats import FORMATS
from edge_agent.daemon.log_report.period import Period
from edge_agent.delivery.logbook import WATCH, Logbook
from edge_agent.engine.live import LiveSite
from edge_agent.errors import InputError, RunError
from edge_agent.fleet.jobs import started_job
from edge_agent.store.records import Store

PIECE_BYTES = 256 << 10
STALL_S = 30.0  # for a client that has stopped reading, while other reports wait


async def _send(pieces: asyncio.StreamReader, response: web.StreamResponse) -> None:
    while piece := await pieces.read(PIECE_BYTES):
        async with asyncio.timeout(STALL_S):
            await response.write(piece)


def report_routes(guard: Guard, live: LiveSite, store: Store, logbook: Logbook) -> list[web.RouteDef]:
    one_at_a_time = asyncio.Lock()  # to bound the memory

    def job_for(name: str, period: Period) -> dict[str, Any]:
        logbook.save_watch()  # the command reads the folder itself if this report is too large
        stored = {each: [record.decode() for record in store.records(each).values()] for each in COLLECTIONS}
        stored[WATCH] = [orjson.dumps(logbook.watch()).decode()]
        site = live.site.model_dump(include={"site", "timezone"}, exclude_none=True)
        return {"site": site, "folder": store.folder, "stored": stored, "period": period, "format": name}

    async def report(request: web.Request) -> web.StreamResponse:
        query, name = request.query, request.query.get("format", "html")
        saved = {"Content-Disposition": 'attachment; filename="log.csv"'} if name == "csv" else {}
        response = web.StreamResponse(headers=PRIVATE | saved)
        try:
            if name not in FORMATS:
                raise InputError(f"format is one of {', '.join(FORMATS)}")
            response.content_type, response.charset = FORMATS[name].content_type, "utf-8"
            async with one_at_a_time:
                job = job_for(name, Period.parse(query.get("since", ""), query.get("until"), live.site.tzinfo))
                async with started_job("report", "edge_agent.daemon.log_report.job", **job) as (refused, pieces):
                    if not refused:
                        await response.prepare(request)
                        await _send(pieces, response)
        except InputError as error:
            raise refusal(web.HTTPBadRequest, str(error)) from None
        except RunError as error:
            if response.prepared and request.transport:
                request.transport.abort()  # or half a report would pass for a whole one
                return response
            raise refusal(web.HTTPServiceUnavailable, str(error)) from None
        if refused:
            raise refusal(web.HTTPConflict, refused)
        return response

    return [web.get("/api/report", guard.view(report), allow_head=False)]
