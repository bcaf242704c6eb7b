"""The demo's plant: its sensors, what can happen in a room, and the messages that follow."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from edge_agent.evaluation.simulation.frames import rgb_frame, thermal_frame
from edge_agent.readings import CAMERA_KINDS, Kind

Happening: TypeAlias = Literal["fire", "steam", "break", "clear"]

PERIOD_S = 0.5
FRAME_PERIOD_S = 1.0
CUT_WIRE = -127  # what a DS18B20 reads with its wire cut, and under the range of every sensor here
NOISE = 0.008
FALL_S = 1.0
STEAM_S = 30.0  # a smoke sensor that stayed past its level for minutes would rightly be a fire

ROOMS: dict[str, tuple[Kind, ...]] = {
    "boiler-room": ("rgb", "ir", "smoke", "gas", "flame", "heat"),
    "wash-bay": ("smoke", "gas", "heat"),
    "warehouse": ("heat", "smoke", "gas", "flame"),
    "workshop": ("smoke", "flame", "heat"),
}


class Scale(NamedTuple):
    unit: str
    baseline: float
    alarm_at: float
    range: tuple[float, float]


SCALES: dict[Kind, Scale] = {
    "smoke": Scale("%/m", 0.3, 6, (0, 30)),
    "gas": Scale("ppm", 3, 50, (0, 500)),
    "flame": Scale("V", 0.5, 2, (0, 5)),
    "heat": Scale("degC", 21, 57, (-55, 125)),
}
# kind: (the level that it tends to, where 1 is the alarm level; the time constant in seconds). Far faster than life.
PULLS: dict[Happening, dict[Kind, tuple[float, float]]] = {
    "clear": {},
    "steam": {"smoke": (1.5, 1.5), "heat": (0.02, 10)},
    "fire": {"rgb": (1, 2), "ir": (2.6, 4), "flame": (1.8, 3), "smoke": (2.2, 5), "gas": (1.6, 10), "heat": (1.5, 14)},
}


def topic(zone: str, kind: Kind) -> str:
    return f"plant/{zone}/{kind}"


def sensor_tables() -> list[dict[str, Any]]:
    """The [[sensor]] tables of the plant's site file."""
    return [
        {"id": f"{zone}-{kind}", "zone": zone, "kind": kind, "topic": topic(zone, kind)}
        | ({"period": FRAME_PERIOD_S} if kind in CAMERA_KINDS else {"period": PERIOD_S} | SCALES[kind]._asdict())
        for zone, kinds in ROOMS.items()
        for kind in kinds
    ]


@dataclass
class Room:
    levels: dict[Kind, float]
    air: Happening = "clear"
    lasted: float = 0.0
    broken: list[Kind] = field(default_factory=list)

    def let_happen(self, what: Happening) -> None:
        if what == "break":
            self.broken += [kind for kind in self.levels if kind in SCALES and kind not in self.broken][:1]
            return
        self.air, self.lasted = what, 0.0
        if what == "clear":
            self.broken = []

    def advance(self, seconds: float) -> None:
        self.lasted += seconds
        if self.air == "steam" and self.lasted > STEAM_S:
            self.air = "clear"
        for kind, level in self.levels.items():
            target, lag = PULLS[self.air].get(kind, (0, FALL_S))
            self.levels[kind] = target + (level - target) * math.exp(-seconds / lag)


class Plant:
    def __init__(self) -> None:
        self.rooms = {zone: Room(dict.fromkeys(kinds, 0.0)) for zone, kinds in ROOMS.items()}
        self._random = random.Random(0)

    def readings(self, seconds: float) -> Iterator[tuple[str, bytes]]:
        """Let time pass, and give a message from each sensor that is no camera."""
        for zone, room in self.rooms.items():
            room.advance(seconds)
            for kind, level in room.levels.items():
                if scale := SCALES.get(kind):
                    noisy = level + self._random.gauss(0, NOISE)
                    value = scale.baseline + noisy * (scale.alarm_at - scale.baseline)
                    yield topic(zone, kind), f"{CUT_WIRE if kind in room.broken else value:.3f}".encode()

    def frames(self, number: int) -> list[tuple[str, bytes]]:
        """A message from each camera. Drawing them takes some milliseconds."""
        messages = []
        for zone, room in self.rooms.items():
            if (flame := room.levels.get("rgb")) is not None:
                messages.append((topic(zone, "rgb"), rgb_frame(flame if flame > 0.1 else 0, number)))
            if (heat := room.levels.get("ir")) is not None:
                messages.append((topic(zone, "ir"), thermal_frame(21 + 130 * heat if heat > 0.05 else None, number)))
        return messages
