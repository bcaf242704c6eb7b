"""Tables from labelled recordings, with the features that the daemon itself computes.

A recording is labelled only as a whole, so a row's label comes from the rule in `training.labels`, not from people.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.analysis.parallel import run_all
from edge_agent.analysis.table import FIRE_CLASSES, FeatureTable, listed
from edge_agent.combiners.arrays import Floats, Ints
from edge_agent.config.base import did_you_mean
from edge_agent.config.sensor import Sensor
from edge_agent.engine import Trace
from edge_agent.errors import InputError
from edge_agent.evaluation.replay import Replay
from edge_agent.inference.bundle import load_models, model_path
from edge_agent.inference.features import FEATURES
from edge_agent.ingest.labelled import Labelled, find_labelled, load_labelled
from edge_agent.training.labels import FIRE, QUIET, UNSURE, label_rows

if TYPE_CHECKING:
    from edge_agent.vision.camera import Camera

ROWS_PER_LABEL = 150  # from each recording


class SensorRows(NamedTuple):
    values: dict[str, NDArray[np.float32]]  # by sensor: (rows, its features)
    labels: NDArray[np.int8]


class RecordingSample(NamedTuple):
    """What is kept of one recording."""

    zone: SensorRows  # every sensor's latest features at one moment, and whether the zone burns
    own: dict[str, SensorRows]  # by sensor: its readings, and whether the fire has reached it


@dataclass(frozen=True)
class Recordings:
    """Recordings of one zone."""

    sensors: list[Sensor]
    sampled: list[RecordingSample]
    notes: tuple[str, ...]
    networks: dict[str, Path]  # by camera: the model that gave its embeddings

    @classmethod
    def load(cls, paths: Sequence[Path], zone: str | None = None) -> "Recordings":
        """Recordings with other sensors than most have are from another place, and are left out."""
        found = [load_labelled(folder) for folder in find_labelled(paths)]
        zones = sorted({name for labelled in found for name in labelled.site.zones})
        if zone is not None and zone not in zones:
            raise InputError(f"no recording has a zone {zone!r}{did_you_mean(zone, zones)}")
        if zone is None and (not zones or any(len(labelled.site.zones) > 1 for labelled in found)):
            raise InputError(f"name the zone that truth.json speaks of with --zone. There are: {listed(zones)}")
        layouts = [{s.id: s for s in labelled.site.sensor if zone in (None, s.zone)} for labelled in found]
        usual = Counter(frozenset(layout) for layout in layouts if layout).most_common(1)[0][0]
        sensors = list(next(layout for layout in layouts if layout.keys() == usual).values())
        fits = [2 * len(usual & layout.keys()) > len(usual) for layout in layouts]
        others = [labelled.name for labelled, fit in zip(found, fits, strict=True) if not fit]
        notes = (f"Left out, as they have other sensors than most of the recordings: {listed(others)}.",)
        kept = [labelled for labelled, fit in zip(found, fits, strict=True) if fit]
        bundles = [site.models for site in [kept[0].site] if site.models]
        networks = {s.id: model_path(s.kind, bundles) for s in sensors if s.is_camera}
        sampled = run_all("replaying recordings", _sample, [(labelled, sensors, networks) for labelled in kept])
        return cls(sensors, sampled, notes if others else (), networks)

    def table(self) -> FeatureTable:
        return self._table([sampled.zone for sampled in self.sampled], self.sensors)

    def table_of(self, sensor: Sensor) -> FeatureTable:
        """For the sensor's own model, which must not learn to see a fire that has not reached it."""
        return self._table([sampled.own[sensor.id] for sampled in self.sampled], [sensor])

    def _table(self, parts: list[SensorRows], sensors: list[Sensor]) -> FeatureTable:
        columns, blocks = [], []
        for sensor in sensors:
            width = max(part.values[sensor.id].shape[1] for part in parts)
            names = [f"e{number}" for number in range(width)] if sensor.is_camera else FEATURES
            columns += [f"{sensor.id}.{name}" for name in names]
            held = [(part.values[sensor.id], len(part.labels)) for part in parts]
            blocks.append(np.vstack([v if v.shape[1] else np.full((rows, width), np.nan) for v, rows in held]))
        labels = np.concatenate([part.labels for part in parts]).astype(np.intp)
        if not columns or not len(labels):
            raise InputError("too few rows: these recordings hold no usable reading")
        groups = np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])
        table = FeatureTable.of(np.hstack(blocks), columns, labels, groups)
        return replace(table, labels=labels, classes=FIRE_CLASSES, notes=self.notes)


class _Track(NamedTuple):
    """One sensor through one recording. A row holds until the next."""

    times: Floats
    values: Sequence[NDArray[np.float32]] | NDArray[np.float32]
    labels: NDArray[np.int8]
    blank: NDArray[np.float32]  # its features while it has said nothing

    def rows(self, numbers: Ints) -> NDArray[np.float32]:
        """Row −1 is the time before its first."""
        held = [self.values[number] if number >= 0 else self.blank for number in numbers]
        return np.array(held, np.float32).reshape(len(numbers), len(self.blank))

    def latest(self, times: Floats) -> Ints:
        return np.searchsorted(self.times, times, "right") - 1


