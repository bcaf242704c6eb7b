"""Thermal frames that arrive as bare numbers: packed binary, JSON lists or CSV."""

import re
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from edge_agent.config.sensor import Sensor
from edge_agent.errors import InputError
from edge_agent.vision.limits import MAX_VALUES

# Width and height of common thermal sensors, from the AMG8833 and MLX90640 to the Lepton and the Boson.
RESOLUTIONS = (
    *((8, 8), (16, 12), (32, 24), (32, 32), (80, 60), (80, 62), (160, 120), (256, 192)),
    *((320, 240), (320, 256), (336, 256), (384, 288), (640, 480), (640, 512)),
)
# The rows of telemetry that a Lepton or a Boson may send above or below its picture, by the picture's size.
TELEMETRY_ROWS = {(80, 60): (1, 3), (160, 120): (1, 2), (320, 256): (1, 2), (640, 512): (1, 2)}
MAX_TEXT_BYTES = 8 << 20
MAX_ROWS = 4096
COLDEST_C = -100.0
HOTTEST_C = 6300.0  # a saturated 16-bit pixel in 0.1 K
MAX_DEAD_SHARE = 0.02

_SCALE_AND_OFFSET = {"degC": (1, 0), "K": (1, -273.15), "0.1K": (0.1, -273.15), "0.01K": (0.01, -273.15)}
_CELL = re.compile(r'[^\s,;|"]+')
_NUMBER = re.compile(r"[-+]?(\d*\.)?\d+\.?(e[-+]?\d+)?|nan", re.IGNORECASE)

Floats = NDArray[np.float32]


def from_packed(payload: bytes, sensor: Sensor) -> Floats | None:
    """Little-endian float32, or uint16 for a unit that counts in steps. None if the length fits no frame."""
    shapes = _shapes(sensor)
    for dtype in map(np.dtype, ("<f4", "<u2") if sensor.unit in ("0.1K", "0.01K") else ("<f4",)):
        count, rest = divmod(len(payload), dtype.itemsize)
        if not rest and count in shapes:
            return np.frombuffer(payload, dtype).astype(np.float32).reshape(shapes[count])
    return None


def from_csv(text: str, sensor: Sensor) -> Floats:
    """A row a line, or all on one line. Empty lines, and a title or a header above the numbers, are passed over."""
    lines = text.split("\n" if "\n" in text else "\r", MAX_ROWS)
    if len(lines) > MAX_ROWS:
        raise InputError(f"a thermal frame may have at most {MAX_ROWS} lines")
    first = next((n for n, line in enumerate(lines) if _is_a_row(line[:200])), None)
    if first is None:
        raise InputError("not a thermal frame: the text holds no row of numbers")
    separator = next((mark for mark in ";\t|," if mark in lines[first]), None)
    if _has_too_many_values(text, separator):
        raise InputError(f"the text holds more than a frame's limit of {MAX_VALUES:,} values")
    rows = []
    for line in lines[first:]:
        line = line.replace('"', "").replace("−", "-").strip().strip(separator)
        if line.strip():
            rows.append((line if separator == "," else line.replace(",", ".")).split(separator))
            if len(rows[-1]) != len(rows[0]):
                raise InputError(f"row {len(rows)} has {len(rows[-1])} values, and the first has {len(rows[0])}")
    if len(rows) > 1 and rows[0] == [str(column) for column in range(len(rows[0]))]:
        del rows[0]  # numbered columns, as pandas writes them
    return from_lists(rows, sensor)


def from_lists(rows: object, sensor: Sensor) -> Floats:
    try:
        with np.errstate(over="ignore"):
            values = np.array(rows, np.float32)
    except (ValueError, TypeError) as error:
        raise InputError(f"not a thermal frame, which is rows of numbers of one length: {str(error)[:80]}") from None
    values = values.squeeze()
    if values.ndim == 2 and values.size:
        return values
    if values.ndim != 1 or (shape := _shapes(sensor).get(values.size)) is None:
        raise InputError(f"{values.size} numbers are no known thermal frame: send rows, or set resolution")
    return values.reshape(shape)


def without_telemetry(values: Floats) -> Floats:
    """Telemetry is at whichever end is less like the picture's next row."""
    height, width = values.shape
    for (own_width, own_height), counts in TELEMETRY_ROWS.items():
        if width == own_width and (rows := height - own_height) in counts:
            known = np.nan_to_num(values[np.r_[: rows + 1, -rows - 1 : 0]]).astype(np.float64)
            above, below = np.abs(known[:rows] - known[rows]).mean(), np.abs(known[-rows:] - known[-rows - 1]).mean()
            return values[rows:] if above > below else values[:-rows]
    return values


def to_celsius(values: Floats, unit: str, alarm_at: float) -> Floats:
    """Convert, and mend the few dead pixels that a healthy sensor may have."""
    scale, offset = _SCALE_AND_OFFSET[unit]
    with np.errstate(invalid="ignore"):
        celsius = values * np.float32(scale) + np.float32(offset)
    usable = (celsius >= COLDEST_C) & (celsius <= HOTTEST_C)
    if usable.all():
        return celsius
    missing = ~np.isfinite(celsius)
    if (share := (~usable & ~missing).mean()) > MAX_DEAD_SHARE:
        raise InputError(f"{share:.0%} of the pixels are no possible temperature in {unit}: check unit and the format")
    # Some sensors overflow to NaN on a flame, so a frame that is hot elsewhere is kept however much is missing.
    if missing.mean() > MAX_DEAD_SHARE and not (celsius[usable] >= alarm_at).any():
        raise InputError(f"{missing.mean():.0%} of the pixels are NaN or infinite")
    return np.where(usable, celsius, np.median(celsius[usable]))


def _has_too_many_values(text: str, separator: str | None) -> bool:
    if separator:
        return text.count(separator) > MAX_VALUES
    # Aligned columns have several spaces to a value.
    return len(text) > 2 * MAX_VALUES and any(islice(re.finditer(r"\S+", text), MAX_VALUES, None))


def _is_a_row(line: str) -> bool:
    """Mostly numbers, so that a row with one bad cell is refused and not passed over as a title."""
    cells = _CELL.findall(line)
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _shapes(sensor: Sensor) -> dict[int, tuple[int, int]]:
    resolutions = [sensor.resolution] if sensor.resolution else RESOLUTIONS
    return {
        width * (height + rows): (height + rows, width)
        for width, height in resolutions
        for rows in (0, *TELEMETRY_ROWS.get((width, height), ()))
    }
