"""What a restore takes from a backup's records, and what it leaves.

A backup is always older than the plant, so it fills in what the present state lacks and undoes nothing:

- An incident that the present knows stays as it is. So a fire that was reset stays reset.
- A zone with an alarm, a warning or a shelf is left alone. An old latch in its place would hide the new alarm.
- A state that has lived through the backup's moment knows better what was learned and shelved. Each state has a
  random id, and `HISTORY` says up to what time it knows the past of each id.
- Old news calls nobody and stops nothing. Waiting messages and walk tests are left, and a latch comes without its
  evidence.

It goes in short steps, so that a running agent watches in between. Each step is a transaction that leaves a sound
state, and `HISTORY` is written last, so a restore that was cut short is finished by running it again.
"""

import asyncio
import contextlib
import secrets
import sys
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import orjson

from edge_agent.config.site import Site
from edge_agent.engine.alarms.lifecycle import Phase
from edge_agent.engine.saved import FORMAT, SavedSensor, SavedZone
from edge_agent.events import iso_time, parse_event
from edge_agent.store.backup import Records
from edge_agent.store.checkpoint import parse_zone
from edge_agent.store.incidents import MAX_ACTIONS, parse_incident
from edge_agent.store.records import Store

HISTORY = "history"
FOR_EVER = sys.float_info.max
HELD_BACK = "its latch was not restored, as the zone is gone, has an alarm, a warning or a shelf, or is a pair's"
CALM_SCORE = 0.1  # a sensor whose probability of fire is under this has no part in its zone's alarm
RECORDS_PER_STEP = 10
_ALWAYS_ADDED = ("sent_to_hub", "set-aside")
_UNUSABLE = (AttributeError, LookupError, TypeError, ValueError)


@dataclass
class Merged:
    """What the user is told of a restore."""

    zones: int = 0
    incidents: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass
class Taken:
    """What one step has put in the store."""

    zones: dict[str, Any] = field(default_factory=dict)
    cameras: dict[str, Any] = field(default_factory=dict)
    incidents: list[str] = field(default_factory=list)


Step: TypeAlias = Callable[[Collection[str]], contextlib.AbstractContextManager[Taken]]


def begin_history(store: Store) -> None:
    if FOR_EVER not in dict(store.all(HISTORY)).values():
        store.put(HISTORY, secrets.token_hex(8), FOR_EVER)


async def _in_slices(keys: Iterable[str]) -> AsyncIterator[list[str]]:
    """The first comes at once, so what the caller has just worked out still holds for it."""
    keys = list(keys)
    for start in range(0, len(keys), RECORDS_PER_STEP):
        yield keys[start : start + RECORDS_PER_STEP]
        await asyncio.sleep(0)


