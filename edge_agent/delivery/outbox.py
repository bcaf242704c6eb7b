"""The outbox: a bounded, stored queue for each channel, delivered at least once."""

import asyncio
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from edge_agent.daemon.service import Host
from edge_agent.delivery.notification import Lane, Letter, Result, is_fire
from edge_agent.events import Payload
from edge_agent.store.records import Store
from edge_agent.store.stamp import stamp

log = logging.getLogger(__name__)


class Line:
    """One channel's queue. A subclass says how it is emptied, in a task of its own, so that it delays no other."""

    def __init__(self, name: str, outbox: "Outbox") -> None:
        self.name = name
        self.host = outbox.host
        self.store = outbox.store
        self.lanes: dict[Lane, dict[int, Letter]] = {lane: {} for lane in Lane}
        self.results: Counter[Result] = Counter()
        self.failures = 0
        self.error: str | None = None  # of the last attempt
        self._outbox = outbox
        self._overflowed = False

    def __len__(self) -> int:
        return sum(map(len, self.lanes.values()))

    def __iter__(self) -> Iterator[Letter]:
        return itertools.chain.from_iterable(letters.values() for letters in self.lanes.values())

    def __contains__(self, letter: Letter) -> bool:
        return letter.serial in self.lanes[letter.lane]

    def post(self, event: Payload, lane: Lane) -> None:
        letter = Letter(next(self._outbox.serials), event, lane, stamp())
        self.save(letter)
        self.admit(letter)
        if len(self) > self.host.site.storage.outbox:
            self._evict()

    def save(self, letter: Letter) -> None:
        self.store.put("outbox", str(letter.serial), {"channel": self.name, "letter": letter})

    def admit(self, letter: Letter) -> None:
        """Take in a letter that is new or was stored."""
        self.lanes[letter.lane][letter.serial] = letter

    def move(self, letter: Letter, lane: Lane) -> None:
        del self.lanes[letter.lane][letter.serial]
        letter.lane = lane
        self.lanes[lane][letter.serial] = letter

    def finish(self, letter: Letter, result: Result) -> None:
        if self.lanes[letter.lane].pop(letter.serial, None) is None:
            return
        self.results[result] += 1
        with self.store.transaction():
            self.store.put("outbox", str(letter.serial), None)
            self._outbox.on_result(self.name, letter, result)
        if self._overflowed and not len(self):
            self._overflowed = False
            self.report("outbox", None)

    def note_failure(self, letter: Letter, reason: str) -> None:
        if reason != self.error:
            log.warning("cannot deliver to %s: %s", self.name, reason)
        self.failures += 1
        self.error = letter.error = reason

    def report(self, subject: str, fault: str | None) -> None:
        # Later, because a report is itself posted here, and must not go out from inside an open transaction.
        asyncio.get_running_loop().call_soon(self.host.report, f"{subject}:{self.name}", fault)

    async def run(self) -> None:
        """Empty the queue for ever."""

    def _evict(self) -> None:
        oldest_first = itertools.chain(*(self.lanes[lane].values() for lane in reversed(Lane)))
        if victim := next((letter for letter in oldest_first if not is_fire(letter.event)), None):
            self.finish(victim, "evicted")
            if not self._overflowed:
                self._overflowed = True
                self.report("outbox", f"the queue for {self.name} is full: its oldest messages go, but never a fire")


class Outbox:
    def __init__(self, host: Host, store: Store, on_result: Callable[[str, Letter, Result], None]) -> None:
        self.host = host
        self.store = store
        self.on_result = on_result
        self.lines: dict[str, Line] = {}
        self.serials = itertools.count()
        self._unclaimed: defaultdict[str, list[Letter]] = defaultdict(list)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._group: asyncio.TaskGroup | None = None

    def load(self) -> None:
        for serial, record in sorted((int(key), record) for key, record in self.store.all("outbox")):
            fields = record["letter"]
            self._unclaimed[record["channel"]].append(Letter(**fields | {"lane": Lane(fields["lane"])}))
            self.serials = itertools.count(serial + 1)

    def add(self, line: Line) -> None:
        """The line takes over what waits under its name."""
        self.remove(line.name)
        self.lines[line.name] = line
        for letter in self._unclaimed.pop(line.name, ()):
            line.admit(letter)
        self._launch(line)

    def remove(self, name: str) -> None:
        if task := self._tasks.pop(name, None):
            task.cancel()
        if (line := self.lines.pop(name, None)) is not None:
            self._unclaimed[name] = sorted(line, key=lambda letter: letter.serial)
            if line.error:
                line.report("notify", None)

    def drop_unclaimed(self) -> None:
        while self._unclaimed:
            name, letters = self._unclaimed.popitem()
            if letters:
                log.warning("channel %s is no longer configured: its %d messages are dropped", name, len(letters))
            for letter in letters:
                self.store.put("outbox", str(letter.serial), None)
                self.on_result(name, letter, "cancelled")

    async def run(self) -> None:
        self.drop_unclaimed()
        try:
            async with asyncio.TaskGroup() as self._group:
                for line in self.lines.values():
                    self._launch(line)
                await asyncio.Future()
        finally:
            self._group = None

    def _launch(self, line: Line) -> None:
        if self._group:
            self._tasks[line.name] = self._group.create_task(line.run())
