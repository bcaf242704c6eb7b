"""Sets the demo up in a folder of its own, runs it, and takes it all away again."""

import asyncio
import contextlib
import os
import signal
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tomli_w

from edge_agent.cli.demo.plant import sensor_tables
from edge_agent.cli.demo.service import Demo
from edge_agent.cli.demo.views import View
from edge_agent.config.runtime import Http
from edge_agent.config.site import load_site
from edge_agent.daemon.app import Daemon
from edge_agent.errors import RunError
from edge_agent.store.local_token import read_local_token

LOOPBACK = "127.0.0.1"
AFTER_FIRE_S = 1.0


@contextlib.contextmanager
def reserved_address(preferred_port: int = 0) -> Iterator[str]:
    """That port if it is free, else any. It stays bound, so that no other demo picks it before our server listens."""
    with socket.socket() as holder:
        try:
            holder.bind((LOOPBACK, preferred_port))
        except OSError:
            holder.bind((LOOPBACK, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield f"{LOOPBACK}:{holder.getsockname()[1]}"


async def run_demo(view: View, began: float, seconds: float | None, listen: str | None) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="edge-agent-demo-") as folder,
        reserved_address() as broker,
        contextlib.nullcontext(listen) if listen else reserved_address(Http().address.port) as listener,
    ):
        os.environ["RUNTIME_DIRECTORY"] = folder  # or the crash journal would stay behind in /dev/shm
        keys = {
            "site": "demo",
            "state_dir": "state",
            "mqtt": {"url": f"mqtt://{broker}", "embedded": True, "protocol": "3.1.1"},
            "http": {"listen": listener},
            "sensor": sensor_tables(),
        }
        path = Path(folder, "site.toml")
        path.write_text(tomli_w.dumps(keys))
        burning = asyncio.Event()

        daemon: Daemon
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, lambda: daemon.stop())
        daemon = Daemon(load_site(path))
        demo = Demo(daemon.live.site, daemon.guard, began, view, burning)
        daemon.listener.routes += demo.routes()
        daemon.bus.subscribers.append(demo.on_events)
        daemon.on_connection.append(demo.on_connection)
        daemon.jobs.append(demo.run)
        view.on_closed = daemon.stop
        watching = asyncio.create_task(_watch(daemon, path, view, burning, seconds))
        watching.add_done_callback(lambda _: daemon.stop())
        try:
            await daemon.run()
        finally:
            watching.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await watching


async def _watch(daemon: Daemon, path: Path, view: View, burning: asyncio.Event, seconds: float | None) -> None:
    """Returns when the demo should end."""
    await daemon.ready.wait()
    if fault := daemon.faults.current.get("http"):
        raise RunError(fault)
    site = daemon.live.site
    view.introduce(
        {
            "Console": str(site.http.address),
            "Signed in": f"{site.http.address}/#token={read_local_token(site.state_folder)}",
            "Broker": str(site.mqtt.url),
            "Site file": str(path),
        }
    )
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await view.follow(daemon.live)
            await (burning.wait() if seconds is None else asyncio.Future())
            await asyncio.sleep(AFTER_FIRE_S)
