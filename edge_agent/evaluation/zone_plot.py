"""One zone of one recording over time: its sensors, its belief, and who raised an alarm when."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edge_agent.evaluation.conventional import ANY_ONE, RULES, TWO_SENSORS
from edge_agent.evaluation.html.figures import COLOURS, shorten
from edge_agent.evaluation.methods import AGENT
from edge_agent.evaluation.outcome import DAY_S
from edge_agent.evaluation.study import Result
from edge_agent.evaluation.traces import TimeSeries, Traces
from edge_agent.fusion.evidence import Floats
from edge_agent.readings import Kind

POINTS = 200
MAX_SENSORS = 10
HIGHEST_LEVEL = 2.0
KIND_COLOURS: dict[Kind, str] = dict(zip(("smoke", "heat", "gas", "ir", "flame", "rgb"), COLOURS, strict=False))
DASHES = ("-", "--", ":", "-.")
WARNING, URGENT, FIRE, INK = "#e69f00", "#d55e00", "#c1121f", "#333333"
LANES = (
    ("Agent: warning", AGENT.key, "warning", WARNING),
    ("Agent: urgent", AGENT.key, "urgent", URGENT),
    ("Agent: fire", AGENT.key, "fire", FIRE),
    (ANY_ONE.title, ANY_ONE.key, "fire", INK),
    (TWO_SENSORS.title, TWO_SENSORS.key, "fire", INK),
)


class ZonePlot:
    """A fire is shown until a while after the last method found it, with time counted from when it could be sensed."""

    def __init__(self, result: Result, traces: Traces, zone: str) -> None:
        self.result, self.traces, self.zone = result, traces, zone
        case = result.case
        self.origin = case.not_before_s if case.expect == "fire" else 0.0
        self.start, self.until = traces.start, result.seconds
        found = [result.outcomes[method.key].fire_s for method in (AGENT, *RULES)]
        if found[0] is not None:
            shown = max(1.3 * max(time or 0 for time in found), 120)
            self.start, self.until = max(self.start, self.origin - shown / 3), min(self.until, self.origin + shown)
        self.until = max(self.until, self.start + 1)
        length = self.until - self.start
        self.unit, self.size = (
            ("days", DAY_S) if length > 3 * DAY_S else ("hours", 3600.0) if length > 14400 else ("seconds", 1.0)
        )

    def draw(self, figure: Figure) -> None:
        sensors, belief, alarms = figure.subplots(3, sharex=True, height_ratios=(5, 2.6, 2.7))
        self._draw_sensors(sensors)
        self._draw_belief(belief)
        self._draw_alarms(alarms)
        since = " since the fire could be sensed" * (self.result.case.expect == "fire")
        alarms.set(xlim=self._scaled(np.array([self.start, self.until])), xlabel=self.unit.capitalize() + since)
        for axes in (sensors, belief, alarms):
            axes.grid(axis="x")

    def _scaled(self, times: Floats) -> Floats:
        return (times - self.origin) / self.size

    def _held(self, line: TimeSeries) -> tuple[Floats, Floats]:
        """A value that stands until the next."""
        return self._scaled(np.append(line.times, self.until).repeat(2)[1:-1]), line.values.repeat(2)

    def _draw_sensors(self, axes: Axes) -> None:
        sensors = self.result.case.site.zones[self.zone]
        lines = {sensor.id: self.traces.level(sensor.id, self.until, POINTS) for sensor in sensors}
        highest = sorted(lines, key=lambda name: -np.nanmax(lines[name].values, initial=-1))[:MAX_SENSORS]
        shown = [sensor for sensor in sensors if sensor.id in highest]
        one_kind = len({sensor.kind for sensor in shown}) == 1
        handles = []
        for number, sensor in enumerate(shown):
            before = sum(other.kind == sensor.kind for other in shown[:number])
            colour = COLOURS[number % len(COLOURS)] if one_kind else KIND_COLOURS[sensor.kind]
            dashes = DASHES[number // len(COLOURS) if one_kind else before % len(DASHES)]
            times, levels = lines[sensor.id]
            line = self._held(lines[sensor.id]) if sensor.binary else (self._scaled(times), levels)
            handles += axes.plot(*line, dashes, color=colour, linewidth=1.1)
        handles.append(axes.axhline(1, color=INK, linewidth=0.7))
        labels = [shorten(s.id if s.kind in s.id else f"{s.id} ({s.kind})", 26) for s in shown]
        title = f"The highest {len(shown)} of {len(sensors)}" if len(shown) < len(sensors) else None
        axes.legend(
            handles,
            [*labels, "alarm level"],
            title=title,
            title_fontsize=8,
            loc="upper left",
            bbox_to_anchor=(1, 1.04),
            fontsize=8,
            labelspacing=0.25,
        )
        axes.set(ylim=(-0.3, HIGHEST_LEVEL), yticks=(0, 1, 2), ylabel="Sensor level")

    def _draw_belief(self, axes: Axes) -> None:
        belief, plausibility = self.traces.belief_and_plausibility(self.zone, self.until, POINTS)
        axes.plot(*self._held(plausibility), color="#aaaaaa", label="plausibility")
        axes.plot(*self._held(belief), color=FIRE, label="belief")
        axes.axhline(self.result.case.site.fusion.fire_belief, color=INK, linewidth=0.7, label="verdict of fire")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1.04), fontsize=8, labelspacing=0.25)
        axes.set(ylim=(-0.05, 1.05), yticks=(0, 0.5, 1), ylabel="Fire")

    def _draw_alarms(self, axes: Axes) -> None:
        grain = (self.until - self.start) / (2 * POINTS)
        for lane, (_, key, wanted, colour) in enumerate(LANES):
            alarms = self.result.alarms[key]
            times = np.array([t for t, zone, state in alarms if (zone, state) == (self.zone, wanted)])
            times = times[(times >= self.start) & (times <= self.until)]
            times = times[np.unique(times // grain, return_index=True)[1]]
            axes.plot(self._scaled(times), np.full(len(times), lane), "D", color=colour, markersize=4, clip_on=False)
        axes.set_yticks(range(len(LANES)), [lane[0] for lane in LANES], fontsize=8)
        axes.set_ylim(len(LANES) - 0.4, -0.6)
        axes.grid(axis="y")