def _sample(labelled: Labelled, sensors: list[Sensor], networks: dict[str, Path]) -> RecordingSample:
    tracks = _tracks(labelled, sensors, networks)
    times = np.unique(np.concatenate([track.times for track in tracks.values()]))
    raised, doubtful = np.zeros((2, len(times)), bool)
    for track in tracks.values():
        held = np.append(track.labels, QUIET)[track.latest(times)]
        raised |= held == FIRE
        doubtful |= held == UNSURE
    burning = _burning(labelled, times)
    if raised.any():
        # Between its first sign and its last, a lull is no proof that the fire is out.
        labels = np.select([raised & burning, (doubtful | np.maximum.accumulate(raised)) & burning], [FIRE, UNSURE])
    else:
        labels = np.where(burning, FIRE, QUIET)
    kept = _thinned(labels)
    zone = SensorRows({name: track.rows(track.latest(times[kept])) for name, track in tracks.items()}, labels[kept])
    own = {}
    for name, track in tracks.items():
        kept = _thinned(track.labels)
        own[name] = SensorRows({name: track.rows(kept)}, track.labels[kept])
    return RecordingSample(zone, own)


def _burning(labelled: Labelled, times: Floats) -> NDArray[np.bool_]:
    return (times >= labelled.not_before_s) & (labelled.expect == "fire")


def _thinned(labels: NDArray[np.int8]) -> Ints:
    """Quiet rows evenly, and fire rows densely at first: the first minutes decide how early an alarm is."""
    kept = []
    for label, power in (QUIET, 1), (FIRE, 3):
        if len(rows := np.flatnonzero(labels == label)):
            kept += rows[(np.linspace(0, 1, ROWS_PER_LABEL) ** power * (len(rows) - 1)).astype(int)].tolist()
    return np.unique(np.array(kept, np.intp))


def _tracks(labelled: Labelled, sensors: list[Sensor], networks: dict[str, Path]) -> dict[str, _Track]:
    traced: list[tuple[Floats, NDArray[np.str_], NDArray[np.float32], Floats]] = []
    frames: dict[str, list[tuple[float, NDArray[np.float32]]]] = defaultdict(list)

    def on_trace(trace: Trace) -> None:
        traced.append((np.array(trace.times), np.array(trace.sensors), trace.features, trace.weight))

    def on_frame(t: float, sensor: str, camera: "Camera") -> None:
        if camera.embedding is not None:
            frames[sensor].append((t, camera.embedding))

    # Sensors' own models are set aside: this work may be about to replace them, and embeddings must be comparable.
    plain = [sensor.model_copy(update={"model": networks.get(sensor.id)}) for sensor in labelled.site.sensor]
    site = labelled.site.model_copy(update={"sensor": plain, "zone": []})
    for _ in Replay(site, load_models(site), on_trace, on_frame).run(labelled.recording()):
        pass
    if not traced:
        raise InputError(f"{labelled.readings}: holds no usable reading")
    times, names, features, weights = (np.concatenate(column) for column in zip(*traced, strict=True))
    tracks = {}
    for sensor in sensors:
        if sensor.is_camera:
            tracks[sensor.id] = _camera_track(labelled, frames[sensor.id])
        else:
            rows = (names == sensor.id) & ((weights < 1) | ~np.isnan(features[:, 0]))
            tracks[sensor.id] = _scalar_track(labelled, sensor, times[rows], features[rows], weights[rows] == 1)
    return tracks


def _scalar_track(
    labelled: Labelled, sensor: Sensor, times: Floats, features: NDArray[np.float32], trusted: NDArray[np.bool_]
) -> _Track:
    features[~trusted] = 0  # as the daemon feeds a zone's model: a faulty sensor reads as clean air
    levels = features[:, 0].astype(float)
    if sensor.binary:
        labels = np.where(_burning(labelled, times) & (levels > 0.5), FIRE, QUIET).astype(np.int8)
    else:
        labels = label_rows(sensor.kind, times, levels, labelled.expect, labelled.not_before_s)
    labels[~trusted] = QUIET
    return _Track(times, features, labels, np.zeros(len(FEATURES), np.float32))


def _camera_track(labelled: Labelled, frames: list[tuple[float, NDArray[np.float32]]]) -> _Track:
    """A picture has no level, so every frame from `not_before_s` on counts as fire."""
    times, embeddings = np.array([t for t, _ in frames]), [embedding for _, embedding in frames]
    labels = np.where(_burning(labelled, times), FIRE, QUIET).astype(np.int8)
    return _Track(times, embeddings, labels, np.full(len(embeddings[0]) if frames else 0, np.nan, np.float32))
