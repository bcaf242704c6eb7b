"""An incident's folder: a recording that `replay` opens and, with its outcome, a labelled one. Every call blocks."""

import contextlib
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import orjson
import tomli_w

from edge_agent.config.sensor import Sensor
from edge_agent.config.site import Site
from edge_agent.config.zone import Sensitivity
from edge_agent.engine.alarms.policy import DOUBT
from edge_agent.engine.alarms.status import SensorStatus
from edge_agent.engine.history import History, history_path, scores_path
from edge_agent.events import Outcome
from edge_agent.readings import Cached, FrameScore, Reading
from edge_agent.store.folder import write_private

FORMAT = 2
READINGS, ABOUT, TRUTH = "readings.csv", "incident.json", "truth.json"
SCORES, HISTORY = scores_path(Path(READINGS)).name, history_path(Path(READINGS)).name
LEAVE_FREE_BYTES = 32 << 20  # for the store, which matters more
CLEAN_LEVEL = 0.05
JUST_BEFORE_S = 0.001  # times are rounded when they are written
_EXPECT = {"real": "fire", "false_alarm": "quiet"}
_MEANING = {
    "id",
    "zone",
    "kind",
    "binary",
    "unit",
    "baseline",
    "alarm_at",
    "danger_at",
    "range",
    "period",
    "max_silence",
}
_MEANING |= {"supply_min", "warm_up", "cwf", "mask", "learn_scene", "learn_after", "rescore_after", "frozen_after"}
_MEANING |= {"region", "fixed", "detect_smoke", "clear_after"}
_FRAME_DECODING = {"field", "resolution", "scale", "offset", "device_unit"}


def incident_folder(state_folder: Path, incident: str) -> Path:
    return state_folder / "incidents" / quote(incident, safe="")


def folders(state_folder: Path) -> dict[Path, dict[str, Any]]:
    """Each incident's folder with what its incident.json says, oldest first."""
    found = {path: read_about(path) for path in (state_folder / "incidents").glob("*/")}
    return dict(sorted(found.items(), key=lambda item: item[1]["serial"]))


def read_about(folder: Path) -> dict[str, Any]:
    """Its incident.json. The keys that the agent needs are always there, if only as stand-ins for damaged ones."""
    about = None
    with contextlib.suppress(OSError, orjson.JSONDecodeError):
        about = orjson.loads((folder / ABOUT).read_bytes())
    about = about if isinstance(about, dict) else {}
    stand_ins = {"incident": unquote(folder.name), "serial": -1, "onset_s": 0.0}
    return about | {key: value for key, value in stand_ins.items() if type(about.get(key)) is not type(value)}


def labelled_folders(state_folder: Path) -> list[Path]:
    return [path for path in folders(state_folder) if (path / TRUTH).exists()]


def write_site(folder: Path, site: Site, statuses: Mapping[str, SensorStatus], sensitivity: Sensitivity) -> None:
    """Only what gives the values their meaning: no address and no secret leaves with a recording."""
    sensors = [_sensor_keys(sensor, statuses[sensor.id], site.storage.before) for sensor in site.sensor]
    keys = {"site": site.site, "fusion": site.fusion.model_dump(mode="json", exclude_unset=True), "sensor": sensors}
    for zone in site.zone:
        if zone.id == site.sensor[0].zone:
            keys["zone"] = [{"id": zone.id, "sensitivity": sensitivity, "confirm": zone.confirm}]
            if zone.schedule and site.timezone:  # without one, a schedule would mean other hours on another machine
                own = zone.model_dump(
                    mode="json", include={"sensitivity", "schedule"}, by_alias=True, exclude_none=True
                )
                keys |= {"timezone": site.timezone, "zone": [{"id": zone.id, "confirm": zone.confirm} | own]}
    write_private(folder / "site.toml", tomli_w.dumps(keys).encode())


