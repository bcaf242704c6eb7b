"""A report's content as a page, a spreadsheet or JSON."""

import codecs
import csv
import io
import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

import orjson

from edge_agent.daemon.log_report.content import Content
from edge_agent.delivery.wording import duration
from edge_agent.store.log_files import Entry

T = TypeVar("T")

# In the order of the page. Any other kind of entry follows under its own name.
SECTIONS = {
    "incident": "Incidents",
    "warning": "Warnings",
    "drill": "Drills",
    "walk_test": "Walk tests",
    "test": "Detector tests",
    "shelf": "Shelves",
    "permit": "Hot-work permits",
    "fault": "Faults",
    "agent": "The agent",
}
_HEADER = ["When", "What", "Zone", "Who", "Detail"]
_RESULTS = {
    "delivered": "delivered",
    "by_partner": "delivered by the partner agent",
    "partial": "delivered to only some",
    "pending": "NOT delivered yet",
    "evicted": "NOT delivered, as its queue was full",
}
_COLUMNS = (
    *("local_time", "time", "kind", "type", "what", "zone", "sensor", "by", "incident", "detail", "note"),
    *("channel", "state", "attempts", "delay_s", "error", "protected_s", "partly_s", "blind_s", "unwatched_s"),
)
# At a cell's start, and after a semicolon or a tab, at which a spreadsheet of another country splits the line.
_FORMULA = re.compile(r"[;\t\r\n](?=[\s\"]*[=+\-@])")
_COUNTED_BY = ("incident", "kind", "what", "type", "outcome")
_PER_PIECE = 1000  # entries or rows

Row: TypeAlias = tuple[str, ...]
Seen: TypeAlias = Counter[tuple[Any, ...]]  # entries, by the fields in _COUNTED_BY


