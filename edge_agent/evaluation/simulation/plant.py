"""Simulated rooms: fires, and the nuisances of which no public recording exists.

The shapes are plausible, not measured. A course gives each kind's level over time, 0 in clean air and 1 at the
alarm level, as a function of the seconds since the event began.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import tomli_w
from numpy.random import Generator

from edge_agent.config.site import Site, parse_site
from edge_agent.fusion.evidence import Floats
from edge_agent.ingest.recording import RecordingWriter
from edge_agent.readings import SCALAR_KINDS, Kind, Reading

Course: TypeAlias = Callable[[Generator, Floats], dict[Kind, Floats]]

LEAD_S = 600.0
LONG_COURSES = {"slow_fire": 12 * 3600.0, "loading_bay": 12 * 3600.0}  # seconds; any other lasts an hour
FADE_S = 1.0  # the time constant at which a live room loses what its last course left in the air


class Scale(NamedTuple):
    """How a simulated sensor turns a level into a value."""

    unit: str
    baseline: float
    alarm_at: float
    range: tuple[float, float]
    most_noise: float  # as a level

    def value(self, level: Any) -> Any:
        """Of one level, or of an array of them."""
        return self.baseline + level * (self.alarm_at - self.baseline)


SCALES: dict[Kind, Scale] = {
    "smoke": Scale("%/m", 0.3, 6.0, (0, 30), 0.06),
    "gas": Scale("ppm", 1.0, 50.0, (0, 500), 0.04),
    "flame": Scale("V", 0.5, 2.0, (0, 5), 0.12),
    "heat": Scale("degC", 21.0, 57.0, (-55, 125), 0.006),
}


def _between(rng: Generator, low: float, high: float) -> float:
    """Evenly spread over orders of magnitude."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def pulse(t: Floats, peak: float, rise_s: float, hold_s: float, decay_s: float) -> Floats:
    """Rises towards `peak` until `hold_s`, then falls back. `rise_s` and `decay_s` are time constants."""
    rising = 1 - np.exp(-np.clip(t, 0, hold_s) / rise_s)
    levels: Floats = peak * rising * np.exp(-np.maximum(t - hold_s, 0) / decay_s)
    return levels


def _growth(t: Floats, to_level_s: float, power: float, top: float) -> Floats:
    return np.minimum((np.maximum(t, 0) / to_level_s) ** power, top)


def _flicker(rng: Generator, t: Floats) -> Floats:
    return rng.uniform(0.65, 1.35, len(t))


