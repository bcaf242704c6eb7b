"""Runs recorded readings through the engine, on recorded time. Nothing is sent and nothing is stored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from edge_agent.config.site import Site
from edge_agent.engine import Engine, Trace
from edge_agent.errors import InputError
from edge_agent.events import Event
from edge_agent.inference.bundle import Models
from edge_agent.ingest.recording import Recording, Row
from edge_agent.readings import Reading

if TYPE_CHECKING:
    from edge_agent.vision.camera import Camera

STEP_ROWS = 1024  # enough to spread the cost of a step, and few enough to stay in the processor's cache


class Replay:
    """`observer` sees all that each step computed, and `on_frame(t, sensor, camera)` each frame once it is scored."""

    def __init__(
        self,
        site: Site,
        models: Models,
        observer: Callable[[Trace], None] | None = None,
        on_frame: Callable[[float, str, "Camera"], None] | None = None,
    ) -> None:
        self.engine = Engine(site, models, run_id="replay")
        self.engine.observer, self._on_frame = observer, on_frame
        self.cameras: dict[str, Camera] = {}
        if cameras := [sensor for sensor in site.sensor if sensor.is_camera]:
            from edge_agent.vision import camera

            self.cameras = {sensor.id: camera.Camera(sensor, models[sensor.model_key]) for sensor in cameras}

    def run(self, batches: Iterable[Sequence[Row]]) -> Iterator[Event]:
        """Takes a `Recording`, or any batches of rows in time order."""
        for batch in batches:
            if isinstance(batches, Recording) and batches.start is not None:
                self.engine.set_time_of_day(batches.start, 0.0)
            yield from self._with_frames(batch) if self.cameras else self._step(cast(Sequence[Reading], batch))
        if isinstance(batches, Recording):
            yield from self.engine.step([], batches.end)

    def _step(self, readings: Sequence[Reading]) -> Iterator[Event]:
        for first in range(0, len(readings), STEP_ROWS):
            part = readings[first : first + STEP_ROWS]
            yield from self.engine.step(part, part[-1][0])

    def _with_frames(self, batch: Sequence[Row]) -> Iterator[Event]:
        waiting: list[Reading] = []
        for t, sensor, value in batch:
            if not isinstance(value, Path):
                waiting.append((t, sensor, value))
                continue
            # Whether the camera may learn its scene depends on all that came before.
            yield from self._step(waiting)
            camera = self.cameras[sensor]
            waiting = [(t, sensor, camera.score(_read_frame(value), t, self.engine.is_calm(sensor)))]
            if self._on_frame:
                self._on_frame(t, sensor, camera)
        yield from self._step(waiting)


def _read_frame(path: Path) -> bytes:
    from edge_agent.vision.frames import read_frame_file

    try:
        return read_frame_file(path)
    except InputError as error:
        raise InputError(f"frame {path}: {error}") from None
