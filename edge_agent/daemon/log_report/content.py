"""Gathers a period's entries and each zone's time protected, as JSON. It blocks."""

import contextlib
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, TypeAlias

import orjson

from edge_agent.config.site import Site
from edge_agent.daemon.log_report.entries import Entries
from edge_agent.daemon.log_report.period import Period
from edge_agent.delivery.log_entries import delivery_entry
from edge_agent.delivery.logbook import CLOCK_STEP_S, WAITING, WATCH
from edge_agent.delivery.notification import Notification
from edge_agent.delivery.wording import duration, local_time
from edge_agent.errors import RefusedError
from edge_agent.events import iso_time
from edge_agent.store.incidents import delivery
from edge_agent.store.log_files import FIRST_REAL_DAY, Entry, LogFiles, day_of, routine_beyond
from edge_agent.store.stamp import age

FORMAT = 1
COLLECTIONS = (WAITING, WATCH, "outbox")  # of the store, which hold what is not in the log's files yet
SHORTEST_GAP_S = 0.5
_LONGEST_WATCH = timedelta(days=2)
_REMEDY = "choose a shorter period, or run `edge-agent report -c SITE` on the gateway"
_DAMAGE = (AttributeError, LookupError, TypeError, ValueError)

Content: TypeAlias = dict[str, Any]
Stored: TypeAlias = Mapping[str, Iterable[bytes]]  # records by collection


def _epoch(entry: Entry) -> float:
    return datetime.fromisoformat(entry["time"]).timestamp()


def _day(epoch: float) -> date:
    return datetime.fromtimestamp(epoch, UTC).date()


def _unfinished(stored: Stored) -> Iterator[Entry]:
    """The deliveries that are still being tried."""
    for record in map(orjson.loads, stored["outbox"]):
        with contextlib.suppress(*_DAMAGE):
            message = Notification.from_record(record["letter"])
            facts = message.attempts, message.error, age(message.posted)
            if entry := delivery_entry(message.event, delivery(record["channel"], message.event, "pending", *facts)):
                yield entry


def _first_watch(files: LogFiles, paths: Iterable[Path], unwritten: Iterable[Entry] = ()) -> Entry | None:
    entries = itertools.chain(files.read(paths), unwritten)
    return next((each for each in entries if each and each.get("kind") == "watch"), None)


def _paths_within(files: LogFiles, period: Period, most_bytes: float) -> tuple[list[Path], list[Path]]:
    """The period's files that are read, and those that there is no room for."""
    sizes = {path: path.stat().st_size for path in files.paths(_day(period.start) - _LONGEST_WATCH, _day(period.end))}
    unread = routine_beyond(sizes, most_bytes)
    for path in unread:
        del sizes[path]
    if (size := sum(sizes.values())) > most_bytes:
        raise RefusedError(
            f"that period has {size / 1e6:.0f} MB of log, and the running agent reads {most_bytes / 1e6:.0f}: {_REMEDY}"
        )
    return list(sizes), unread


def gather(site: Site, files: LogFiles, stored: Stored, period: Period, most_bytes: float = float("inf")) -> Content:
    """Past `most_bytes` of files, the oldest routine ones are left out. Raises RefusedError and OSError."""
    paths, unread = _paths_within(files, period, most_bytes)
    unwritten = [*map(orjson.loads, itertools.chain(stored[WAITING], stored[WATCH]))]
    sources: defaultdict[str, list[Iterable[Entry | None]]] = defaultdict(list)  # a later one's entry stands
    for day, each in _by_day(_unfinished(stored)).items():
        sources[day].append(each)
    for path in paths:
        sources[day_of(path)].append(files.read([path]))
    for day, each in _by_day(unwritten).items():
        sources[day].append(each)
    entries, watches, trimmed, damaged = Entries(), list[Entry](), dict[str, Entry](), 0
    for day in sorted(sources):
        by_kind: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        for entry in itertools.chain(*sources.pop(day)):
            if entry is None:
                damaged += 1
            elif entry["kind"] == "watch" or period.start <= _epoch(entry) <= period.end:
                by_kind[entry["kind"]][entry["id"]] = entry
        for watch in sorted(by_kind.pop("watch", {}).values(), key=_epoch):
            if watches and watch["zones"] == watches[-1]["zones"]:
                watch["zones"] = watches[-1]["zones"]  # a large site's names would fill the memory
            watches.append(watch)
        trimmed |= by_kind.pop("trimmed", {})
        entries.add(day, _in_local_time(_with_deliveries(by_kind), site))
    # What is older than the first watch was taken over from a release that counted no time.
    first = _first_watch(files, files.paths(date(int(FIRST_REAL_DAY), 1, 1)), unwritten)
    counted = Period(min(max(period.start, _epoch(first) if first else period.end), period.end), period.end)
    notes = [*_notes(site, files, period, counted, damaged, trimmed), *_watch_notes(watches, period)]
    if unread:
        days = f"{unread[0].name[:10]} to {unread[-1].name[:10]}"
        notes.append(f"Warnings and faults from {days} are too many for the running agent to list: {_REMEDY}.")
    zones = [*_protection(watches, counted)]
    if not zones and counted.start < counted.end:  # the agent was stopped all the while
        last = _first_watch(files, reversed(files.paths(last=_day(period.end))), unwritten) or {"zones": []}
        zones = [_zone_times(zone, defaultdict(float), counted) for zone in last["zones"]]
    for day, gaps in _by_day(_gaps(watches, counted)).items():
        entries.add(day, _in_local_time(gaps, site))
    times = {"since": period.start, "until": period.end, "made": time.time()}
    return {
        "format": FORMAT,
        "site": site.site,
        **{name: iso_time(epoch) for name, epoch in times.items()},
        "local_times": {name: local_time(iso_time(epoch), site.tzinfo) for name, epoch in times.items()},
        "notes": notes,
        "too_large": bool(unread),
        "zones": zones,
        "entries": entries,
    }


