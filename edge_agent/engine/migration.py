"""Brings a zone's saved state from an earlier format to the present one. A key that is missing raises KeyError."""

from typing import Any

from edge_agent.engine.alarms.policy import AT_LEVEL_S, MIN_HOLD_S
from edge_agent.engine.health import limits

Saved = dict[str, Any]


def from_format_1(zone: Saved) -> Saved:
    """Format 1 had no urgent warnings, measured no growth, and kept all of a sensor's faults in one table."""
    sensors = {name: sensor | {"monitor": _monitor(sensor["monitor"])} for name, sensor in zone["sensors"].items()}
    return zone | {"alarm": zone["alarm"] | {"calls": {"sensors": {}}, "hold": MIN_HOLD_S}, "sensors": sensors}


def _picked(saved: Saved, *keys: str, times: tuple[str, ...] = ()) -> Saved:
    return {key: saved[key] for key in keys} | {key: saved[key] for key in times if key in saved}


def _monitor(old: Saved) -> Saved:
    faults, raised = old["faults"], [name for name, is_raised in old["flags"].items() if is_raised]
    new: Saved = _picked(old, "value", "has_value", "cached", "started", times=("heard", "guarded_until")) | {
        "late": False,
        "stale": False,
        "live_past": 2 if old["seen_rising"] else 0 if old["seen_below"] else None,
        "flags": {"raised": raised} | _picked(old, times=("test_until", "warm_until", "warming_since")),
        "silent": faults.get("silent"),
        "invalid": {"detail": faults.get("invalid"), "strikes": old["strikes"]},
        "supply": {
            "detail": faults.get("low_supply") if old["supply_strikes"] else None,
            "strikes": old["supply_strikes"],
        },
        "exceedance": _exceedance(old),
        "reliability": _picked(old["reliability"], "failures", times=("failed",)),
    }
    if "signal" in old:
        new["analog"] = _analog(old)
    if "sightings" in old:
        fault = next((name for name in ("covered", "frozen") if name in faults), None)
        seen = {"sees": "flame", "box": None, "region": None, "levels": [new["exceedance"]["level"]] * 2}
        new["camera"] = {"fault": fault, "sightings": old["sightings"]} | seen
    return new


def _exceedance(monitor: Saved) -> Saved:
    old = monitor["exceedance"]
    new = _picked(old, "past", "streak", "readings", "past_readings", times=("last_past",))
    if "last_past" in old:
        new["time"] = old["last_past"]
    return new | {
        "agreed": old["past"],
        "recurring": monitor["has_warned"],
        "level": monitor["signal"]["level"] if "signal" in monitor else float(old["past"]),
        "exposure": 0.0 if monitor["faults"] else min(sum(seconds for _, seconds in old["spans"]) / AT_LEVEL_S, 1.0),
        "duty": monitor["history"]["duty"] if "history" in monitor else 0.0,
    }


def _analog(old: Saved) -> Saved:
    signal, history, faults = old["signal"], old["history"], old["faults"]
    rise: Saved = dict.fromkeys(("readings", "crest", "peak", "growth", "most_growth", "creep", "high_s"), 0)
    rise |= {"allowance": 0, "climb_s": 0}
    if old["risen"] or old["exceedance"]["past"]:
        rise |= {"readings": 2, "crest": signal["fast"], "peak": history["peak"]}
        rise |= {"began": history.get("rose", 0.0), "time": signal.get("time", 0.0)}
    stuck = _picked(history, "stepped", "repeats", "longest_run", "moves", times=("changed",))
    spikes = {"count": history["spikes"], "counted_at": history["spike_count"], "width": history["excursion"]}
    # Its disturbances were only counted, so they are kept as rises of no height.
    reliability = old["reliability"]
    disturbances = min(round(reliability["disturbances"]), limits.REMEMBERED)
    # Format 1 called a slow fire drift within hours, so its verdict stands only if the creep is days old.
    verdict = faults.get("drift") if history.get("crept", 0.0) <= -limits.DRIFT_S else None
    drift = {"detail": verdict, "surged_from": None} | ({"crept_since": history["crept"]} if "crept" in history else {})
    return {
        "readings": history["count"],
        "jumped": False,
        "signal": signal | {"before": signal["level"]},
        "rise": rise,
        "ordinary": {"rises": [[reliability["disturbed"], 0, 0] for _ in range(disturbances)], "uncleared": None},
        "out_of_range": {"detail": faults.get("out_of_range"), "strikes": history["range_strikes"]},
        "stuck": {"detail": faults.get("stuck"), "changes": history["count"] - history["repeats"]} | stuck,
        "noise": faults.get("noise"),
        "spikes": {"detail": faults.get("spikes")} | spikes,
        "drift": drift,
    }
