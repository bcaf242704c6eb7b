"""Runs a candidate's models on live readings beside the present ones. Their answers reach no alarm."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from edge_agent.config.sensor import Sensor
from edge_agent.engine import Trace
from edge_agent.engine.live import LiveSite
from edge_agent.inference.bundle import Models
from edge_agent.readings import Payload
from edge_agent.store.model_store import BundleError

ROWS_PER_LOOK = 2000
# More than this many new alarms, and this share of a model's readings, and the candidate cries wolf here.
ALARMS_ALLOWED, SHARE_ALLOWED = 3, 0.01
CALM = 0.2  # a candidate may well be surer where the present model already doubts


class Tap:
    """Shares the engine's one observer. It costs CPU, so it is set only while something listens."""

    def __init__(self, live: LiveSite) -> None:
        self._live = live
        self._listeners: list[Callable[[Trace], None]] = []

    def add(self, listener: Callable[[Trace], None]) -> None:
        self._listeners.append(listener)
        self.attach()

    def remove(self, listener: Callable[[Trace], None]) -> None:
        self._listeners.remove(listener)
        self.attach()

    def attach(self) -> None:
        self._live.engine.observer = self._tell if self._listeners else None

    def _tell(self, trace: Trace) -> None:
        for listener in self._listeners:
            listener(trace)


class Shadow:
    """It is called on the loop and only collects. `look` does the work, in a thread."""

    def __init__(self, sensors: list[Sensor], candidate: Models, current: Models) -> None:
        self._models = {
            key: (model, current[key])
            for key, model in candidate.items()
            if key in current and model.manifest != current[key].manifest
        }
        self._sensors = {sensor.id: sensor for sensor in sensors if sensor.model_key in self._models}
        self._traces: list[tuple[list[str], NDArray[np.float32]]] = []
        self._room = ROWS_PER_LOOK
        self.compared, self._new_alarms = Counter[str](), Counter[str]()

    @property
    def cameras(self) -> list[str]:
        return [name for name, sensor in self._sensors.items() if sensor.is_camera]

    def __call__(self, trace: Trace) -> None:
        if self._room > 0:
            self._traces.append((trace.sensors, trace.features))
            self._room -= len(trace.sensors)

    def look(self, frames: Mapping[str, Payload]) -> None:
        """Compare on what has come since the last look. Raises BundleError."""
        traces, self._traces, self._room = self._traces, [], ROWS_PER_LOOK
        rows: defaultdict[str, list[NDArray[np.float32]]] = defaultdict(list)
        for names, features in traces:
            for name, row in zip(names, features, strict=True):
                if name in self._sensors and not np.isnan(row[0]):
                    rows[self._sensors[name].model_key].append(row)
        try:
            for key, batch in rows.items():
                candidate, current = self._models[key]
                answers = candidate.probabilities(np.array(batch))
                if not (answers.min() >= -1e-3 and np.allclose(answers.sum(axis=1), 1, atol=1e-2)):
                    raise BundleError(f"in shadow, its {key} model gave answers that are not probabilities")
                self._tally(key, *(model.p_fire(np.array(batch)) for model in (candidate, current)))
            for name, frame in frames.items():
                from edge_agent.vision.camera import Camera  # a site without cameras never loads Pillow

                sensor = self._sensors[name]
                scores = [Camera(sensor, model).score(frame, 0.0, False) for model in self._models[sensor.model_key]]
                self._tally(sensor.model_key, *(np.array([getattr(score, "p_fire", 0.0)]) for score in scores))
        except BundleError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise BundleError(f"in shadow, it failed on live readings: {error}") from None

    def conclude(self) -> None:
        """Raises BundleError."""
        for key, count in self._new_alarms.items():
            if count > max(ALARMS_ALLOWED, SHARE_ALLOWED * self.compared[key]):
                raise BundleError(
                    f"in shadow, its {key} model saw a fire in {count} of {self.compared[key]} calm readings"
                )

    def _tally(self, key: str, candidate: NDArray[np.floating], current: NDArray[np.floating]) -> None:
        self.compared[key] += len(candidate)
        self._new_alarms[key] += int(((candidate > 0.5) & (current < CALM)).sum())
