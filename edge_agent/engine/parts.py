"""How a site's sensors and zones are wired together inside the engine."""

from array import array
from collections.abc import Sequence
from typing import TypeAlias

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.config.zone import Zone
from edge_agent.engine.alarms.tally import SensorState
from edge_agent.engine.alarms.zone import ZoneAlarm
from edge_agent.engine.health.analog import AnalogMonitor
from edge_agent.engine.health.binary import BinaryMonitor
from edge_agent.engine.health.camera import CameraMonitor
from edge_agent.engine.health.condition import Condition
from edge_agent.engine.health.monitor import Monitor
from edge_agent.engine.health.ordinary import ZoneActivity
from edge_agent.engine.pooling import CameraSource, Source, pool_together
from edge_agent.inference.features import Running
from edge_agent.readings import KINDS, Kind


def pools_of(sensor: Sensor) -> tuple[Kind, ...]:
    """The kinds as which it may enter the fusion. A contact is most often a panel's smoke detectors."""
    if sensor.kind == "rgb" and sensor.is_camera:
        return "rgb", "smoke"
    return ("smoke" if sensor.kind == "contact" else sensor.kind,)


def pooled_kinds(sensors: Sequence[Sensor]) -> list[Kind]:
    in_use = {kind for sensor in sensors for kind in pools_of(sensor)}
    return [kind for kind in KINDS if kind in in_use]


class ZoneSlot:
    __slots__ = ("activity", "alarm", "is_unfused", "masses", "slots")

    def __init__(self, alarm: ZoneAlarm, kinds: Sequence[Kind], now: float) -> None:
        """`kinds` are those of the whole site, so that every zone's masses have the same shape."""
        self.alarm, self.activity = alarm, ZoneActivity(alarm.keys)
        self.masses = array("d", [0.0] * (2 * len(kinds)))
        pools: dict[Kind, list[Source]] = {}
        self.is_unfused = False  # its masses are newer than its belief
        self.slots = []
        for state in alarm.sensors.values():
            sensor, (kind, *also) = state.config, pools_of(state.config)
            source = Source(sensor, alarm.fusion, self.masses, 2 * kinds.index(also[0] if also else kind))
            if also:
                pools.setdefault(also[0], []).append(source)
                source = CameraSource(sensor, alarm.fusion, self.masses, 2 * kinds.index(kind), source)
            pools.setdefault(kind, []).append(source)
            self.slots.append(SensorSlot(state, self, source, alarm.fusion, now))
        for sources in pools.values():
            pool_together(sources)

    def is_made_of(self, keys: Zone, sensors: list[Sensor]) -> bool:
        return self.alarm.keys == keys and [slot.sensor for slot in self.slots] == sensors

    def pool_waiting(self) -> bool:
        """Returns whether its belief is out of date."""
        if self.alarm.quiet:  # every row of another zone is news
            for slot in self.slots:
                slot.pool_waiting()
        return self.is_unfused

    def dismantle(self) -> None:
        """Break its cycles of references, since the garbage collector would stop the daemon for long to find them."""
        for slot in self.slots:
            slot.source.dismantle()
        self.slots = []

    def make_room(self, kinds: Sequence[Kind]) -> None:
        """For kinds that the site has gained, which stand after the others."""
        self.masses.extend([0.0] * (2 * len(kinds) - len(self.masses)))


class SensorSlot:
    """One sensor at each stage. The stages run a batch at a time, so each keeps its own view of it."""

    __slots__ = ("alarm", "is_unpooled", "model", "monitor", "sensor", "source", "state", "zone")

    def __init__(self, state: SensorState, zone: ZoneSlot, source: Source, fusion: Fusion, now: float) -> None:
        self.state, self.source, self.sensor = state, source, state.config
        self.zone, self.alarm = zone, zone.alarm
        self.is_unpooled = False  # its score is newer than its zone's masses
        self.model = 0  # its place among the scorer's models
        kind = CameraMonitor if self.sensor.is_camera else BinaryMonitor if self.sensor.binary else AnalogMonitor
        self.monitor: Monitor = kind(self.sensor, fusion, zone.activity, now)

    def pool_waiting(self) -> None:
        if self.is_unpooled:
            self.state.p_fire = self.source.pool(self.state.condition)
            self.is_unpooled, self.zone.is_unfused = False, True

    def is_news(self, condition: Condition) -> bool:
        """False if a row with this condition cannot change the zone's state, whatever its score."""
        return not self.alarm.quiet or condition is not self.state.condition or condition.disturbance is not None


# What the health stage hands on: (time, slot, value, condition, score). The score is a frame's probability,
# PENDING for a scalar reading that awaits its model, or None if only the condition changed.
Row: TypeAlias = tuple[float, SensorSlot, float | None, Condition, float | None]
PENDING = -1.0


class Batch:
    __slots__ = ("models", "rows", "running")

    def __init__(self) -> None:
        self.rows: list[Row] = []
        # For each PENDING row, in order: its running values, and its model's place.
        self.running: list[Running] = []
        self.models: list[int] = []
