"""How a site's sensors and zones are wired together inside the engine."""

from array import array
from collections.abc import Callable, Sequence
from typing import TypeAlias

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.engine.alarms.rules import SensorState
from edge_agent.engine.alarms.zone import ZoneAlarm
from edge_agent.engine.health.analog import AnalogMonitor
from edge_agent.engine.health.condition import Condition
from edge_agent.engine.health.detectors import BinaryMonitor, CameraMonitor
from edge_agent.engine.health.monitor import Group, Monitor
from edge_agent.engine.pooling import Pool, Source
from edge_agent.readings import Kind


class Zone:
    __slots__ = ("alarm", "group", "masses", "pools", "slots")

    def __init__(
        self, alarm: ZoneAlarm, sensors: list[Sensor], kinds: Sequence[Kind], fusion: Fusion, now: float
    ) -> None:
        """`kinds` are those of the whole site, so that every zone's masses have the same shape."""
        self.alarm = alarm
        self.group = Group(len(sensors))
        self.masses = array("d", [0.0] * (2 * len(kinds)))
        self.pools = {kind: Pool(self.masses, 2 * kinds.index(kind)) for kind in {sensor.kind for sensor in sensors}}
        self.slots = [SensorSlot(sensor, self, fusion, now) for sensor in sensors]


class SensorSlot:
    """One sensor at each stage. The stages run a batch at a time, so each keeps its own view of it."""

    __slots__ = ("alarm", "masses", "model", "monitor", "read", "sensor", "source", "state", "zone")

    def __init__(self, sensor: Sensor, zone: Zone, fusion: Fusion, now: float) -> None:
        self.sensor, self.zone, self.alarm, self.masses = sensor, zone, zone.alarm, zone.masses
        self.model = 0  # its place among the scorer's models
        self.monitor: Monitor
        self.read: Callable[..., tuple[float, ...] | None]
        if sensor.is_camera:
            self.monitor, self.read = CameraMonitor(sensor, fusion, zone.group, now), self._refuse_number
        else:
            scalar = (BinaryMonitor if sensor.binary else AnalogMonitor)(sensor, fusion, zone.group, now)
            self.monitor, self.read = scalar, scalar.read
        self.source = Source(sensor, fusion, zone.pools[sensor.kind])
        self.state: SensorState = zone.alarm.sensors[sensor.id]

    def _refuse_number(self, now: float, value: float, cached: bool = False) -> None:
        self.monitor.reject(now, "a number is not a frame")
        self.monitor.refresh(now)


# What the health stage hands on: (time, slot, value, condition, score). The score is a frame's probability,
# PENDING for a scalar reading that awaits its model, or None if only the condition changed.
Row: TypeAlias = tuple[float, SensorSlot, float | None, Condition, float | None]
PENDING = -1.0


class Batch:
    __slots__ = ("models", "rows", "running")

    def __init__(self) -> None:
        self.rows: list[Row] = []
        # For each PENDING row, in order: its running values, end to end, and its model's place.
        self.running: list[float] = []
        self.models: list[int] = []
