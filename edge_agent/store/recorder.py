"""Writes the minutes around each incident to disk, from a thread. Between incidents it writes nothing."""

import asyncio
import contextlib
import heapq
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import itemgetter
from pathlib import Path

import orjson

from edge_agent.engine.history import CameraHistory, History, TimedAction, scoring_of
from edge_agent.engine.live import LiveSite
from edge_agent.events import ActionEvent, Event, Outcome, ReportFault, ZoneEvent
from edge_agent.ingest.recording import RecordingWriter
from edge_agent.readings import Cached, FrameScore, Payload, Reading
from edge_agent.store import incident_files as files
from edge_agent.store.incidents import Incident, IncidentLog
from edge_agent.store.ring_buffer import FRAMES_BYTES, Chunk, RingBuffer, keep_frame
from edge_agent.store.zone_memory import STATES_KEPT, Start, ZoneMemory, roll_forward
from edge_agent.tasks import Worker, wait_for

log = logging.getLogger(__name__)

WRITE_EVERY_S = 2.0
MOST_AT_ONCE = 32
ROW_BYTES, SCORE_BYTES = 48, 200  # and the sensor's id
SETUP_BYTES = 512  # per sensor
LEAST_BEFORE_S = 1.0  # so that the reading that raised the alarm is in the recording
LEAST_STATE_AGE_S = 30.0
ZONES_PER_TURN = 5

_Frame = tuple[float, str, bytes]
_HeldFrame = tuple[float, str, Payload]