def _by_day(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    days = defaultdict(list)
    for entry in entries:
        days[entry["time"][:10]].append(entry)
    return days


def _with_deliveries(by_kind: dict[str, dict[str, Entry]]) -> list[Entry]:
    """Of one day. A delivery is dated as its event."""
    deliveries = defaultdict(list)
    for entry in by_kind.pop("delivery", {}).values():
        deliveries[entry["event"]].append(
            {key: entry[key] for key in entry if key not in ("id", "time", "kind", "event")}
        )
    for each in by_kind.values():
        for event in deliveries.keys() & each.keys():
            each[event]["deliveries"] = sorted(deliveries[event], key=lambda delivery: delivery["channel"])
    return [entry for each in by_kind.values() for entry in each.values()]


def _in_local_time(entries: list[Entry], site: Site) -> list[Entry]:
    timezone = site.tzinfo
    for entry in entries:
        entry["local_time"] = local_time(entry["time"], timezone)
    return entries


def _share_within(watch: Entry, period: Period) -> float:
    start, seconds = _epoch(watch), float(watch["seconds"])
    return max(min(start + seconds, period.end) - max(start, period.start), 0) / seconds if seconds else 0


def _is_cut(watch: Entry, period: Period) -> bool:
    within = _share_within(watch, period) * watch["seconds"]
    return bool(min(within, watch["seconds"] - within) > CLOCK_STEP_S)


def _protection(watches: list[Entry], period: Period) -> Iterator[dict[str, Any]]:
    seconds: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for watch in watches:
        if share := _share_within(watch, period):
            for zone in watch["zones"]:
                seconds[zone]["watched"] += share * watch["seconds"]
                for lack, zones in watch["lacks"].items():
                    seconds[zone][lack] += share * zones.get(zone, 0)
    return (_zone_times(zone, each, period) for zone, each in seconds.items())


def _zone_times(zone: str, seconds: defaultdict[str, float], period: Period) -> dict[str, Any]:
    parts = {
        "protected_s": seconds["watched"] - seconds["partly"] - seconds["blind"],
        "partly_s": seconds["partly"],
        "blind_s": seconds["blind"],
        "unwatched_s": period.end - period.start - seconds["watched"],
    }
    return {"zone": zone} | {name: round(max(value, 0), 1) for name, value in parts.items()}


def _gaps(watches: list[Entry], period: Period) -> Iterator[Entry]:
    watched_to = period.start
    for start, seconds in [*((_epoch(watch), watch["seconds"]) for watch in watches), (period.end, 0)]:
        if (gap := min(start, period.end) - watched_to) > SHORTEST_GAP_S:
            heading = {"id": f"gap-{watched_to:.3f}", "time": iso_time(watched_to), "kind": "agent", "type": "gap"}
            yield heading | {"what": "Not watching", "detail": f"for {duration(gap)}", "seconds": round(gap, 1)}
        watched_to = max(watched_to, start + seconds)


def _notes(
    site: Site, files: LogFiles, period: Period, counted: Period, damaged: int, trimmed: dict[str, Entry]
) -> Iterator[str]:
    """All that the report lacks."""
    if counted.start > period.start:
        begins = local_time(iso_time(counted.start), site.tzinfo)
        yield f"The log begins at {begins}. Time protected, warnings and faults are not known from before then."
    if trimmed:
        days = [entry["time"][:10] for entry in trimmed.values()]
        yield f"Warnings and faults from {min(days)} to {max(days)} were deleted to keep the log within its size."
    if damaged:
        yield f"Damaged entries that cannot be read: {damaged}."
    if (oldest := files.paths()[:1]) and oldest[0].name < min(FIRST_REAL_DAY, str(_day(period.start))):
        yield f"Some entries were made while the gateway's clock was wrong, and are dated from {oldest[0].name[:10]}."


def _watch_notes(watches: list[Entry], period: Period) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for watch in watches:
        if _share_within(watch, period):
            counts.update(watch["left_out"])
    if any(_is_cut(watch, period) and any(watch["lacks"].values()) for watch in watches):
        yield "Time protected is counted by the day. For the part of a day it is an estimate, in proportion."
    for subject, count in counts.most_common():
        yield f"{subject} changed so often that {count:,} more changes were counted and are not listed."
