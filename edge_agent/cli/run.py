"""edge-agent run"""

import asyncio
import logging
import os
import signal
import sys
from pathlib import Path

import click

from edge_agent.cli.options import site_option
from edge_agent.daemon.allocator import tune_allocators
from edge_agent.tasks import exit_past_threads

JOURNAL_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class JournalFormatter(logging.Formatter):
    """The journal adds the time, and reads each line's priority from its prefix."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{JOURNAL_PRIORITIES.get(record.levelno, 2)}>"
        return "\n".join(prefix + line for line in super().format(record).splitlines())


@click.command()
@site_option
@click.option("-v", "--verbose", is_flag=True, help="Log more.")
def command(site_path: Path, verbose: bool) -> None:
    """Run the daemon. SIGHUP reloads the site file, and SIGTERM stops it cleanly."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # its default would end a daemon that is still starting
    to_journal = "JOURNAL_STREAM" in os.environ and not sys.stderr.isatty()
    for handler in logging.getLogger().handlers:
        handler.setFormatter(
            JournalFormatter() if to_journal else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
        )
    logging.getLogger("edge_agent").setLevel(logging.DEBUG if verbose else logging.INFO)
    sys.setswitchinterval(0.001)  # how long a worker thread can keep a reading from the loop
    tune_allocators()
    asyncio.run(_serve(site_path))
    exit_past_threads()


async def _serve(site_path: Path) -> None:
    from edge_agent.config.site import load_site
    from edge_agent.daemon.app import Daemon

    daemon: Daemon
    loop = asyncio.get_running_loop()
    # The handlers run only once the loop does, by when the daemon exists.
    loop.add_signal_handler(signal.SIGHUP, lambda: daemon.reload())
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: daemon.stop())
    daemon = Daemon(load_site(site_path), site_path)
    await daemon.run()
