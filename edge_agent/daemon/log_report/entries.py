"""A report's entries. As dictionaries they would take five times their log, so each day is kept as JSON."""

from collections.abc import Iterator
from operator import itemgetter

import orjson

from edge_agent.store.log_files import Entry
from edge_agent.store.records import pack


class Entries:
    """Iterating gives them in order of time."""

    def __init__(self) -> None:
        self._days: dict[str, bytes] = {}
        self._count = 0

    def add(self, day: str, entries: list[Entry]) -> None:
        known = orjson.loads(self._days.get(day, b"[]"))
        self._days[day] = pack(sorted(known + entries, key=itemgetter("time")))
        self._count += len(entries)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Entry]:
        for day in sorted(self._days):
            yield from orjson.loads(self._days[day])
