"""Takes the health stage's rows through the other stages, as seldom as gives the same result.

A call of ONNX Runtime or NumPy costs as much as dozens of readings. Nearly every reading is quiet: it comes from a
healthy sensor at rest, in a zone where nothing is going on, and so no score can make an event of it. Two things wait:

- Quiet rows are scored when a row comes that is news, when enough have gathered, or when someone looks.
- A zone without news is fused only when someone looks.
"""

from collections.abc import Callable, Iterable, Sequence

from edge_agent.config.fusion import Fusion
from edge_agent.engine import stages
from edge_agent.engine.alarms.zone import EventBuffer
from edge_agent.engine.parts import PENDING, Batch, ZoneSlot
from edge_agent.engine.scoring import Scorer
from edge_agent.readings import Kind

MOST_WAITING = 500  # rows: an alarm waits for them, about 1 ms


class Batcher:
    """Add rows to `batch`, then call `run`. Call `catch_up` before reading a score or a belief, or dropping this."""

    def __init__(
        self, zones: dict[str, ZoneSlot], kinds: Sequence[Kind], fusion: Fusion, scorer: Scorer, buffer: EventBuffer
    ) -> None:
        self._zones, self._kinds, self._fusion, self._scorer, self._buffer = zones, kinds, fusion, scorer, buffer
        self.batch = Batch()
        self._quiet_rows = 0  # at the start of the batch
        self._unfused: set[ZoneSlot] = set()

    def run(self, observer: Callable[[stages.Trace], None] | None, together: Iterable[ZoneSlot] | None = None) -> None:
        """With `together`, the batch is one change to those zones, which decide afterwards."""
        rows = self.batch.rows
        news = {slot.zone for _, slot, _, c, _ in rows[self._quiet_rows :] if observer or slot.is_news(c)}
        news.update(together or ())
        self._quiet_rows = len(rows)
        if news or len(rows) >= MOST_WAITING:
            self._process(news, observer, together is not None)

    def score_waiting(self) -> None:
        self._process(set(), None, False)

    def catch_up(self) -> None:
        self.score_waiting()
        if self._unfused:
            zones, self._unfused = list(self._unfused), set()
            masses = stages.by_kind(b"".join([zone.masses for zone in zones]), len(self._kinds))
            for zone, result in zip(zones, stages.fuse(masses, self._fusion).T.tolist(), strict=True):
                zone.alarm.fused = result

    def _process(self, news: set[ZoneSlot], observer: Callable[[stages.Trace], None] | None, together: bool) -> None:
        if not self.batch.rows:
            return
        batch, self.batch, self._quiet_rows = self.batch, Batch(), 0
        features, scores = self._scorer.score(batch)
        rows, smoothed, pooled = stages.pool(batch.rows, scores, news, self._unfused)
        if not rows:
            return
        masses = stages.by_kind(pooled, len(self._kinds))
        fused = stages.fuse(masses, self._fusion)
        if observer or self._scorer.zone_models:
            features = features[[slot.zone in news for _, slot, _, _, score in batch.rows if score is PENDING]]
        advice = self._scorer.advise(rows, features) if self._scorer.zone_models else {}
        stages.decide(rows, smoothed, fused, advice, self._zones, self._buffer, together)
        if observer:
            observer(stages.trace(rows, features, smoothed, masses, fused, advice, self._kinds, together))
