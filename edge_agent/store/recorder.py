"""Writes the minutes around each incident to disk, from a thread. Between incidents it writes nothing."""

import asyncio
import contextlib
import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path

from edge_agent.daemon.service import Host, Service
from edge_agent.events import Payload
from edge_agent.ingest.recording import RecordingWriter
from edge_agent.readings import Cached, FrameScore, Reading
from edge_agent.store import incident_files as files
from edge_agent.store.incidents import Incident, IncidentLog
from edge_agent.store.ring_buffer import FRAMES_BYTES, Chunk, Tape, keep_frame
from edge_agent.tasks import Worker, wait_for

log = logging.getLogger(__name__)

WRITE_EVERY_S = 2.0
MOST_AT_ONCE = 32
ROW_BYTES = 48  # and the sensor's id
SETUP_BYTES = 512  # per sensor

_Frame = tuple[float, str, bytes]


class _Take:
    """One recording in progress. After it is made, the loop uses only `until`, `chunk` and `frame_at`."""

    def __init__(self, host: Host, incident: Incident) -> None:
        sensors = [sensor for sensor in host.site.sensor if sensor.zone == incident.zone]
        self.site = host.site.model_copy(update={"sensor": sensors})
        self.incident, self.fire = incident, incident.events[0]
        self.folder = files.incident_folder(self.site.state_folder, incident.id)
        self.statuses = {sensor.id: host.engine.sensor_status(sensor.id) for sensor in sensors}
        self.alarm_at = host.now()
        self.epoch = time.time() - self.alarm_at
        self.since, self.until = self.alarm_at - self.site.storage.before, self.alarm_at + self.site.storage.after
        self.chunk, self.frame_at = -1, dict.fromkeys(self.statuses, -math.inf)
        self._writer: RecordingWriter | None = None

    def readings_in(self, chunks: Sequence[Chunk], end: float) -> list[Reading]:
        readings: list[Reading] = []
        for chunk in chunks:
            own = chunk.of(self.statuses.keys())
            readings += [row for row in own if self.since <= row[0] <= end and not isinstance(row[2], FrameScore)]
            time.sleep(0)  # hand the interpreter back to the loop
        return readings

    def write(self, readings: list[Reading], frames: list[_Frame], end: float) -> None:
        if self._writer is None:
            start = min((row[0] for row in (*readings[:1], *frames)), default=self.alarm_at)
            self._writer = self._begin(readings, start)
        for t, sensor, value in sorted([*readings, *frames], key=itemgetter(0)):
            if isinstance(value, bytes):
                self._writer.write_frame(t, sensor, value)
            else:
                self._writer.write([(t, sensor, value)])
        self._writer.mark(end)
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            with contextlib.suppress(OSError):  # a write has already failed for the same reason
                self._writer.close()

    def _begin(self, readings: list[Reading], start: float) -> RecordingWriter:
        self.folder.mkdir(parents=True, exist_ok=True)
        files.write_site(self.folder, self.site, self.statuses)
        rising = [
            (sensor, status.baseline or 0.0)
            for sensor in self.site.sensor
            if ((status := self.statuses[sensor.id]).p_fire or 0) > 0.5 and status.baseline != sensor.level
        ]
        before = [row for row in readings if row[0] <= self.alarm_at]
        about = {"incident": self.incident.id, "serial": self.incident.serial, "event": self.fire}
        about |= {"alarm_s": self.alarm_at - start, "onset_s": files.onset(before, rising, start) - start}
        files.write_about(self.folder, about)
        writer = RecordingWriter(self.folder / files.READINGS, self.site, self.epoch)
        writer.mark(start)
        # A detector that reports on change may have last spoken long before.
        heard = {sensor for _, sensor, value in before if isinstance(value, float | Cached)}
        for sensor in self.site.sensor:
            value = self.statuses[sensor.id].value
            if sensor.id not in heard and value is not None and not sensor.is_camera:
                writer.write([(start, sensor.id, value)])
        return writer


