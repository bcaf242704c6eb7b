"""One sensor's side of the traffic: what it listens to on each topic, and what it remembers between messages."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import orjson

from edge_agent.config.sensor import Sensor
from edge_agent.config.source import Signal
from edge_agent.config.units import known_unit
from edge_agent.ingest.payload import ABSENT, find, split_path, value_in
from edge_agent.ingest.signals import SIGNAL_KEYS, Condition, Signals, shared_signals
from edge_agent.ingest.values import ALIVE, LARGEST, Converter, is_one_of, normal_form
from edge_agent.readings import Cached, Flag, Invalid, Reading, Supply

RESEND_SECONDS = 30.0  # how long after its start a bridge may still be repeating its cache
MARKED_INVALID = Invalid("the device marks its value as not valid")


@dataclass(slots=True)
class DecoderState:
    """What outlives a reload."""

    sources: dict[Condition, set[str]] = field(default_factory=dict)  # those that raise each condition now
    announced: dict[Condition, bool] = field(default_factory=dict)
    value: float | None = None
    last_seen: Any = None
    resend_until: float = float("-inf")


class SensorDecoder:
    __slots__ = ("_stamp_path", "bindings", "converter", "id", "on_frame", "polled", "sensor", "state", "unsettled")

    def __init__(self, sensor: Sensor, on_frame: Callable[[str, bytes, bool], None]) -> None:
        self.sensor, self.id, self.on_frame = sensor, sensor.id, on_frame
        self.converter = Converter(sensor)
        self.state = DecoderState()
        self._stamp_path = split_path(sensor.last_seen)
        # While set, a live value may change a flag. At first the engine may hold flags from its last run.
        self.unsettled = bool(sensor.availability or sensor.valid)
        self.bindings: dict[str, Binding] = {}
        for topic, path in [(sensor.topic, sensor.field), *((place.topic, place.field) for place in sensor.also)]:
            self._binding(topic).paths.append(split_path(path))
        by_topic: dict[str, list[tuple[str, Signal]]] = {}
        for key in SIGNAL_KEYS:
            for signal in getattr(sensor, key):
                by_topic.setdefault(signal.topic or sensor.topic, []).append((key, signal))
        for topic, signals in by_topic.items():
            self._binding(topic).signals = shared_signals(signals)
        for supply in sensor.supply:
            self._binding(supply.topic).supplies.append((split_path(supply.field), supply.scale))
        if sensor.match:
            self._binding(sensor.topic).match = [
                (split_path(path), [normal_form(word) for word in words]) for path, words in sensor.match.items()
            ]
        self.polled = self.bindings.pop("", None)  # of a sensor that has no topic

    def _binding(self, topic: str | None) -> "Binding":
        return self.bindings.setdefault(topic or self.sensor.topic, Binding(self))

    def take_over(self, old: "SensorDecoder") -> None:
        """Keep what the old decoder knew, less what came from signals that are no longer configured."""
        self.state, self.unsettled = old.state, True
        if not self.state.sources:
            return
        signals = (each for binding in self.bindings.values() if binding.signals for each in binding.signals.all)
        kept = {signal.source for signal in signals if signal.topic or self.sensor.topic == old.sensor.topic}
        for sources in self.state.sources.values():
            sources &= kept

    def note(self, condition: Condition, source: str, raised: bool) -> None:
        sources = self.state.sources.get(condition)
        if sources is None or raised != (source in sources):
            sources = self.state.sources.setdefault(condition, set())
            (sources.add if raised else sources.discard)(source)
            self.unsettled = True

    def announce(self, now: float, out: list[Reading]) -> None:
        """Pass on each flag that has changed, or that has been heard for the first time."""
        state = self.state
        for condition, sources in state.sources.items():
            raised = bool(sources)
            if state.announced.get(condition) != raised:
                state.announced[condition] = raised
                if condition != "not_valid" and condition != "restarted":
                    out.append((now, self.id, Flag(condition, raised)))
        self.unsettled = any(state.sources.values())

    def heard_live(self) -> None:
        """A live value proves that the device is there, whatever a stale last will says."""
        if self.sensor.availability or "offline" in self.state.sources:
            self.state.sources["offline"] = set()

    def is_repeat(self, value: float, document: Any, now: float) -> bool:
        """True if the value may come from a bridge's cache. One that differs from the last cannot."""
        sensor, state = self.sensor, self.state
        stamp = find(document, self._stamp_path) if self._stamp_path else ABSENT
        same_stamp = stamp is not ABSENT and stamp == state.last_seen
        before, state.value, state.last_seen = state.value, value, stamp
        if before is not None and before != value:
            return False
        merged_in = bool(sensor.resends) and sensor.binary and before is not None
        return same_stamp or merged_in or now < state.resend_until


