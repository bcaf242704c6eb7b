"""The queue of a channel that takes one message at a time: a service, an Apprise URL or the hub."""

import asyncio
import math
import time
from collections.abc import Collection

from edge_agent.delivery.apprise_sender import Direct
from edge_agent.delivery.notification import Lane, Letter, Send, SendError, is_fire
from edge_agent.delivery.outbox import Line, Outbox
from edge_agent.delivery.wording import summarise
from edge_agent.errors import InputError
from edge_agent.events import Payload
from edge_agent.store.stamp import age, same_boot
from edge_agent.tasks import wait_for

FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = {Lane.ALARM: 8.0, Lane.FAULT: 30.0, Lane.REJECTED: 300.0}
LONGEST_RETRY_AFTER_S = {Lane.ALARM: 60.0, Lane.FAULT: 3600.0, Lane.REJECTED: 3600.0}
FAILURES_TO_FAULT = 5
REJECTIONS_TO_STEP_ASIDE = 3
FAILURES_TO_TRY_PAST = 5
MOST_AHEAD_OF_A_FIRE = 8
GROUP_PATIENCE = 6  # faults that keep coming are told after so many times group_wait
LISTED_IN_GROUP = 50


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


def _first_alarm(letters: Collection[Letter]) -> Letter:
    """The oldest, unless a fire is far back in the queue. Then its zone goes first, still in that zone's order."""
    ahead, fire = next(((n, letter) for n, letter in enumerate(letters) if is_fire(letter.event)), (0, None))
    if fire and ahead > MOST_AHEAD_OF_A_FIRE:
        return next(letter for letter in letters if letter.event.get("zone") == fire.event["zone"])
    return next(iter(letters))


class ChannelLine(Line):
    """Each lane has a task, so that a fire does not even wait for a fault that is in flight."""

    def __init__(self, name: str, outbox: Outbox, send: Send) -> None:
        super().__init__(name, outbox)
        self.send = send
        self._wake = {lane: asyncio.Event() for lane in Lane}
        self._retry_at = dict.fromkeys(Lane, -math.inf)
        self._hold = (-math.inf, 0.0)  # when the receiver last asked for a pause, and for how long
        self._failures_in_a_row = 0
        self._grouped_at = -math.inf

    def admit(self, letter: Letter) -> None:
        super().admit(letter)
        if letter.lane is Lane.ALARM:
            self._retry_at[Lane.ALARM] = -math.inf
        self._wake[letter.lane].set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as jobs:
            for job in (self._prepare(), self._gather(), *map(self._empty, LONGEST_RETRY_S)):
                jobs.create_task(job)

    async def _prepare(self) -> None:
        if isinstance(self.send, Direct):
            try:
                await self.send.prepare()
            except InputError as error:
                self.error = str(error)
                self._complain(error)

    async def _empty(self, lane: Lane) -> None:
        failures = 0
        while True:
            self._wake[lane].clear()
            letter, due = self._next(lane)
            if letter is None or due > time.monotonic():
                await wait_for(self._wake[lane], due - time.monotonic())
                continue
            failure = await self._try(letter)
            if failure is None or await self._try_past(letter, failure):
                failures = 0
            else:
                failures += 1
                self._retry_at[lane] = time.monotonic() + back_off(failures, lane)
            for wake in self._wake.values():
                wake.set()

    async def _try(self, letter: Letter) -> SendError | None:
        if failure := await attempt(self, self.send, letter):
            self._failed(letter, failure)
            return failure
        self._failures_in_a_row = 0
        self.finish(letter, "delivered")
        self._retry_at[Lane.FAULT] = -math.inf  # the receiver is back
        if not self.lanes[Lane.REJECTED]:
            self.report("notify", None)
        return None

    async def _try_past(self, stuck: Letter, failure: SendError) -> bool:
        """A receiver that takes a later letter is not down: it fails on this one, which must not hold up a fire."""
        if not failure.unclear or stuck.attempts < FAILURES_TO_TRY_PAST or stuck.lane is Lane.REJECTED:
            return False
        behind = [
            letter
            for letter in self
            if stuck.lane <= letter.lane <= Lane.FAULT
            and letter is not stuck
            and (is_fire(letter.event) or not is_fire(stuck.event))
        ]
        if not behind or await self._try(min(behind, key=lambda letter: (not is_fire(letter.event), letter.attempts))):
            return False
        self._step_aside(stuck, failure)
        return True

    def _next(self, lane: Lane) -> tuple[Letter | None, float]:
        """The lane's next letter, and when it may go."""
        if not self.lanes[lane] or (lane is not Lane.ALARM and self.lanes[Lane.ALARM]):
            return None, math.inf
        asked_at, pause = self._hold
        due = max(self._retry_at[lane], asked_at + min(pause, LONGEST_RETRY_AFTER_S[lane]))
        letters = self.lanes[lane].values()
        return _first_alarm(letters) if lane is Lane.ALARM else next(iter(letters)), due

    async def _gather(self) -> None:
        waiting, wake = self.lanes[Lane.GATHERING].values(), self._wake[Lane.GATHERING]
        while True:
            wake.clear()
            rules, seconds = self.host.site.alarms, math.inf
            if waiting:
                first, last = next(iter(waiting)).posted, next(reversed(waiting)).posted
                patience = GROUP_PATIENCE * rules.group_wait - age(first) if same_boot(first) else 0
                gathered = min(rules.group_wait - age(last), patience)
                seconds = max(gathered, self._grouped_at + rules.group_interval - time.monotonic())
            if seconds > 0:
                await wait_for(wake, seconds)
            else:
                self._group(list(waiting))

    def _group(self, letters: list[Letter]) -> None:
        """Replace the gathered sensor faults with one stored message, whose id then stays the same on each retry."""
        gathered = [event for letter in letters for event in letter.event["events"]]
        latest = {(event["zone"], event.get("sensor")): event for event in gathered}
        events = sorted(latest.values(), key=lambda event: event["type"] != "zone")
        with self.store.transaction():
            for letter in letters:
                self.finish(letter, "grouped")
            self.post(events[0] if len(events) == 1 else self._digest(events, gathered[-1]), Lane.FAULT)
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
        if failure.rejected and letter.attempts >= REJECTIONS_TO_STEP_ASIDE:
            self._step_aside(letter, failure)
        elif self._failures_in_a_row == FAILURES_TO_FAULT:
            self._complain(failure)

    def _step_aside(self, letter: Letter, failure: SendError) -> None:
        if letter in self:
            self.move(letter, Lane.REJECTED)
            self._complain(failure)

    def _complain(self, error: Exception) -> None:
        self.report("notify", f"cannot deliver to {self.name}: {error}")
