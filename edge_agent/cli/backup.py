"""`backup` and `restore`: through the running agent, or on the state folder if it is stopped."""

import asyncio
import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from edge_agent.cli.agent_client import AgentClient
from edge_agent.cli.options import EXISTING_FILE, echo_json, json_option
from edge_agent.cli.service import RUNTIME_FOLDER, SITE_FILE, acting_as, installed_site_option
from edge_agent.config.site import Site, load_site
from edge_agent.errors import InputError, RunError
from edge_agent.store import backup as archive
from edge_agent.store.folder import sync_folder
from edge_agent.store.local_token import SERVICE_STATE_FOLDER
from edge_agent.store.merge import Merge
from edge_agent.store.model_store import ModelStore
from edge_agent.store.records import Store
from edge_agent.store.restore import Unpacked

TIMEOUT_S = 300


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@installed_site_option
def backup(file: Path, site_path: Path) -> None:
    """Copy the state folder into FILE: alarms, incidents, recordings, models and the log. The agent may run."""
    site = _site(site_path, only=("site", "state_dir", "http"))
    folder = site.state_folder
    if not os.path.lexists(folder) and os.access(next(filter(os.path.lexists, folder.parents)), os.X_OK):
        raise InputError(
            f"{folder} does not exist: the agent has not run with this site file, or keeps its state elsewhere"
        )
    if file.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{file} is in the state folder, and would be lost with it: choose another place")
    if file.exists() and not file.is_file():
        raise InputError(f"{file} is a device or a pipe: name a plain file")
    # An earlier backup under this name stays until the new one is whole.
    with _blaming(file), tempfile.TemporaryDirectory(dir=file.parent, prefix=".backup-") as scratch:
        with (draft := Path(scratch, "draft")).open("wb") as target:
            os.fchmod(target.fileno(), 0o600)
            with _blaming(folder), _as_owner_of(folder):
                records = _records(site)
            with _as_owner_of(folder):
                manifest = archive.write(target, site.site, records, folder)
            target.flush()
            os.fsync(target.fileno())
        draft.replace(file)
        sync_folder(file.parent)
    held = _counts(len(records.get("zones", ())), len(records.get("incidents", ())))
    click.echo(f"{file} ({file.stat().st_size / 1e6:.1f} MB) holds {held}, and {len(manifest.files)} file(s).")


@click.command()
@click.argument("file", type=EXISTING_FILE)
@installed_site_option
@json_option
def restore(file: Path, site_path: Path, as_json: bool) -> None:
    """Add what the backup FILE holds to the state folder. The agent may run, and its present alarms stay."""
    site = _site(site_path)
    folder = site.state_folder
    with _blaming(file), file.open("rb") as source, _blaming(folder):
        os.umask(0o077)
        folder.mkdir(parents=True, exist_ok=True)
        with _as_owner_of(folder), tempfile.TemporaryDirectory(dir=folder, prefix=archive.STAGING_PREFIX) as name:
            staging = Path(name)
            archive.unpack(source, str(file), site.site, staging)
            os.sync()
            if _is_running(folder):
                done = AgentClient.for_site(site).post(f"/api/restore/{staging.name}", {}, TIMEOUT_S)
            else:
                done = asyncio.run(_restore_stopped(site, staging))
    if as_json:
        echo_json(done)
        return
    added = _counts(done["zones"], done["incidents"])
    click.echo("\n".join([f"Restored from the backup of {done['made']}: {added}.", *done["notes"]]))
    if done["replaced"]:
        click.echo(f"The state from before is kept in {done['replaced']}.")


def _counts(zones: int, incidents: int) -> str:
    return f"{zones} zone(s), {incidents} incident(s)"


def _site(path: Path, only: tuple[str, ...] | None = None) -> Site:
    """A shell lacks the variables by which systemd tells the service where its state and its crash journal lie."""
    if path.resolve() == SITE_FILE.resolve():
        os.environ.setdefault("STATE_DIRECTORY", str(SERVICE_STATE_FOLDER))
        if RUNTIME_FOLDER.is_dir():
            os.environ.setdefault("RUNTIME_DIRECTORY", str(RUNTIME_FOLDER))
    return load_site(path, only=only)


def _is_running(folder: Path) -> bool:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _records(site: Site) -> archive.Records:
    if _is_running(site.state_folder):
        return archive.from_document(AgentClient.for_site(site).post("/api/backup", {}, TIMEOUT_S))
    records, damage = archive.read_stopped(site.state_folder)
    if damage:
        click.echo(f"warning: the database is damaged ({damage}), so the backup has what could be read", err=True)
    return records


async def _restore_stopped(site: Site, staging: Path) -> dict[str, Any]:
    unpacked = Unpacked(site, staging)
    store = Store(site.state_folder, lambda _, fault: click.echo(f"warning: {fault}", err=True) if fault else None)
    await store.open()
    try:
        unpacked.keep_present(store.dump())
        unpacked.add_files()
        models = ModelStore(site)
        if (chosen := unpacked.add_models(models)) != models.state:
            models.save(chosen)
        merged = await Merge(store, unpacked.records, unpacked.manifest.made, lambda: site).run()
    finally:
        await store.close()
    if not store.is_on_disk:
        raise RunError(f"{site.state_folder} has not taken the restored records: mend its disk, and restore again")
    return unpacked.summary(merged)


def _as_owner_of(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Under sudo, what is written must be the service's, and the service's links must not lead root astray."""
    owner = folder.stat()
    return acting_as(owner.st_uid, [owner.st_gid])


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = ": run this with sudo" if isinstance(error, PermissionError) and os.getuid() else ""
        raise RunError(f"{path}: {error.strerror or error}{hint}") from None
