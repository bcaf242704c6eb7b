"""The store as the daemon uses it.

A change is made in memory and appended to the journal in RAM before anyone hears of it, so kill -9 loses nothing.
A thread then commits it to SQLite, so a power cut loses only what the disk had not finished. No alarm waits for it,
but whoever sent the change is answered only then, so that it can send it again.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import orjson

from edge_agent.errors import InputError
from edge_agent.events import ReportFault
from edge_agent.store.database import Changes, CorruptError, StateDatabase
from edge_agent.store.folder import claim, clear_the_way, memory_file
from edge_agent.store.stamp import stamp
from edge_agent.store.write_ahead_log import WriteAheadLog
from edge_agent.tasks import Worker, wait_for

log = logging.getLogger(__name__)

T = TypeVar("T")
FILE_NAME = "agent.db"
RETRY_S = 2.0
SLOW_S, STALL_S = 1.0, 15.0
QUICK_FAILURE_S = 0.1  # as on a full disk, which may have room again at any moment
PAUSE_S = 0.02  # lets an alert and its receipt share one commit
SET_ASIDE_FAULT_S = 3600.0


def pack(record: Any) -> bytes:
    """The copy drops the spare room that orjson leaves in its buffer."""
    return bytes(memoryview(orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY)))


def read_stored(folder: Path) -> Changes:
    """What the store holds, for a command that only looks. It takes no lock and writes nothing. Raises OSError."""
    stored: Changes = {}
    unsaved = WriteAheadLog(journal).read() if (journal := memory_file(folder, "journal")) else {}
    with contextlib.suppress(FileNotFoundError):
        StateDatabase(folder / FILE_NAME).salvage_into(stored)
    return stored | unsaved


class Store:
    """JSON records by collection and key. `report(component, fault)` hears of trouble with the disk."""

    def __init__(self, folder: Path, report: ReportFault) -> None:
        self.folder = folder
        self._report = report
        self._database = StateDatabase(folder / FILE_NAME)
        self._records: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._unsaved: Changes = {}
        self._transaction: Changes | None = None
        self._changed, self._awaited = asyncio.Event(), asyncio.Event()
        self._lock: int | None = None
        self._damage: str | None = None
        self._transactions = 0
        self._waits: list[asyncio.Future[None]] = []  # for changes that are not committed yet
        self._keeps_up = True

    async def open(self) -> None:
        """Raises RunError if another agent has the folder. No other trouble stops it."""
        self._journal = WriteAheadLog(self._claim())
        self._worker = Worker("store")
        if moved := await self._worker.call(clear_the_way, self.folder):
            self._report_damage(f"a file and a folder had changed places: set aside as {', '.join(moved)}")
        stored = await self._worker.call(self._read)
        self._unsaved = self._journal.read()
        for (collection, key), value in (stored | self._unsaved).items():
            if value is not None:
                self._records[collection][key] = value
        await self._take_over_topic_file()
        self.put("agent", "started", stamp())  # so that a disk that takes no writes is found before it matters

    def get(self, collection: str, key: str) -> Any:
        """A copy of the record, or None."""
        return orjson.loads(self._records[collection].get(key, b"null"))

    def all(self, collection: str) -> Iterator[tuple[str, Any]]:
        for key, value in list(self._records[collection].items()):
            yield key, orjson.loads(value)

    def load(self, collection: str, parse: Callable[[str, Any], T]) -> dict[str, T]:
        """Each record as `parse(key, record)` gives it. One that it refuses is set aside, and costs no other."""
        loaded = {}
        for key, record in self.all(collection):
            try:
                loaded[key] = parse(key, record)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                with self.transaction():
                    self.put("set-aside", f"{collection}/{key}", record)
                    self.put(collection, key, None)
                why = error if isinstance(error, InputError) else repr(error)
                self._report("memory", f"the stored record {collection}/{key} is unusable and is set aside: {why}")
        return loaded

    def records(self, collection: str) -> dict[str, bytes]:
        """As JSON, for a thread to read."""
        return dict(self._records[collection])

    @property
    def is_on_disk(self) -> bool:
        return not self._unsaved

    def dump(self) -> dict[str, dict[str, bytes]]:
        return {collection: dict(records) for collection, records in self._records.items() if records}

    def keys(self, collection: str) -> set[str]:
        return set(self._records[collection])

    def size(self, collection: str) -> int:
        return sum(map(len, self._records[collection].values()))

    def put(self, collection: str, key: str, record: Any) -> None:
        """None deletes."""
        value = None
        if record is not None:
            value = self._records[collection][key] = pack(record)
        elif self._records[collection].pop(key, None) is None:
            return
        with self.transaction() as changes:
            changes[collection, key] = value

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Changes]:
        """After a crash, all the changes made inside are there, or none. Do not await inside."""
        if self._transaction is not None:
            yield self._transaction
            return
        changes: Changes = {}
        self._transaction = changes
        try:
            yield changes
        finally:
            self._transaction = None
            if changes:
                self._unsaved.update(changes)
                self._journal.append(changes, self._unsaved)
                self._changed.set()
                self._transactions += 1

    def saving(self, work: Callable[[], object]) -> asyncio.Future[None] | None:
        """Do the work. The result ends once its changes, and those of earlier work, are on the disk.

        It ends after SLOW_S in any case. A disk that missed that, or failed slowly, is not waited for until it commits.
        """
        before = self._transactions
        work()
        if self._transactions != before and self._keeps_up:
            loop = asyncio.get_running_loop()
            self._waits.append(loop.create_future())
            loop.call_later(SLOW_S, self._give_up, self._waits[-1])
            self._awaited.set()
        return self._waits[-1] if self._waits else None

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            stalled = asyncio.get_running_loop().call_later(STALL_S, self._report, "store", "the disk does not answer")
            try:
                fault = await self._commit()
            finally:
                stalled.cancel()
            self._report("store", fault)
            await asyncio.sleep(PAUSE_S)
            if fault:
                await wait_for(self._awaited, RETRY_S)

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3):
                if fault := await self._commit():
                    log.error("%s", fault)
                await self._worker.call(self._database.close)
        self._worker.close()
        if self._lock is not None:
            os.close(self._lock)

    async def _take_over_topic_file(self) -> None:
        """Release 0.1.0 kept the topics announced to Home Assistant in a file of their own."""
        path = self.folder / "home-assistant.json"
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            topics = orjson.loads(await self._worker.call(path.read_bytes))["topics"]
            self.put("home_assistant", "topics", [topic for topic in topics if isinstance(topic, str)])
            await self._worker.call(path.unlink)

    def _read(self) -> Changes:
        stored: Changes = {}
        try:
            try:
                self._database.read_into(stored)
            except OSError:
                if (scratch := memory_file(self.folder, "copy")) is None:
                    raise
                self._database.read_copy_into(stored, scratch)
        except CorruptError as error:
            self._damage = str(error)
        except OSError as error:
            if os.path.lexists(self._database.path):
                self._damage = f"it cannot be read: {error}"
        if self._damage:
            with contextlib.suppress(OSError):
                self._database.salvage_into(stored)
        return stored

    async def _commit(self) -> str | None:
        """Returns the fault, if there is one."""
        covered, began = len(self._waits), time.monotonic()
        self._awaited.clear()
        fault = await self._write()
        for wait in self._waits[:covered]:
            if not wait.done():
                wait.set_result(None)
        del self._waits[:covered]
        self._keeps_up = not fault or time.monotonic() - began < QUICK_FAILURE_S
        return fault

    def _give_up(self, wait: asyncio.Future[None]) -> None:
        if not wait.done():
            self._keeps_up = False
            wait.set_result(None)

    async def _write(self) -> str | None:
        try:
            if self._damage:
                await self._start_afresh(self._damage)
            self._changed.clear()
            batch = dict(self._unsaved)
            await self._worker.call(self._database.write, batch)
        except (OSError, CorruptError) as error:
            if isinstance(error, CorruptError):
                self._damage = str(error)
            self._changed.set()
            return f"cannot write to {self.folder}: {getattr(error, 'strerror', None) or error}"
        for address, value in batch.items():
            if self._unsaved.get(address, ...) is value:
                del self._unsaved[address]
        self._journal.replace(self._unsaved)
        return None

    def _claim(self) -> Path | None:
        """Lock the folder, again if it was deleted with its lock. Returns where its journal lies."""
        with contextlib.suppress(OSError):  # the next commit reports it
            self._lock = claim(self.folder, self._lock)
        return memory_file(self.folder, "journal")

    async def _start_afresh(self, damage: str) -> None:
        """Keep the damaged file for a person to look at, and give a new one all that is known."""
        for collection, records in self._records.items():
            self._unsaved.update({(collection, key): value for key, value in records.items()})
        self._journal.move(await self._worker.call(self._claim), self._unsaved)
        name = await self._worker.call(self._database.replace, dict(self._unsaved))
        self._damage = None
        self._report_damage(f"the store was corrupt ({damage}) and is set aside as {name}")

    def _report_damage(self, fault: str) -> None:
        self._report("store-file", fault)
        asyncio.get_running_loop().call_later(SET_ASIDE_FAULT_S, self._report, "store-file", None)
