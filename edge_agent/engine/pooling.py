"""Smooths each sensor's score and keeps the strongest of each kind in a zone.

Sensors of one kind are not independent witnesses, and twenty quiet ones must not outvote the one above the fire.
"""

from array import array
from typing import Any

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.engine.saved import LONG_AGO, SavedSource, times

PAST_LEVEL_SCORE = 0.9  # the least that a sensor past its level scores, whatever its model says
_TRUSTED_RANK = 1.0  # above any mass, so that a healthy sensor goes before every faulty one
_SILENT_RANK = -1.0


class Pool:
    """One kind in one zone. It writes its m(fire) and m(no fire) to its two places in the zone's `masses`."""

    __slots__ = ("leader", "masses", "place", "sources")

    def __init__(self, masses: "array[float]", place: int) -> None:
        self.masses, self.place = masses, place
        self.sources: list[Source] = []
        self.leader: Source | None = None


class Source:
    """One sensor's part in a pool."""

    __slots__ = (
        "fire",
        "floor",
        "keep",
        "no_fire",
        "period",
        "pool",
        "r_fire",
        "r_no_fire",
        "rank",
        "score",
        "smoothed",
        "time",
    )

    def __init__(self, sensor: Sensor, fusion: Fusion, pool: Pool) -> None:
        self.pool, self.r_fire, self.r_no_fire = pool, fusion.r_fire, fusion.r_no_fire
        self.period = sensor.report_seconds or 1.0
        self.keep = fusion.smoothing if sensor.report_seconds and not sensor.binary else 0.0
        self.floor = 0.0 if sensor.kind == "rgb" and sensor.is_camera else PAST_LEVEL_SCORE
        self.smoothed = self.fire = self.no_fire = 0.0
        self.score: float | None = 0.0  # the latest, unsmoothed; None if the model rejected the reading
        self.time = LONG_AGO
        self.rank = _SILENT_RANK
        pool.sources.append(self)

    def update(self, now: float, score: float | None, weight: float, trusted: bool, past_level: bool) -> float | None:
        """Take a new score, or None for a change of condition alone. Returns the score in force, if any."""
        if score is not None:
            if score == score:
                score = 0.0 if score < 0.0 else 1.0 if score > 1.0 else score  # float32 sums overshoot
                periods = (now - self.time) / self.period
                keep = self.keep ** (periods if periods < 1e9 else 1.0) if self.keep else 0.0
                self.smoothed, self.time, self.score = score + keep * (self.smoothed - score), now, score
            else:
                self.score = None

        p: float | None = self.smoothed
        if not weight:
            p = None
        elif past_level:
            # Smoothing and rejection must never make an alarm later than a threshold's.
            p = max(self.smoothed, self.score or 0.0, self.floor)
        elif self.score is None:
            p = None

        if p is None:
            self.fire = self.no_fire = 0.0
            rank = _SILENT_RANK
        else:
            self.fire, self.no_fire = weight * self.r_fire * p, weight * self.r_no_fire * (1.0 - p)
            rank = self.fire + _TRUSTED_RANK if trusted else self.fire

        pool = self.pool
        leader, fell, self.rank = pool.leader, rank < self.rank, rank
        if leader is self and fell:
            for source in pool.sources:
                if source.rank > rank:
                    leader, rank = source, source.rank
        elif leader is None or rank > leader.rank:
            leader = self
        elif leader is not self:
            return p
        pool.leader = leader
        pool.masses[pool.place], pool.masses[pool.place + 1] = leader.fire, leader.no_fire
        return p

    def save(self, now: float) -> dict[str, Any]:
        return {"smoothed": self.smoothed, "score": self.score} | times(now, time=self.time)

    def load(self, saved: SavedSource, then: float) -> None:
        self.smoothed, self.score = saved["smoothed"], saved["score"]
        self.time = then + saved.get("time", LONG_AGO)
