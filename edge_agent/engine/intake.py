"""The health stage: takes readings in order, with each sensor's deadlines in their place between them."""

import heapq
from collections import Counter
from collections.abc import Iterable

from edge_agent.engine.health.camera import CameraMonitor
from edge_agent.engine.parts import PENDING, Batch, SensorSlot
from edge_agent.engine.saved import NEVER
from edge_agent.inference.features import Running
from edge_agent.readings import Alive, Cached, Flag, FrameScore, Invalid, Missed, Reading, Supply, Value


class Intake:
    def __init__(
        self,
        slots: dict[str, SensorSlot],
        counts: Counter[tuple[str, str]],
        now: float,
        deadlines: list[tuple[float, str]] | None = None,
    ) -> None:
        self.slots, self.counts, self.now = slots, counts, now
        # A heap of (time, sensor). A reading does not move its sensor's entry: the entry is renewed when it is due.
        self.deadlines = deadlines or [(NEVER, "")]

    def watch(self, slots: Iterable[SensorSlot]) -> None:
        """Start the deadlines of new sensors."""
        for slot in slots:
            self._arm(slot, self.now)

    def take(self, readings: Iterable[Reading], until: float, batch: Batch) -> None:
        find, deadlines, now = self.slots.get, self.deadlines, self.now
        add_row, add_running, add_model = batch.rows.append, batch.running.append, batch.models.append
        for time, name, value in readings:
            slot = find(name)
            if slot is None:
                continue
            if time > now:
                now = time
                if deadlines[0][0] < now:
                    self._wake(now, batch)
            monitor = slot.monitor
            if type(value) is float:
                settled = monitor.settled
                running = monitor.read(now, value)
            else:
                settled, running = False, self._take_other(now, slot, value, batch)
            if running is not None:
                add_running(running)
                add_model(slot.model)
                add_row((now, slot, monitor.value, monitor.condition, PENDING))
                if settled and monitor.settled:
                    continue
            elif type(value) is float:
                self._discarded(now, slot, batch)
            self._arm(slot, now)
        self.now = max(now, until)
        self._wake(self.now, batch)

    def refresh(self, slot: SensorSlot, batch: Batch) -> None:
        """Pass on a sensor's condition after it was changed from outside."""
        monitor = slot.monitor
        batch.rows.append((self.now, slot, monitor.value, monitor.refresh(self.now), None))
        self._arm(slot, self.now)

    def _take_other(self, now: float, slot: SensorSlot, value: Value, batch: Batch) -> Running | None:
        monitor, kind = slot.monitor, slot.sensor.kind
        before = monitor.condition
        match value:
            case Supply():
                if not monitor.take_supply(value.volts):
                    return None
            case FrameScore() if isinstance(monitor, CameraMonitor):
                monitor.see(now, value)
                self.counts[kind, "skipped" if value.skipped else "scored"] += 1
                batch.rows.append((now, slot, monitor.value, monitor.condition, value.p_fire))
                return None
            case Cached() | float() | int():
                cached = type(value) is Cached
                if type(value) is Missed:
                    monitor.expect_missed(now)
                running = monitor.read(now, float(value.value if isinstance(value, Cached) else value), cached)
                if running is None:
                    self._discarded(now, slot, batch)
                return running
            case Flag():
                monitor.take_flag(now, value)
            case Alive():
                monitor.hear(now)
            case Invalid() | FrameScore():
                monitor.reject(now, value.reason if isinstance(value, Invalid) else "a frame is not a number")
                self.counts[kind, "invalid"] += 1
        if monitor.refresh(now) is not before:
            batch.rows.append((now, slot, monitor.value, monitor.condition, None))
        return None

    def _discarded(self, now: float, slot: SensorSlot, batch: Batch) -> None:
        self.counts[slot.sensor.kind, "invalid"] += 1
        batch.rows.append((now, slot, slot.monitor.value, slot.monitor.condition, None))

    def _arm(self, slot: SensorSlot, now: float) -> None:
        monitor = slot.monitor
        if (due := monitor.due(now)) < monitor.armed:
            monitor.armed = due
            heapq.heappush(self.deadlines, (due, slot.sensor.id))

    def _wake(self, until: float, batch: Batch) -> None:
        """A deadline at this very time waits, since more readings of that time may follow in another batch."""
        deadlines = self.deadlines
        while deadlines[0][0] < until:
            due, name = heapq.heappop(deadlines)
            slot = self.slots.get(name)
            if slot is None or due != (monitor := slot.monitor).armed:
                continue  # a reload removed the sensor, or an earlier deadline took its place
            monitor.armed, before = NEVER, monitor.condition
            if running := monitor.wake(due):
                batch.running.append(running)
                batch.models.append(slot.model)
                batch.rows.append((due, slot, monitor.value, monitor.refresh(due), PENDING))
                self.counts[slot.sensor.kind, "scored"] -= 1  # the scorer counts it, and it is no reading
            elif (not monitor.settled or monitor.silent.detail) and monitor.refresh(due) is not before:
                batch.rows.append((due, slot, monitor.value, monitor.condition, None))
            self._arm(slot, due)
