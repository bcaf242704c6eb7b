"""The demo's plant: its sensors, what can happen in a room, and the messages that follow."""

import math
import random
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from edge_agent.evaluation.simulation.frames import rgb_frame, thermal_frame
from edge_agent.evaluation.simulation.plant import FADE_S, SCALES, Course, LiveRoom, clean_air, pulse
from edge_agent.fusion.evidence import Floats
from edge_agent.readings import CAMERA_KINDS, Kind

Happening: TypeAlias = Literal["smoulder", "fire", "steam", "leak", "break", "clear"]

PERIOD_S = 0.5
FRAME_PERIOD_S = 0.5
CUT_WIRE = -127  # what a DS18B20 reads with its wire cut, and under the range of every sensor here
NOISE = 0.008
# Only the first gust takes a smoke sensor past its level: a second such reading would rightly call a person.
GUST_LEVEL, STEAM_LEVEL, STEAM_S = 1.1, 0.9, 30.0

ROOMS: dict[str, tuple[Kind, ...]] = {
    "boiler-room": ("rgb", "ir", "smoke", "gas", "flame", "heat"),
    "wash-bay": ("smoke", "gas", "heat"),
    "warehouse": ("heat", "smoke", "gas", "flame"),
    "workshop": ("smoke", "flame", "heat", "gas"),
}

# kind: (the level that it tends to; the time constant in seconds). Far faster than life, so that the story is short.
FIRE: dict[Kind, tuple[float, float]] = {
    "rgb": (1, 2),
    "ir": (2.6, 4),
    "flame": (1.8, 3),
    "smoke": (2.2, 5),
    "gas": (1.6, 10),
    "heat": (1.5, 14),
}


def _fire(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    return {kind: pulse(t, peak, rise_s, math.inf, FADE_S) for kind, (peak, rise_s) in FIRE.items()}


def _steam(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    smoke = np.where(t < 1.5 * PERIOD_S, GUST_LEVEL, pulse(t, STEAM_LEVEL, PERIOD_S / 2, STEAM_S, FADE_S))
    return {"smoke": smoke, "heat": pulse(t, 0.02, 10, STEAM_S, FADE_S)}


def _leak(rng: Generator, t: Floats) -> dict[Kind, Floats]:
    return {"gas": pulse(t, 1.8, 3, math.inf, FADE_S)}


COURSES: dict[str, Course] = {"clear": clean_air, "steam": _steam, "leak": _leak, "smoulder": clean_air, "fire": _fire}


def topic(zone: str, kind: Kind) -> str:
    return f"plant/{zone}/{kind}"


def sensor_tables() -> list[dict[str, Any]]:
    """The [[sensor]] tables of the plant's site file."""
    return [
        {"id": f"{zone}-{kind}", "zone": zone, "kind": kind, "topic": topic(zone, kind)} | _keys_of(kind)
        for zone, kinds in ROOMS.items()
        for kind in kinds
    ]


def _keys_of(kind: Kind) -> dict[str, Any]:
    if kind in CAMERA_KINDS:
        return {"period": FRAME_PERIOD_S}
    unit, baseline, alarm_at, limits, _ = SCALES[kind]
    return {"period": PERIOD_S, "unit": unit, "baseline": baseline, "alarm_at": alarm_at, "range": limits}


class Room(LiveRoom):
    def __init__(self, kinds: Sequence[Kind]) -> None:
        super().__init__(COURSES, "clear", dict.fromkeys(kinds, 0.0))
        self.broken: list[Kind] = []
        self.smoke_s = 0.0  # for how long a camera could see smoke. It reaches the ceiling only with the flames

    def advance(self, seconds: float) -> None:
        super().advance(seconds)
        self.smoke_s = self.smoke_s + seconds if self.air in ("smoulder", "fire") else 0.0

    def let_happen(self, what: Happening) -> None:
        if what == "break":
            self.broken += [kind for kind in self.levels if kind in SCALES and kind not in self.broken][:1]
        elif what != self.air or (what == "steam" and self.levels["smoke"] < NOISE):  # never on top of itself
            self.start(what)
        if what == "clear":
            self.broken = []


class Plant:
    def __init__(self) -> None:
        self.rooms = {zone: Room(kinds) for zone, kinds in ROOMS.items()}
        self._random = random.Random(0)

    def readings(self, seconds: float) -> Iterator[tuple[str, bytes]]:
        """Let time pass, and give a message from each sensor that is no camera."""
        for zone, room in self.rooms.items():
            room.advance(seconds)
            for kind, level in room.levels.items():
                if scale := SCALES.get(kind):
                    value = scale.value(level + self._random.gauss(0, NOISE))
                    yield topic(zone, kind), f"{CUT_WIRE if kind in room.broken else value:.3f}".encode()

    def frames(self, number: int) -> list[tuple[str, bytes]]:
        """A message from each camera. Drawing them takes some milliseconds."""
        messages = []
        for zone, room in self.rooms.items():
            if (flame := room.levels.get("rgb")) is not None:
                messages.append((topic(zone, "rgb"), rgb_frame(flame if flame > 0.1 else 0, number, room.smoke_s)))
            if (heat := room.levels.get("ir")) is not None:
                messages.append((topic(zone, "ir"), thermal_frame(21 + 130 * heat if heat > 0.05 else None, number)))
        return messages
