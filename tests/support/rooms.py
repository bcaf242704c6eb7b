"""Small sites and readings for tests of the engine. Values are levels: 0 is clean air and 1 the alarm level."""

import math
import random
from functools import cache

from edge_agent.config.site import parse_site
from edge_agent.engine import Engine
from edge_agent.engine.alarms.actions import Action
from edge_agent.inference.bundle import load_model, model_path
from edge_agent.readings import SCALAR_KINDS

PERIOD = 5


def analog(name, **keys):
    """Its kind is its name up to any dash."""
    defaults = {"id": name, "zone": "room", "kind": name.split("-")[0], "topic": name}
    levels = {"baseline": 0, "alarm_at": 1, "period": PERIOD}
    return {key: value for key, value in (defaults | levels | keys).items() if value is not None}


def binary(name, **keys):
    return analog(name, **({"binary": True, "baseline": None, "alarm_at": None, "period": None} | keys))


def camera(name, **keys):
    return analog(name, **({"baseline": None, "alarm_at": None} | keys))


@cache
def scalar_models():
    return {kind: load_model(model_path(kind), kind) for kind in SCALAR_KINDS}


def ramp(to, over, start=0.0):
    """A course: the level as a function of the seconds since it began."""
    return lambda t: start + (to - start) * min(t / over, 1)


def puff(to, lasting, lag=20):
    """A source that runs for a while in a ventilated room."""
    return lambda t: to * -math.expm1(-min(t, lasting) / lag) * math.exp(-max(0, t - lasting) / lag)


def step_of(zone):
    return "urgent" if zone.urgent and zone.state == "warning" else zone.state


class Room:
    """An engine with a clock. Every analogue sensor reports clean air, with a little noise, unless told otherwise."""

    def __init__(self, *sensors, **keys):
        sensors = [analog(sensor) if isinstance(sensor, str) else sensor for sensor in sensors or SCALAR_KINDS]
        self.site = parse_site({"site": "test", "sensor": sensors, **keys})
        self.engine = Engine(self.site, scalar_models())
        self.now, self.events, self.random = 0.0, [], random.Random(0)

    def run(self, seconds, courses=None, exact=(), step=PERIOD):
        """A course is a level, a function of time, or None for silence. Those in `exact` get no noise."""
        courses, readings = courses or {}, []
        for tick in range(1, round(seconds / step) + 1):
            for sensor in self.site.sensor:
                course = courses.get(sensor.id, None if sensor.binary or sensor.is_camera else 0.0)
                value = course(tick * step) if callable(course) else course
                if isinstance(value, int | float):
                    value = float(value) + (0 if sensor.id in exact or sensor.binary else self.random.gauss(0, 0.005))
                if value is not None:
                    readings.append((self.now + tick * step, sensor.id, value))
        self.now += seconds
        return self._keep(self.engine.step(readings, self.now))

    def say(self, sensor, *values):
        self.now += 0.1
        return self._keep(self.engine.step([(self.now, sensor, value) for value in values], self.now))

    def act(self, action, **keys):
        target = {} if "sensor" in keys else {"zone": "room"}
        return self._keep(self.engine.act(Action(action=action, **(target | keys)), "kim", self.now))

    @property
    def state(self):
        return self.engine.zone_status("room").state

    @property
    def states(self):
        return [event.state for event in self.of("zone")]

    @property
    def steps(self):
        """As `states`, with an urgent warning told apart."""
        return [step_of(event) for event in self.of("zone")]

    @property
    def step(self):
        return step_of(self.engine.zone_status("room"))

    def of(self, type_):
        return [event for event in self.events if event.type == type_]

    def first(self, state):
        return next(event for event in self.of("zone") if state in (event.state, step_of(event)))

    def faults(self, sensor=None):
        return [e.reason for e in self.of("sensor") if e.health == "faulty" and sensor in (None, e.sensor)]

    def status(self, sensor):
        return self.engine.sensor_status(sensor)

    def _keep(self, events):
        self.events += events
        return self