def _in_pieces(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while piece := list(islice(rest, _PER_PIECE)):
        yield piece


def as_json(content: Content) -> Iterator[bytes]:
    yield orjson.dumps({key: content[key] for key in content if key != "entries"})[:-1] + b',"entries":['
    for number, entries in enumerate(_in_pieces(content["entries"])):
        yield b"," * bool(number) + orjson.dumps(entries)[1:-1]
    yield b"]}\n"


def as_csv(content: Content) -> Iterator[bytes]:
    """A row for each note, zone, entry and delivery. The byte-order mark tells Excel that it is UTF-8."""
    yield codecs.BOM_UTF8
    rows = (_as_text([*map(row.get, _COLUMNS)]) for row in _rows(content))
    for piece in _in_pieces(chain([_COLUMNS], rows)):
        csv.writer(text := io.StringIO()).writerows(piece)
        yield text.getvalue().encode()


def _as_text(cells: list[Any]) -> list[Any]:
    """So that no spreadsheet takes one for a formula."""
    if not _FORMULA.search("\n" + "\n".join(map(str, filter(None, cells)))):
        return cells
    return [_FORMULA.sub(r"\g<0>'", f"\n{cell}")[1:] if isinstance(cell, str) else cell for cell in cells]


def _rows(content: Content) -> Iterator[dict[str, Any]]:
    period = {"local_time": content["local_times"]["since"], "time": content["since"]}
    for note in content["notes"]:
        yield period | {"kind": "note", "detail": note}
    for zone in content["zones"]:
        yield period | {"kind": "protection", "detail": f"until {content['local_times']['until']}"} | zone
    for entry in content["entries"]:
        yield entry
        for delivery in entry.get("deliveries", ()):
            yield entry | {"type": "delivery", "detail": None, "note": None} | delivery


def as_html(content: Content) -> Iterator[bytes]:
    from edge_agent.evaluation.html import Report

    times, (sections, seen) = content["local_times"], _sections(content["entries"])
    report = Report(f"Fire detection log: {content['site']}", f"From {times['since']} to {times['until']}")
    for note in content["notes"]:
        report.note(note)
    report.facts(_headlines(seen))
    report.heading("Time protected")
    report.text(
        "A zone is protected in part while it has a shelf, a permit or a walk test, or a sensor that is faulty, "
        "warming up or not yet heard. It is blind while no sensor that is heard can raise an alarm, as when the broker "
        "is lost. It is unwatched while the agent is stopped, or the zone is not in the site file."
    )
    report.table(("Zone", "Fully protected", "In part", "Blind", "Unwatched"), map(_zone_row, content["zones"]))
    for kind in dict.fromkeys([*SECTIONS, *sections]):
        report.heading(SECTIONS.get(kind, kind.replace("_", " ").capitalize()))
        if not (tables := sections[kind]):
            report.text("None in this period.")
        for title in list(tables):
            if title:
                report.heading(title, 3)
            rows = tables.pop(title).rows
            is_used = [any(map(itemgetter(place), rows)) for place in range(len(_HEADER))]
            report.table([*compress(_HEADER, is_used)], (compress(row, is_used) for row in rows))
    report.text(f"This report was made at {times['made']}.")
    return map(str.encode, report.pieces())


class _Table:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._repeats, self._latest_at = 0, 0

    def add(self, entry: Entry) -> None:
        """The last of a run of repeats stands for them all."""
        self._repeats = self._repeats + 1 if entry["type"] == "repeat" else 0
        if self._repeats > 1:
            del self.rows[self._latest_at :]
            entry = entry | {"note": f"the last of {self._repeats} repeats"}
        self._latest_at = len(self.rows)
        self.rows += _lines(entry)


def _sections(entries: Iterable[Entry]) -> tuple[dict[str, dict[str, _Table]], Seen]:
    """The tables of each kind, by their titles. Each incident has one of its own."""
    sections: dict[str, dict[str, _Table]] = defaultdict(lambda: defaultdict(_Table))
    seen: Seen = Counter()
    for entry in entries:
        kind, incident = entry["kind"], entry.get("incident")
        sections[kind][f"{entry['zone']}, incident {incident}" if kind == "incident" else ""].add(entry)
        seen[tuple(map(entry.get, _COUNTED_BY))] += 1
    return sections, seen


def _headlines(seen: Seen) -> dict[str, str]:
    def like(**fields: str) -> list[tuple[Any, ...]]:
        return [key for key in seen if all(key[_COUNTED_BY.index(name)] == fields[name] for name in fields)]

    def count(**fields: str) -> int:
        return sum(seen[key] for key in like(**fields))

    counts = {
        "Fires": len({key[0] for key in like(kind="incident", what="FIRE")}),
        "Urgent warnings": len({key[0] for key in like(kind="incident", what="URGENT")}),
        "Reset as false alarms": count(kind="incident", outcome="false_alarm"),
        "Warnings": count(kind="warning", what="WARNING"),
        "Drills": count(kind="drill"),
        "Walk tests": count(kind="walk_test", type="end_walk_test"),
        "Faults": count(kind="fault", what="Fault"),
    }
    return {name: f"{count:,}" for name, count in counts.items()}


def _zone_row(zone: dict[str, Any]) -> list[str]:
    protected, *lacks = seconds = [zone[name] for name in ("protected_s", "partly_s", "blind_s", "unwatched_s")]
    share = math.floor(1e4 * protected / (sum(seconds) or 1)) / 1e4  # down, so that 100% means all the time
    return [
        zone["zone"],
        f"{share:.2%} ({duration(protected)})",
        *(duration(each) if each else "–" for each in lacks),
    ]


def _lines(entry: Entry) -> Iterator[Row]:
    sensor = entry.get("sensor") if entry["kind"] != "fault" else None  # a fault's own words name it
    detail = " · ".join(filter(None, (sensor, entry.get("detail"), entry.get("note"))))
    # The same words come again and again, and are kept once.
    yield entry["local_time"], *map(sys.intern, (entry["what"], entry.get("zone", ""), entry.get("by", ""), detail))
    for each in entry.get("deliveries", ()):
        yield "", f"to {each['channel']}", "", "", _result(each)


def _result(delivery: dict[str, Any]) -> str:
    state, delay, attempts = delivery["state"], delivery["delay_s"], delivery["attempts"]
    result = _RESULTS.get(state, f"NOT delivered ({state})")
    if delay is not None:
        result += " at once" if state == "delivered" and delay < 1 else f" after {duration(delay)}"
    return " · ".join(filter(None, (result, attempts > 1 and f"{attempts} attempts", delivery["error"])))


class Format(NamedTuple):
    write: Callable[[Content], Iterator[bytes]]
    content_type: str


FORMATS = {
    "html": Format(as_html, "text/html"),
    "csv": Format(as_csv, "text/csv"),
    "json": Format(as_json, "application/json"),
}
