"""Smooths each sensor's score and keeps the strongest of each kind in a zone.

Sensors of one kind are not independent witnesses, and twenty quiet ones must not outvote the one above the fire.
"""

from array import array
from operator import attrgetter
from typing import Any

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.engine.alarms.policy import PAST_LEVEL_SCORE, SUPPORT
from edge_agent.engine.health.condition import Condition
from edge_agent.engine.saved import LONG_AGO, SavedSource, times

GROUP_SIZE = 16
_SILENT_RANK = -1.0
_rank = attrgetter("rank")


class Group:
    """Sources, or groups of them, and the strongest. When that one weakens, only its own groups are gone through."""

    __slots__ = ("leader", "members", "parent")

    def __init__(self, members: "list[Source] | list[Group]") -> None:
        self.members = members
        self.parent: Group | None = None
        self.leader: Source = members[0].leader
        for member in members:
            member.parent = self


class Source:
    """One sensor's part in the pool of one kind. The strongest writes its masses to the kind's places in `masses`."""

    __slots__ = (
        "fire", "floor", "keep", "leader", "masses", "no_fire", "parent", "period", "place", "r_fire", "r_no_fire",
        "rank", "score", "smoothed", "time",
    )  # fmt: skip

    def __init__(self, sensor: Sensor, fusion: Fusion, masses: "array[float]", place: int) -> None:
        self.masses, self.place, self.r_fire, self.r_no_fire = masses, place, fusion.r_fire, fusion.r_no_fire
        self.period = sensor.report_seconds or 1.0
        self.keep = fusion.smoothing if sensor.report_seconds and not sensor.binary else 0.0
        self.floor = 0.0 if sensor.kind == "rgb" and sensor.is_camera else PAST_LEVEL_SCORE
        self.smoothed = self.fire = self.no_fire = 0.0
        self.score: float | None = 0.0  # the latest, unsmoothed; None if the model rejected the reading
        self.time, self.rank = LONG_AGO, _SILENT_RANK
        self.leader = self
        self.parent: Group | None = None

    @property
    def mass_in_fusion(self) -> float:
        group = self.parent
        while group and group.leader is self:
            group = group.parent
        return 0.0 if group else self.fire + self.no_fire

    def smooth(self, now: float, score: float) -> None:
        """Take a new score. NaN is a reading that the model rejected."""
        if score == score:
            score = 0.0 if score < 0.0 else 1.0 if score > 1.0 else score  # float32 sums overshoot
            periods = (now - self.time) / self.period
            keep = self.keep ** (periods if periods < 1e9 else 1.0) if self.keep else 0.0
            self.smoothed, self.time, self.score = score + keep * (self.smoothed - score), now, score
        else:
            self.score = None

    def pool(self, condition: Condition) -> float | None:
        """Bring the zone's masses up to date. Returns the score in force, if any."""
        p, weight, before = self.smoothed, condition.weight, self.rank
        if condition.past_level:
            # Smoothing and rejection must never make an alarm later than a threshold's.
            p = max(p, self.score or 0.0, self.floor)
        elif self.score is None:
            weight = 0.0
        self.fire, self.no_fire = weight * self.r_fire * p, weight * self.r_no_fire * (1.0 - p)
        # A sensor that sees a fire goes before every quiet one, however little it weighs.
        # Of two that see nothing the heavier leads, so that it does not matter which was pooled first.
        self.rank = rank = self.fire + (p > SUPPORT) + 1e-12 * weight if weight else _SILENT_RANK

        leader, group = self, self.parent
        while group:
            if group.leader is not self:
                if rank <= group.leader.rank:
                    break
                group.leader = self
            elif rank < before:
                leader = group.leader = max([member.leader for member in group.members], key=_rank)
            group = group.parent
        else:
            self.masses[self.place], self.masses[self.place + 1] = leader.fire, leader.no_fire
        return p if weight else None

    def dismantle(self) -> None:
        member: Source | Group | None = self
        while member:
            member.parent, member = None, member.parent
        del self.leader

    def save(self, now: float) -> dict[str, Any]:
        return {"smoothed": self.smoothed, "score": self.score} | times(now, time=self.time)

    def load(self, saved: SavedSource, then: float) -> None:
        self.smoothed, self.score, self.time = saved["smoothed"], saved["score"], then + saved.get("time", LONG_AGO)


class CameraSource(Source):
    """A camera's score goes to the pool of smoke while smoke is what it sees, and otherwise to its own kind's."""

    __slots__ = ("as_smoke",)

    def __init__(self, sensor: Sensor, fusion: Fusion, masses: "array[float]", place: int, as_smoke: Source) -> None:
        super().__init__(sensor, fusion, masses, place)
        self.as_smoke = as_smoke

    @property
    def mass_in_fusion(self) -> float:
        return super().mass_in_fusion + self.as_smoke.mass_in_fusion

    def smooth(self, now: float, score: float) -> None:
        super().smooth(now, score)
        self.as_smoke.smooth(now, score)

    def pool(self, condition: Condition) -> float | None:
        sees_smoke = condition.disturbance is not None and condition.disturbance.sees == "smoke"
        absent = Condition()
        smoke = self.as_smoke.pool(condition if sees_smoke else absent)
        flame = super().pool(absent if sees_smoke else condition)
        return smoke if sees_smoke else flame

    def dismantle(self) -> None:
        super().dismantle()
        self.as_smoke.dismantle()

    def load(self, saved: SavedSource, then: float) -> None:
        super().load(saved, then)
        self.as_smoke.load(saved, then)


def pool_together(sources: list[Source]) -> None:
    level: list[Any] = sources
    while len(level) > 1:
        level = [Group(level[first : first + GROUP_SIZE]) for first in range(0, len(level), GROUP_SIZE)]
