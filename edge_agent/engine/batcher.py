"""Takes the health stage's rows through the other stages, as seldom as gives the same result.

A call of ONNX Runtime or NumPy costs as much as dozens of readings. Nearly every reading is quiet: it comes from a
healthy sensor at rest, in a zone where nothing is going on, and so no score can make an event of it. Two things wait:

- Quiet rows are scored once a row comes that is news, or enough have gathered, or someone looks.
- Their scores are pooled and fused once their own zone has news, or someone looks at it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from edge_agent.config.fusion import Fusion
from edge_agent.engine import stages
from edge_agent.engine.alarms.zone import EventBuffer
from edge_agent.engine.parts import PENDING, Batch, ZoneSlot
from edge_agent.engine.scoring import Scorer
from edge_agent.readings import Kind

Observer: TypeAlias = Callable[[stages.Trace], None]

MOST_WAITING = 500  # rows, which hold up an alarm for about 1 ms
FUSED_TOGETHER = 300  # sensors


class Batcher:
    """Add rows to `batch`, then call `run`. Call `score_waiting` before dropping it."""

    def __init__(
        self, zones: dict[str, ZoneSlot], kinds: Sequence[Kind], fusion: Fusion, scorer: Scorer, buffer: EventBuffer
    ) -> None:
        self._zones, self._kinds, self._fusion, self._scorer, self._buffer = zones, kinds, fusion, scorer, buffer
        self.batch = Batch()
        self._quiet_rows = 0  # at the start of the batch
        self._groups: dict[ZoneSlot, list[ZoneSlot]] = {}
        room = 0
        for zone in zones.values():
            if (room := room - len(zone.slots)) < 0:
                group: list[ZoneSlot] = []
                room = FUSED_TOGETHER - len(zone.slots)
            group.append(zone)
            self._groups[zone] = group

    @property
    def waiting(self) -> Counter[tuple[str, str]]:
        return Counter(self._scorer.models[place][1] for place in self.batch.models)

    def run(self, observer: Observer | None, together: Iterable[ZoneSlot] | None = None) -> None:
        """With `together`, the batch is one change to those zones, which decide afterwards."""
        rows = self.batch.rows
        news = {slot.zone for _, slot, _, c, _ in rows[self._quiet_rows :] if observer or slot.is_news(c)}
        news.update(together or ())
        self._quiet_rows = len(rows)
        if news or len(rows) >= MOST_WAITING:
            self._process(news, observer, together is not None)

    def score_waiting(self) -> None:
        if self.batch.rows:
            self._process(set(), None, False)

    def replace(self, old: ZoneSlot, new: ZoneSlot) -> None:
        """While no row waits."""
        group = self._groups[new] = self._groups.pop(old)
        group[group.index(old)] = new

    def catch_up(self, zone: ZoneSlot) -> None:
        """Bring its belief up to date. Its neighbours share the call, since whoever looks at one looks at all."""
        self.score_waiting()
        if zone.pool_waiting():
            zones = [each for each in self._groups[zone] if each.pool_waiting()]
            masses = stages.by_kind(b"".join([each.masses for each in zones]), len(zones))
            for each, result in zip(zones, stages.fuse(masses, self._fusion).T.tolist(), strict=True):
                each.alarm.fused, each.is_unfused = result, False

    def _process(self, news: set[ZoneSlot], observer: Observer | None, together: bool) -> None:
        batch, self.batch, self._quiet_rows = self.batch, Batch(), 0
        features, scores = self._scorer.score(batch)
        for zone in news:
            zone.pool_waiting()
            zone.is_unfused = False
        rows, smoothed, pooled = stages.pool(batch.rows, scores, news)
        if not rows:
            return
        masses = stages.by_kind(pooled, len(rows))
        fused = stages.fuse(masses, self._fusion)
        if observer or self._scorer.zone_models:
            features = features[[slot.zone in news for _, slot, _, _, score in batch.rows if score is PENDING]]
        advice = self._scorer.advise(rows, features) if self._scorer.zone_models else {}
        stages.decide(rows, smoothed, fused, advice, self._zones, self._buffer, together)
        if observer:
            observer(stages.trace(rows, features, smoothed, masses, fused, advice, self._kinds, together))
