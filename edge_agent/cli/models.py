"""edge-agent models"""

import asyncio
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Literal

import click

from edge_agent.cli.agent_client import AgentClient
from edge_agent.cli.options import EXISTING_FILE, echo_json, json_option
from edge_agent.config.site import Site, load_site
from edge_agent.errors import InputError, RunError
from edge_agent.fleet import install, jobs
from edge_agent.store.folder import claim
from edge_agent.store.local_token import TOKEN_VARIABLE, find_token
from edge_agent.store.model_store import MAX_BUNDLE_BYTES, MAX_VERSION, ModelStore

Offline = Callable[[ModelStore, Site], Coroutine[Any, Any, None]]


def _target_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        json_option,
        click.option("--url", metavar="URL", help=f"An agent elsewhere. The token is then in ${TOKEN_VARIABLE}."),
        click.option("-c", "--config", "site_path", type=Path, metavar="SITE", help="The site file."),
    ):
        function = option(function)
    return function


def _is_running(site: Site) -> bool:
    """Also true if the state folder is not this user's to hold: then the agent is the only way in."""
    try:
        if os.path.lexists(site.state_folder):
            os.close(claim(site.state_folder))
            return False
    except (OSError, RunError):
        return True
    try:  # a shell does not have the $STATE_DIRECTORY that systemd gives to the service
        return bool(AgentClient.for_site(site).get("/api/models"))
    except RunError:
        return False


def _on_files(site: Site, change: Offline | None) -> dict[str, Any]:
    if change:
        try:
            lock = claim(site.state_folder)
        except OSError as error:
            raise RunError(f"cannot write to {site.state_folder}: {error.strerror}") from None
        try:
            asyncio.run(change(ModelStore(site), site))
        finally:
            owner = site.state_folder.stat()
            if os.geteuid() == 0 != owner.st_uid and (site.state_folder / "models").is_dir():
                # What root wrote must stay the service's.
                for _, _, names, descriptor in os.fwalk(site.state_folder / "models"):
                    for name in (".", *names):
                        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=descriptor, follow_symlinks=False)
            os.close(lock)
    store = ModelStore(site)
    return install.listing(store, site, "the agent to start" if store.state.candidate else None)


def _carry_out(request: tuple[str, Any] | None, offline: Offline | None, **target: Any) -> None:
    """Through the running agent, or on its files if it is stopped. Then shows the result."""
    site_path, url, as_json = _target(target)
    site = load_site(site_path) if site_path else None
    if site and not _is_running(site):
        shown = _on_files(site, offline)
    else:
        client = AgentClient.for_site(site) if site else AgentClient(url or "", find_token(None))
        shown = client.post(*request, timeout=jobs.TIMEOUT_S) if request else client.get("/api/models")
    if as_json:
        echo_json(shown)
    else:
        _echo_listing(shown)


def _target(own: dict[str, Any]) -> tuple[Path | None, str | None, bool]:
    """The options may stand before the subcommand or after it."""
    shared = click.get_current_context().find_object(dict) or {}
    site_path, url, as_json = (own[name] or shared.get(name) for name in ("site_path", "url", "as_json"))
    if (site_path is None) == (url is None):
        raise InputError("give either -c SITE or --url")
    return site_path, url, bool(as_json)


def _echo_listing(shown: dict[str, Any]) -> None:
    active = f"bundle {shown['active']}" if shown["active"] else "the shipped models"
    click.echo(f"In use: {active}{', pinned' if shown['pinned'] else ''}")
    for kind, model in shown["models"].items():
        click.echo(f"  {kind:6} version {model['version']:<3} {model['source']:10} {model['description']}")
    if shown["candidate"]:
        click.echo(f"Next: bundle {shown['candidate']}, which waits for {shown['waiting_for'] or 'its shadow run'}")
    if others := [version for version in shown["kept"] if version != shown["active"]]:
        click.echo(f"Also installed: {', '.join(map(str, others))}")
    for version, reason in shown["refused"].items():
        click.echo(f"Refused {version}: {reason}")
    if shown["damage"]:
        click.echo(f"Fault: {shown['damage']}")


@click.group(invoke_without_command=True)
@_target_options
def command(**target: Any) -> None:
    """List, install, pin and roll back a site's models. Without a subcommand it lists them."""
    context = click.get_current_context()
    context.obj = target
    if context.invoked_subcommand is None:
        _carry_out(None, None, **target)


@command.command("list")
@_target_options
def list_models(**target: Any) -> None:
    """Show the models in use, the bundle that comes next, and those that were refused."""
    _carry_out(None, None, **target)


@command.command("install")
@click.argument("bundle", type=click.File("rb"))
@_target_options
def install_bundle(bundle: Any, **target: Any) -> None:
    """Check a signed BUNDLE and install it. A running agent first runs it in shadow, and waits for calm."""
    data = bundle.read(MAX_BUNDLE_BYTES + 1)
    if len(data) > MAX_BUNDLE_BYTES:
        raise InputError(f"a bundle is at most {MAX_BUNDLE_BYTES >> 20} MiB")

    async def offline(store: ModelStore, site: Site) -> None:
        await install.stage(store, site, data)
        if not site.updates.shadow and store.state.candidate:
            await install.save(store, store.state.activating(store.state.candidate))

    _carry_out(("/models/update-global", data), offline, **target)


def _choose(action: Literal["pin", "unpin", "rollback"], version: int | None, target: dict[str, Any]) -> None:
    async def offline(store: ModelStore, site: Site) -> None:
        state = store.state.after(action, version)
        store.check(state.active, site)
        await install.save(store, state)

    _carry_out(("/api/models", {"action": action, "version": version}), offline, **target)


_version_argument = click.argument("version", type=click.IntRange(0, MAX_VERSION), required=False)


@command.command()
@_version_argument
@_target_options
def pin(version: int | None, **target: Any) -> None:
    """Stay on the bundle in use, or on an installed VERSION, and take no update. 0 is the shipped models."""
    _choose("pin", version, target)


@command.command()
@_target_options
def unpin(**target: Any) -> None:
    """Take updates again."""
    _choose("unpin", None, target)


@command.command()
@_version_argument
@_target_options
def rollback(version: int | None, **target: Any) -> None:
    """Go back to the bundle before, or to VERSION, at once. The hub hears of it and halts the release."""
    _choose("rollback", version, target)


@command.command()
@click.argument("key", type=click.Path(dir_okay=False, path_type=Path))
def keygen(key: Path) -> None:
    """Write a new signing key to the file KEY, and print the public key for [updates] keys."""
    from edge_agent.fleet import signing

    click.echo(signing.public_text(signing.create_key(key)))


@command.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--key", type=EXISTING_FILE, required=True, help="From `edge-agent models keygen`.")
@click.option(
    "--version", type=click.IntRange(1, MAX_VERSION), required=True, help="Above any that the sites have had."
)
@click.option("--description", default="")
@click.option("-o", "--out", type=click.File("wb", atomic=True), required=True, help="The file to write.")
def sign(folder: Path, key: Path, version: int, description: str, out: Any) -> None:
    """Make a signed bundle of the models in FOLDER, such as one that `edge-agent train` wrote."""
    from edge_agent.fleet import bundle, signing

    out.write(bundle.pack(folder, version, description, signing.load_key(key)))
