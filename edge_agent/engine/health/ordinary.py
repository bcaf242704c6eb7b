"""What a zone has learned of its ordinary life. This is the CWF's environment factor."""

from collections import Counter
from typing import Any

from edge_agent.config.zone import Zone
from edge_agent.engine.alarms import policy
from edge_agent.engine.alarms.tally import Role
from edge_agent.engine.health import limits
from edge_agent.engine.health.condition import Condition
from edge_agent.engine.health.rise import Rise
from edge_agent.engine.saved import LONG_AGO, SavedOrdinary
from edge_agent.readings import Kind


class ZoneActivity:
    """What a sensor needs to know of its neighbours, so that it never learns a rise that was part of an alarm."""

    __slots__ = ("_kinds", "_roles", "_thresholds", "alarming_at")

    def __init__(self, zone: Zone) -> None:
        self._thresholds = min(policy.THRESHOLDS[sensitivity] for sensitivity in zone.sensitivities)
        self._kinds: Counter[Kind] = Counter()  # of the sensors that are not at rest
        self._roles: Counter[Role] = Counter()
        self.alarming_at = LONG_AGO  # when the evidence may last have been enough for an incident

    def has_other_than(self, kind: Kind) -> bool:
        return self._kinds.total() > self._kinds[kind]

    def note(self, now: float, kind: Kind, before: Condition, after: Condition) -> None:
        for condition, change in ((before, -1), (after, 1)):
            self._kinds[kind] += change * (condition.disturbance is not None)
            for role in policy.possible_roles(kind, condition, self._thresholds):
                self._roles[role] += change
        if policy.may_be_an_incident(self._roles, sum(map(bool, self._kinds.values()))):
            self.alarming_at = now


class OrdinaryRises:
    """One sensor's last rises that came to nothing. The more of them were like the present one, the less it weighs."""

    __slots__ = ("_rises", "_uncleared")

    def __init__(self) -> None:
        self._rises: tuple[tuple[float, float, float], ...] = ()  # (when it ended, peak, growth)
        self._uncleared: tuple[float, float, float, float] | None = None  # (when it began, peak, growth, creep then)

    def note_end(self, rise: Rise) -> None:
        """A rise also ends when the baseline has followed it. It has cleared only once the baseline is back."""
        if rise.time - rise.began >= limits.LASTS_S:
            began, peak, growth, creep = self._uncleared or (rise.began, 0.0, 0.0, rise.creep)
            self._uncleared = began, max(peak, rise.peak), max(growth, rise.most_growth), creep

    def learn_if_cleared(self, now: float, creep: float, alarming_at: float) -> None:
        if self._uncleared is None:
            return
        began, peak, growth, creep_before = self._uncleared
        if alarming_at >= began or peak > limits.ORDINARY_BOUND or now - began > limits.CLEARS_WITHIN_S:
            self._uncleared = None
        elif creep - creep_before < limits.ABSORBED:
            ended, self._uncleared = now, None
            if self._rises and now - self._rises[-1][0] < limits.APART_S:
                (ended, last_peak, last_growth), self._rises = self._rises[-1], self._rises[:-1]
                peak, growth = max(peak, last_peak), max(growth, last_growth)
            self._rises = (*self._rises, (ended, peak, growth))[-limits.REMEMBERED :]

    def factor(self, now: float, rise: Rise) -> float:
        """1 for a rise that is new here, and towards 0 for one that comes every day."""
        if rise.peak > limits.ORDINARY_BOUND:
            return 1.0
        least_peak, least_growth = ((x - limits.ALIKE_MARGIN) / limits.ALIKE_FACTOR for x in (rise.peak, rise.growth))
        alike = sum(
            0.5 ** ((now - ended) / limits.ORDINARY_HALF_LIFE_S)
            for ended, peak, growth in self._rises
            if peak >= least_peak and growth >= least_growth
        )
        return float(1 / (1 + (alike / limits.HABIT) ** 3))

    def save(self, now: float) -> dict[str, Any]:
        uncleared = self._uncleared and [self._uncleared[0] - now, *self._uncleared[1:]]
        return {"rises": [[ended - now, peak, growth] for ended, peak, growth in self._rises], "uncleared": uncleared}

    def load(self, saved: SavedOrdinary, then: float) -> None:
        self._rises = tuple((then + ended, peak, growth) for ended, peak, growth in saved["rises"])
        self._uncleared = (uncleared := saved["uncleared"]) and (then + uncleared[0], *uncleared[1:])
