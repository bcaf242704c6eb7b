"""edge-agent demo"""

import asyncio
import logging
import math
import sys
import time

import click


@click.command()
@click.option("--seconds", type=click.FloatRange(0, min_open=True), metavar="N", help="Run for this long, then end.")
@click.option("--json", "as_json", is_flag=True, help="Print the events, one JSON object a line.")
@click.option("--listen", metavar="HOST:PORT", help="The console's address. Default: port 9464, or else a free one.")
def command(seconds: float | None, as_json: bool, listen: str | None) -> None:
    """Run a simulated plant through an embedded broker and the real daemon: a sensor breaks, steam, then a fire.

    In a terminal it runs until Ctrl-C. Otherwise it ends after the fire. It needs no set-up and leaves no files.
    """
    began = time.monotonic()
    from edge_agent.cli.demo.show import run_demo
    from edge_agent.cli.demo.views import JsonView, LiveView, View
    from edge_agent.config.runtime import listen_address

    if listen:
        try:
            listen_address(listen)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--listen") from None
    logging.getLogger("edge_agent.daemon.bus").setLevel(logging.ERROR)  # the view shows its events
    view = JsonView() if as_json else LiveView() if sys.stdout.isatty() else View()
    if seconds is None and not isinstance(view, LiveView):
        began = -math.inf  # nobody is watching, so the story needs no pauses
    asyncio.run(run_demo(view, began, seconds, listen))
