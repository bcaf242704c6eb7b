"""What a zone's sensors can cause, and how soon. It shows the policy each sensor as it would be, and asks its rules."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Sensor
from edge_agent.config.zone import Zone
from edge_agent.engine.alarms import policy
from edge_agent.engine.alarms.tally import SensorState, Tally
from edge_agent.engine.health import limits
from edge_agent.engine.health.condition import Condition, Disturbance
from edge_agent.readings import Kind

Effect: TypeAlias = Literal["warning", "urgent", "fire", "shutdown"]
EFFECTS: tuple[Effect, ...] = ("warning", "urgent", "fire", "shutdown")
# The most seconds from the first reading that shows the cause until that step or a higher. Absent if it never comes.
Delays: TypeAlias = dict[Effect, float]
OPEN_ENDED = math.inf  # it comes, at a time that the site file does not tell
FAR_PAST = 4.0  # the level at which the inverse-time curve is shown a second time


class Family(NamedTuple):
    """Sensors that the rules treat alike. A thermal camera is taken to measure temperatures."""

    kind: Kind
    binary: bool

    @classmethod
    def of(cls, sensor: Sensor) -> "Family":
        return cls(sensor.kind, sensor.binary)

    def __str__(self) -> str:
        return f"{self.kind} detector" if self.binary and self.kind != "contact" else self.kind


class Cause(NamedTuple):
    """A sensor of `family` leaps just past its level and stays there, alone or with one of any of `partners`.

    With no family it is a sign under the levels, which the models judge, so it has no fixed time.
    """

    text: str
    delays: Delays
    family: Family | None = None
    partners: tuple[Family, ...] = ()
    far_past_s: float | None = None  # to a fire at FAR_PAST, if that is sooner


_Member: TypeAlias = tuple[Family, float | None]  # with its seconds between reports
_Course: TypeAlias = list[tuple[float, Disturbance]]


def causes(sensors: Iterable[Sensor], zone: Zone) -> tuple[Cause, ...]:
    """Zones that are alike get the very same answer."""
    members = Counter((Family.of(sensor), sensor.report_seconds) for sensor in sensors)
    levels = tuple((name, each.level) for name, each in policy.THRESHOLDS.items() if name in zone.sensitivities)
    alike = frozenset((member, min(count, 2)) for member, count in members.items())
    return _causes(alike, zone.confirm == "one", levels, zone.model is not None)


def can_cause(effect: Effect, found: Iterable[Cause]) -> bool:
    return any(effect in cause.delays for cause in found)


@cache
def _causes(
    members: frozenset[tuple[_Member, int]], one: bool, levels: tuple[tuple[str, float], ...], has_model: bool
) -> tuple[Cause, ...]:
    periods: dict[Family, list[float | None]] = {}
    for (family, period), count in sorted(members, key=lambda item: item[0][0]):
        periods.setdefault(family, []).extend([period] * count)
    alone = {family: _alone(family, set(each), one) for family, each in periods.items()}
    advice = [Cause("the zone's own model sees a fire", {"warning": OPEN_ENDED})] * has_model
    return (*_signs(list(periods), levels), *advice, *alone.values(), *_together(periods, alone, one))


def _signs(families: list[Family], levels: tuple[tuple[str, float], ...]) -> Iterator[Cause]:
    grown = Disturbance(0.99, growth=1.0, high_s=limits.PERSISTENCE_S)
    effects = _effects([((family, None), grown) for family in families if not family.binary], False, belief=1.0)
    if "warning" in effects:
        yield Cause("signs of fire under the levels", {"warning": OPEN_ENDED})
    if "fire" in effects:
        shares = ", ".join(f"{level:.0%}" + f" ({name})" * (len(levels) > 1) for name, level in levels)
        yield Cause(f"two kinds climb, one to {shares} of its level", {"fire": OPEN_ENDED})


def _alone(family: Family, periods: set[float | None], one: bool) -> Cause:
    near, far = (_latest(_delays(((family, each),), one, level) for each in periods) for level in (1.0, FAR_PAST))
    is_measured = not family.binary and family.kind != "rgb"
    what = "past its level" if is_measured else "in alarm" if family.binary else "sees a fire"
    sooner = far["fire"] if is_measured and "fire" in near and far["fire"] < near["fire"] else None
    return Cause(f"{family} {what}", near, family, far_past_s=sooner)


def _together(periods: dict[Family, list[float | None]], alone: dict[Family, Cause], one: bool) -> Iterator[Cause]:
    """Only pairs that do more, or do it sooner, than either does alone."""
    families = list(periods)
    for place, family in enumerate(families):
        partners: dict[tuple[tuple[Effect, float], ...], list[Family]] = {}
        for other in families[place + (len(periods[family]) < 2) :]:
            pairs = product(_slowest(family, periods[family]), _slowest(other, periods[other]))
            delays = _latest(_delays(pair, one, None) for pair in pairs)
            singly = min(alone[each].delays.get("fire", math.inf) for each in (family, other))
            if "shutdown" in delays or delays.get("fire", math.inf) < singly:
                delays = {effect: delays[effect] for effect in EFFECTS[2:] if effect in delays}
                delays["fire"] = min(delays["fire"], singly)
                partners.setdefault(tuple(delays.items()), []).append(other)
        for items, others in partners.items():
            *most, last = (f"another {other}" if other == family else str(other) for other in others)
            named = f"{', '.join(most)} or {last}" if most else last
            yield Cause(f"{family} together with {named}", dict(items), family, tuple(others))


def _slowest(family: Family, periods: list[float | None]) -> list[_Member]:
    regular = [period for period in periods if period is not None]
    return [(family, None)] * (None in periods) + ([(family, max(regular))] if regular else [])


def _latest(cases: Iterable[Delays]) -> Delays:
    every = list(cases)
    return {effect: max(each[effect] for each in every) for effect in EFFECTS if all(effect in each for each in every)}


@cache
def _delays(members: tuple[_Member, ...], one: bool, level: float | None) -> Delays:
    courses = [_course(*member, level) for member in members]
    delays: Delays = {}
    for now in sorted({t for course in courses for t, _ in course}):
        reached = ([disturbance for t, disturbance in course if t <= now] for course in courses)
        disturbed = [(member, so_far[-1]) for member, so_far in zip(members, reached, strict=True) if so_far]
        for effect in _effects(disturbed, one):
            delays.setdefault(effect, round(now, 3))
    return delays


def _course(family: Family, period: float | None, level: float | None) -> _Course:
    """What health says of the sensor, and from when. With no level, the time that it spends there is left out."""
    past, step = Disturbance(level or 1.0), period or limits.HOLD_S
    if family.binary:
        course, agreed = [(0.0, past._replace(seen_rising=True))], 0.0
    elif family.kind == "rgb":
        return [((limits.SIGHTINGS - 1) * (period or 0.0), past._replace(pictured=True))]
    else:
        agreed = period or limits.HELD_JUMP_S
        course = [(0.0, past._replace(jumped=True)), (agreed, past._replace(seen_rising=bool(period)))]
        if not period:  # a held value bears itself out, but a shutdown waits for a real second reading
            course.append((OPEN_ENDED, past._replace(seen_rising=True)))
    if level is not None:
        exposed = agreed + step * math.ceil(policy.seconds_to_fire(level) / step - 1e-9)
        course.append((exposed, course[-1][1]._replace(exposure=1.0)))
    return sorted(course, key=lambda stage: stage[0])


@cache
def _stand_in(family: Family, period: float | None) -> Sensor:
    kind, binary = family
    return Sensor.model_construct(id="", zone="", kind=kind, binary=binary, period=period or "on_change")


def _effects(disturbed: Sequence[tuple[_Member, Disturbance]], one: bool, belief: float = 0.0) -> tuple[Effect, ...]:
    """With no belief, only the rules that need no model apply. The fusion can only be sooner."""
    tally, thresholds = Tally(), policy.THRESHOLDS["normal"]
    for member, disturbance in disturbed:
        sensor = SensorState(_stand_in(*member))
        sensor.p_fire = belief
        sensor.condition = Condition(weight=1, trusted=True, past_level=disturbance.level >= 1, disturbance=disturbance)
        tally.assign(sensor, policy.roles_of(sensor, thresholds))
    situation = policy.Situation(tally, belief, Fusion(), thresholds, warning=False, advised=False, one_is_enough=one)
    if policy.first(policy.FIRE, situation):
        return EFFECTS if policy.SHUTDOWN.applies(situation) else EFFECTS[:3]
    return EFFECTS[:2] if "calls" in tally else EFFECTS[:1] if policy.first(policy.WARNING, situation) else ()
