"""The routes through which `edge-agent backup` and `restore` reach the agent that holds the state folder."""

import asyncio
import logging
import re
from pathlib import Path

from aiohttp import web

from edge_agent.daemon.http.guard import PRIVATE, Guard, json_response, refusal
from edge_agent.daemon.restorer import Restorer
from edge_agent.store.backup import STAGING_PREFIX, to_json

log = logging.getLogger(__name__)


def backup_routes(restorer: Restorer, guard: Guard, state_folder: Path) -> list[web.RouteDef]:
    async def records(request: web.Request) -> web.Response:
        log.info("backup by %s", guard.operator(request))
        return web.Response(body=to_json(await restorer.records()), content_type="application/json", headers=PRIVATE)

    async def restore(request: web.Request) -> web.Response:
        """It takes no upload, so a token alone cannot put models or state on a gateway."""
        log.info("restore by %s", guard.operator(request))
        name = request.match_info["staging"]
        if not re.fullmatch(rf"{STAGING_PREFIX}\w+", name) or not (state_folder / name).is_dir():
            raise refusal(web.HTTPNotFound, f"no backup is unpacked in this agent's state folder, {state_folder}")
        try:
            # A caller who hangs up must not leave it half done.
            return json_response(await asyncio.shield(restorer.restore(state_folder / name)))
        except OSError as error:
            raise refusal(web.HTTPServiceUnavailable, f"cannot write to {state_folder}: {error.strerror}") from None

    return [web.post("/api/backup", records), web.post("/api/restore/{staging}", restore)]
