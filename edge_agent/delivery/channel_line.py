"""The queue of a channel that takes one message at a time: a service, an Apprise URL or the hub."""

import asyncio
import contextlib
import math
import time

from edge_agent.delivery.direct import Direct
from edge_agent.delivery.letters import Lane, Letter, Result, Send, SendError
from edge_agent.delivery.outbox import Line, Outbox
from edge_agent.delivery.wording import summarise
from edge_agent.errors import InputError
from edge_agent.events import Payload

FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = {Lane.ALARM: 8.0, Lane.FAULT: 30.0, Lane.REJECTED: 300.0}
LONGEST_RETRY_AFTER_S = {Lane.ALARM: 60.0, Lane.FAULT: 3600.0, Lane.REJECTED: 3600.0}
FAILURES_TO_FAULT = 5
REJECTIONS_TO_STEP_ASIDE = 3
GROUP_PATIENCE = 6  # faults that keep coming are told after so many times group_wait
LISTED_IN_GROUP = 100


def back_off(failures: int, lane: Lane) -> float:
    return min(FIRST_RETRY_S * 2.0 ** min(failures - 1, 20), LONGEST_RETRY_S[lane])


async def attempt(line: Line, send: Send, letter: Letter) -> SendError | None:
    """Try once, and return what went wrong."""
    letter.attempts += 1
    try:
        await send(letter.event)
    except Exception as error:
        # A bug in one channel's library must not end the daemon, and its text may hold a secret.
        failure = error if isinstance(error, SendError) else SendError(f"unexpected {type(error).__name__}")
        line.note_failure(letter, str(failure))
        return failure
    line.error = None
    return None


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == math.inf else seconds):
            await event.wait()


class ChannelLine(Line):
    """Each lane has a task, so that a fire does not even wait for a fault that is in flight."""

    def __init__(self, name: str, outbox: Outbox, send: Send) -> None:
        super().__init__(name, outbox)
        self.send = send
        self._wake = {lane: asyncio.Event() for lane in Lane}
        self._retry_at = dict.fromkeys(Lane, -math.inf)
        self._hold = (-math.inf, 0.0)  # when the receiver last asked for a pause, and for how long
        self._failures_in_a_row = 0
        self._ungrouped: dict[int, Letter] = {}
        self._first_fault_at = self._last_fault_at = self._grouped_at = -math.inf

    def admit(self, letter: Letter) -> None:
        super().admit(letter)
        if letter.groupable:
            # One that was stored before a restart has done its waiting.
            self._last_fault_at = time.monotonic() if self._outbox.running else -math.inf
            if not self._ungrouped:
                self._first_fault_at = self._last_fault_at
            self._ungrouped[letter.serial] = letter
        elif letter.lane is Lane.ALARM:
            self._retry_at[Lane.ALARM] = -math.inf
        self._wake[letter.lane].set()

    def finish(self, letter: Letter, result: Result) -> None:
        self._ungrouped.pop(letter.serial, None)
        super().finish(letter, result)

    async def run(self) -> None:
        await asyncio.gather(self._prepare(), *map(self._empty, Lane))

    async def _prepare(self) -> None:
        if isinstance(self.send, Direct):
            try:
                await self.send.prepare()
            except InputError as error:
                self.error = str(error)
                self.report("notify", f"cannot deliver to {self.name}: {error}")

    async def _empty(self, lane: Lane) -> None:
        failures = 0
        while True:
            self._wake[lane].clear()
            letter, due = self._next(lane)
            if letter is None or due > time.monotonic():
                await wait_for(self._wake[lane], due - time.monotonic())
                continue
            if letter.groupable:
                self._group()
            elif failure := await attempt(self, self.send, letter):
                failures += 1
                self._retry_at[lane] = time.monotonic() + back_off(failures, lane)
                self._failed(letter, failure)
            else:
                failures = self._failures_in_a_row = 0
                self.finish(letter, "delivered")
                self._retry_at[Lane.FAULT] = -math.inf  # the receiver is back
                if not self.lanes[Lane.REJECTED]:
                    self.report("notify", None)
            for wake in self._wake.values():
                wake.set()

    def _next(self, lane: Lane) -> tuple[Letter | None, float]:
        """The lane's next letter, and when it may go."""
        if not self.lanes[lane] or (lane is not Lane.ALARM and self.lanes[Lane.ALARM]):
            return None, math.inf
        asked_at, pause = self._hold
        due = max(self._retry_at[lane], asked_at + min(pause, LONGEST_RETRY_AFTER_S[lane]))
        if lane is not Lane.FAULT or len(self._ungrouped) < len(self.lanes[lane]):
            return next(letter for letter in self.lanes[lane].values() if not letter.groupable), due
        rules = self.host.site.alarms
        gathered = min(self._last_fault_at + rules.group_wait, self._first_fault_at + GROUP_PATIENCE * rules.group_wait)
        return next(iter(self._ungrouped.values())), max(due, gathered, self._grouped_at + rules.group_interval)

    def _group(self) -> None:
        """Replace the waiting sensor faults with one stored message, whose id then stays the same on each retry."""
        letters = list(self._ungrouped.values())
        latest = {(letter.event["zone"], letter.event.get("sensor")): letter.event for letter in letters}
        events = sorted(latest.values(), key=lambda event: event["type"] != "zone")
        with self.store.transaction():
            for letter in letters:
                self.finish(letter, "grouped")
            self.post(events[0] if len(events) == 1 else self._digest(events, letters[-1].event), Lane.FAULT)
        self._grouped_at = time.monotonic()

    def _digest(self, events: list[Payload], last: Payload) -> Payload:
        zones = {event["zone"] for event in events}
        return {
            "id": self.host.engine.new_id(),
            "type": "faults",
            "time": last["time"],
            "site": last["site"],
            "zone": zones.pop() if len(zones) == 1 else None,
            "reason": summarise(events),
            "count": len(events),
            "events": events[:LISTED_IN_GROUP],
        }

    def _failed(self, letter: Letter, failure: SendError) -> None:
        if failure.retry_after:
            self._hold = time.monotonic(), failure.retry_after
        self._failures_in_a_row += 1
        steps_aside = failure.rejected and letter.attempts >= REJECTIONS_TO_STEP_ASIDE and letter in self
        if steps_aside:
            self.move(letter, Lane.REJECTED)
        if steps_aside or self._failures_in_a_row == FAILURES_TO_FAULT:
            self.report("notify", f"cannot deliver to {self.name}: {failure}")
