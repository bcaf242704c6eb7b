"""The routes that list, install, pin and roll back models."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Literal

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from edge_agent.config.base import Section, explain
from edge_agent.daemon.http.guard import Guard, json_response, refusal
from edge_agent.errors import InputError, RefusedError, RunError
from edge_agent.fleet.model_updater import ModelUpdater
from edge_agent.store.model_store import MAX_BUNDLE_BYTES

log = logging.getLogger(__name__)


class _Choice(Section):
    action: Literal["pin", "unpin", "rollback"]
    version: int | None = None


def model_routes(updater: ModelUpdater, guard: Guard) -> list[web.RouteDef]:
    async def listing(request: web.Request) -> web.Response:
        return json_response(await updater.listing())

    async def choose(request: web.Request) -> None:
        try:
            choice = _Choice.model_validate_json(await request.read())
        except ValidationError as error:
            raise InputError("; ".join(explain(error))) from None
        await updater.amend(lambda state: state.after(choice.action, choice.version))

    async def take_bundle(request: web.Request) -> None:
        await updater.offer(await request.clone(client_max_size=MAX_BUNDLE_BYTES).read())

    def for_operators(act: Callable[[web.Request], Awaitable[None]]) -> Handler:
        async def handler(request: web.Request) -> web.Response:
            log.info("%s by %s", request.path, guard.operator(request))
            try:
                await asyncio.shield(act(request))  # a caller who hangs up must not leave a change half made
            except InputError as error:
                raise refusal(web.HTTPBadRequest, str(error)) from None
            except RunError as error:
                kind = web.HTTPConflict if isinstance(error, RefusedError) else web.HTTPServiceUnavailable
                raise refusal(kind, str(error)) from None
            return await listing(request)

        return handler

    return [
        web.get("/api/models", guard.view(listing)),
        web.post("/api/models", for_operators(choose)),
        web.post("/models/update-global", for_operators(take_bundle)),
    ]
