"""From the bytes of a bundle to a candidate in the store. The daemon and the command share this."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from edge_agent.config.site import Site
from edge_agent.errors import RunError
from edge_agent.fleet.jobs import run_job
from edge_agent.inference.bundle import SHIPPED, model_path
from edge_agent.inference.model import Manifest
from edge_agent.readings import KINDS
from edge_agent.store.incident_files import labelled_folders
from edge_agent.store.model_store import BundleError, Installed, ModelStore
from edge_agent.tasks import in_thread


@contextlib.contextmanager
def _writing(store: ModelStore) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot write to {store.root}: {error.strerror}") from None


async def save(store: ModelStore, state: Installed) -> None:
    with _writing(store):
        await in_thread(store.save, state)


async def stage(store: ModelStore, site: Site, data: bytes, expected: int | None = None) -> list[Path]:
    """Check the bundle and make it the candidate. Returns the incidents that it was tried on.

    Raises BundleError for a bad bundle, and RunError for trouble on this side, after which it may be offered again.
    """
    from edge_agent.fleet.bundle import unseal

    bundle = await in_thread(unseal, data, site.updates.keys)
    version = bundle.manifest.version
    if expected not in (None, version):
        raise BundleError(f"it was offered as version {expected}, and is version {version}")
    store.state.check_wanted(version)
    with _writing(store):
        await in_thread(store.unpack, version, bundle.files)
    incidents = await put_on_trial(store, site, version)
    await save(store, store.state.staging(version))
    return incidents


async def put_on_trial(store: ModelStore, site: Site, version: int) -> list[Path]:
    """A refusal is noted in the store, and raised."""
    incidents = await in_thread(labelled_folders, site.state_folder)
    current = [store.folder(store.state.active)] if store.state.active else []
    if reason := await run_job("trial", candidate=store.folder(version), bundles=current, incidents=incidents):
        await save(store, store.state.refusing(version, reason))
        raise BundleError(reason)
    return incidents


def listing(store: ModelStore, site: Site, waiting_for: str | None = None) -> dict[str, Any]:
    """What `edge-agent models` shows."""
    models = {}
    for key in sorted({sensor.model_key for sensor in site.sensor}):
        path = model_path(key, store.bundles(site)) if key in KINDS else Path(key)
        manifest = Manifest.model_validate_json(path.with_suffix(".json").read_bytes())
        sources = {SHIPPED: "shipped", store.folder(store.state.active): f"bundle {store.state.active}"}
        source = sources.get(path.parent, "site file")
        models[key] = {"version": manifest.version, "source": source, "description": manifest.description}
    state = store.state.model_dump(mode="json", exclude={"highest"})
    return state | {"waiting_for": waiting_for, "damage": store.damage, "models": models}
