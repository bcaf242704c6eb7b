"""The `alerts` topic: every event, at QoS 1, kept until the broker has answered."""

import asyncio
import itertools
from functools import partial

import orjson

from edge_agent.delivery.notification import Lane, Letter
from edge_agent.delivery.outbox import Line, Outbox

# Few faults are in flight at a time, so that a fire never queues behind many in the socket.
WINDOW = 16
RETRY_S = 1.0


class BrokerLine(Line):
    def __init__(self, outbox: Outbox) -> None:
        super().__init__("mqtt", outbox)
        self._in_flight: set[int] = set()
        self._retry: asyncio.TimerHandle | None = None

    def admit(self, letter: Letter) -> None:
        if letter.lane is Lane.ALARM and letter.event["type"] == "zone":
            # A zone's states stay in order, or an old `blind` would follow the fire that overtook it.
            zone, waiting = letter.event["zone"], self.lanes[Lane.FAULT].values()
            for older in [old for old in waiting if old.event["type"] == "zone" and old.event["zone"] == zone]:
                self.move(older, Lane.ALARM)
        super().admit(letter)

    def flush(self, *, backlog: bool = False) -> None:
        """Send what can go now, without waiting for a turn of the loop."""
        if not self.host.link.connected or not len(self):
            return
        alarms, faults = self.lanes[Lane.ALARM], self.lanes[Lane.FAULT]
        letters = [*alarms.values(), *itertools.islice(faults.values(), WINDOW)]
        if not backlog and len(faults) <= WINDOW:
            letters.sort(key=lambda letter: letter.serial)  # with nothing to overtake, events keep their order
        topic = self.host.topic("alerts")
        for letter in letters:
            if letter.serial not in self._in_flight:
                self._in_flight.add(letter.serial)
                letter.attempts += 1
                answer = self.host.link.deliver(topic, orjson.dumps(letter.event, option=orjson.OPT_SERIALIZE_NUMPY))
                answer.add_done_callback(partial(self._answered, letter))

    async def drain(self) -> None:
        while self._in_flight:
            await asyncio.sleep(0.01)

    def _answered(self, letter: Letter, answer: asyncio.Future[None]) -> None:
        self._in_flight.discard(letter.serial)
        if not answer.cancelled() and answer.exception() is None:
            self.error = None
            self.finish(letter, "delivered")
            if not self._in_flight:
                self.flush(backlog=True)
            return
        self.note_failure(letter, "the broker is away" if answer.cancelled() else str(answer.exception()))
        if self._retry:
            self._retry.cancel()
        self._retry = asyncio.get_running_loop().call_later(RETRY_S, partial(self.flush, backlog=True))
