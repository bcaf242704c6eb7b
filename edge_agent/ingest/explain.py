"""What each sensor makes of one message, for people who are setting up a site."""

from dataclasses import dataclass, field
from typing import Literal

from edge_agent.config.base import did_you_mean
from edge_agent.config.sensor import Sensor
from edge_agent.config.site import Site
from edge_agent.errors import InputError
from edge_agent.ingest.router import Router
from edge_agent.readings import Cached, Flag, Invalid, Reading, Supply, Value


@dataclass
class Decoded:
    sensor: str
    outcome: Literal["reading", "invalid", "no_update"] = "no_update"
    value: float | list[int] | None = None
    reason: str | None = None
    cached: bool = False
    flags: dict[str, bool] = field(default_factory=dict)
    supply: float | None = None
    peak: float | None = None  # of a radiometric frame, in °C

    def take(self, value: Value) -> None:
        match value:
            case Flag(name, raised):
                self.flags[name] = raised
            case Supply(volts):
                self.supply = volts
            case Invalid(reason):
                self.outcome, self.value, self.reason = "invalid", None, reason
            case Cached(number) | (float() as number):
                self.outcome, self.value, self.reason, self.cached = "reading", number, None, type(value) is Cached

    def take_frame(self, payload: bytes, sensor: Sensor, retained: bool) -> None:
        from edge_agent.vision.frames import ThermalFrame, decode_frame  # Pillow is loaded only for a frame

        try:
            frame = decode_frame(payload, sensor)
        except InputError as error:
            return self.take(Invalid(str(error)))
        self.outcome, self.value, self.cached = "reading", list(frame.shape), retained
        if isinstance(frame, ThermalFrame) and frame.radiometric:
            self.peak = round(float(frame.values.max()), 2)
        return None


def explain(site: Site, topic: str, payload: bytes, retained: bool, earlier: list[tuple[str, bytes]]) -> list[Decoded]:
    """A result for each sensor on the topic, after the `earlier` messages. Raises InputError if there is none."""
    frames: list[tuple[str, bytes, bool]] = []
    requests: list[str] = []
    router = Router(site, lambda *frame: frames.append(frame), lambda to, _: requests.append(to))
    sensors = {sensor.id: sensor for sensor in site.sensor}
    results = {name: Decoded(name) for name in router.listeners(topic)}
    if not results:
        raise InputError(
            f"no sensor listens to {topic!r}{did_you_mean(topic, [s.topic for s in site.sensor if s.topic])}"
        )
    for earlier_topic, earlier_payload in earlier:
        router.route(earlier_topic, earlier_payload, False, 0.0, [])
    frames.clear()
    readings: list[Reading] = []
    router.route(topic, payload, retained, 1.0, readings)
    for _, name, value in readings:
        results[name].take(value)
    for name, frame, _ in frames:
        results[name].take_frame(frame, sensors[name], retained)
    for result in results.values():
        if result.outcome == "no_update":
            result.reason = _why_no_update(sensors[result.sensor], result, topic, payload, bool(requests))
    return [results[name] for name in sensors if name in results]


def _why_no_update(sensor: Sensor, result: Decoded, topic: str, payload: bytes, wants_birth: bool) -> str:
    if not payload:
        return "an empty payload only clears a retained message"
    if wants_birth:
        return "the node would be asked for a rebirth: give its birth with --after"
    if topic != sensor.topic and result.flags:
        return "this topic says how the device is, and holds no value"
    if sensor.field or payload.lstrip().startswith(b"{"):
        return f"the message has no current {sensor.field or 'value'!r}"
    return "the message holds no new value"
