"""The engine's public face."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from edge_agent.config.base import did_you_mean
from edge_agent.config.sensor import Sensor
from edge_agent.config.site import Site
from edge_agent.config.zone import Zone
from edge_agent.engine import snapshot, stages, walk_tests
from edge_agent.engine.alarms.actions import Action
from edge_agent.engine.alarms.lifecycle import ACKNOWLEDGED, CLEARED
from edge_agent.engine.alarms.schedule import Calendar
from edge_agent.engine.alarms.shelves import END_OF, ENDED_BY, Shelf, Shelves
from edge_agent.engine.alarms.status import FIRE, OwnAlarm, SensorStatus, ZoneStatus
from edge_agent.engine.alarms.zone import EventBuffer, FusionResult, ZoneAlarm
from edge_agent.engine.batcher import Batcher, Observer
from edge_agent.engine.health.analog import AnalogMonitor
from edge_agent.engine.intake import Intake
from edge_agent.engine.parts import SensorSlot, ZoneSlot, pooled_kinds
from edge_agent.engine.saved import FORMAT, LONG_AGO, SavedZone
from edge_agent.engine.scoring import Scorer
from edge_agent.errors import InputError, RefusedError
from edge_agent.events import ActionEvent, ActionType, Event, SensorEvent, WalkTestEvent, ZoneEvent
from edge_agent.inference.bundle import Models
from edge_agent.readings import Reading

_LACKS = {"unshelve": "is not shelved", "end_permit": "has no hot-work permit", "end_walk_test": "has no walk test"}


class Engine:
    """The same readings give the same events, however they are batched.

    `now` starts the silence timers. `run_id` makes event and incident ids unique across runs.
    """

    def __init__(self, site: Site, models: Models, now: float = 0.0, run_id: str = "r") -> None:
        self.site = site
        self.observer: Observer | None = None
        self._counts: Counter[tuple[str, str]] = Counter()
        numbers = itertools.count(1)
        self.new_id: Callable[[], str] = lambda: f"{run_id}-{next(numbers)}"
        self._buffer, self._shelves = EventBuffer(self.new_id), Shelves()
        self._calendar, self._kinds = Calendar(site.tzinfo), pooled_kinds(site.sensor)
        self._unmoved: dict[str, ZoneSlot] = {}  # the last engine's zones whose state is yet to move here
        self._old_slots: dict[str, SensorSlot] = {}  # its sensors, for as long as there are such zones
        self._build({}, now)
        self._intake = Intake(self._slots, self._counts, now)
        self._intake.watch(self._slots.values())
        self._use(models)

    def successor(self, site: Site) -> Self:
        """An engine for an edited site, which shares the zones that are unchanged. It must `take_over` before it runs.

        This is the slow half of a reload. It changes nothing here, so it may run in a thread while this engine goes on.
        """
        new = copy.copy(self)
        new.site = site
        new._kinds = self._kinds + [kind for kind in pooled_kinds(site.sensor) if kind not in self._kinds]
        new._build(self._zones if site.fusion == self.site.fusion else {}, self._intake.now)
        return new

    def take_over(self, old: "Engine", models: Models) -> list[Event]:
        """Between two steps of `old`, which must take no more.

        The state of a rebuilt zone moves when it is first needed, or by `carry_over`, so that a change to every zone
        holds up no alarm. Only zones that have shelves, or that exchange sensors, move at once.
        """
        old._batcher.score_waiting()
        if not all(zone.slots for zone in self._zones.values()):  # `replace_zones` has dismantled a shared one
            self._build(old._zones, old._intake.now)
        replaced = {name: zone for name, zone in old._zones.items() if self._zones.get(name) is not zone}
        at_once = {name for name in replaced if name not in self._zones or old._shelves.of(name)}
        for name, zone in replaced.items():
            old._batcher.catch_up(zone)
            for sensor in zone.alarm.sensors:
                if (slot := self._slots.get(sensor)) and slot.alarm.name != name:
                    at_once |= {name, slot.alarm.name}
        saved = snapshot.parse(old.snapshot([name for name in replaced if name in at_once]))
        self._shelves = old._shelves.without(saved)
        self._intake = Intake(self._slots, self._counts, old._intake.now, old._intake.deadlines)
        self._calendar.timezone, self._switched_at = self.site.tzinfo, old._intake.now
        self._unmoved = {name: zone for name, zone in replaced.items() if name not in at_once}
        self._old_slots = old._slots if self._unmoved else {}
        if self._kinds != old._kinds:
            for zone in self._zones.values():
                zone.make_room(self._kinds)
        self._use(models)
        self._move(saved, [replaced[name] for name in saved], [n for n in self.new_zones if n not in self._unmoved])
        return self._drain()

    def carry_over(self, count: int) -> bool:
        """Move the state of so many more zones. Returns whether any is left. Their events come with the next step."""
        self._fetch(list(itertools.islice(self._unmoved, count)))
        return bool(self._unmoved)

    @property
    def now(self) -> float:
        """How far its time has run."""
        return self._intake.now

    @property
    def counts(self) -> Counter[tuple[str, str]]:
        """Of readings, by (kind, "scored" | "skipped" | "invalid"). Those that wait for their batch count as scored."""
        return self._counts + self._batcher.waiting

    @property
    def unsaved(self) -> set[str]:
        """Zones in which a detector has changed, perhaps with no event, as under a shelf. Take out those you save."""
        return self._buffer.unsaved

    def step(self, readings: Sequence[Reading], now: float) -> list[Event]:
        """Take readings in order of arrival, then let time pass until `now`. Unknown sensors are passed over.

        A reading stamped before the engine's present counts as arriving now.
        """
        if self._unmoved:
            self._fetch([slot.alarm.name for _, name, _ in readings if (slot := self._slots.get(name))])
        self._advance(readings, now)
        if not readings:
            self._batcher.score_waiting()  # so that a model that fails does so here, and before it is needed
        return self._drain()

    def act(self, action: Action, by: str, now: float) -> list[Event]:
        """Raises InputError for an unknown zone or sensor, and RefusedError if the alarm's state forbids it.

        An action takes no time: it applies to the state after the last step, and sensors' deadlines wait for the next.
        """
        zone = self._slot(action.sensor).zone if action.sensor else self._zone(action.zone or "")
        alarm, incident = zone.alarm, zone.alarm.incident
        if action.incident not in (None, incident):
            raise RefusedError(f"incident {action.incident!r} is not the one open in zone {alarm.name!r}")
        details: dict[str, Any] = {"sensor": action.sensor, "note": action.note}
        shelf: Shelf | None = None
        match action.action:
            case "ack":
                alarm.acknowledge()
            case "reset":
                alarm.reset()
                details["outcome"] = action.outcome
                for slot in zone.slots:
                    slot.monitor.note_reset(now, alarm.since)
            case "shelve" | "permit":
                kinds = tuple(action.kinds) if action.action == "permit" else ()
                self._shelves.add(Shelf(alarm.name, action.sensor, kinds, by, action.note, now + action.seconds))
                details |= {"seconds": action.seconds, "kinds": list(kinds)}
            case "walk_test":
                test = walk_tests.begin(zone, action, now)
                self._shelves.add(shelf := Shelf(alarm.name, None, (), by, action.note, now + action.seconds, test))
                details["seconds"] = action.seconds
            case "unshelve" | "end_permit" | "end_walk_test":
                if not (shelf := self._shelves.find(alarm.name, ENDED_BY[action.action], action.sensor)):
                    raise RefusedError(f"{action.sensor or alarm.name!r} {_LACKS[action.action]}")
                if shelf.test and not action.force:
                    walk_tests.require_clear(zone, shelf.test)
                details |= self._remove(shelf, now)
            case "drill":
                incident = None
        self._tell(action.action, shelf, t=now, zone=alarm.name, by=by, incident=incident, **details)
        self._reconsider([zone], now)
        return self._drain()

    @property
    def stirred(self) -> dict[str, bool]:
        """Zones in which an incident's own evidence has risen (True) or gone, perhaps with no event. Take them out."""
        return self._buffer.stirred

    def has_zone(self, zone: str) -> bool:
        return zone in self._zones

    def own_alarm(self, zone: str) -> OwnAlarm | None:
        if zone not in self._zones or not (alarm := self._zone(zone).alarm).incident:
            return None
        causes = {FIRE} if alarm.state == "fire" else alarm.calls.causes | alarm.told_elsewhere
        return OwnAlarm(alarm.incident, causes, alarm.burning, alarm.phase in ACKNOWLEDGED)

    def follow_partner(
        self, zone: str, news: ZoneEvent | None, causes: set[str], burning: bool, unheard: list[str] | None, now: float
    ) -> list[Event]:
        """Take in another agent's alarm: its `news`, all `causes` told so far, and whether its evidence stands.

        `unheard`, unless this engine saw the alarm too: the sensors that showed it, and that nobody has seen clear.
        """
        alarm = self._zone(zone).alarm
        if news:
            alarm.adopt(now, news)
        if alarm.incident:
            alarm.told_elsewhere, lost = causes, alarm.lost
            if unheard is not None:
                alarm.lost = {alarm.sensors[name] for name in unheard if name in alarm.sensors}
            if news or burning != alarm.burns_elsewhere or lost != alarm.lost:
                alarm.hold_for_partner(now, burning)
                alarm.decide(now)
        return self._drain()

    def end_with_partner(self, reset: Action, by: str, now: float, *, relatch: bool) -> list[Event]:
        """Another agent's reset, which no evidence refuses. What stands raises a new incident, as does `relatch`."""
        zone = self._zone(reset.zone or "")
        alarm, own, report = zone.alarm, self.own_alarm(zone.alarm.name), zone.alarm.zone_event(now)
        details = {"outcome": reset.outcome, "note": reset.note, "incident": alarm.incident}
        alarm.reset(force=True)
        self._tell("reset", None, t=now, zone=alarm.name, by=by, **details)
        if own and relatch:
            alarm.adopt(now, report)
            alarm.told_elsewhere, self.stirred[alarm.name] = own.causes, True
        elif own and not own.burning:
            for slot in zone.slots:
                slot.monitor.note_reset(now, alarm.since)
        self._reconsider([zone], now)
        return self._drain()

    def set_time_of_day(self, epoch: float, now: float) -> None:
        """Say that `now` is so many seconds since 1970. Until this is called, no zone follows its schedule."""
        self._calendar.epoch = epoch - now

    def swap_models(self, models: Models) -> None:
        """Between two steps. All that was learned of the sensors stays."""
        self._batcher.score_waiting()
        self._use(models)

    def is_calm(self, sensor: str) -> bool:
        """True if the camera's zone is not on fire and no sensor of another kind there is rising."""
        slot = self._find_slot(sensor)
        is_burning = slot.alarm.state == "fire"
        return not is_burning and not slot.zone.activity.has_other_than(slot.sensor.kind)

    def latest_events(self) -> list[ZoneEvent | SensorEvent]:
        """Each zone's and each sensor's latest event, or one for its starting state."""
        latest = self._buffer.latest
        for name, zone in self._zones.items():
            if ("zone", name) not in latest:
                self._batcher.catch_up(zone)
                latest["zone", name] = zone.alarm.zone_event(self._started)
        for name, slot in self._slots.items():
            if ("sensor", name) not in latest:
                latest["sensor", name] = slot.alarm.sensor_event(self._started, slot.state)
        return list(latest.values())

    def zone_status(self, zone: str) -> ZoneStatus:
        alarm = (self._unmoved.get(zone) or self._zone(zone)).alarm
        fused = FusionResult(*alarm.fused)
        return ZoneStatus(
            zone=zone,
            state=alarm.state,
            urgent=alarm.incident is not None,
            sensitivity=alarm.schedule.sensitivity(self._intake.now),
            reason=alarm.reason,
            since=alarm.since,
            verdict=alarm.verdict,
            belief=fused.belief,
            plausibility=fused.plausibility,
            conflict=fused.conflict,
            ensemble=fused.ensemble,
            incident=alarm.incident,
            acknowledged=alarm.phase in ACKNOWLEDGED,
            cleared=alarm.phase in CLEARED,
            unheard=sorted(sensor.id for sensor in alarm.unheard),
            shelves=self._shelves.of(zone),
            watching=alarm.watching > 0,
        )

    def sensor_status(self, sensor: str) -> SensorStatus:
        # It moves no zone, or a look at every sensor would move them all at once and hold up an alarm.
        new = self._slots.get(sensor)
        slot = self._old_slots.get(sensor, new) if new and new.alarm.name in self._unmoved else self._slot(sensor)
        monitor, condition = slot.monitor, slot.monitor.condition
        seen = condition.disturbance if slot.sensor.is_camera else None
        has_baseline = isinstance(monitor, AnalogMonitor) and (monitor.value, monitor.sensor.baseline) != (None, None)
        return SensorStatus(
            sensor=sensor,
            zone=slot.sensor.zone,
            kind=slot.sensor.kind,
            health=condition.health,
            reason=condition.fault,
            value=monitor.value,
            level=monitor.level,
            baseline=monitor.signal.baseline if isinstance(monitor, AnalogMonitor) and has_baseline else None,
            p_fire=slot.state.p_fire,
            weight=condition.weight,
            past_level=condition.past_level,
            suppressed=condition.suppressed,
            last_heard=monitor.heard if monitor.heard > LONG_AGO else None,
            sees=seen.sees if seen else None,
            box=seen.box if seen else None,
            region=seen.region if seen else None,
        )

    def factors(self, sensor: str) -> dict[str, float]:
        """The five factors of the sensor's CWF."""
        return self._slot(sensor).monitor.factors(self._intake.now)

    def shares(self, zone: str) -> dict[str, float]:
        """Each sensor's share of the mass that enters the fusion. Only the strongest of a kind has any."""
        masses = {slot.sensor.id: slot.source.mass_in_fusion for slot in self._zone(zone).slots}
        total = sum(masses.values()) or 1
        return {name: mass / total for name, mass in masses.items()}

    def snapshot(self, zones: Sequence[str] | None = None) -> dict[str, Any]:
        """JSON-safe state: {"format": 2, "zones": {zone: state}}. Each zone's state stands alone, sensors and all."""
        self._batcher.score_waiting()
        saved = {
            name: snapshot.save_zone(self._find_zone(name), self._shelves, self._buffer, self._intake.now)
            for name in (self._zones if zones is None else zones)
        }
        return {"format": FORMAT, "zones": saved}

    def restore(self, state: dict[str, Any], downtime: float | dict[str, float] = 0.0) -> list[Event]:
        """Take over a snapshot, also from another config, on a new engine. Raises InputError if it is unreadable.

        `downtime` is the time since the snapshot, for all zones or for each. 0 means that no message was missed.
        """
        zones = snapshot.parse(state)
        gaps = {name: max(downtime.get(name, 0) if isinstance(downtime, dict) else downtime, 0) for name in zones}
        self._load(zones, {name: self._intake.now - gap for name, gap in gaps.items()}, gaps, list(self._zones))
        return self._drain()

    def replace_zones(self, state: dict[str, Any], downtime: dict[str, float]) -> list[Event]:
        """Like `restore`, between two steps, for the zones in the snapshot. The others run on untouched."""
        zones, now = snapshot.parse(state), self._intake.now
        names = [name for name in zones if name in self._zones]
        self._fetch(names)
        self._batcher.score_waiting()
        old = [self._zones[name] for name in names]
        for name, before in zip(names, old, strict=True):
            zone = self._zones[name] = self._new_zone(before.alarm.keys, self.site.zones[name], now)
            self._batcher.replace(before, zone)
            for slot, was in zip(zone.slots, before.slots, strict=True):
                slot.model, slot.monitor.reliability.performance = was.model, was.monitor.reliability.performance
                self._slots[slot.sensor.id] = slot
        self._shelves = self._shelves.without(zones)
        self._move({}, old, [])
        gaps = {name: downtime.get(name, 0.0) for name in zones}
        self._load(zones, {name: now - gap for name, gap in gaps.items()}, gaps, names)
        return self._drain()

    def _build(self, reusable: dict[str, ZoneSlot], now: float) -> None:
        site, tables = self.site, {zone.id: zone for zone in self.site.zone}
        self._zones: dict[str, ZoneSlot] = {}
        self.new_zones: list[str] = []  # those that it does not share with the engine before it
        for name, sensors in site.zones.items():
            keys, zone = tables.get(name) or Zone(id=name), reusable.get(name)
            if not (zone and zone.is_made_of(keys, sensors)):
                zone = self._new_zone(keys, sensors, now)
                self.new_zones.append(name)
            self._zones[name] = zone
        self._slots = {slot.sensor.id: slot for zone in self._zones.values() for slot in zone.slots}
        self._started = self._switched_at = now

    def _new_zone(self, keys: Zone, sensors: list[Sensor], now: float) -> ZoneSlot:
        return ZoneSlot(ZoneAlarm(keys, sensors, self.site.fusion, self._calendar, self._buffer, now), self._kinds, now)

    def _use(self, models: Models) -> None:
        scorer = Scorer(self.site, self._slots.values(), models, self._counts)
        self.models, self._batcher = models, Batcher(self._zones, self._kinds, self.site.fusion, scorer, self._buffer)

    def _fetch(self, names: Iterable[str]) -> None:
        if old := {name: self._unmoved.pop(name) for name in names if name in self._unmoved}:
            zones = {n: snapshot.save_zone(z, self._shelves, self._buffer, self._switched_at) for n, z in old.items()}
            self._move(snapshot.parse({"format": FORMAT, "zones": zones}), old.values(), list(old))
            self._old_slots = self._old_slots if self._unmoved else {}

    def _move(self, saved: dict[str, SavedZone], old: Iterable[ZoneSlot], new: list[str]) -> None:
        for zone in old:
            for sensor in zone.alarm.sensors:
                self._buffer.latest.pop(("sensor", sensor), None)
            self._buffer.latest.pop(("zone", zone.alarm.name), None)
            zone.dismantle()
        self._load(saved, dict.fromkeys(saved, self._switched_at), dict.fromkeys(saved, 0.0), new)

    def _load(
        self, zones: dict[str, SavedZone], then: dict[str, float], gaps: dict[str, float], new: list[str]
    ) -> None:
        """Each of `zones` was saved at `then`, and not heard for `gaps`. The zones in `new` start to run."""
        now = self._intake.now
        self._batcher.score_waiting()
        try:
            for name, saved in zones.items():
                if name in self._zones:
                    snapshot.load_alarm(self._zones[name], saved, self._buffer, then[name])
                for shelf in snapshot.load_shelves(saved, self._zones, self._slots, then[name]):
                    if shelf.test:
                        shelf.test.looked = now
                    self._shelves.add(shelf)
            for shelf in [shelf for name in new for shelf in self._shelves.of(name) if shelf.until <= now]:
                self._end(shelf, now, "expired")
            for name, saved in zones.items():
                for sensor, of_sensor in saved["sensors"].items():
                    if slot := self._slots.get(sensor):
                        slot.monitor.inhibited = self._shelves.suppression(slot.sensor)
                        snapshot.load_slot(slot, of_sensor, self._buffer, then[name], gaps[name])
            self._reconsider([self._zones[name] for name in new], now)
        except (KeyError, ValueError) as error:
            raise InputError(f"the saved state is damaged: {error!r}") from error

    def _advance(self, readings: Sequence[Reading], now: float) -> None:
        # A shelf or walk test that ends changes how later readings count, so the batch is cut there.
        taken = 0
        while (shelf := self._shelves.first_due) and (due := shelf.due) < now:
            cut = next((n for n in range(taken, len(readings)) if readings[n][0] > due), len(readings))
            self._take(readings[taken:cut], due)
            taken, zone = cut, self._zones[shelf.zone]
            why = zone.alarm.why_no_test(due, shelf.test) if shelf.test else None
            if shelf.test and not why and due < shelf.until:
                shelf.test.looked = due
                self._shelves.find_first()
            else:
                self._end(shelf, due, f"stopped: {why}" if why else "expired")
                self._reconsider([zone], due)
        self._take(readings[taken:] if taken else readings, now)

    def _take(self, readings: Sequence[Reading], now: float) -> None:
        self._intake.take(readings, now, self._batcher.batch)
        self._batcher.run(self.observer)
        stages.run_timers(self._zones, self._buffer, self._intake.now)

    def _reconsider(self, zones: Iterable[ZoneSlot], now: float) -> None:
        """Decide afresh, after a change that came with no reading."""
        self._batcher.score_waiting()
        zones = list(zones)
        for zone in zones:
            zone.alarm.walk_test = self._shelves.walk_test(zone.alarm.name)
            for slot in zone.slots:
                slot.monitor.inhibited = self._shelves.suppression(slot.sensor)
                self._intake.refresh(slot, self._batcher.batch)
        self._batcher.run(self.observer, together=zones)
        for zone in zones:
            zone.alarm.decide(now)

    def _end(self, shelf: Shelf, now: float, note: str) -> None:
        details = self._remove(shelf, now)
        self._tell(
            END_OF[shelf.purpose], shelf, t=now, zone=shelf.zone, by=None, sensor=shelf.sensor, note=note, **details
        )

    def _remove(self, shelf: Shelf, now: float) -> dict[str, Any]:
        """Returns what its last event says besides."""
        self._shelves.remove(shelf)
        if not shelf.test:
            return {}
        walk_tests.finish(self._zones[shelf.zone], shelf.test, now)
        return {"seconds": round(min(now, shelf.until) - shelf.test.began, 1)}

    def _tell(self, what: ActionType, shelf: Shelf | None, **fields: Any) -> None:
        if shelf and shelf.test:
            fields |= shelf.test.result() | {"run_by": shelf.by}
        self._buffer.events.append(
            (WalkTestEvent if shelf and shelf.test else ActionEvent)(id=self.new_id(), type=what, **fields)
        )

    def _drain(self) -> list[Event]:
        events, self._buffer.events = self._buffer.events, []
        return events

    def _zone(self, name: str) -> ZoneSlot:
        """With its scores and its belief up to date."""
        self._batcher.catch_up(zone := self._find_zone(name))
        return zone

    def _find_zone(self, name: str) -> ZoneSlot:
        if name not in self._zones:
            raise InputError(f"no zone {name!r}{did_you_mean(name, list(self._zones))}")
        if self._unmoved:
            self._fetch([name])
        return self._zones[name]

    def _slot(self, name: str) -> SensorSlot:
        """With its score up to date."""
        slot = self._find_slot(name)
        self._batcher.score_waiting()
        slot.pool_waiting()
        return slot

    def _find_slot(self, name: str) -> SensorSlot:
        if name not in self._slots:
            raise InputError(f"no sensor {name!r}{did_you_mean(name, list(self._slots))}")
        if self._unmoved:
            self._fetch([self._slots[name].alarm.name])
        return self._slots[name]
