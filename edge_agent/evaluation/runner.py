"""Replays a recording once, and lets any number of methods decide on what the engine computed."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edge_agent.config.site import Site
from edge_agent.engine import Trace, stages
from edge_agent.engine.alarms.rules import SUPPORT
from edge_agent.engine.alarms.zone import MAX_HOLD_S, Journal, ZoneAlarm
from edge_agent.engine.health.condition import Condition
from edge_agent.engine.parts import Row as EngineRow
from edge_agent.engine.parts import Zone
from edge_agent.errors import InputError
from edge_agent.evaluation.cases import Case
from edge_agent.evaluation.methods import AGENT, Method
from edge_agent.evaluation.outcome import Outcome
from edge_agent.evaluation.replay import Replay
from edge_agent.events import SensorEvent, ZoneEvent
from edge_agent.fusion.evidence import Floats
from edge_agent.inference.bundle import Models, load_models
from edge_agent.inference.model import Model
from edge_agent.ingest.recording import Recording, Row
from edge_agent.readings import KINDS


class _AttendedAlarm(ZoneAlarm):
    """Reset as soon as its evidence has cleared, so that one latched fire does not hide the next."""

    def decide(self, now: float) -> None:
        super().decide(now)
        if self.incident and self.told_cleared:
            self.reset()
            super().decide(now)


class Panel:
    """The zones of a site as one method would have them."""

    def __init__(self, site: Site, method: Method) -> None:
        self.method = method
        self.alarms: list[tuple[float, str, str]] = []  # (time, zone, "warning" or "fire")
        self._site_fusion, self._fusion = site.fusion, site.fusion.model_copy(update=method.changes)
        self._journal = Journal(new_id=lambda: method.key)
        self._zones = {
            name: Zone(name, sensors, KINDS, self._fusion, self._journal, 0.0) for name, sensors in site.zones.items()
        }
        for name, sensors in site.zones.items():
            zone = self._zones[name]
            zone.alarm = _AttendedAlarm(name, sensors, self._fusion, self._journal, 0.0)
            for channel in zone.channels:
                channel.alarm, channel.witness = zone.alarm, zone.alarm.witnesses[channel.sensor.id]
        self._channels = {channel.sensor.id: channel for zone in self._zones.values() for channel in zone.channels}

    def opinions(self, masses: Floats) -> Floats:
        return self.method.opinions(masses, self._site_fusion, self._fusion)

    def decide(self, trace: Trace, numbers: list[int], opinions: Floats) -> None:
        """Take those rows of the trace. No rule looks at a value or a raw score."""
        rows: list[EngineRow] = [
            (trace.times[n], self._channels[trace.sensors[n]], None, trace.conditions[n], None) for n in numbers
        ]
        smoothed = [None if math.isnan(p_fire) else p_fire for p_fire in trace.p_fire[numbers].tolist()]
        advice = {place: trace.advice[n] for place, n in enumerate(numbers) if n in trace.advice}
        stages.decide(rows, smoothed, opinions[:, numbers], advice, self._zones, self._journal, together=False)
        self._note_alarms()

    def outcome(self, case: Case, end: float) -> Outcome:
        warnings, fires = ([t for t, _, state in self.alarms if state == wanted] for wanted in ("warning", "fire"))
        return Outcome.of(case, warnings, fires, end)

    def _note_alarms(self) -> None:
        events, self._journal.events = self._journal.events, []
        self.alarms += [
            (event.t, event.zone, event.state)
            for event in events
            if isinstance(event, ZoneEvent) and event.state in ("warning", "fire")
        ]


@dataclass
class _Stir:
    """What is going on in a zone: who supports a fire, and until when an alarm may still be held."""

    supporters: set[str] = field(default_factory=set)
    until: float = 0.0


class Trial:
    """One recording under several methods. `on_rows` sees what is read, and `on_trace` what each method made of it."""

    def __init__(self, case: Case, methods: Sequence[Method] = (AGENT,)) -> None:
        self.case = case
        self.panels = {method.key: Panel(case.site, method) for method in methods}
        self.on_rows: Callable[[Sequence[Row]], None] | None = None
        self.on_trace: Callable[[Trace, dict[str, Floats]], None] | None = None
        self.end = 0.0
        self.faults: Counter[tuple[str, str]] = Counter()  # by (sensor, reason)
        self._kinds = sorted({KINDS.index(sensor.kind) for sensor in case.site.sensor})
        self._conditions: dict[str, Condition] = {}
        stirs = {zone: _Stir() for zone in case.site.zones}
        self._stirs = {sensor.id: stirs[sensor.zone] for sensor in case.site.sensor}

    def run(self, models: Models) -> dict[str, Outcome]:
        """By method. Raises InputError if the recording cannot be read."""
        for event in Replay(self.case.site, models, self._observe).run(self._batches()):
            if isinstance(event, SensorEvent) and event.reason:
                self.faults[event.sensor, event.reason] += 1
        if self.case.expect == "fire" and self.case.not_before_s > self.end:
            raise InputError(
                f"{self.case.name}: not_before_s is {self.case.not_before_s:g}, but the recording ends after "
                f"{self.end:g} s: give it in seconds since the first row"
            )
        return {key: panel.outcome(self.case, self.end) for key, panel in self.panels.items()}

    def _batches(self) -> Iterator[Sequence[Row]]:
        batches = self.case.batches
        for batch in batches:
            if batch:
                self.end = batch[-1][0]
                if self.on_rows:
                    self.on_rows(batch)
                yield batch
        if isinstance(batches, Recording):
            # A row of no sensor lets the clock run to the end.
            self.end = batches.end
            yield [(self.end, "", 0.0)]

    def _observe(self, trace: Trace) -> None:
        masses = trace.masses[self._kinds]
        opinions = {key: panel.opinions(masses) for key, panel in self.panels.items()}
        if self.on_trace:
            self.on_trace(trace, opinions)
        if numbers := self._rows_that_matter(trace):
            for key, panel in self.panels.items():
                panel.decide(trace, numbers, opinions[key])

    def _rows_that_matter(self, trace: Trace) -> list[int]:
        """Belief decides nothing unless a trusted sensor supports a fire, so most rows of a long recording can go."""
        numbers = []
        rows = zip(trace.times, trace.sensors, trace.conditions, (trace.p_fire > SUPPORT).tolist(), strict=True)
        for number, (time, sensor, condition, raised) in enumerate(rows):
            zone, supports = self._stirs[sensor], raised and condition.trusted
            if supports or zone.supporters or condition is not self._conditions.get(sensor) or number in trace.advice:
                self._conditions[sensor], zone.until = condition, time + MAX_HOLD_S
                (zone.supporters.add if supports else zone.supporters.discard)(sensor)
            if time <= zone.until:
                numbers.append(number)
        return numbers


def models_for(case: Case, bundles: Sequence[Path] = (), replace: Mapping[str, Model] | None = None) -> Models:
    """`replace` goes before `bundles`, and they go before the recording's own and the shipped models."""
    return load_models(case.site, bundles) | dict(replace or {})


def measure(
    cases: Iterable[Case], bundles: Sequence[Path] = (), replace: Mapping[str, Model] | None = None
) -> list[Outcome]:
    """What the agent does on each case with those models."""
    return [Trial(case).run(models_for(case, bundles, replace))[AGENT.key] for case in cases]
