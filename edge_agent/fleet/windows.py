"""Turns a stored incident and its outcome into labelled windows. No sensor's name and no raw value is in them."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.config.sensor import Sensor
from edge_agent.engine import Trace
from edge_agent.evaluation.replay import Replay
from edge_agent.inference.bundle import load_models
from edge_agent.inference.features import FEATURES, FIRST_FEATURES
from edge_agent.ingest.labelled import Labelled, load_labelled

if TYPE_CHECKING:  # a site without cameras never loads Pillow
    from edge_agent.vision.camera import Camera

SCALAR_SENSORS, CAMERAS = 16, 4  # of one incident: those that responded most
FRAMES = 12
BANDS = (0.05, 0.12, 0.25, 0.5, 1.0)
ROWS_PER_BAND = 60
DIGITS = 4


class FeatureLog:
    """An observer of the engine that keeps the features of healthy analogue sensors that a kind's model scores."""

    def __init__(self, sensors: Sequence[Sensor], most_rows: int = 1 << 20) -> None:
        self._most_rows = most_rows
        self.sensors = {sensor.id: sensor for sensor in sensors if is_analogue(sensor)}
        self._rows: defaultdict[str, list[tuple[float, NDArray[np.float32]]]] = defaultdict(list)

    def __call__(self, trace: Trace) -> None:
        for number, sensor in enumerate(trace.sensors):
            if sensor in self.sensors and trace.conditions[number].trusted:
                features, rows = trace.features[number], self._rows[sensor]
                if len(rows) < self._most_rows and not np.isnan(features[0]):
                    rows.append((trace.times[number], features.copy()))

    def windows(self, zones: Sequence[str] | None = None) -> list[dict[str, Any]]:
        found = [
            _scalar_window(self.sensors[sensor], rows)
            for sensor, rows in self._rows.items()
            if rows and (zones is None or self.sensors[sensor].zone in zones)
        ]
        return sorted(found, key=lambda window: -max(row[0] for row in window["rows"]))[:SCALAR_SENSORS]


def is_analogue(sensor: Sensor) -> bool:
    return not (sensor.binary or sensor.is_camera or sensor.model)


def _scalar_window(sensor: Sensor, rows: Sequence[tuple[float, NDArray[np.float32]]]) -> dict[str, Any]:
    """Thinned within each band of level, so that a burst of seconds is not lost among minutes of clean air."""
    times, features = (np.array(column, float) for column in zip(*rows, strict=True))
    bands = np.digitize(features[:, 0], BANDS)
    kept = np.sort(np.concatenate([_spread(np.flatnonzero(bands == band), ROWS_PER_BAND) for band in set(bands)]))
    # A hub of release 0.1 refuses wider rows, and keeps a key that it does not know.
    first, added = (part.tolist() for part in np.hsplit(features[kept].round(DIGITS), [FIRST_FEATURES]))
    return {"kind": sensor.kind, "times": times[kept].round(3).tolist(), "rows": first, "added": added}


def _spread(places: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    return places.take(np.linspace(0, len(places) - 1, min(len(places), most), dtype=np.intp))


class Glimpse(NamedTuple):
    t: float
    embedding: NDArray[np.float32]


def camera_window(camera: "Camera", glimpses: Sequence[Glimpse]) -> dict[str, Any]:
    return {
        "kind": camera.sensor.kind,
        "model": camera.model.manifest.sha256,
        "times": [round(glimpse.t, 3) for glimpse in glimpses],
        "rows": [glimpse.embedding.astype(float).round(DIGITS).tolist() for glimpse in glimpses],
    }


def of_incident(folder: Path, bundles: Sequence[Path], *, share_pictures: bool) -> dict[str, Any]:
    """The keys of an update of type `windows`. Raises InputError."""
    labelled = load_labelled(folder)
    features = FeatureLog(labelled.site.sensor)
    seen: defaultdict[str, list[tuple[float, Glimpse]]] = defaultdict(list)

    def on_frame(t: float, sensor: str, camera: "Camera") -> None:
        own = seen[sensor]
        if camera.embedding is not None and not (own and own[-1][1].embedding is camera.embedding):
            own.append((replay.engine.sensor_status(sensor).p_fire or 0.0, Glimpse(t, camera.embedding)))

    replay = Replay(labelled.site, load_models(labelled.site, bundles), features, on_frame)
    for _ in replay.run(labelled.recording()):
        pass
    windows = features.windows()
    for sensor in sorted(filter(seen.get, seen), key=lambda name: -max(score for score, _ in seen[name]))[:CAMERAS]:
        # The scores choose which frames are worth sending. The label is the operator's.
        strongest = sorted(seen[sensor], key=lambda scored: -scored[0])[:FRAMES]
        camera, glimpses = replay.cameras[sensor], sorted((glimpse for _, glimpse in strongest), key=lambda g: g.t)
        windows.append(camera_window(camera, glimpses))
        if share_pictures and camera.sensor.kind == "rgb":
            windows[-1]["pictures"] = _pictures(labelled, camera, [glimpse.t for glimpse in glimpses])
    return labelled_as(labelled.expect, "outcome", windows) | {"not_before_s": labelled.not_before_s}


def labelled_as(expect: str, source: str, windows: list[dict[str, Any]]) -> dict[str, Any]:
    names = {"features": list(FEATURES[:FIRST_FEATURES]), "added_features": list(FEATURES[FIRST_FEATURES:])}
    return {"expect": expect, "source": source, **names, "windows": windows}


def _pictures(labelled: Labelled, camera: "Camera", times: Sequence[float]) -> list[str]:
    """As the model saw them: small, and with the masks painted over."""
    from PIL import Image

    from edge_agent.vision.frames import RgbFrame, decode_frame, read_frame_file
    from edge_agent.vision.inputs import frame_input

    sensor, pictures = camera.sensor, {}
    for batch in labelled.recording():
        for t, name, path in batch:
            if name == sensor.id and t in times and isinstance(path, Path):
                frame = decode_frame(read_frame_file(path), sensor)
                assert isinstance(frame, RgbFrame)
                file = io.BytesIO()
                Image.fromarray(frame_input(frame, sensor, camera.model.manifest.input.shape)).save(file, "JPEG")
                pictures[t] = base64.b64encode(file.getvalue()).decode()
    return [pictures[t] for t in times]