class _Capture:
    """One recording in progress. After it is made, the loop uses only `until`, `chunk`, `frame_at` and `memory`."""

    def __init__(self, live: LiveSite, incident: Incident, memory: ZoneMemory) -> None:
        sensors = live.site.zones.get(incident.zone, [])
        self.site, self.models = live.site.model_copy(update={"sensor": sensors}), live.engine.models
        self.incident, self.alarm, self.memory = incident, incident.alarm, memory
        self.sensitivity = live.engine.zone_status(incident.zone).sensitivity
        self.folder = files.incident_folder(self.site.state_folder, incident.id)
        self.statuses = {sensor.id: live.engine.sensor_status(sensor.id) for sensor in sensors}
        self.alarm_at = live.now()
        self.epoch = time.time() - self.alarm_at
        self.since = self.alarm_at - max(self.site.storage.before, LEAST_BEFORE_S)
        self.until = self.alarm_at + self.site.storage.after
        self.chunk, self.frame_at = -1, dict.fromkeys(self.statuses, -math.inf)
        self._past = memory.state_for(self.since)
        self._cameras = {
            sensor.id: CameraHistory(scenery=camera.snapshot(), scored_with=scoring_of(sensor, self.models))
            for sensor in sensors
            if (camera := live.cameras.get(sensor.id))
        }
        self._start: Start | None = None
        self._history: History | None = None
        self._writer: RecordingWriter | None = None
        self._scores: RecordingWriter | None = None

    def readings_in(self, chunks: Sequence[Chunk], actions: list[TimedAction], end: float) -> list[Chunk]:
        """The first call settles where the recording starts. They stay packed, as a zone may have 400,000."""
        own = self._between(chunks, -math.inf, end)
        if self._start is None:
            self._start = self._find_start(chunks, actions, chain(*own))
        return self._between(own, self._start.t, end)

    def _between(self, chunks: Sequence[Chunk], start: float, end: float) -> list[Chunk]:
        found = []
        for chunk in chunks:
            if rows := [row for row in chunk.of(self.statuses.keys()) if start < row[0] <= end]:
                found.append(Chunk.packed(chunk.number, sorted(rows, key=itemgetter(0))))
            time.sleep(0)  # hand the interpreter back to the loop
        return found

    def setup_bytes(self) -> int:
        state = orjson.dumps([self._start and self._start.state, [each.scenery for each in self._cameras.values()]])
        return SETUP_BYTES * (len(self.statuses) + 2) + len(state)

    def write(self, readings: list[Chunk], frames: list[_Frame], actions: list[TimedAction], end: float) -> None:
        assert self._start
        start = self._start.t
        if self._writer is None:
            self._writer = self._begin(chain(*readings), self._start)
        self._write_history(self._start, [each for each in actions if start < each.t <= end])
        scores: list[Reading] = []
        later = sorted((frame for frame in frames if frame[0] > start), key=itemgetter(0))
        for t, sensor, value in heapq.merge(chain(*readings), later, key=itemgetter(0)):
            if isinstance(value, FrameScore):
                scores.append((t, sensor, value))
            elif isinstance(value, bytes):
                self._writer.write_frame(t, sensor, value)
            else:
                self._writer.write([(t, sensor, value)])
        self._writer.mark(end)
        self._writer.flush()
        if scores:
            self._scores = self._scores or RecordingWriter(self.folder / files.SCORES, self.site, self.epoch)
            self._scores.write(scores)
            self._scores.flush()

    @property
    def has_begun(self) -> bool:
        return self._writer is not None

    def close(self) -> None:
        for writer in filter(None, (self._writer, self._scores)):
            with contextlib.suppress(OSError):  # a write has already failed for the same reason
                writer.close()

    def _find_start(self, chunks: Sequence[Chunk], actions: list[TimedAction], readings: Iterable[Reading]) -> Start:
        # A detector that reports on change may have last spoken long before.
        heard = {sensor for _, sensor, value in readings if isinstance(value, float | Cached)}
        statuses = (self.statuses[sensor.id] for sensor in self.site.sensor if not sensor.is_camera)
        unheard = {each.sensor: each.value for each in statuses if each.value is not None and each.sensor not in heard}
        if self._past is None:  # the incident opened as the agent started
            return Start(self.alarm_at - LEAST_BEFORE_S, None, unheard)
        return roll_forward(self._past, self.since, chunks, actions, self.site, self.models, self.epoch, unheard)

    def _begin(self, readings: Iterable[Reading], start: Start) -> RecordingWriter:
        self.folder.mkdir(parents=True, exist_ok=True)
        files.write_site(self.folder, self.site, self.statuses, self.sensitivity)
        rising = [
            (sensor, status.baseline or 0.0)
            for sensor in self.site.sensor
            if ((status := self.statuses[sensor.id]).p_fire or 0) > 0.5 and status.baseline != sensor.level
        ]
        restated: list[Reading] = [(start.t, sensor, value) for sensor, value in start.values.items()]
        onset = files.onset(chain(restated, (row for row in readings if row[0] <= self.alarm_at)), rising, start.t)
        about = {"incident": self.incident.id, "serial": self.incident.serial, "event": self.alarm.payload()}
        files.write_about(self.folder, about | {"alarm_s": self.alarm_at - start.t, "onset_s": onset - start.t})
        writer = RecordingWriter(self.folder / files.READINGS, self.site, self.epoch)
        writer.mark(start.t)
        writer.write(restated)
        return writer

    def _write_history(self, start: Start, actions: list[TimedAction]) -> None:
        known = self._history.actions if self._history else []
        timed = (each.model_copy(update={"t": round(each.t - start.t, 6)}) for each in actions)
        new = [each for each in timed if each not in known]
        if new or self._history is None:
            self._history = History(
                start=self.epoch + start.t, state=start.state, actions=known + new, cameras=self._cameras
            )
            files.write_history(self.folder, self._history)


def _label(incident: Incident | None) -> Outcome | None:
    """A real urgent warning may have been a leak, so it is no example of a fire."""
    if incident is None or (incident.outcome == "real" and incident.alarm.state != "fire"):
        return None
    return incident.outcome


