"""One [[sensor]] table."""

import math
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, WrapValidator, model_validator

from edge_agent.config.base import ANY_CASE, Name, Seconds, Section, Share, SitePath
from edge_agent.config.camera import CameraKeys
from edge_agent.config.source import SourceKeys
from edge_agent.config.units import HEAT_ERROR_VALUES, IR_ALARM_AT_C, LEVELS, RADIOMETRIC_UNITS, Levels, canonical_unit
from edge_agent.readings import CAMERA_KINDS, SCALAR_KINDS, Kind

MISSED_REPORTS = 6
MIN_SILENCE_S = 30.0


def _explain_period(period: Any, validate: Any) -> Any:
    try:
        return validate(period)
    except ValueError:
        raise ValueError('give the seconds between reports, above 0, or "on_change"') from None


class Factors(Section):
    """The five factors of a faulty sensor's weight, each from 0 (bad) to 1 (good). One left out is measured."""

    model_config = ConfigDict(frozen=True)

    history: Share | None = None
    calibration: Share | None = None
    noise: Share | None = None
    performance: Share | None = None
    environment: Share | None = None


class Sensor(SourceKeys, CameraKeys):
    id: Name
    zone: Name
    kind: Annotated[Kind, ANY_CASE]
    binary: bool = False
    """The device says only alarm or no alarm."""
    unit: Annotated[str, AfterValidator(canonical_unit)] | None = None
    """A known unit supplies alarm_at, danger_at and range."""
    baseline: float | None = None
    """The clean-air level to start from. Learned if absent."""
    alarm_at: float | None = None
    """Where a conventional detector trips. Below baseline for a falling sensor; in °C for a thermal camera."""
    danger_at: float | None = None
    """A second level, beyond alarm_at, at which people are called afresh."""
    range: tuple[float, float] | None = None
    """What the sensor can report."""
    period: Annotated[Seconds | Literal["on_change"] | None, WrapValidator(_explain_period)] = None
    """Expected seconds between reports. Default: "on_change" for a binary detector, else 10."""
    max_silence: Seconds | None = None
    """Seconds without a message after which the sensor is faulty. Default: six periods, and at least 30."""
    clear_after: Seconds | None = None
    """For a detector that sends no all-clear: the seconds after its last alarm message at which the alarm ends."""
    supply_min: float | None = None
    """A supply voltage under this makes the sensor faulty."""
    warm_up: Seconds | None = None
    """Seconds after the device comes back online during which its value means nothing."""
    cwf: Factors = Field(default_factory=cache(Factors))  # one for all the sensors that give none
    model: SitePath | None = None
    """An ONNX file, with its manifest beside it, to use in place of the kind's model."""

    @property
    def is_camera(self) -> bool:
        """True if the sensor sends frames. A camera with its own detector can be `binary` instead."""
        return self.kind in CAMERA_KINDS and not self.binary

    @property
    def model_key(self) -> str:
        """Names the model that scores this sensor. A camera's own detector, or a contact, is scored as a flame's."""
        if self.model:
            return str(self.model)
        return "flame" if self.binary and self.kind not in SCALAR_KINDS else self.kind

    @property
    def report_seconds(self) -> float | None:
        """The expected time between reports, or None for a sensor that reports on change."""
        if self.period is None:
            return None if self.binary else 10.0
        return None if self.period == "on_change" else self.period

    @property
    def silence_limit(self) -> float:
        """Seconds to a silence fault. Infinite for a sensor that reports on change, unless max_silence is set."""
        period = self.report_seconds
        return self.max_silence or (max(MISSED_REPORTS * period, MIN_SILENCE_S) if period else math.inf)

    @property
    def unit_levels(self) -> Levels | None:
        levels = LEVELS.get(self.unit or "")
        return levels if levels and levels.kind == self.kind else None

    @property
    def level(self) -> float:
        """`alarm_at`, or what stands in for it."""
        if self.binary or self.kind == "rgb":
            return 1.0
        if self.alarm_at is not None:
            return self.alarm_at
        return self.unit_levels.alarm_at if self.unit_levels else IR_ALARM_AT_C

    @property
    def danger_level(self) -> float | None:
        """`danger_at`, or its unit's. A gas with an alarm level of its own may be any gas, so only %LEL tells."""
        known = self.unit_levels
        if self.danger_at is not None or not known or self.binary or self.falling or known.danger_at <= self.level:
            return self.danger_at
        is_other_gas = self.kind == "gas" and self.unit != "%LEL" and self.level != known.alarm_at
        return None if is_other_gas else known.danger_at

    @property
    def error_values(self) -> frozenset[float]:
        """What its chip may send in place of a reading."""
        return HEAT_ERROR_VALUES.get(self.unit or "degC", frozenset()) if self.kind == "heat" else frozenset()

    @property
    def limits(self) -> tuple[float, float]:
        """`range`, or what stands in for it. A unit's range applies only if the sensor's own levels lie in it."""
        if self.range:
            return self.range
        if self.unit_levels and not self.binary:
            low, high = self.unit_levels.range
            if all(low <= value <= high for value in (self.level, self.baseline) if value is not None):
                return low, high
        return -math.inf, math.inf

    @property
    def falling(self) -> bool:
        """True if the value drops in a fire. It follows from the config alone, never from what was learned."""
        if self.binary or self.is_camera:
            return False
        return self.active_low if self.baseline is None else self.level < self.baseline

    @model_validator(mode="after")
    def _contact_is_binary(self) -> Self:
        if self.kind == "contact":
            if "binary" in self.model_fields_set and not self.binary:
                raise ValueError("a contact is either on or off: remove binary = false")
            self.binary = True
        return self

    @model_validator(mode="after")
    def _only_an_alarm_has_a_lifetime(self) -> Self:
        if self.clear_after and not self.binary:
            raise ValueError("clear_after ends the alarm of an on/off detector: add binary = true, or remove it")
        return self

    @model_validator(mode="after")
    def _danger_lies_beyond_the_level(self) -> Self:
        if self.danger_at is None:
            return self
        if self.binary or self.kind == "rgb":
            raise ValueError("danger_at needs a sensor that measures a value: remove it")
        if self.alarm_at is None and not self.is_camera:
            self._check_unit_gives_a_level()
        if (self.level - self.danger_at if self.falling else self.danger_at - self.level) <= 0:
            raise ValueError(f"danger_at must lie {'below' if self.falling else 'above'} alarm_at ({self.level:g})")
        if not self.limits[0] <= self.danger_at <= self.limits[1]:
            raise ValueError(f"danger_at ({self.danger_at:g}) lies outside range, so it could never be reached")
        return self

    @model_validator(mode="after")
    def _has_usable_levels(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        if self.kind == "ir" and self.unit not in (None, *RADIOMETRIC_UNITS):
            raise ValueError(f"unit of a thermal camera must be one of {', '.join(RADIOMETRIC_UNITS)}")
        self._check_regions()
        if self.binary or self.is_camera:
            return self
        if self.alarm_at is None:
            self._check_unit_gives_a_level()
        if self.baseline == self.level:
            raise ValueError("alarm_at equals baseline: set it to the value at which a conventional detector trips")
        if self.range and not self.range[0] <= self.level <= self.range[1]:
            raise ValueError(f"alarm_at ({self.level:g}) lies outside range, so it could never be reached: mend either")
        if self.range and self.baseline is not None and not self.range[0] <= self.baseline <= self.range[1]:
            raise ValueError(f"baseline ({self.baseline:g}) lies outside range: mend either")
        if self.active_low and not self.falling:
            raise ValueError("active_low says that the value falls in a fire, so alarm_at must be below baseline")
        return self

    def _check_regions(self) -> None:
        if self.region and (self.kind != "ir" or self.binary):
            raise ValueError('region gives temperatures, so it needs a thermal camera (kind = "ir")')
        names = [region.name for region in self.region]
        for region in self.region:
            left, top, right, bottom = region.box
            if names.count(region.name) > 1:
                raise ValueError(f"two regions are named {region.name!r}: rename one")
            if any(m[0] <= left and m[1] <= top and m[2] >= right and m[3] >= bottom for m in self.mask):
                raise ValueError(f"a mask hides all of region {region.name!r}: take the mask away")

    def _check_unit_gives_a_level(self) -> None:
        if self.unit_levels is None:
            units = ", ".join(name for name, levels in LEVELS.items() if levels.kind == self.kind)
            raise ValueError(
                "no alarm level: add alarm_at (the value at which a conventional detector trips)"
                + (f", or a unit ({units})" if units else "")
                + ", or binary = true for an on/off detector"
            )
        if self.falling:
            raise ValueError(f"{self.unit} rises to an alarm at {self.level:g}, which this sensor cannot: add alarm_at")
