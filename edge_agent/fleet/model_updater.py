"""The daemon's models: a bundle is checked, runs in shadow, and takes over when the site is calm."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from aiohttp import web
from prometheus_client import Counter, Gauge
from pydantic import ValidationError

from edge_agent.config.base import Section, explain
from edge_agent.daemon.http.guard import Guard, json_response, refusal
from edge_agent.daemon.service import Host, Service
from edge_agent.errors import InputError, RefusedError, RunError
from edge_agent.events import Payload
from edge_agent.fleet import install
from edge_agent.fleet.shadow import Shadow, Tap
from edge_agent.inference.bundle import load_models
from edge_agent.store.incident_files import labelled_folders
from edge_agent.store.model_store import MAX_BUNDLE_BYTES, BundleError, Installed, ModelStore
from edge_agent.tasks import in_thread

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.5
LOOKS_PER_FRAME = 4
SETTLE_S = 3.0  # after a reset, for the incident to get its outcome on disk and join the trial
RETRY_S = 60.0


class Choice(Section):
    action: Literal["pin", "unpin", "rollback"]
    version: int | None = None


class Keeper(Service):
    def __init__(self, host: Host, tap: Tap) -> None:
        super().__init__(host)
        self.store, self._tap = ModelStore(host.site), tap
        self.on_change: Callable[[], None] = lambda: None
        self._in_use = self.store.state.active
        self._changing = asyncio.Lock()
        self._wake = asyncio.Event()
        self._tried_on: list[Path] | None = None
        self._waiting_for: str | None = None
        self._reset_at = -math.inf
        version = Gauge(
            "edge_agent_bundle_version", "The bundle in use; 0 is the shipped models.", registry=host.registry
        )
        version.set_function(lambda: self._in_use)
        self._results = Counter(
            "edge_agent_bundles", "Bundles by what became of them.", ["result"], registry=host.registry
        )

    def bundles(self) -> Sequence[Path]:
        return self.store.bundles(self.host.site, self._in_use)

    def routes(self) -> Sequence[web.AbstractRouteDef]:
        return [
            web.get("/api/models", Guard.of(self.host).view(self._list)),
            web.post("/api/models", self._for_operators(self._choose)),
            web.post("/models/update-global", self._for_operators(self._take_bundle)),
        ]

    async def start(self) -> None:
        self.host.report("models", self.store.damage)

    def on_events(self, payloads: Sequence[Payload]) -> None:
        if any(event["type"] == "reset" for event in payloads):
            self._reset_at = self.host.now()

    def on_reload(self) -> None:
        self._tap.attach()

    async def offer(self, data: bytes, expected: int | None = None) -> None:
        """Returns once the bundle is the candidate. Raises as `install.stage` does."""
        async with self._changing:
            with self._noting_refusal():
                self._tried_on = await install.stage(self.store, self.host.site, data, expected)
            log.info("bundle %d passed its trial, and now runs in shadow", self.store.state.candidate)
            self._wake.set()

    async def amend(self, change: Callable[[Installed], Installed]) -> None:
        async with self._changing:
            await self._apply(change(self.store.state))

    async def run(self) -> None:
        while True:
            self._wake.clear()
            if (version := self.store.state.candidate) is None:
                await self._wake.wait()
                continue
            try:
                await self._bring_in(version)
            except Exception as error:  # no update is worth the end of the daemon
                self.host.report("models", f"bundle {version} cannot be installed yet: {error}")
                await asyncio.sleep(RETRY_S)
            finally:
                self._waiting_for = None

    async def _bring_in(self, version: int) -> None:
        try:
            await self._shadow(version)
            while self.store.state.candidate == version:
                self._waiting_for = self._unrest()
                if self._waiting_for is None and await self._take_over(version):
                    return
                await asyncio.sleep(LOOK_EVERY_S)
        except InputError as error:
            reason = error.reason if isinstance(error, BundleError) else str(error)
            if version in (self.store.state.candidate, *self.store.state.refused):
                log.error("bundle %d refused: %s", version, reason)
                self._results.labels("refused").inc()
                await self.amend(lambda state: state.refusing(version, reason))

    async def _shadow(self, version: int) -> None:
        host, site = self.host, self.host.site
        self._waiting_for = "its shadow run"
        candidate = await in_thread(lambda: load_models(site, self.store.bundles(site, version)))
        shadow, started = Shadow(site.sensor, candidate, host.engine.models), host.now()
        cameras = itertools.cycle(shadow.cameras or [""])
        self._tap.add(shadow)
        try:
            for turn in itertools.count():
                if self.store.state.candidate != version or host.now() - started >= host.site.updates.shadow:
                    break
                await asyncio.sleep(LOOK_EVERY_S)
                name = "" if turn % LOOKS_PER_FRAME else next(cameras)
                frames = {name: frame} if (frame := host.latest_frame(name)) else {}
                await asyncio.to_thread(shadow.look, frames)
                self._waiting_for = f"its shadow run ({shadow.compared.total()} readings so far)"
        finally:
            self._tap.remove(shadow)
        shadow.conclude()
        log.info("bundle %d ran in shadow on %d readings", version, shadow.compared.total())

    def _unrest(self) -> str | None:
        for zone in self.host.site.zones:
            if (state := self.host.engine.zone_status(zone).state) in ("warning", "fire"):
                return f"the end of the {state} in {zone}"
        return "the last incident to be stored" if self.host.now() - self._reset_at < SETTLE_S else None

    async def _take_over(self, version: int) -> bool:
        async with self._changing:
            site = self.host.site
            incidents = await in_thread(lambda: labelled_folders(site.state_folder))
            if self.store.state.candidate != version or self._unrest():
                return False
            if incidents != self._tried_on:
                self._tried_on = await install.put_on_trial(self.store, site, version)
                return False
            await self._apply(self.store.state.activating(version))
            self._results.labels("installed").inc()
            return True

    async def _apply(self, state: Installed) -> None:
        """The swap comes before the first await, so no reading lies between the caller's checks and it."""
        if state.active != self._in_use:
            before, self._in_use = self._in_use, state.active
            try:
                self.host.reload_models()
            except InputError:
                self._in_use = before
                raise
            log.info("the models of bundle %d are in use (0 is the shipped ones)", state.active)
        try:
            await install.save(self.store, state)
        except RunError as error:
            self.store.state = state
            self.host.report("models", f"a restart will undo the last change of models: {error}")
        else:
            self.host.report("models", None)
        self.on_change()

    @contextlib.contextmanager
    def _noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except BundleError as error:
            log.error("%s", error)
            self._results.labels("refused").inc()
            raise
        finally:
            self.on_change()

    def _for_operators(self, act: Callable[[web.Request], Awaitable[None]]) -> Callable[[web.Request], Any]:
        async def handler(request: web.Request) -> web.Response:
            log.info("%s by %s", request.path, Guard.of(self.host).operator(request))
            try:
                await asyncio.shield(act(request))  # a caller who hangs up must not leave a change half made
            except InputError as error:
                raise refusal(web.HTTPBadRequest, str(error)) from None
            except RunError as error:
                kind = web.HTTPConflict if isinstance(error, RefusedError) else web.HTTPServiceUnavailable
                raise refusal(kind, str(error)) from None
            return await self._list(request)

        return handler

    async def _list(self, request: web.Request) -> web.Response:
        return json_response(await in_thread(lambda: install.listing(self.store, self.host.site, self._waiting_for)))

    async def _choose(self, request: web.Request) -> None:
        try:
            choice = Choice.model_validate_json(await request.read())
        except ValidationError as error:
            raise InputError("; ".join(explain(error))) from None
        await self.amend(lambda state: state.after(choice.action, choice.version))

    async def _take_bundle(self, request: web.Request) -> None:
        await self.offer(await request.clone(client_max_size=MAX_BUNDLE_BYTES).read())
