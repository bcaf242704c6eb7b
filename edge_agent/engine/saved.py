"""The schema of a zone's saved state. A key that is missing, unknown or of another type is damage.

Times are saved as seconds from the moment of saving, since the next run has another clock. JSON has no infinity, so a
time that is NEVER or LONG_AGO is left out. To change the schema, raise FORMAT and add a migration to `snapshot.py`.
"""

import math
from typing import Any, NotRequired

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from edge_agent.events import Fault, Health, State, Suppression
from edge_agent.readings import FlagName, Kind

FORMAT = 1
NEVER = math.inf
LONG_AGO = -math.inf


def times(now: float, **moments: float) -> dict[str, float]:
    return {key: moment - now for key, moment in moments.items() if math.isfinite(moment)}


class SavedAlarm(TypedDict):
    state: State
    phase: str
    reason: str
    incident: str | None
    told_cleared: bool
    told_shutdown: bool
    warned_kinds: dict[str, float | None]
    since: float
    calm_at: NotRequired[float]


class SavedShelf(TypedDict):
    zone: str
    sensor: str | None
    kinds: list[Kind]
    by: str
    note: str
    until: float


class SavedSource(TypedDict):
    smoothed: float
    score: float | None
    time: NotRequired[float]


class SavedExceedance(TypedDict):
    past: bool
    streak: int
    readings: int
    past_readings: int
    spans: list[list[float]]
    started: NotRequired[float]
    last_past: NotRequired[float]
    recheck_at: NotRequired[float]


class SavedReliability(TypedDict):
    failures: float
    disturbances: float
    failed: NotRequired[float]
    disturbed: NotRequired[float]


class SavedSignal(TypedDict):
    baseline: float
    anchor: float
    first: list[float] | None
    level: float
    fast: float
    medium: float
    slow: float
    jitter: float
    usual: float
    frozen: bool
    time: NotRequired[float]


class SavedHistory(TypedDict):
    count: int
    repeats: int
    longest_run: int
    stepped: bool
    moves: int
    range_strikes: float
    peak: float
    spikes: float
    spike_count: int
    excursion: int
    duty: float
    changed: NotRequired[float]
    rose: NotRequired[float]
    crept: NotRequired[float]


class SavedMonitor(TypedDict):
    faults: dict[Fault, str]
    flags: dict[FlagName, bool]
    value: float | None
    has_value: bool
    cached: bool
    strikes: float
    supply_strikes: float
    risen: bool
    shared: bool
    warning: bool
    has_warned: bool
    seen_below: bool
    seen_rising: bool
    started: float
    heard: NotRequired[float]
    climbed: NotRequired[float]
    test_until: NotRequired[float]
    warming_since: NotRequired[float]
    warm_until: NotRequired[float]
    guarded_until: NotRequired[float]
    exceedance: SavedExceedance
    reliability: SavedReliability
    signal: NotRequired[SavedSignal]  # these two of an analogue sensor
    history: NotRequired[SavedHistory]
    sightings: NotRequired[int]  # of a camera


class SavedHealth(TypedDict):
    health: Health
    fault: Fault | None
    suppressed: Suppression | None


class SavedSensor(TypedDict):
    meaning: list[Any]
    flag_sources: list[Any]
    told: SavedHealth
    monitor: SavedMonitor
    source: SavedSource
    event: dict[str, Any] | None


@with_config(ConfigDict(extra="forbid"))
class SavedZone(TypedDict):
    alarm: SavedAlarm
    event: dict[str, Any] | None
    shelves: list[SavedShelf]
    sensors: dict[str, SavedSensor]
