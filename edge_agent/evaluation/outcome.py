"""What a method did on a recording, the totals over many, and whether one set of outcomes is worse than another."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean, median
from typing import Literal, Self

from edge_agent.evaluation.cases import Case

DAY_S = 86400.0
REASONS_SHOWN = 3

# Two fits of one recipe differ by a reading or two, which must not count as worse.
ONE_FIRE_LATER, ONE_FIRE_SLACK_S = 1.5, 60.0
ALL_FIRES_LATER, ALL_FIRES_SLACK_S = 1.1, 30.0


@dataclass(frozen=True)
class Outcome:
    name: str
    expect: Literal["fire", "quiet"]
    notice_s: float | None  # from `not_before_s` to the first warning or fire; None if it never came
    fire_s: float | None
    false_warnings: int  # plain ones
    false_fires: int
    quiet_s: float  # the time in which any alarm was false
    urgent_s: float | None = None  # to the first urgent warning or fire, either of which calls a person
    false_urgent_warnings: int = 0

    @classmethod
    def of(
        cls, case: Case, warnings: Sequence[float], urgent: Sequence[float], fires: Sequence[float], end: float
    ) -> Self:
        """From the times of the alarms. One before the fire could be sensed is false and earns nothing."""
        start = case.not_before_s if case.expect == "fire" else math.inf

        def first(times: Iterable[float]) -> float | None:
            return min((round(time - start, 3) for time in times if time >= start), default=None)

        return cls(
            case.name,
            case.expect,
            first([*warnings, *urgent, *fires]),
            first(fires),
            sum(time < start for time in warnings),
            sum(time < start for time in fires),
            max(min(start, end), 0.0),
            first([*urgent, *fires]),
            sum(time < start for time in urgent),
        )


@dataclass(frozen=True)
class Totals:
    fires: int
    noticed: int
    confirmed: int
    median_notice_s: float | None  # a miss counts as endless, so None means that half or more were missed
    median_fire_s: float | None
    false_warnings: int
    false_fires: int
    quiet_days: float
    median_urgent_s: float | None
    false_urgent_warnings: int

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> Self:
        fires = [outcome for outcome in outcomes if outcome.expect == "fire"]
        return cls(
            len(fires),
            sum(fire.notice_s is not None for fire in fires),
            sum(fire.fire_s is not None for fire in fires),
            _median(fire.notice_s for fire in fires),
            _median(fire.fire_s for fire in fires),
            sum(outcome.false_warnings for outcome in outcomes),
            sum(outcome.false_fires for outcome in outcomes),
            sum(outcome.quiet_s for outcome in outcomes) / DAY_S,
            _median(fire.urgent_s for fire in fires),
            sum(outcome.false_urgent_warnings for outcome in outcomes),
        )


def median_ratio(times: Sequence[float | None], reference: Sequence[float | None]) -> float | None:
    """Over the fires for which the reference has a time."""
    pairs = zip(times, reference, strict=True)
    return _median(None if ours is None else ours / theirs for ours, theirs in pairs if theirs)


def regressions(candidate: Sequence[Outcome], current: Sequence[Outcome]) -> list[str]:
    """Each way in which the candidate is worse on the same recordings. With none, it may replace the current."""
    pairs = list(zip(candidate, current, strict=True))
    reasons = _delays("the first notice", [(new.name, new.notice_s, old.notice_s) for new, old in pairs])
    reasons += _delays("the call to a person", [(new.name, new.urgent_s, old.urgent_s) for new, old in pairs])
    reasons += _delays("the fire alarm", [(new.name, new.fire_s, old.fire_s) for new, old in pairs])
    reasons += [
        f"{new.name}: false fires rise from {old.false_fires} to {new.false_fires}"
        for new, old in pairs
        if new.false_fires > old.false_fires
    ]
    # A false alarm that has moved down a step is a gain.
    reasons += [
        f"{new.name}: false urgent warnings rise from {old.false_urgent_warnings} to {new.false_urgent_warnings}"
        for new, old in pairs
        if new.false_urgent_warnings - old.false_urgent_warnings > max(old.false_fires - new.false_fires, 0)
    ]
    now, before = (Totals.of(outcomes) for outcomes in (candidate, current))
    moved_down = before.false_fires + before.false_urgent_warnings - now.false_fires - now.false_urgent_warnings
    allowed = before.false_warnings + math.sqrt(before.false_warnings) + max(moved_down, 0)
    if now.false_warnings > allowed:
        reasons.append(f"false warnings rise from {before.false_warnings} to {now.false_warnings}")
    return reasons


def ends_a_false_fire(candidate: Sequence[Outcome], current: Sequence[Outcome]) -> bool:
    return Totals.of(candidate).false_fires < Totals.of(current).false_fires


def with_leave_to_wait(
    current: Sequence[Outcome], on_levels: Sequence[Outcome], notice_too: bool = False
) -> list[Outcome]:
    """What to hold a candidate to that has ended a false fire. A fire that begins alike may now wait for the levels.

    `on_levels` are the same recordings without models and fusion.
    """

    def later(one: float | None, other: float | None) -> float | None:
        return None if one is None or other is None else max(one, other)

    return [
        replace(
            old,
            notice_s=later(old.notice_s, rules.notice_s) if notice_too else old.notice_s,
            fire_s=later(old.fire_s, rules.fire_s),
            urgent_s=later(old.urgent_s, rules.urgent_s),
        )
        for old, rules in zip(current, on_levels, strict=True)
    ]


def first_few(reasons: Sequence[str]) -> str:
    rest = len(reasons) - REASONS_SHOWN
    return "; ".join(reasons[:REASONS_SHOWN]) + f"; and {rest} more" * (rest > 0)


def _delays(what: str, times: list[tuple[str, float | None, float | None]]) -> list[str]:
    reasons, ratios = [], []
    for name, new, old in times:
        if old is None:
            continue
        if new is None:
            reasons.append(f"{name}: {what} no longer comes")
            continue
        if new > max(old * ONE_FIRE_LATER, old + ONE_FIRE_SLACK_S):
            reasons.append(f"{name}: {what} comes after {new:.0f} s instead of {old:.0f} s")
        ratios.append((new + ALL_FIRES_SLACK_S) / (old + ALL_FIRES_SLACK_S))
    if ratios and (ratio := geometric_mean(ratios)) > ALL_FIRES_LATER:
        reasons.append(f"{what} comes {ratio - 1:.0%} later on average")
    return reasons


def _median(values: Iterable[float | None]) -> float | None:
    middle = median([math.inf if value is None else value for value in values] or [math.inf])
    return None if middle == math.inf else middle
