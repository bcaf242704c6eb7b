"""Write live traffic as a recording."""

import asyncio
import time
from functools import partial
from pathlib import Path

import click

from edge_agent.cli.listen import listen_for
from edge_agent.cli.options import site_option
from edge_agent.config.site import Site, load_site
from edge_agent.daemon.camera_feeds import camera_sources
from edge_agent.daemon.mqtt.link import MqttLink, listening
from edge_agent.errors import InputError, RunError
from edge_agent.ingest.recording import RecordingWriter
from edge_agent.ingest.router import MAX_FRAME_MESSAGE_BYTES, Message, Router
from edge_agent.ingest.streams.feed import CameraSource, follow
from edge_agent.readings import Flag, Invalid, Reading
from edge_agent.tasks import exit_past_threads


class Recorder:
    """Reads messages as the daemon does, and writes what its engine would have been given."""

    def __init__(self, site: Site, path: Path, with_frames: bool) -> None:
        self.readings = self.frames = 0
        self._site, self._path, self._with_frames = site, path, with_frames
        self._router = Router(site, lambda name, frame, _: self._take_frame(name, frame), self._send)
        self._link: MqttLink | None = None
        self._pending: list[tuple[float, str, bytes] | Reading] = []

    async def run(self, seconds: float | None, cameras: dict[str, CameraSource]) -> None:
        async with listening(self._site.mqtt, self._router.topics, self._take_messages) as link:
            self._link = link
            link.on_connection = self._on_connection
            self._router.on_subscribed(time.monotonic())
            with RecordingWriter(self._path, self._site, time.time() - time.monotonic()) as writer:
                writer.mark(time.monotonic())
                click.echo(f"Recording to {self._path}. Ctrl-C ends it.", err=True)
                feeds = [
                    asyncio.create_task(
                        follow(name, source, partial(self._take_frame, name), partial(self._flag, name))
                    )
                    for name, source in cameras.items()
                ]
                await listen_for(seconds, partial(self._write, writer))
                for feed in feeds:
                    feed.cancel()
                writer.mark(time.monotonic())

    def _on_connection(self, connected: bool) -> None:
        if connected:
            self._router.on_subscribed(time.monotonic())

    def _send(self, topic: str, payload: bytes) -> None:
        if self._link:
            self._link.publish(topic, payload)

    def _take_messages(self, messages: list[Message], arrived: float) -> None:
        readings: list[Reading] = []
        for topic, payload, retained in messages:
            self._router.route(topic, payload, retained, arrived, readings)
        self._pending += readings

    def _take_frame(self, name: str, frame: bytes) -> None:
        if self._with_frames:
            too_large = len(frame) > MAX_FRAME_MESSAGE_BYTES
            now = time.monotonic()
            self._pending.append((now, name, Invalid("the frame is too large")) if too_large else (now, name, frame))

    def _flag(self, name: str, offline: bool) -> None:
        self._pending.append((time.monotonic(), name, Flag("offline", offline)))

    def _write(self, writer: RecordingWriter) -> None:
        self._router.tick(time.monotonic())
        pending, self._pending = self._pending, []
        for t, name, value in pending:
            if isinstance(value, bytes):
                writer.write_frame(t, name, value)
                self.frames += 1
            else:
                writer.write([(t, name, value)])
                self.readings += 1
        if pending:
            writer.flush()


@click.command("record")
@site_option
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--seconds", type=click.FloatRange(0, min_open=True), help="Stop after this long. Default: at Ctrl-C.")
@click.option("--frames/--no-frames", default=True, help="Save camera frames, in a folder beside OUTPUT.")
def command(site_path: Path, output: Path, seconds: float | None, frames: bool) -> None:
    """Write what the site's sensors send to OUTPUT (.csv or .csv.gz), for replay. It can run beside the daemon."""
    site = load_site(site_path)
    if output.exists():
        raise InputError(f"{output} exists: choose another name, or remove it")
    recorder = Recorder(site, output, frames)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        asyncio.run(recorder.run(seconds, camera_sources(site) if frames else {}))
    except OSError as error:
        raise RunError(f"{output}: {error.strerror}") from None
    click.echo(f"Wrote {recorder.readings:,} readings and {recorder.frames:,} frames.", err=True)
    exit_past_threads()
