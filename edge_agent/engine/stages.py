"""The stages after health: score a batch, pool it, fuse every row in one call, then let the zones decide in order."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.config.fusion import Fusion
from edge_agent.engine.alarms.zone import EventBuffer
from edge_agent.engine.health.condition import Condition
from edge_agent.engine.parts import PENDING, Row, ZoneSlot
from edge_agent.fusion import FIRE, NO_FIRE
from edge_agent.fusion.evidence import Floats, fuse_valid
from edge_agent.readings import KINDS, Kind


@dataclass(frozen=True)
class Trace:
    """What one step computed: a row per scored reading or change of health, in order."""

    times: list[float]
    sensors: list[str]
    values: Floats  # NaN where there is no usable value
    features: NDArray[np.float32]  # (rows, FEATURES); NaN for rows that are not scalar readings
    p_fire: Floats  # smoothed; NaN where the sensor is pure ignorance
    weight: Floats
    conditions: list[Condition]
    advice: dict[int, bool]  # by row, where the zone has a model of its own: does that see a fire?
    masses: Floats  # (KINDS, 2, rows): each kind's pooled m(fire), m(no fire) in the sensor's zone
    belief: Floats  # these four are of the sensor's zone
    plausibility: Floats
    conflict: Floats
    ensemble: Floats
    together: bool = False  # the rows are one change


def pool(
    rows: Sequence[Row], scores: list[float], news: set[ZoneSlot]
) -> tuple[list[Row], list[float | None], bytearray]:
    """The rows of the zones with `news`, each one's smoothed score, and its zone's masses just after it.

    The other rows are only smoothed.
    """
    next_score, kept, smoothed, masses = iter(scores).__next__, [], [], bytearray()
    for row in rows:
        time, slot, value, condition, score = row
        if score is not None:
            slot.source.smooth(time, next_score() if score is PENDING else score)
        if news and slot.zone in news:
            kept.append(row)
            smoothed.append(slot.source.pool(condition))
            masses += slot.zone.masses
        else:
            slot.state.value, slot.is_unpooled = value, True
    return kept, smoothed, masses


def by_kind(masses: bytes | bytearray, zones: int) -> Floats:
    """Zones' masses that lie end to end, in the shape (kinds, 2, zones)."""
    return np.ascontiguousarray(np.frombuffer(masses).reshape(zones, -1).T).reshape(-1, 2, zones)


def fuse(masses: Floats, fusion: Fusion, quiet_kinds_abstain: bool = True) -> Floats:
    """Shape (5, rows), in the order of `FusionResult`.

    Most fires reach only some sensors. So once any kind sees a fire, the quiet kinds say nothing against it.
    """
    sees_fire = masses[:, FIRE] * (fusion.r_no_fire / fusion.r_fire) > masses[:, NO_FIRE]
    heard = masses
    if quiet_kinds_abstain and sees_fire.any():
        heard = masses * (sees_fire | ~sees_fire.any(axis=0))[:, None]
    fused = fuse_valid(heard, fusion.hellinger, fusion.deng)
    # The paper's ensemble mass: the weighted probabilities over their total.
    fire, no_fire = masses.sum(axis=0)
    ensemble = fire / (fire + no_fire * (fusion.r_fire / fusion.r_no_fire) + 1e-300)
    belief = fused.belief[FIRE]
    return np.array([belief, fused.belief[NO_FIRE], belief + fused.ignorance, fused.conflict, ensemble])


def decide(
    rows: Sequence[Row],
    smoothed: list[float | None],
    fused: Floats,
    advice: dict[int, bool],
    zones: dict[str, ZoneSlot],
    buffer: EventBuffer,
    together: bool,
) -> None:
    """Rows that come `together` are one change: no zone decides before it has heard them all."""
    timers = buffer.timers
    for number, ((time, slot, value, condition, _), p_fire, result) in enumerate(
        zip(rows, smoothed, fused.T.tolist(), strict=True)
    ):
        if timers and timers[0][0] < time and not together:
            run_timers(zones, buffer, time)
        sensor, alarm = slot.state, slot.alarm
        sensor.value, sensor.p_fire, alarm.fused = value, p_fire, result
        if number in advice:
            alarm.advised = advice[number]
        elif not slot.is_news(condition):
            continue
        alarm.hear(time, sensor, condition)
        if not together:
            alarm.decide(time)


def run_timers(zones: dict[str, ZoneSlot], buffer: EventBuffer, until: float) -> None:
    timers = buffer.timers
    while timers and timers[0][0] < until:
        due, name = heapq.heappop(timers)
        if (zone := zones.get(name)) and due in (zone.alarm.calm_at, zone.alarm.calls_due):
            zone.alarm.decide(due)


def trace(
    rows: Sequence[Row],
    features: NDArray[np.float32],
    smoothed: list[float | None],
    masses: Floats,
    fused: Floats,
    advice: dict[int, bool],
    kinds: Sequence[Kind],
    together: bool,
) -> Trace:
    all_features = np.full((len(rows), features.shape[1]), np.nan, np.float32)
    all_features[[row[4] is PENDING for row in rows]] = features
    all_masses = np.zeros((len(KINDS), 2, len(rows)))
    all_masses[[KINDS.index(kind) for kind in kinds]] = masses
    belief, _, plausibility, conflict, ensemble = fused
    return Trace(
        times=[row[0] for row in rows],
        sensors=[row[1].sensor.id for row in rows],
        values=np.array([row[2] if row[3].weight else None for row in rows], float),
        features=all_features,
        p_fire=np.array(smoothed, float),
        weight=np.array([row[3].weight for row in rows]),
        conditions=[row[3] for row in rows],
        advice=advice,
        masses=all_masses,
        belief=belief,
        plausibility=plausibility,
        conflict=conflict,
        ensemble=ensemble,
        together=together,
    )
