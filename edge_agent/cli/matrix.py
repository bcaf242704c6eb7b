"""A site's cause-and-effect matrix: what gives each step in each zone, how soon, and who is told."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from edge_agent.cli.listing import aligned, some_of
from edge_agent.config.delivery import Notify
from edge_agent.config.sensor import Sensor
from edge_agent.config.site import Site
from edge_agent.config.zone import Zone
from edge_agent.engine.alarms.coverage import EFFECTS, FAR_PAST, OPEN_ENDED, Cause, Effect, can_cause, causes

HEADINGS: dict[Effect, str] = {"warning": "warning", "urgent": "urgent warning", "fire": "fire", "shutdown": "shutdown"}
LEGEND = (
    "Times are the longest from the first reading past the level, for a healthy sensor that leaps there and stays.",
    f"{FAR_PAST:g}x is that many times as far from the baseline as the level. Every event also goes to the broker.",
)


class ZoneMatrix(NamedTuple):
    keys: Zone
    sensors: list[Sensor]
    causes: tuple[Cause, ...]
    told: dict[Effect, dict[str, float]]  # each channel, with the seconds for which it waits for an acknowledgement

    def as_json(self) -> dict[str, Any]:
        return self.keys.model_dump(include={"sensitivity", "schedule", "confirm"}, by_alias=True) | {
            "matrix": [
                {
                    "cause": cause.text,
                    "within_s": {effect: None if s == OPEN_ENDED else s for effect, s in cause.delays.items()},
                    "far_past_s": cause.far_past_s,
                }
                for cause in self.causes
            ],
            "told": {
                effect: [{"channel": name, "after_s": after} for name, after in channels.items()]
                for effect, channels in self.told.items()
            },
        }

    def lines(self) -> Iterator[str]:
        """They name neither the zone nor its sensors, so zones that are alike give the same."""
        keys = self.keys
        shifts = "".join(f", {each.sensitivity} {each.days} {each.start}-{each.end}" for each in keys.schedule)
        yield f"sensitivity {keys.sensitivity}{shifts}; confirm {keys.confirm}"
        rows = [["CAUSE", *(effect.upper() for effect in EFFECTS)]]
        rows += [[cause.text, *(_cell(cause, effect) for effect in EFFECTS)] for cause in self.causes]
        yield from aligned(rows)
        for effect in EFFECTS:
            yield f"{HEADINGS[effect]}: {self._audience(effect)}"

    def _audience(self, effect: Effect) -> str:
        channels = ", ".join(
            f"{name} after {_span(after)} unacknowledged" if after else name
            for name, after in self.told[effect].items()
        )
        if not can_cause(effect, self.causes):
            return f"can NEVER trigger {channels}" if effect == "shutdown" and channels else "never"
        if effect == "shutdown":
            return f"commands {channels}" if channels else "none is set up"
        return f"tells {channels}" if channels else "nobody is told" if effect == "warning" else "NOBODY is called"


def matrices(site: Site) -> list[ZoneMatrix]:
    tables = {zone.id: zone for zone in site.zone}
    channels = [(name, notify, set(notify.zones or ())) for name, notify in site.channels.items()]
    found = []
    for name, sensors in site.zones.items():
        keys = tables.get(name) or Zone(id=name)
        covering = {channel: notify for channel, notify, zones in channels if not zones or name in zones}
        told = {effect: _told(effect, covering) for effect in EFFECTS}
        found.append(ZoneMatrix(keys, sensors, causes(sensors, keys), told))
    return found


def dead_shutdowns(zones: list[ZoneMatrix]) -> Iterator[str]:
    """A sentence for each shutdown channel that some zone of its own could never trigger."""
    working: set[str] = set()
    failing: dict[str, list[str]] = {}
    for zone in zones:
        if can_cause("shutdown", zone.causes):
            working.update(zone.told["shutdown"])
        else:
            for name in zone.told["shutdown"]:
                failing.setdefault(name, []).append(zone.keys.id)
    for name, names in failing.items():
        where = f"for {some_of(names)}" if name in working else f"at all (it covers {some_of(names)})"
        yield (
            f"shutdown channel {name!r} can never trigger {where}: a zone needs two kinds of sensor, not counting rgb, "
            "and other than just ir and flame. Add a sensor, or change the channel's zones"
        )


def _told(effect: Effect, channels: dict[str, Notify]) -> dict[str, float]:
    if effect == "shutdown":
        return {name: 0 for name, notify in channels.items() if notify.channel == "shutdown"}
    return {
        name: notify.delay_of(effect)
        for name, notify in channels.items()
        if notify.channel != "shutdown" and notify.hears_of(effect)
    }


def _cell(cause: Cause, effect: Effect) -> str:
    if (seconds := cause.delays.get(effect)) is None:
        return "" if any(higher in cause.delays for higher in EFFECTS[EFFECTS.index(effect) :]) else "-"
    if math.isinf(seconds):
        return "next report" if cause.family else "can"
    far = f", {_span(cause.far_past_s)} at {FAR_PAST:g}x" if effect == "fire" and cause.far_past_s else ""
    return _span(seconds) + far if seconds else "at once"


def _span(seconds: float) -> str:
    return f"{seconds / 60:g} min" if seconds >= 300 and not seconds % 60 else f"{seconds:g} s"