class Merge:
    """`made` is the backup's time. A running agent gives `step`, a transaction for the zones that it names."""

    def __init__(
        self, store: Store, backup: Records, made: float, site: Callable[[], Site], step: Step | None = None
    ) -> None:
        self._store, self._backup, self._made, self._site = store, backup, made, site
        self._step, self._merged = step or self._transaction, Merged()
        known = {key: orjson.loads(until) for key, until in backup.get(HISTORY, {}).items()}
        self._history = {key: min(until, made) for key, until in known.items() if isinstance(until, float)} or {
            "": made
        }
        self._is_news = any((store.get(HISTORY, key) or 0) < until for key, until in self._history.items())
        self._closed: set[str] = set()  # the incidents that the present lacks
        self._open: dict[str, dict[str, Any]] = {}  # and those that are open, by zone and id

    async def run(self) -> Merged:
        async for keys in _in_slices(self._backup.get("incidents", ())):
            self._look_at_incidents(keys)
        cameras = [sensor.zone for sensor in self._site().sensor if sensor.id in self._backup.get("cameras", ())]
        async for zones in _in_slices(dict.fromkeys([*self._open, *self._backup.get("zones", ()), *cameras])):
            with self._step(zones) as taken:
                for zone in zones:
                    self._take_zone(zone, taken)
            self._merged.zones += len(taken.zones)
        if self._adds_incidents:
            await self._take_closed_incidents()
        actions: dict[str, Any] = {}
        async for keys in _in_slices(self._backup.get("actions", ())):
            actions |= self._usable("actions", keys, lambda _, record: (parse_event(record), record["time"]))
        with self._step(()):
            _merge_actions(self._store, actions)
            self._take_the_rest()
        return self._merged

    @property
    def _adds_incidents(self) -> bool:
        """Also if a restore that was cut short has stored them all already."""
        return bool(self._merged.incidents or (self._is_news and self._backup.get("incidents")))

    @contextlib.contextmanager
    def _transaction(self, zones: Collection[str]) -> Iterator[Taken]:
        with self._store.transaction():
            yield Taken()

    def _usable(self, collection: str, keys: Iterable[str], check: Callable[[str, Any], object]) -> dict[str, Any]:
        found, records = {}, self._backup.get(collection, {})
        for key, record in ((key, orjson.loads(records[key])) for key in keys if key in records):
            try:
                check(key, record)
                found[key] = record
            except _UNUSABLE:
                self._store.put("set-aside", f"{collection}/{key}", record)
                self._merged.notes.append(f"The backup's record {collection}/{key} is unusable, and is set aside.")
        return found

    def _look_at_incidents(self, keys: list[str]) -> None:
        new = [key for key in keys if self._store.get("incidents", key) is None]
        for key, record in self._usable("incidents", new, lambda *each: parse_incident(*each).summary()).items():
            self._merged.incidents += 1
            if record["closed"]:
                self._closed.add(key)
            else:
                self._open.setdefault(parse_incident(key, record).zone, {})[key] = record

    def _take_zone(self, zone: str, taken: Taken) -> None:
        store, site, notes, present = self._store, self._site(), self._merged.notes, self._store.get("zones", zone)
        is_calm, incidents = zone in site.zones and not (present and _is_busy(zone, present)), self._open.get(zone, {})
        for record in self._usable("zones", [zone], parse_zone).values():
            state, age = parse_zone(zone, record)
            state["shelves"] = [shelf for shelf in state["shelves"] if shelf["until"] > age and "test" not in shelf]
            latch = state["alarm"]["incident"]
            if latch and _is_closed(store.get("incidents", latch)):
                notes.append(f"{zone}: the backup's alarm has ended since, and stays ended.")
            elif is_calm and (self._is_news or latch in incidents or present is None):
                # A partner would take the latch for news, and it hands over the alarms that still stand.
                state = _without_evidence(state, keep_latch=latch in incidents and not site.pair)
                taken.zones[zone] = record | {"format": FORMAT, "state": state}
                store.put("zones", zone, taken.zones[zone])
        for key, record in incidents.items():
            self._take_open_incident(zone, record, is_latched=zone in taken.zones and not site.pair)
            store.put("incidents", key, record)
            taken.incidents.append(key)
        sensors = [sensor.id for sensor in site.zones[zone]] if is_calm else []
        for sensor, scenery in self._usable("cameras", sensors, lambda _, record: dict(record)).items():
            if self._is_news or sensor not in store.keys("cameras"):
                taken.cameras[sensor] = scenery
                store.put("cameras", sensor, scenery)

    def _take_open_incident(self, zone: str, record: dict[str, Any], *, is_latched: bool) -> None:
        record["from_backup"], notes = True, self._merged.notes
        if is_latched:
            notes.append(f"{zone}: the backup's alarm is latched again, and calls nobody. Check it, and reset it.")
        else:
            record["closed"] = {"by": None, "time": iso_time(time.time()), "note": HELD_BACK}
            notes.append(f"{zone}: the backup's incident is logged, but {HELD_BACK}.")
        for channel in [name for name, state in record["shutdowns"].items() if state in ("pending", "unconfirmed")]:
            record["shutdowns"][channel] = "unconfirmed"
            notes.append(f"{zone}: a shutdown was not confirmed, and is not sent again. Check the plant by hand.")

    async def _take_closed_incidents(self) -> None:
        """The log is ordered by number, and each state began at 1, so all are numbered afresh by their times."""
        order: dict[str, tuple[str, int]] = {}
        async for keys in _in_slices(self._store.keys("incidents") | self._closed):
            order |= self._order_of(keys)
        order |= self._order_of(self._store.keys("incidents") - order.keys())  # those that have opened meanwhile
        serials, serial = {}, 0
        for key in sorted(order, key=lambda key: (order[key], key)):
            serial = max(serial + 1, order[key][1])
            if key in self._closed or serial != order[key][1]:
                serials[key] = serial
        # The newest go first, so that an incident that opens meanwhile is numbered after them all.
        async for keys in _in_slices(reversed(serials)):
            with self._step(()) as taken:
                for key in keys:
                    if record := self._incident(key):
                        self._store.put("incidents", key, record | {"serial": serials[key]})
                        taken.incidents.append(key)

    def _order_of(self, keys: Iterable[str]) -> dict[str, tuple[str, int]]:
        order = {}
        for key in keys:
            with contextlib.suppress(*_UNUSABLE):
                record = self._incident(key)
                order[key] = str(record["events"][0]["time"]), int(record["serial"])
        return order

    def _incident(self, key: str) -> Any:
        """None if the log has dropped it meanwhile."""
        is_new = key in self._closed
        return orjson.loads(self._backup["incidents"][key]) if is_new else self._store.get("incidents", key)

    def _take_the_rest(self) -> None:
        store, backup = self._store, self._backup
        if self._is_news:
            if waiting := len(backup.get("outbox", ())):
                self._merged.notes.append(
                    f"{waiting} message(s) were waiting when the backup was made, and are not sent."
                )
            for name in ("log", "watch"):  # entries of the log that had not reached its files
                for entry in self._usable(name, backup.get(name, ()), lambda _, e: e["id"] + e["kind"]).values():
                    store.put("log", entry["id"], entry)
        if self._adds_incidents and not orjson.loads(backup.get("agent", {}).get("logged", b"null")):
            store.put("agent", "logged", None)  # release 0.1.0 had no log, so the logbook reads the incidents again
        entry = {
            "id": f"restore-{secrets.token_hex(8)}",
            "time": iso_time(time.time()),
            "kind": "agent",
            "type": "restore",
        }
        detail = f"it was made at {iso_time(self._made)}"
        store.put("log", entry["id"], entry | {"what": "Backup restored", "detail": detail})
        for collection in _ALWAYS_ADDED:
            for key in backup.get(collection, {}).keys() - store.keys(collection):
                store.put(collection, key, orjson.loads(backup[collection][key]))
        for key, until in self._history.items():
            store.put(HISTORY, key, max(store.get(HISTORY, key) or 0, until))


