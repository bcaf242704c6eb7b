"""The demo as plain lines, as JSON, or live in a terminal."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

import click
import orjson
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from edge_agent.delivery.wording import describe
from edge_agent.engine.alarms.status import SensorStatus
from edge_agent.engine.alarms.steps import step_of
from edge_agent.engine.live import LiveSite
from edge_agent.events import Event, SensorEvent, SystemEvent, ZoneReport
from edge_agent.readings import KINDS

REFRESH_S = 0.25
LOG_LINES = 7
BAR_WIDTH = 10
STYLES = {
    "fire": "bold white on red",
    "urgent": "bold black on dark_orange",
    "warning": "bold black on yellow",
    "blind": "magenta",
    "faulty": "magenta",
}


class View:
    """Plain lines."""

    def __init__(self) -> None:
        self.on_closed: Callable[[], None] = lambda: None  # nobody reads the output any more
        self._began = time.monotonic()

    def introduce(self, places: dict[str, str]) -> None:
        for name, place in places.items():
            self._print(f"{name + ':':<11}{place}")

    def caption(self, text: str) -> None:
        self._print(self._stamp("plant") + text)

    def event(self, event: Event) -> None:
        self._print(self._stamp("agent") + describe(event))

    async def follow(self, live: LiveSite) -> None:
        """Keeps a live view up to date until cancelled. Any other view returns at once."""

    def _stamp(self, who: str) -> str:
        return f"{time.monotonic() - self._began:5.1f} s  {who}  "

    def _print(self, line: str) -> None:
        self._echo(line)

    def _echo(self, line: str | bytes, err: bool = False) -> None:
        try:
            click.echo(line, err=err)
        except BrokenPipeError:
            self.on_closed()


class JsonView(View):
    """Events on standard output, and all else on standard error."""

    def event(self, event: Event) -> None:
        self._echo(orjson.dumps(event.payload()))

    def _print(self, line: str) -> None:
        self._echo(line, err=True)


class LiveView(View):
    def __init__(self) -> None:
        super().__init__()
        self._log: deque[tuple[str, Text]] = deque(maxlen=LOG_LINES)

    def caption(self, text: str) -> None:
        self._log.append((self._stamp("plant"), Text(text, "italic")))

    def event(self, event: Event) -> None:
        health = event.health if isinstance(event, SensorEvent | SystemEvent) else ""
        style = STYLES.get(step_of(event) if isinstance(event, ZoneReport) else health, "")
        self._log.append((self._stamp("agent"), Text.assemble((describe(event), style))))

    async def follow(self, live: LiveSite) -> None:
        hint = Text("The plant is simulated; the agent and its models are real. Ctrl-C ends it.", "dim")
        with Live(console=Console(), auto_refresh=False) as screen:
            while True:
                log = Table.grid(Column(style="dim", no_wrap=True), Column())
                for row in self._log:
                    log.add_row(*row)
                screen.update(Group("", zone_table(live), "", log, "", hint), refresh=True)
                await asyncio.sleep(REFRESH_S)


def zone_table(live: LiveSite) -> Table:
    table = Table("zone", "state", "belief in fire", *KINDS, box=None, header_style="dim", padding=(0, 1, 0, 0))
    table.columns[0].no_wrap = table.columns[2].no_wrap = True
    for name, sensors in live.site.zones.items():
        zone = live.engine.zone_status(name)
        cells = {sensor.kind: _cell(live.engine.sensor_status(sensor.id)) for sensor in sensors}
        step = step_of(zone)
        bar = f"{'█' * round(zone.belief * BAR_WIDTH):·<{BAR_WIDTH}}{zone.belief:5.0%}"
        label = Text(f"{step if step == 'normal' else step.upper():^9}", STYLES.get(step, ""))
        table.add_row(name, label, bar, *(cells.get(kind, "") for kind in KINDS))
    return table


def _cell(sensor: SensorStatus) -> Text:
    if sensor.health == "faulty":
        return Text("FAULT ", STYLES["faulty"])
    if sensor.kind == "rgb":
        text = "" if sensor.p_fire is None else f"{sensor.p_fire:.0%}"
    else:
        text = "" if sensor.value is None else f"{sensor.value:.1f}"
    return Text(f"{text + '!' * sensor.past_level:<6}", "bold red" if sensor.past_level else "")
