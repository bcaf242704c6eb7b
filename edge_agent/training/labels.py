"""Turns a recording, which is labelled only as a whole, into labelled rows for each sensor's model.

The row labels come from the rule below, not from people.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from edge_agent.config.zone import Zone
from edge_agent.engine import Trace
from edge_agent.engine.health.analog import AnalogMonitor
from edge_agent.engine.health.ordinary import ZoneActivity
from edge_agent.engine.history import history_path
from edge_agent.evaluation.cases import Case
from edge_agent.evaluation.replay import Replay
from edge_agent.fusion.evidence import Floats
from edge_agent.inference.bundle import load_models
from edge_agent.inference.features import Running, features_of
from edge_agent.ingest.recording import Recording
from edge_agent.readings import Kind

FIRE, QUIET, UNSURE = 1, 0, -1
AROUND_S = 25.0
# The level from which a sensor has surely noticed the fire. Flame sensors wander more in daylight.
RESPONDS_AT: dict[Kind, float] = {"smoke": 0.18, "gas": 0.12, "heat": 0.1, "flame": 0.6}


@dataclass(frozen=True)
class Examples:
    """The rows of one kind of sensor in one recording. They stay on one side of any split."""

    kind: Kind
    group: str
    features: NDArray[np.float32]  # (rows, FEATURES)
    labels: NDArray[np.int8]  # FIRE or QUIET


def label_rows(
    kind: Kind, times: Floats, levels: Floats, expect: Literal["fire", "quiet"], not_before_s: float
) -> NDArray[np.int8]:
    """FIRE, QUIET or UNSURE for each reading of one sensor.

    A sensor far from a fire sees clean air, so a reading is FIRE only if those before and after it are raised too.
    """
    if expect == "quiet" or len(times) < 2:
        return np.full(len(times), QUIET if expect == "quiet" else UNSURE, np.int8)
    reach = int(np.clip(AROUND_S / max(np.median(np.diff(times)), 1e-3), 1, 100))
    around = median_filter(levels, 2 * reach + 1, mode="nearest")
    responds = RESPONDS_AT[kind]
    labels = np.full(len(times), UNSURE, np.int8)
    labels[(around >= responds) & (levels >= responds / 2)] = FIRE
    labels[(around < responds / 2) | (times < not_before_s)] = QUIET
    return labels


def _suppressed_times(case: Case) -> defaultdict[str, list[float]]:
    """By sensor. Test smoke or welding before a fire must not teach a model that such readings are clean air."""
    found: defaultdict[str, list[float]] = defaultdict(list)

    def observe(trace: Trace) -> None:
        for t, sensor, condition in zip(trace.times, trace.sensors, trace.conditions, strict=True):
            if condition.suppressed:
                found[sensor].append(t)

    if isinstance(case.batches, Recording) and history_path(case.batches.path).is_file():
        list(Replay(case.site, load_models(case.site), observe, live_scores=True).run(case.batches))
    return found


def examples_from(case: Case) -> list[Examples]:
    """One entry per kind of analogue sensor, with the features that the daemon would compute."""
    analog = [sensor for sensor in case.site.sensor if not (sensor.binary or sensor.is_camera)]
    monitors = {
        sensor.id: AnalogMonitor(sensor, case.site.fusion, ZoneActivity(Zone(id=sensor.zone)), 0.0) for sensor in analog
    }
    times: dict[str, list[float]] = {sensor.id: [] for sensor in analog}
    running: dict[str, list[Running]] = {sensor.id: [] for sensor in analog}
    for batch in case.batches:
        for t, sensor_id, value in batch:
            if isinstance(value, float) and sensor_id in monitors and (values := monitors[sensor_id].read(t, value)):
                times[sensor_id].append(t)
                running[sensor_id].append(values)

    by_kind: dict[Kind, list[tuple[NDArray[np.float32], NDArray[np.int8]]]] = {}
    suppressed = _suppressed_times(case)
    for sensor in analog:
        features = features_of(running[sensor.id])
        levels = features[:, 0].astype(float)
        labels = label_rows(sensor.kind, np.array(times[sensor.id]), levels, case.expect, case.not_before_s)
        labels[np.isin(times[sensor.id], suppressed[sensor.id])] = UNSURE
        by_kind.setdefault(sensor.kind, []).append((features[labels != UNSURE], labels[labels != UNSURE]))
    return [
        Examples(kind, case.name, *map(np.concatenate, zip(*parts, strict=True))) for kind, parts in by_kind.items()
    ]
