"""Units that supply a sensor's levels when the site file gives none."""

from typing import NamedTuple

from edge_agent.readings import Kind


class Levels(NamedTuple):
    kind: Kind
    clean: float
    alarm_at: float
    range: tuple[float, float]


# Each range leaves room under zero, since real sensors have an offset.
LEVELS = {
    "degC": Levels("heat", 22, 57, (-60, 1400)),
    "degF": Levels("heat", 71.6, 134.6, (-76, 2552)),
    "K": Levels("heat", 295.15, 330.15, (213.15, 1673.15)),
    "%/m": Levels("smoke", 0, 6, (-3, 100)),
    "%/ft": Levels("smoke", 0, 1.87, (-1, 100)),
    "dB/m": Levels("smoke", 0, 0.27, (-0.13, 30)),
    "ppm": Levels("gas", 0, 50, (-25, 1e6)),  # carbon monoxide
    "ppb": Levels("gas", 0, 2200, (-1100, 1e9)),  # total volatile organic compounds
    "%LEL": Levels("gas", 0, 10, (-5, 100)),
}
RADIOMETRIC_UNITS = ("degC", "K", "0.1K", "0.01K")
IR_ALARM_AT_C = 150.0  # above radiators and sunlit roofs, below the point at which paper and wood char

_SPELLINGS = {name.lower(): name for name in (*LEVELS, *RADIOMETRIC_UNITS)} | {
    **dict.fromkeys(("°c", "c", "cel", "celsius"), "degC"),
    **dict.fromkeys(("°f", "f", "fahrenheit"), "degF"),
    "kelvin": "K",
    "%obs/m": "%/m",
    "%obs/ft": "%/ft",
}


def canonical_unit(unit: str) -> str:
    """The usual spelling of a known unit. Any other unit is only a label, and stays as it is."""
    return _SPELLINGS.get(unit.lower().replace(" ", ""), unit)