def smouldering(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    pace = _between(rng, 400, 1800)
    return {
        "smoke": _growth(t, pace, rng.uniform(1, 2.5), rng.uniform(0.7, 3)),
        "gas": _growth(t, pace * rng.uniform(0.7, 1.5), rng.uniform(1, 2.5), rng.uniform(0.7, 3)),
    }


def flaming(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    pace = _between(rng, 30, 300)
    return {
        "flame": _growth(t, pace * 0.4, 1, rng.uniform(0.9, 3)) * _flicker(rng, t),
        "smoke": _growth(t, pace, 2, rng.uniform(0.7, 3)),
        "heat": _growth(t, pace * rng.uniform(1, 3), rng.uniform(1, 2), rng.uniform(0.7, 3)),
        "gas": _growth(t, pace * rng.uniform(1.5, 4), 2, rng.uniform(0.5, 3)),
    }


def slow_fire(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    """A pile or a silo that heats over hours."""
    pace = _between(rng, 2 * 3600, 8 * 3600)
    kinds: tuple[Kind, ...] = ("smoke", "gas", "heat")
    return {kind: _growth(t, pace * rng.uniform(0.8, 1.25), rng.uniform(1, 2), 3) for kind in kinds}


def steam(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    hold = _between(rng, 15, 80)
    return {
        "smoke": pulse(t, _between(rng, 0.1, 1.3), _between(rng, 4, 30), hold, _between(rng, 10, 40)),
        "heat": pulse(t, rng.uniform(0, 0.1), 90, hold, 300),
    }


def dust(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    puffs = [pulse(t - rng.uniform(0, 1500), _between(rng, 0.05, 0.6), 3, 10, _between(rng, 8, 60)) for _ in range(4)]
    haze = pulse(t, rng.uniform(0, 0.3), 900, 2000, 900)
    return {"smoke": np.sum([haze, *puffs], axis=0)}


def exhaust(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    gas = pulse(t, _between(rng, 0.05, 0.7), _between(rng, 15, 120), _between(rng, 30, 240), _between(rng, 60, 400))
    return {"gas": gas, "smoke": gas * rng.uniform(0, 0.12)}


def _visit(rng: Generator, t: Floats, gas: float, smoke: float) -> dict[Kind, Floats]:
    lag, hold = _between(rng, 6, 45), _between(rng, 45, 700)
    gusts = 1 + rng.uniform(0, 0.15) * np.sin(t / rng.uniform(8, 40) + rng.uniform(0, 7))
    air = pulse(t, 1, lag, hold, lag * rng.uniform(1, 4)) * gusts
    return {"gas": gas * air, "smoke": smoke * air}


def idling(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    """A diesel in a ventilated bay: gas and smoke rise together, level off and clear."""
    return _visit(rng, t, rng.uniform(0.15, 0.55), rng.uniform(0.15, 0.55))


def loading_bay(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    """Much the same diesel, about once an hour."""
    gas, smoke = rng.uniform(0.3, 0.48, 2)
    starts = np.arange(0, t.max(), 3600)
    visits = [
        _visit(rng, t - start - rng.uniform(0, 1200), *rng.uniform(0.6, 1.15, 2) * (gas, smoke)) for start in starts
    ]
    return {kind: np.sum([visit[kind] for visit in visits], axis=0) for kind in visits[0]}


def traffic(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    """Many vehicles in a hall: gas and smoke build up slowly, as in a fire, and level off under half their levels."""
    air = pulse(t, 1, _between(rng, 400, 1500), 2400, 600)
    return {"gas": rng.uniform(0.15, 0.45) * air, "smoke": rng.uniform(0.15, 0.45) * air}


def welding(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    arc = (t > 0) & (t < 900) & (t % rng.uniform(60, 120) < rng.uniform(4, 15))
    return {"flame": np.where(arc, rng.uniform(0.5, 3), 0.0), "smoke": pulse(t, rng.uniform(0, 0.08), 300, 900, 400)}


def sun(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    hold = rng.uniform(1200, 3000)
    return {
        "heat": pulse(t, rng.uniform(0.1, 0.5), _between(rng, 800, 2400), hold, 1200),
        "flame": pulse(t, rng.uniform(0.1, 0.6), _between(rng, 60, 900), hold, 200),
    }


def hot_machine(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    peak = rng.uniform(0.1, 0.55)
    return {"heat": pulse(t, peak, peak * _between(rng, 1200, 6000), rng.uniform(900, 3000), 900)}


def open_door(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    """Cold, fresh air. The return to normal is a steep rise that means nothing."""
    hold = rng.uniform(120, 1500)
    return {
        "heat": pulse(t, -rng.uniform(0.05, 0.4), 60, hold, _between(rng, 40, 300)),
        "gas": pulse(t, -rng.uniform(0, 0.15), 60, hold, _between(rng, 40, 300)),
    }


def clean_air(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    return {}


FIRES: dict[str, Course] = {course.__name__: course for course in (smouldering, flaming, slow_fire)}
NUISANCES: dict[str, Course] = {
    course.__name__: course
    for course in (steam, dust, exhaust, idling, loading_bay, traffic, welding, sun, hot_machine, open_door)
}
COURSES: Mapping[str, Course] = FIRES | NUISANCES | {"clean_air": clean_air}


@dataclass(frozen=True)
class Simulated:
    name: str
    keys: dict[str, Any]  # of its site file
    readings: list[Reading]
    expect: Literal["fire", "quiet"]
    not_before_s: float

    @property
    def site(self) -> Site:
        return parse_site(self.keys)

    def write(self, folder: Path) -> None:
        """As a labelled recording."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "site.toml").write_text(tomli_w.dumps(self.keys))
        truth = {"expect": self.expect, "not_before_s": self.not_before_s, "what": f"simulated {self.name}"}
        (folder / "truth.json").write_text(json.dumps(truth))
        with RecordingWriter(folder / "readings.csv.gz", self.site) as writer:
            writer.write(self.readings)


def simulate(
    course: str,
    seed: int,
    kinds: Sequence[Kind] = SCALAR_KINDS,
    period: float | None = None,
    seconds: float | None = None,
) -> Simulated:
    """One room with a sensor of each kind, named after it: ten quiet minutes, then one of COURSES."""
    rng = np.random.default_rng([seed, *course.encode()])
    period = period or float(rng.choice([20, 30] if course in LONG_COURSES else [2, 5, 10, 10, 20, 30]))
    times = np.arange(0, seconds or LONG_COURSES.get(course, 3600), period, dtype=float)
    levels = COURSES[course](rng, times - LEAD_S)
    sensors, columns = [], {}
    for kind in kinds:
        scale = SCALES[kind]
        noise = rng.normal(0, _between(rng, scale.most_noise / 15, scale.most_noise), len(times))
        level = levels.get(kind, 0) + noise + rng.normal(0, 0.02)
        columns[kind] = scale.value(level).round(3).tolist()
        levels_of_sensor = {"baseline": scale.baseline, "alarm_at": scale.alarm_at, "period": period}
        sensors.append({"id": kind, "zone": "room", "kind": kind, "topic": f"simulated/{kind}"} | levels_of_sensor)
    readings: list[Reading] = [(t, kind, columns[kind][n]) for n, t in enumerate(times.tolist()) for kind in kinds]
    keys = {"site": "simulated", "sensor": sensors}
    return Simulated(f"{course}-{seed}", keys, readings, "fire" if course in FIRES else "quiet", LEAD_S)


@dataclass
class LiveRoom:
    """A room that is simulated step by step, so that its course can change at any moment. Levels have no noise."""

    courses: Mapping[str, Course]
    air: str  # which of the courses it is on
    levels: dict[Kind, float]
    elapsed_s: float = 0.0

    def start(self, course: str) -> None:
        self.air, self.elapsed_s = course, 0.0

    def advance(self, seconds: float) -> None:
        self.elapsed_s += seconds
        # The same seed at every step, so that the course keeps the shape that it drew.
        now = self.courses[self.air](np.random.default_rng(0), np.array([self.elapsed_s]))
        for kind, before in self.levels.items():
            left_over = before * math.exp(-seconds / FADE_S)
            self.levels[kind] = max(float(now[kind][0]) if kind in now else 0.0, left_over, key=abs)
