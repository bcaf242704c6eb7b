"""Takes each event, stores it together with the state that it stems from, and only then sends it."""

import asyncio
import contextlib
import time
from collections.abc import Sequence

from edge_agent.delivery.broker_line import BrokerLine
from edge_agent.delivery.letters import Lane, is_fault
from edge_agent.delivery.outbox import Outbox
from edge_agent.events import Payload
from edge_agent.runtime.service import Host, Service
from edge_agent.store.memory import SiteMemory
from edge_agent.store.records import Store


class Delivery(Service):
    @classmethod
    def of(cls, host: Host) -> "Delivery":
        return cls(host)

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.store = Store(host.site.state_folder, host.report)
        self.memory = SiteMemory(host, self.store)
        self.outbox = Outbox(host, self.store, lambda *_: None)
        self.alerts = BrokerLine(self.outbox)

    async def start(self) -> None:
        await self.store.open()
        self.outbox.load()
        self.outbox.add(self.alerts)
        self.host.announce([event.payload(self.host.site.site, time.time()) for event in self.memory.restore()])

    async def run(self) -> None:
        await asyncio.gather(self.store.run(), self.memory.run(), self.outbox.run())

    async def stop(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.alerts.drain(), 1)
        self.memory.save_all()
        await self.store.close()

    def on_events(self, payloads: Sequence[Payload]) -> None:
        with self.store.transaction():
            for event in payloads:
                self.alerts.post(event, Lane.FAULT if is_fault(event) else Lane.ALARM)
            self.memory.save({event["zone"] for event in payloads if "zone" in event})
        self.alerts.flush()

    def on_connection(self, connected: bool) -> None:
        self.alerts.flush(backlog=True)

    def on_reload(self) -> None:
        self.memory.on_reload()
