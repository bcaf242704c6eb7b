"""The saved form of a zone. It is JSON-safe, and each zone stands alone."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, get_args

from edge_agent.config.sensor import Sensor
from edge_agent.engine.alarms.shelves import Shelf, Shelves
from edge_agent.engine.alarms.zone import Journal
from edge_agent.engine.health.condition import Condition
from edge_agent.engine.parts import Channel, Zone
from edge_agent.events import Evidence, SensorEvent, ZoneEvent
from edge_agent.readings import Flag, FlagName

FORMAT = 1


def save_zone(zone: Zone, shelves: Shelves, journal: Journal, now: float) -> dict[str, Any]:
    def latest(key: tuple[str, str]) -> dict[str, Any] | None:
        event = journal.latest.get(key)
        return event.fields() | {"t": event.t - now} if event else None

    name = zone.alarm.name
    return {
        "alarm": zone.alarm.save(now),
        "event": latest(("zone", name)),
        "shelves": [asdict(replace(shelf, until=shelf.until - now)) for shelf in shelves.of(name)],
        "sensors": {
            channel.sensor.id: {
                "meaning": _meaning(channel.sensor),
                "flag_sources": _flag_sources(channel.sensor),
                "told": {name: getattr(channel.monitor.condition, name) for name in ("health", "fault", "suppressed")},
                "monitor": channel.monitor.save(now),
                "source": channel.source.save(now),
                "event": latest(("sensor", channel.sensor.id)) if channel.monitor.reliability.failures else None,
            }
            for channel in zone.channels
        },
    }


def load_alarm(zone: Zone, state: dict[str, Any], journal: Journal, then: float) -> None:
    zone.alarm.load(state["alarm"], then)
    if event := state["event"]:
        changed = {"t": then + event["t"], "evidence": [Evidence(**item) for item in event["evidence"]]}
        journal.latest["zone", zone.alarm.name] = ZoneEvent(**(event | changed))


def load_shelves(
    state: dict[str, Any], zones: dict[str, Zone], channels: dict[str, Channel], then: float
) -> Iterator[Shelf]:
    """Those whose sensor or zone still exists. A shelved sensor stays shelved in a new zone."""
    for saved in state["shelves"]:
        shelf = Shelf(**(saved | {"until": then + saved["until"], "kinds": tuple(saved["kinds"])}))
        if shelf.sensor in channels:
            yield replace(shelf, zone=channels[shelf.sensor].sensor.zone)
        elif shelf.sensor is None and shelf.zone in zones:
            yield shelf


def load_channel(channel: Channel, state: dict[str, Any], journal: Journal, then: float, downtime: float) -> None:
    monitor, sensor = channel.monitor, channel.sensor
    # What people were last told, so that only a change is announced.
    monitor.condition = channel.witness.condition = Condition(**state["told"])
    if event := state["event"]:
        journal.latest["sensor", sensor.id] = SensorEvent(**(event | {"t": then + event["t"], "zone": sensor.zone}))
    if state["meaning"] != _meaning(sensor):
        monitor.reliability.load(state["monitor"]["reliability"], then)
        return
    monitor.load(state["monitor"], then)
    channel.source.load(state["source"], then)
    if state["flag_sources"] != _flag_sources(sensor):
        for name in get_args(FlagName):  # or one that is no longer sent would stay raised for ever
            monitor.flag(then + downtime, Flag(name, raised=False))
    if downtime:
        # A latched fire keeps its evidence until the sensors speak or fall silent: a restart must not clear it.
        monitor.resume(then + downtime, downtime, keep_value=channel.alarm.incident is not None)


def _meaning(sensor: Sensor) -> list[Any]:
    """If any of these changes, what was learned of the sensor's values no longer holds."""
    return [sensor.kind, sensor.binary, sensor.unit, sensor.baseline, sensor.level, sensor.active_low]


def _flag_sources(sensor: Sensor) -> list[Any]:
    signals = (sensor.availability, sensor.valid, sensor.warming, sensor.test, sensor.trouble, sensor.low_battery)
    return [sensor.topic, *([[signal.topic, signal.field] for signal in places] for places in signals)]
