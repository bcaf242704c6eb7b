"""The health stage: takes readings in order, with each sensor's deadlines in their place between them."""

import heapq
from collections import Counter
from collections.abc import Iterable

from edge_agent.engine.health.detectors import CameraMonitor
from edge_agent.engine.parts import PENDING, Batch, Channel
from edge_agent.readings import Alive, Cached, Flag, FrameScore, Invalid, Reading, Supply, Value
from edge_agent.saved import NEVER


class Intake:
    def __init__(self, channels: dict[str, Channel], counts: Counter[tuple[str, str]], now: float) -> None:
        self.channels, self.counts, self.now = channels, counts, now
        # A heap of (time, sensor). A reading does not move its sensor's entry: the entry is renewed when it is due.
        self.deadlines: list[tuple[float, str]] = [(NEVER, "")]
        for channel in channels.values():
            self._arm(channel, now)

    def take(self, readings: Iterable[Reading], until: float) -> Batch:
        batch = Batch()
        find, deadlines, now = self.channels.get, self.deadlines, self.now
        add_row, add_running, add_model = batch.rows.append, batch.running.extend, batch.models.append
        for time, name, value in readings:
            channel = find(name)
            if channel is None:
                continue
            if time > now:
                now = time
                if deadlines[0][0] < now:
                    self._wake(now, batch)
            monitor = channel.monitor
            if type(value) is float:
                settled = monitor.settled
                running = channel.read(now, value)
            else:
                settled, running = False, self._take_other(now, channel, value, batch)
            if running is not None:
                add_running(running)
                add_model(channel.model)
                add_row((now, channel, monitor.value, monitor.condition, PENDING))
                if settled and monitor.settled:
                    continue
            elif type(value) is float:
                self._discarded(now, channel, batch)
            self._follow_up(now, channel, batch)
        self.now = max(now, until)
        self._wake(self.now, batch)
        return batch

    def refresh(self, channel: Channel, batch: Batch) -> None:
        """Pass on a sensor's condition after it was changed from outside."""
        monitor = channel.monitor
        batch.rows.append((self.now, channel, monitor.value, monitor.refresh(self.now), None))
        self._arm(channel, self.now)

    def _take_other(self, now: float, channel: Channel, value: Value, batch: Batch) -> tuple[float, ...] | None:
        monitor, kind = channel.monitor, channel.sensor.kind
        before = monitor.condition
        match value:
            case Supply():
                if not monitor.supply(value.volts):
                    return None
            case FrameScore() if isinstance(monitor, CameraMonitor):
                monitor.see(now, value)
                self.counts[kind, "skipped" if value.skipped else "scored"] += 1
                batch.rows.append((now, channel, monitor.value, monitor.condition, value.p_fire))
                return None
            case Cached() | float() | int():
                cached = isinstance(value, Cached)
                running = channel.read(now, float(value.value if isinstance(value, Cached) else value), cached)
                if running is None:
                    self._discarded(now, channel, batch)
                return running
            case Flag():
                monitor.flag(now, value)
            case Alive():
                monitor.hear(now)
            case Invalid() | FrameScore():
                monitor.reject(now, value.reason if isinstance(value, Invalid) else "a frame is not a number")
                self.counts[kind, "invalid"] += 1
        if monitor.refresh(now) is not before:
            batch.rows.append((now, channel, monitor.value, monitor.condition, None))
        return None

    def _discarded(self, now: float, channel: Channel, batch: Batch) -> None:
        self.counts[channel.sensor.kind, "invalid"] += 1
        batch.rows.append((now, channel, channel.monitor.value, channel.monitor.condition, None))

    def _follow_up(self, now: float, channel: Channel, batch: Batch) -> None:
        acquitted = channel.zone.group.acquitted
        while acquitted:
            other = acquitted.pop()
            batch.rows.append((now, self.channels[other.sensor.id], other.value, other.refresh(now), None))
        self._arm(channel, now)

    def _arm(self, channel: Channel, now: float) -> None:
        monitor = channel.monitor
        if (due := monitor.due(now)) < monitor.armed:
            monitor.armed = due
            heapq.heappush(self.deadlines, (due, channel.sensor.id))

    def _wake(self, until: float, batch: Batch) -> None:
        """A deadline at this very time waits, since more readings of that time may follow in another batch."""
        deadlines = self.deadlines
        while deadlines[0][0] < until:
            due, name = heapq.heappop(deadlines)
            channel = self.channels[name]
            monitor = channel.monitor
            if due != monitor.armed:
                continue  # an earlier deadline took its place
            monitor.armed, before = NEVER, monitor.condition
            may_differ = monitor.wake(due)
            if running := monitor.hold(due):
                batch.running.extend(running)
                batch.models.append(channel.model)
                batch.rows.append((due, channel, monitor.value, monitor.refresh(due), PENDING))
                self.counts[channel.sensor.kind, "scored"] -= 1  # the scorer counts it, and it is no reading
            elif may_differ and monitor.refresh(due) is not before:
                batch.rows.append((due, channel, monitor.value, monitor.condition, None))
            self._follow_up(due, channel, batch)