class Recorder(Service):
    def __init__(self, host: Host, incidents: IncidentLog) -> None:
        super().__init__(host)
        self._incidents = incidents
        self._state_folder = host.site.state_folder
        self._tape = Tape(0)
        self._frames: defaultdict[str, list[tuple[float, bytes]]] = defaultdict(list)
        self._takes: dict[str, _Take] = {}
        self._to_conclude: set[str] = set()
        self._on_disk: set[Path] = set()
        self._quota = files.Quota(self._state_folder)
        self._worker = Worker("recorder")
        self._wake = asyncio.Event()
        self.on_reload()

    def labelled(self) -> list[Path]:
        """The recordings that have an outcome, oldest first. Blocks."""
        return files.labelled_folders(self._state_folder)

    def folder_of(self, incident: str) -> Path | None:
        folder = files.incident_folder(self._state_folder, incident)
        return folder if folder in self._on_disk else None

    def on_reload(self) -> None:
        storage = self.host.site.storage
        self._recording = storage.quota_mb > 0
        self._tape.seconds = storage.before + 2 * WRITE_EVERY_S
        for gone in self._frames.keys() - {sensor.id for sensor in self.host.site.sensor}:
            del self._frames[gone]

    def on_readings(self, readings: Sequence[Reading]) -> None:
        if self._recording:
            self._tape.add(readings)

    def on_frame(self, sensor: str, payload: bytes, at: float) -> None:
        if self._recording:
            budget = FRAMES_BYTES // max(len(self.host.cameras), 1)
            keep_frame(self._frames[sensor], at, payload, self._tape.seconds, budget)

    def on_events(self, payloads: Sequence[Payload]) -> None:
        for event in payloads:
            incident = self._incidents.open.get(event["zone"]) if event["type"] == "zone" else None
            if incident and incident.events[0]["id"] == event["id"] and self._recording:
                self._begin(incident)
            elif event["type"] == "reset":
                # What follows a reset is not what the outcome speaks of.
                if take := self._takes.get(event["incident"]):
                    take.until = min(take.until, self.host.now())
                self._to_conclude.add(event["incident"])
                self._wake.set()

    async def run(self) -> None:
        with contextlib.suppress(OSError):
            found = await self._worker.call(lambda: files.folders(self._state_folder))
            self._to_conclude.update(about["incident"] for about in found.values() if "incident" in about)
        while True:
            self._wake.clear()
            await self._catch_up()
            await wait_for(self._wake, WRITE_EVERY_S if self._takes else math.inf)

    async def stop(self) -> None:
        for take in self._takes.values():
            take.until = min(take.until, self.host.now())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._catch_up(), 2)
        self._worker.close()

    def _begin(self, incident: Incident) -> None:
        if incident.id in self._takes or self.folder_of(incident.id):
            return
        if len(self._takes) >= MOST_AT_ONCE:
            log.warning("incident %s is not recorded: %d others are being recorded", incident.id, MOST_AT_ONCE)
            return
        self._takes[incident.id] = _Take(self.host, incident)
        self._wake.set()

    async def _catch_up(self) -> None:
        for incident_id, take in list(self._takes.items()):
            end = min(self.host.now(), take.until)
            chunks, frames = self._tape.after(take.chunk), self._new_frames(take, end)
            take.chunk = chunks[-1].number if chunks else take.chunk
            busy = {other.folder for other in self._takes.values()}
            fault = await self._worker.call(partial(self._write, take, chunks, frames, end, busy))
            self.host.report("recording", fault and f"cannot record incident {incident_id}: {fault}")
            if fault or end >= take.until:
                del self._takes[incident_id]
                self._to_conclude.add(incident_id)
                await self._worker.call(take.close)
        for incident_id in self._to_conclude - self._takes.keys():
            self._to_conclude.remove(incident_id)
            incident = self._incidents.get(incident_id)
            folder = files.incident_folder(self._state_folder, incident_id)
            try:
                await self._worker.call(partial(files.conclude, folder, incident.outcome if incident else None))
            except (OSError, ValueError, KeyError) as error:  # tried again at the next start
                log.warning("cannot label %s: %s", folder, error)
        with contextlib.suppress(OSError):
            pattern = f"incidents/*/{files.READINGS}"
            self._on_disk = await self._worker.call(lambda: {path.parent for path in self._state_folder.glob(pattern)})

    def _new_frames(self, take: _Take, end: float) -> list[_Frame]:
        """All that were kept from before the alarm, and from then on each camera's newest."""
        frames: list[_Frame] = []
        for sensor in take.frame_at.keys() & self._frames.keys():
            seen = take.frame_at[sensor]
            new = [(at, sensor, data) for at, data in self._frames[sensor] if max(seen, take.since) < at <= end]
            frames += new if seen == -math.inf else new[-1:]
            take.frame_at[sensor] = new[-1][0] if new else seen
        return frames

    def _write(self, take: _Take, chunks: list[Chunk], frames: list[_Frame], end: float, busy: set[Path]) -> str | None:
        """In the thread. Returns the fault, if there is one."""
        readings = take.readings_in(chunks, end)
        limit = take.site.storage.quota_mb * 1e6
        size = sum(ROW_BYTES + len(row[1]) for row in (*readings, *frames)) + ROW_BYTES
        try:
            size += 0 if take.folder.exists() else SETUP_BYTES * (len(take.statuses) + 2)
            if not self._quota.reserve(take.folder, size, limit, busy):
                return "it does not fit in [storage] quota_mb"
            # Frames stop short of the quota, which leaves room for the readings still to come.
            while frames and not self._quota.reserve(
                take.folder, sum(len(row[2]) for row in frames), limit * 0.9, busy
            ):
                frames = sorted(frames)[(len(frames) + 1) // 2 :]
            take.write(readings, frames, end)
        except OSError as error:
            return error.strerror or str(error)
        return None
