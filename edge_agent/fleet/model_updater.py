"""The daemon's models: a bundle is checked, runs in shadow, and takes over when the site is calm."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from edge_agent.config.site import Site
from edge_agent.engine.alarms.steps import step_of
from edge_agent.engine.live import LiveSite
from edge_agent.errors import InputError, RunError
from edge_agent.events import Event, ReportFault
from edge_agent.fleet import install
from edge_agent.fleet.shadow import Shadow, Tap
from edge_agent.inference.bundle import load_models
from edge_agent.store.incident_files import labelled_folders
from edge_agent.store.model_store import BundleError, Installed, ModelStore
from edge_agent.tasks import in_thread

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.5
LOOKS_PER_FRAME = 4
SETTLE_S = 3.0  # after a reset, for the incident to get its outcome on disk and join the trial
RETRY_S = 60.0


class ModelUpdater:
    """`load(bundles)` puts the models of those folders to work, or raises InputError and keeps the old ones."""

    def __init__(
        self, live: LiveSite, store: ModelStore, tap: Tap, load: Callable[[Sequence[Path]], None], report: ReportFault
    ) -> None:
        self._live, self.store, self._tap, self._load, self._report = live, store, tap, load, report
        self.on_change: Callable[[], None] = lambda: None
        self.in_use = store.state.active
        self.results: Counter[str] = Counter()
        self._changing = asyncio.Lock()
        self._wake = asyncio.Event()
        self._tried_on: list[Path] | None = None
        self._waiting_for: str | None = None
        self._reset_at = -math.inf

    def bundles(self, site: Site) -> Sequence[Path]:
        """The folders of models that go before the shipped ones."""
        return self.store.bundles(site, self.in_use)

    async def listing(self) -> dict[str, Any]:
        return await in_thread(install.listing, self.store, self._live.site, self._waiting_for)

    def on_events(self, events: Sequence[Event]) -> None:
        if any(event.type in ("reset", "closed") for event in events):
            self._reset_at = self._live.now()

    async def offer(self, data: bytes, expected: int | None = None) -> None:
        """Returns once the bundle is the candidate. Raises as `install.stage` does."""
        async with self._changing:
            with self._noting_refusal():
                self._tried_on = await install.stage(self.store, self._live.site, data, expected)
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
                self._report("models", f"bundle {version} cannot be installed yet: {error}")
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
                self.results["refused"] += 1
                await self.amend(lambda state: state.refusing(version, reason))

    async def _shadow(self, version: int) -> None:
        live, site = self._live, self._live.site
        self._waiting_for = "its shadow run"
        candidate = await in_thread(load_models, site, self.store.bundles(site, version))
        shadow, started = Shadow(site.sensor, candidate, live.engine.models), live.now()
        cameras = itertools.cycle(shadow.cameras or [""])
        self._tap.add(shadow)
        try:
            for turn in itertools.count():
                if self.store.state.candidate != version or live.now() - started >= live.site.updates.shadow:
                    break
                await asyncio.sleep(LOOK_EVERY_S)
                name = "" if turn % LOOKS_PER_FRAME else next(cameras)
                frames = {name: frame} if (frame := live.frames.get(name)) else {}
                await in_thread(shadow.look, frames)
                self._waiting_for = f"its shadow run ({shadow.compared.total()} readings so far)"
        finally:
            self._tap.remove(shadow)
        shadow.conclude()
        log.info("bundle %d ran in shadow on %d readings", version, shadow.compared.total())

    def _unrest(self) -> str | None:
        for zone in self._live.site.zones:
            if (step := step_of(self._live.engine.zone_status(zone))) in ("warning", "urgent", "fire"):
                return f"the end of the {'urgent warning' if step == 'urgent' else step} in {zone}"
        return "the last incident to be stored" if self._live.now() - self._reset_at < SETTLE_S else None

    async def _take_over(self, version: int) -> bool:
        async with self._changing:
            site = self._live.site
            incidents = await in_thread(labelled_folders, site.state_folder)
            if self.store.state.candidate != version or self._unrest():
                return False
            if incidents != self._tried_on:
                self._tried_on = await install.put_on_trial(self.store, site, version)
                return False
            await self._apply(self.store.state.activating(version))
            self.results["installed"] += 1
            return True

    async def _apply(self, state: Installed) -> None:
        """The swap comes before the first await, so no reading lies between the caller's checks and it."""
        if state.active != self.in_use:
            self._load(self.store.bundles(self._live.site, state.active))
            self.in_use = state.active
            log.info("the models of bundle %d are in use (0 is the shipped ones)", state.active)
        try:
            await install.save(self.store, state)
        except RunError as error:
            self.store.state = state
            self._report("models", f"a restart will undo the last change of models: {error}")
        else:
            self._report("models", None)
        self.on_change()

    @contextlib.contextmanager
    def _noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except BundleError as error:
            log.error("%s", error)
            self.results["refused"] += 1
            raise
        finally:
            self.on_change()