def _sensor_keys(sensor: Sensor, status: SensorStatus, before: float) -> dict[str, Any]:
    wanted = _MEANING | _FRAME_DECODING if sensor.is_camera else _MEANING
    keys = sensor.model_dump(mode="json", include=wanted, exclude_unset=True, exclude_none=True)
    keys |= {"topic": f"recorded/{sensor.id}", "preset": "none"}
    if sensor.is_camera:
        if sensor.silence_limit < before:
            keys["max_silence"] = before  # the gaps between the kept frames are no silence
    elif not sensor.binary:
        if sensor.falling:
            keys["active_low"] = True
        learned, (low, high) = status.baseline, sensor.limits
        if learned is not None and low <= learned <= high and (learned > sensor.level) == sensor.falling:
            keys["baseline"] = learned
    return keys


def onset(readings: Iterable[Reading], rising: Sequence[tuple[Sensor, float]], start: float) -> float:
    """When the first of the rising sensors, each given with its baseline, was last known to be in clean air."""
    watched = {sensor.id: (sensor, baseline) for sensor, baseline in rising}
    clean_at, raised_at = dict.fromkeys(watched, start), dict[str, float]()
    for t, name, value in readings:
        if name in watched and isinstance(value, float | Cached | FrameScore):
            if _is_clean(*watched[name], value):
                clean_at[name] = t
                raised_at.pop(name, None)
            else:
                raised_at.setdefault(name, t)
    # One that reports on change would have said so, had anything changed before.
    clean_at |= {name: t - JUST_BEFORE_S for name, t in raised_at.items() if not watched[name][0].report_seconds}
    return max(min(clean_at.values(), default=start), start)


def _is_clean(sensor: Sensor, baseline: float, value: float | Cached | FrameScore) -> bool:
    if isinstance(value, FrameScore):
        return value.p_fire < DOUBT and (value.peak is None or value.peak < (value.alarm_at or sensor.level))
    return ((value.value if isinstance(value, Cached) else value) - baseline) / (sensor.level - baseline) < CLEAN_LEVEL


def write_history(folder: Path, history: History) -> None:
    write_private(folder / HISTORY, history.model_dump_json().encode())


def write_about(folder: Path, about: dict[str, Any]) -> None:
    write_private(folder / ABOUT, orjson.dumps({"format": FORMAT} | about, option=orjson.OPT_INDENT_2))


def conclude(folder: Path, outcome: Outcome | None) -> None:
    """Cut off a row that a crash or a full disk left half written, and label the recording if that can be done."""
    if (folder / TRUTH).exists() or not (folder / READINGS).exists():
        return
    for name in (READINGS, SCORES):
        with contextlib.suppress(FileNotFoundError), (folder / name).open("r+b") as file:
            size = file.seek(0, 2)
            tail_at = file.seek(max(size - 4096, 0))
            if (whole := tail_at + file.read().rfind(b"\n") + 1) < size:
                file.truncate(whole)
    if outcome in _EXPECT:
        about = read_about(folder)
        truth = {"expect": _EXPECT[outcome], "not_before_s": about["onset_s"], "outcome": outcome}
        write_private(folder / TRUTH, orjson.dumps(truth | {"incident": about["incident"]}))


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Quota:
    def __init__(self, state_folder: Path) -> None:
        self._state_folder = state_folder
        self._sizes: dict[Path, int] | None = None

    def set_aside(self, folder: Path) -> None:
        """Keep an urgent warning's finished recording beside that of the fire which it became."""
        folder.rename(folder.with_name(f"{folder.name}-warning"))
        self._sizes = None

    def reserve(self, folder: Path, size: int, limit: float, busy: Collection[Path]) -> bool:
        """Make room by deleting the oldest recordings that are not `busy`. False if that cannot be done."""
        if self._sizes is None or folder not in self._sizes:
            known = self._sizes or {}
            self._sizes = {path: known.get(path) or size_of(path) for path in folders(self._state_folder)}
        disk = shutil.disk_usage(self._state_folder)
        if disk.free - size < min(LEAVE_FREE_BYTES, disk.total / 10):
            raise OSError("too little space is left on the disk")
        if size + sum(taken for path, taken in self._sizes.items() if path in busy) > limit:
            return False
        for oldest in [path for path in self._sizes if path not in busy]:
            if size + sum(self._sizes.values()) <= limit:
                break
            shutil.rmtree(oldest, ignore_errors=True)
            del self._sizes[oldest]
        self._sizes[folder] = self._sizes.get(folder, 0) + size
        return True
