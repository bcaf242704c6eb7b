"""Each zone's state of some minutes ago, and what people have done since, so that a recording can start in the past."""

import time
import zlib
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import orjson

from edge_agent.config.site import Site
from edge_agent.engine import Action, Engine
from edge_agent.engine.history import Playback, TimedAction
from edge_agent.events import ActionEvent
from edge_agent.inference.bundle import Models
from edge_agent.readings import Reading
from edge_agent.store.ring_buffer import Chunk

STATES_KEPT = 2
MOST_ACTIONS = 500  # of one zone
READINGS_PER_TURN = 256


class PastState(NamedTuple):
    t: float
    chunk: int  # the last one of the ring buffer that the engine had taken
    packed: bytes


class ZoneMemory:
    def __init__(self) -> None:
        self.states: list[PastState] = []  # not deques, of which even an empty one takes 760 bytes
        self.actions: list[TimedAction] = []

    def keep_state(self, engine: Engine, zone: str, chunk: int) -> None:
        self.states.append(PastState(engine.now, chunk, zlib.compress(orjson.dumps(engine.snapshot([zone])), 1)))
        del self.states[:-STATES_KEPT]
        self.actions = [each for each in self.actions if each.t > self.states[0].t]

    def keep_action(self, event: ActionEvent) -> None:
        if event.by and (action := Action.of_event(event)):
            self.actions.append(TimedAction(t=event.t, by=event.by, action=action))
            del self.actions[:-MOST_ACTIONS]

    def state_for(self, t: float) -> PastState | None:
        """The last one from before then or, if the agent is younger, its first."""
        return next((state for state in reversed(self.states) if state.t <= t), self.states[0] if self.states else None)


class Start(NamedTuple):
    """Where a recording begins."""

    t: float
    state: dict[str, Any] | None
    values: dict[str, float]  # what each sensor had last said


def roll_forward(
    past: PastState,
    since: float,
    chunks: Sequence[Chunk],
    actions: Sequence[TimedAction],
    site: Site,
    models: Models,
    epoch: float,
    unheard: Mapping[str, float],
) -> Start:
    """Brings a past state to the time `since`, or as near to it as what was kept allows. It blocks.

    `site` holds one zone. `unheard` has the present values of its sensors that have no reading in `chunks`.
    """
    later = [chunk for chunk in chunks if chunk.number > past.chunk]
    has_gap = bool(later) and later[0].number > past.chunk + 1  # a busy site's readings did not all fit
    begin = max(later[0].times[0], past.t) if has_gap else past.t
    start, sensors = max(since, begin), {sensor.id for sensor in site.sensor}
    engine = Engine(site, models, begin)
    engine.set_time_of_day(epoch, 0.0)
    engine.restore(orjson.loads(zlib.decompress(past.packed)), begin - past.t)
    restated: list[Reading] = [(begin, name, value) for name, value in unheard.items() if has_gap]
    readings = chain(restated, (row for chunk in later for row in chunk.of(sensors) if row[0] <= start))
    playback = Playback(engine, (each for each in actions if past.t < each.t <= start))
    while part := list(islice(readings, READINGS_PER_TURN)):
        list(playback.step(part, part[-1][0]))
        time.sleep(0)  # hand the interpreter back to the loop
    list(playback.finish(start))
    statuses = (engine.sensor_status(sensor.id) for sensor in site.sensor if not sensor.is_camera)
    return Start(start, engine.snapshot(), {each.sensor: each.value for each in statuses if each.value is not None})
