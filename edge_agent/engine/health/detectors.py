"""Sensors whose readings arrive already judged: binary detectors and cameras."""

from typing import Any

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.engine.health.monitor import Group, Monitor
from edge_agent.engine.saved import SavedMonitor
from edge_agent.readings import FrameScore

ALARM_LEVEL = 1.5  # what a detector in alarm looks like to its kind's model
ALARMED = (ALARM_LEVEL,) * 4 + (0.0,)
AT_REST = (0.0,) * 5
SEVERAL_FRAMES = 3


class BinaryMonitor(Monitor):
    """The state is held until it changes."""

    __slots__ = ()

    def read(self, now: float, value: float, cached: bool = False) -> tuple[float, ...] | None:
        """Returns the running values that the features are made from."""
        alarmed = value > 0
        if self.settled and not alarmed and not cached:
            self.heard = now
            return AT_REST
        self._accept(now, float(alarmed), alarmed, cached)
        if not alarmed:
            self._settle(now)
        elif not self.risen:
            self._climb(now)
        self.refresh(now)
        return ALARMED if alarmed else AT_REST


class CameraMonitor(Monitor):
    __slots__ = ("sightings",)

    def __init__(self, sensor: Sensor, fusion: Fusion, group: Group, now: float) -> None:
        super().__init__(sensor, fusion, group, now)
        self.sightings = 0  # frames in a row that showed a fire

    @property
    def level(self) -> float | None:
        return None

    def save(self, now: float) -> dict[str, Any]:
        return super().save(now) | {"sightings": self.sightings}

    def load(self, saved: SavedMonitor, then: float) -> None:
        super().load(saved, then)
        self.sightings = saved["sightings"]

    def see(self, now: float, frame: FrameScore) -> None:
        if not (frame.cached and self.sightings):
            self.sightings = self.sightings + 1 if frame.p_fire > 0.5 else 0
        if self.sensor.kind == "rgb":
            # A camera that sends a frame only now and then has no second one to offer.
            past = self.sightings >= (SEVERAL_FRAMES if self.period else 1)
        else:
            past = frame.peak is not None and frame.peak >= self.sensor.level
        self.faults.pop("frozen", None)
        self.faults.pop("covered", None)
        if frame.fault:
            self.faults[frame.fault] = "the picture does not change" if frame.fault == "frozen" else "the view is blank"
        self._accept(now, frame.peak, past, frame.cached)
        if not (past or self.sightings):
            self._settle(now)
        elif not self.risen:
            self._climb(now)
        self.refresh(now)