class Binding:
    """What one sensor takes from the messages of one topic."""

    __slots__ = (
        "_is_camera", "_may_repeat", "_noted", "_unit_path", "decoder", "match", "paths", "signals", "supplies",
    )  # fmt: skip

    def __init__(self, decoder: SensorDecoder) -> None:
        self.decoder = decoder
        self.paths: list[tuple[str, ...]] = []
        self.signals: Signals | None = None
        self.supplies: list[tuple[tuple[str, ...], float]] = []
        self.match: list[tuple[tuple[str, ...], list[str | float | None]]] = []
        self._noted: dict[str, Any] = {}  # what the key of each signal held last: the same again is no news
        sensor = decoder.sensor
        self._is_camera = sensor.is_camera
        self._unit_path = split_path(sensor.unit_field)
        self._may_repeat = bool(sensor.resends or sensor.last_seen)

    def is_own(self, document: Any) -> bool:
        """False for another device's message on a shared topic, which is not even a sign of life."""
        for path, words in self.match:
            word = normal_form(value_in(find(document, () if path == ("value",) else path)))
            if word is None or not is_one_of(word, words):
                return False
        return True

    @property
    def wants_raw_frames(self) -> bool:
        return self._is_camera and self.paths == [()] and not self.match

    def reader(self) -> Callable[[Any, bool, float, list[Reading]], None]:
        """`take` or, where a number needs no more than finding, a quicker way to the same result."""
        plain = len(self.paths) == 1 and not (self.signals or self.supplies or self._unit_path or self._may_repeat)
        if not plain or self.match or self._is_camera or not self.decoder.converter.keeps_numbers:
            return self.take
        return _NumberReader(self, self._may_name_unit).take

    def take(self, document: Any, retained: bool, now: float, out: list[Reading]) -> None:
        decoder = self.decoder
        if self.match and not self.is_own(document):
            return
        if type(document) is Invalid:
            if self.paths:
                out.append((now, decoder.id, document))
            return
        raw = ABSENT
        for path in self.paths:
            if (raw := self._find(document, path)) is not ABSENT:
                break
        if self.signals:
            self._note_signals(self.signals, document, raw is not ABSENT, retained, now)
        value = None if raw is ABSENT or self._is_camera else self._value(raw, document, retained, now)
        if decoder.unsettled:
            if type(value) is float or (self._is_camera and raw is not ABSENT and not retained):
                decoder.heard_live()
            was_valid = not decoder.state.announced.get("not_valid")
            decoder.announce(now, out)
            if value is None and was_valid and decoder.state.sources.get("not_valid"):
                value = MARKED_INVALID
        for path, scale in self.supplies:
            if (volts := find(document, path)) is ABSENT:
                continue
            volts = normal_form(value_in(volts, "V"))
            if type(volts) is float and -LARGEST < volts < LARGEST:
                out.append((now, decoder.id, Supply(round(volts * scale, 9))))
        if value is not None:
            out.append((now, decoder.id, value))
        elif raw is not ABSENT:
            self._take_field_as_frame(raw, retained, now, out)
        elif self.paths and not retained:
            out.append((now, decoder.id, ALIVE))

    def take_frame(self, payload: bytes, retained: bool, now: float, out: list[Reading]) -> None:
        decoder = self.decoder
        if decoder.unsettled and not retained:
            decoder.heard_live()
            decoder.announce(now, out)
        decoder.on_frame(decoder.id, payload, retained)

    def _take_field_as_frame(self, raw: Any, retained: bool, now: float, out: list[Reading]) -> None:
        if type(raw) is Invalid:
            out.append((now, self.decoder.id, raw))
            return
        try:
            frame = raw if type(raw) is bytes else raw.encode() if type(raw) is str else orjson.dumps(raw)
        except orjson.JSONEncodeError:
            out.append((now, self.decoder.id, Invalid("the field holds no frame")))
        else:
            self.decoder.on_frame(self.decoder.id, frame, retained)

    @staticmethod
    def _find(document: Any, path: tuple[str, ...]) -> Any:
        if path and type(document) is not dict and type(document) is not list:
            return Invalid(f"the payload is not a JSON object, so it has no field {'.'.join(path)}")
        return find(document, path)

    def _note_signals(self, known: Signals, document: Any, has_value: bool, retained: bool, now: float) -> None:
        decoder, signals = self.decoder, known.others
        if retained or (has_value and decoder.state.sources.get("test")):
            signals = known.all  # also those that the message lacks, which ends their test
            self._noted.clear()
        elif (by_key := known.by_key) and type(document) is dict:
            noted = self._noted
            for key, raw in document.items():
                if key in by_key and noted.get(key, ABSENT) is not raw:
                    noted[key], signals = raw, signals + by_key[key]
        for signal in signals:
            raised = signal.raised(document)
            if signal.condition == "restarted":
                if raised is not None and not retained:
                    decoder.state.resend_until = now + RESEND_SECONDS
            elif raised is not None:
                decoder.note(signal.condition, signal.source, raised)
                if retained:  # we have just subscribed, and the engine's flags may have been changed while we were away
                    decoder.state.announced.pop(signal.condition, None)
                    decoder.unsettled = True
            elif has_value and signal.condition == "test" and "test" in decoder.state.sources:
                # A test hides an alarm, so it lasts only while the device keeps saying so.
                decoder.note("test", signal.source, False)

    @property
    def _may_name_unit(self) -> bool:
        """`{"value": 72, "unit": "°F"}` needs no key, unless the site file has said how to convert the number."""
        return self.decoder.converter.keeps_numbers and self.paths in ([()], [("value",)])

    def _unit_in(self, document: Any) -> Any:
        if self._unit_path:
            return find(document, self._unit_path)
        named = document.get("unit") if type(document) is dict else None
        return known_unit(named) if type(named) is str and self._may_name_unit else None

    def _value(self, raw: Any, document: Any, retained: bool, now: float) -> Any:
        decoder = self.decoder
        if decoder.state.sources.get("not_valid"):
            return MARKED_INVALID
        value = decoder.converter.read(raw, self._unit_in(document))
        if type(value) is float and ((self._may_repeat and decoder.is_repeat(value, document, now)) or retained):
            return Cached(value)
        return value


class _NumberReader:
    """It holds all that it needs, since on a large site each further object is a miss in the processor's cache."""

    __slots__ = ("_bare", "_binding", "_decoder", "_may_name_unit", "_path", "_sensor")

    def __init__(self, binding: Binding, may_name_unit: bool) -> None:
        self._binding, self._decoder, self._sensor = binding, binding.decoder, binding.decoder.id
        self._path, self._bare = binding.paths[0] or ("value",), not binding.paths[0]
        self._may_name_unit = may_name_unit

    def take(self, document: Any, retained: bool, now: float, out: list[Reading]) -> None:
        raw = document
        if type(raw) is dict or not self._bare:
            try:
                for key in self._path:
                    raw = raw[key]
                if self._may_name_unit and "unit" in document:
                    raw = None
            except (KeyError, TypeError):
                raw = None
        if type(raw) is int and abs(raw) < LARGEST:
            raw = float(raw)
        if type(raw) is float and abs(raw) < LARGEST and not retained and not self._decoder.unsettled:
            out.append((now, self._sensor, raw))
        else:
            self._binding.take(document, retained, now, out)