class Recorder:
    def __init__(self, live: LiveSite, incidents: IncidentLog, report: ReportFault) -> None:
        self._live, self._incidents, self._report = live, incidents, report
        self._state_folder = live.site.state_folder
        self._recent = RingBuffer(0)
        self._frames: defaultdict[str, list[tuple[float, Payload]]] = defaultdict(list)
        self._memories: dict[str, ZoneMemory] = {}
        self._captures: dict[str, _Capture] = {}
        self._to_conclude: set[str] = set()
        self._on_disk: set[Path] = set()
        self._quota = files.Quota(self._state_folder)
        self._worker = Worker("recorder")
        self._wake = asyncio.Event()
        self._configure()

    def folder_of(self, incident: str) -> Path | None:
        folder = files.incident_folder(self._state_folder, incident)
        return folder if folder in self._on_disk else None

    def on_reload(self) -> None:
        self._configure()
        self._meet_zones()
        for gone in self._frames.keys() - {sensor.id for sensor in self._live.site.sensor}:
            del self._frames[gone]

    def on_restored(self) -> None:
        """Look for the recordings that came with the backup."""
        self._wake.set()

    def on_readings(self, readings: Sequence[Reading]) -> None:
        if self._recording:
            self._recent.add(readings)

    def on_frame(self, sensor: str, payload: Payload, at: float) -> None:
        if self._recording:
            budget = FRAMES_BYTES // max(len(self._live.cameras), 1)
            keep_frame(self._frames[sensor], at, payload, self._live.site.storage.before + 2 * WRITE_EVERY_S, budget)

    def on_events(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, ActionEvent) and (memory := self._memories.get(event.zone)):
                memory.keep_action(event)
            incident = self._incidents.open.get(event.zone) if isinstance(event, ZoneEvent) else None
            if incident and isinstance(event, ZoneEvent) and event.incident == incident.id:
                if self._recording and (event.id == incident.first.id or event.state == "fire"):
                    self._begin(incident)
            elif isinstance(event, ActionEvent) and event.type == "reset" and event.incident:
                # What follows a reset is not what the outcome speaks of.
                if capture := self._captures.get(event.incident):
                    capture.until = min(capture.until, self._live.now())
                self._to_conclude.add(event.incident)
                self._wake.set()

    async def run(self) -> None:
        self._meet_zones()  # before the first reading, which may be an alarm
        async with asyncio.TaskGroup() as jobs:
            jobs.create_task(self._keep_states_regularly())
            jobs.create_task(self._record())

    async def _keep_states_regularly(self) -> None:
        while True:
            await asyncio.sleep(self._state_every_s)
            await self.keep_states()

    async def keep_states(self) -> None:
        for count, zone in enumerate(list(self._memories), 1):
            if memory := self._memories.get(zone):
                memory.keep_state(self._live.engine, zone, self._recent.mark())
            if count % ZONES_PER_TURN == 0:
                await asyncio.sleep(0)

    async def _record(self) -> None:
        with contextlib.suppress(OSError):
            found = await self._worker.call(files.folders, self._state_folder)
            self._to_conclude.update(about["incident"] for about in found.values())
        while True:
            self._wake.clear()
            await self._catch_up()
            await wait_for(self._wake, WRITE_EVERY_S if self._captures else math.inf)

    async def stop(self) -> None:
        for capture in self._captures.values():
            capture.until = min(capture.until, self._live.now())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._catch_up(), 2)
        self._worker.close()

    def _configure(self) -> None:
        storage = self._live.site.storage
        self._recording = storage.quota_mb > 0
        self._state_every_s = max(storage.before, LEAST_STATE_AGE_S)
        self._recent.seconds = STATES_KEPT * self._state_every_s + LEAST_STATE_AGE_S  # back to the oldest state

    def _meet_zones(self) -> None:
        zones = self._live.site.zones if self._recording else {}
        self._memories = {zone: self._memories.get(zone) or ZoneMemory() for zone in zones}
        for zone, memory in self._memories.items():
            if not memory.states:
                memory.keep_state(self._live.engine, zone, self._recent.mark())

    def _begin(self, incident: Incident) -> None:
        if capture := self._captures.get(incident.id):  # an urgent warning has become a fire
            capture.until = self._live.now() + self._live.site.storage.after
            return
        if self.folder_of(incident.id) and incident.alarm is incident.first:
            return
        if len(self._captures) >= MOST_AT_ONCE:
            log.warning("incident %s is not recorded: %d others are being recorded", incident.id, MOST_AT_ONCE)
            return
        self._captures[incident.id] = _Capture(self._live, incident, self._memories.get(incident.zone) or ZoneMemory())
        self._wake.set()

    async def _catch_up(self) -> None:
        for incident_id, capture in list(self._captures.items()):
            end = min(self._live.now(), capture.until)
            chunks, frames = self._recent.after(capture.chunk), self._new_frames(capture, end)
            capture.chunk = chunks[-1].number if chunks else capture.chunk
            busy = {other.folder for other in self._captures.values()}
            fault = await self._worker.call(self._write, capture, chunks, frames, [*capture.memory.actions], end, busy)
            self._report("recording", fault and f"cannot record incident {incident_id}: {fault}")
            if fault or end >= capture.until:
                del self._captures[incident_id]
                self._to_conclude.add(incident_id)
                await self._worker.call(capture.close)
        for incident_id in self._to_conclude - self._captures.keys():
            self._to_conclude.remove(incident_id)
            incident = self._incidents.get(incident_id)
            folder = files.incident_folder(self._state_folder, incident_id)
            try:
                await self._worker.call(files.conclude, folder, _label(incident))
            except OSError as error:  # tried again at the next start
                log.warning("cannot label %s: %s", folder, error)
        with contextlib.suppress(OSError):
            pattern = f"incidents/*/{files.READINGS}"
            self._on_disk = await self._worker.call(lambda: {path.parent for path in self._state_folder.glob(pattern)})

    def _new_frames(self, capture: _Capture, end: float) -> list[_HeldFrame]:
        """All that were kept from before the alarm, and from then on each camera's newest."""
        frames: list[_HeldFrame] = []
        for sensor in capture.frame_at.keys() & self._frames.keys():
            seen = capture.frame_at[sensor]
            new = [(at, sensor, data) for at, data in self._frames[sensor] if max(seen, capture.since) < at <= end]
            frames += new if seen == -math.inf else new[-1:]
            capture.frame_at[sensor] = new[-1][0] if new else seen
        return frames

    def _write(
        self,
        capture: _Capture,
        chunks: list[Chunk],
        held: list[_HeldFrame],
        actions: list[TimedAction],
        end: float,
        busy: set[Path],
    ) -> str | None:
        """In the thread. Returns the fault, if there is one."""
        readings = capture.readings_in(chunks, actions, end)
        frames = [(at, sensor, bytes(frame)) for at, sensor, frame in held]
        limit = capture.site.storage.quota_mb * 1e6
        size = sum(ROW_BYTES + len(row[1]) for row in chain(*readings, frames)) + ROW_BYTES
        size += SCORE_BYTES * sum(isinstance(row[2], FrameScore) for row in chain(*readings))
        try:
            if not capture.has_begun and capture.folder.exists():
                self._quota.set_aside(capture.folder)
            size += 0 if capture.folder.exists() else capture.setup_bytes()
            if not self._quota.reserve(capture.folder, size, limit, busy):
                return "it does not fit in [storage] quota_mb"
            # Frames stop short of the quota, which leaves room for the readings still to come.
            while frames and not self._quota.reserve(
                capture.folder, sum(len(row[2]) for row in frames), limit * 0.9, busy
            ):
                frames = sorted(frames)[(len(frames) + 1) // 2 :]
            capture.write(readings, frames, actions, end)
        except OSError as error:
            return error.strerror or str(error)
        return None