def _without_evidence(state: SavedZone, *, keep_latch: bool) -> SavedZone:
    """The sensors that showed a fire start afresh, so that only what they say from now on can raise an alarm."""
    alarm, sensors = state["alarm"].copy(), state["sensors"]
    is_alarmed = alarm["state"] in ("warning", "fire")
    showing = {name for name, each in sensors.items() if _is_past(each) or (is_alarmed and _is_raised(each))}
    alarm["calls"], event = {"sensors": {}}, state["event"]
    alarm.pop("calm_at", None)
    if keep_latch:
        alarm.update({"from_backup": True, "told_cleared": True, "lost": sorted({*alarm.get("lost", ()), *showing})})
    elif is_alarmed:
        alarm.update({"state": "normal", "phase": Phase.IDLE.value, "reason": "nothing is wrong", "incident": None})
        alarm["lost"], event = [], None
    calm = {name: each for name, each in sensors.items() if name not in showing}
    return {**state, "alarm": alarm, "event": event, "sensors": calm}


def _is_past(sensor: SavedSensor) -> bool:
    return sensor["monitor"]["exceedance"]["past"]


def _is_raised(sensor: SavedSensor) -> bool:
    return max(sensor["source"]["smoothed"], sensor["source"]["score"] or 0) >= CALM_SCORE


def _is_closed(incident: Any) -> bool:
    return isinstance(incident, dict) and bool(incident.get("closed"))


def _is_busy(zone: str, record: dict[str, Any]) -> bool:
    with contextlib.suppress(*_UNUSABLE):
        state, age = parse_zone(zone, record)
        is_past = any(map(_is_past, state["sensors"].values()))
        is_shelved = any(shelf["until"] > age for shelf in state["shelves"])
        return state["alarm"]["state"] in ("warning", "fire") or is_past or is_shelved
    return True  # the next start may salvage a latch from it


def _merge_actions(store: Store, theirs: dict[str, Any]) -> None:
    ours = dict(store.all("actions"))
    by_id = {action["id"]: action for action in (*theirs.values(), *ours.values()) if isinstance(action, dict)}
    if len(by_id) > len(ours):
        newest = sorted(by_id.values(), key=lambda action: str(action.get("time")))[-MAX_ACTIONS:]
        for key, action in (dict.fromkeys(ours) | {str(n): action for n, action in enumerate(newest, 1)}).items():
            store.put("actions", key, action)
