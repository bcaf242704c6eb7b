"""A camera, whose frames arrive already scored."""

from typing import Any, ClassVar

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.engine.health import limits
from edge_agent.engine.health.condition import Disturbance
from edge_agent.engine.health.device_faults import Check
from edge_agent.engine.health.monitor import Monitor
from edge_agent.engine.health.ordinary import ZoneActivity
from edge_agent.engine.health.signal import is_jump
from edge_agent.engine.saved import SavedMonitor
from edge_agent.readings import Box, FrameScore, PictureFault, Sight


class _PictureCheck(Check):
    __slots__ = ()
    symptom: ClassVar[str]

    def look(self, fault: PictureFault | None) -> None:
        self.detail = self.symptom if fault == self.fault else None


class Covered(_PictureCheck):
    __slots__ = ()
    fault = "covered"
    symptom = "the view is blank"


class Frozen(_PictureCheck):
    __slots__ = ()
    fault = "frozen"
    symptom = "the picture does not change"


class Corrupt(_PictureCheck):
    __slots__ = ()
    fault = "corrupt"
    symptom = "the stream decodes to grey, so key frames are being lost"


class Moved(_PictureCheck):
    __slots__ = ()
    fault = "moved"
    symptom = "it was turned away, or its view is blocked"


class Blurred(_PictureCheck):
    __slots__ = ()
    fault = "blurred"
    symptom = "the picture has lost its sharpness"


class CameraMonitor(Monitor):
    """One that measures temperatures is past its level by them. Any other is by several frames that show a fire."""

    __slots__ = ("box", "levels", "picture_checks", "picture_fault", "region", "sees", "sightings")

    def __init__(self, sensor: Sensor, fusion: Fusion, activity: ZoneActivity, now: float) -> None:
        super().__init__(sensor, fusion, activity, now)
        self.picture_checks = Covered(), Frozen(), Corrupt(), Moved(), Blurred()
        self.checks += self.picture_checks
        self.picture_fault: PictureFault | None = None
        self.sightings = 0  # frames in a row that showed a fire
        self.levels = 0.0, 0.0  # of the last two frames
        self.sees: Sight = "flame"
        self.box: Box | None = None
        self.region: str | None = None

    @property
    def level(self) -> float | None:
        return None

    def see(self, now: float, frame: FrameScore) -> None:
        if not (frame.cached and self.sightings):
            self.sightings = self.sightings + 1 if frame.p_fire > 0.5 else 0
        self.sees, self.box, self.region = frame.sees, frame.box, frame.region
        self._check_picture(frame.fault)
        if frame.peak is None:
            # A camera that sends a frame only now and then has no second one to offer.
            level, jumped = float(self.sightings >= (limits.SIGHTINGS if self.period else 1)), False
        else:
            alarm_at = self.sensor.level if frame.alarm_at is None else frame.alarm_at
            level = 1 + (frame.peak - alarm_at) / max(alarm_at - limits.ROOM_C, limits.ROOM_C)
            jumped = is_jump(level, *self.levels)
        self.levels = level, self.levels[0]
        self._accept(now, frame.peak, level, jumped, frame.cached, counts=not frame.fault)
        self.refresh(now)

    def save(self, now: float) -> dict[str, Any]:
        seen = {"sees": self.sees, "box": self.box and list(self.box), "region": self.region}
        camera = {"fault": self.picture_fault, "sightings": self.sightings, "levels": list(self.levels)} | seen
        return super().save(now) | {"camera": camera}

    def load(self, saved: SavedMonitor, then: float) -> None:
        super().load(saved, then)
        camera = saved["camera"]
        self.sightings, self.levels = camera["sightings"], camera["levels"]
        self.sees, self.box, self.region = camera["sees"], camera["box"], camera["region"]
        self._check_picture(camera["fault"])

    def _check_picture(self, fault: PictureFault | None) -> None:
        self.picture_fault = fault
        for check in self.picture_checks:
            check.look(fault)

    def _disturbance(self, now: float, replayed: bool) -> Disturbance | None:
        disturbance = super()._disturbance(now, replayed)
        if disturbance is None and not self.sightings and self.levels[0] < limits.HIGH:
            return None
        return (disturbance or Disturbance(self.levels[0], steady=self.sightings > 1))._replace(
            danger=self._danger(limits.ROOM_C),
            pictured=self.value is None,
            sees=self.sees,
            box=self.box,
            region=self.region,
        )
