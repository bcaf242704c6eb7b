"""Readings in, events out. The engine does no I/O and reads no clock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.alarms.actions import Action
from edge_agent.alarms.status import SensorStatus, ZoneStatus
from edge_agent.config.site import Site
from edge_agent.events import Event, SensorEvent, ZoneEvent
from edge_agent.inference.bundle import Models
from edge_agent.readings import Reading


@dataclass(frozen=True)
class Trace:
    """What one step computed: a row per scored reading or change of health, in order."""

    times: list[float]
    sensors: list[str]
    values: NDArray[np.float64]  # NaN where there is no usable value
    features: NDArray[np.float32]  # (rows, FEATURES); NaN for rows that are not scalar readings
    p_fire: NDArray[np.float64]  # smoothed; NaN where the sensor is pure ignorance
    weight: NDArray[np.float64]
    masses: NDArray[np.float64]  # (KINDS, 2, rows): each kind's pooled m(fire), m(no fire) in the sensor's zone
    belief: NDArray[np.float64]  # these four are of the sensor's zone
    plausibility: NDArray[np.float64]
    conflict: NDArray[np.float64]
    ensemble: NDArray[np.float64]


class Engine:
    """`now` starts the silence timers. `run_id` makes event and incident ids unique across runs."""

    observer: Callable[[Trace], None] | None = None
    counts: dict[tuple[str, str], int]  # (kind, "scored" | "skipped" | "invalid"), since this engine was made
    models: Models

    def __init__(self, site: Site, models: Models, now: float = 0.0, run_id: str = "r") -> None:
        raise NotImplementedError

    def step(self, readings: Sequence[Reading], now: float) -> list[Event]:
        """Take readings in order of arrival, then let time pass until `now`. Unknown sensors are passed over.

        A reading stamped before the engine's present counts as arriving now.
        """
        raise NotImplementedError

    def next_deadline(self) -> float:
        """When `step([], now)` may next have something to do. Infinite if never."""
        raise NotImplementedError

    def act(self, action: Action, by: str, now: float) -> list[Event]:
        """Raises InputError for an unknown zone or sensor, and RefusedError if the alarm's state forbids it."""
        raise NotImplementedError

    def new_id(self) -> str:
        raise NotImplementedError

    def swap_models(self, models: Models) -> None:
        raise NotImplementedError

    def is_calm(self, sensor: str) -> bool:
        """True if the camera's zone has no incident and no sensor of another kind there is rising."""
        raise NotImplementedError

    def latest_events(self) -> list[ZoneEvent | SensorEvent]:
        """Each zone's and each sensor's latest event, or one for its starting state."""
        raise NotImplementedError

    def zone_status(self, zone: str) -> ZoneStatus:
        raise NotImplementedError

    def sensor_status(self, sensor: str) -> SensorStatus:
        raise NotImplementedError

    def factors(self, sensor: str) -> dict[str, float]:
        """The five factors of the sensor's CWF."""
        raise NotImplementedError

    def shares(self, zone: str) -> dict[str, float]:
        """Each sensor's share of the zone's decision."""
        raise NotImplementedError

    def snapshot(self, zones: Sequence[str] | None = None) -> dict[str, Any]:
        """JSON-safe state: {"format": 1, "zones": {zone: state}}. Each zone's state stands alone, sensors and all."""
        raise NotImplementedError

    def restore(self, state: dict[str, Any], downtime: float | dict[str, float] = 0.0) -> list[Event]:
        """Take over a snapshot, also from another config, on a new engine. Raises InputError if it is unreadable.

        `downtime` is the time since the snapshot, for all zones or for each.
        """
        raise NotImplementedError
