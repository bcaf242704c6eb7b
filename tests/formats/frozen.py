"""The files that release 0.1.0 wrote, and a clock on which they are still fresh.

Everything in v1/ was written once by commit 458a3dd, and stands for what lies on gateways and hubs in the field.
Never change these files or make them again with later code. A new format gets a new folder beside this one.

state/      A real agent ran `site.toml` from 12:00:00 on 1 June 2026, and was stopped at 12:01:30 while the broker,
            the alert service and the hub took no messages. That left `agent.db` and `home-assistant.json`. It started
            again on a disk that hung, and was killed at 12:01:35, which left `journal`. `poster.jpg` is the scenery
            that it learned. `snapshot.json` is `Engine.snapshot()` after 3,000 simulated seconds of the same site.
incident/   That agent's recording of a fire that was reset as real.
updates/    What it posted to the hub.
models/     From `train`, `train --correct` and `advise --export`, on simulated rooms.
bundle-3.zip, model-store/
            The first two of those, signed as versions 3 and 4 and installed. Then came a rollback and a pin.
hub.db      A hub with those updates, and a release from two sites' false alarms. Its tokens are `test-token-of-<name>`.

The signing keys were thrown away.
"""

import os
from pathlib import Path

V1 = Path(__file__).with_name("v1")
NOON = 1780315200  # on 1 June 2026, in seconds since 1970
UPTIME_AT_NOON = 5000
BOOT_ID = "00000000-0000-4000-8000-000000000000"

_SITECUSTOMIZE = """
import builtins, io, time

def shifted(clock, start):
    offset = start - clock()
    return lambda: clock() + offset

def opened(file, *arguments, real=io.open, **options):
    if str(file) == "/proc/sys/kernel/random/boot_id":
        file = {boot_file!r}
    return real(file, *arguments, **options)

time.time, time.monotonic = shifted(time.time, {epoch}), shifted(time.monotonic, {uptime})
io.open = builtins.open = opened
"""


def clock_at(folder, seconds, *, rebooted=False):
    """The environment for a process that starts so many seconds after NOON, on the machine that wrote the files."""
    (folder := folder / "clock").mkdir()
    (folder / "boot_id").write_text(BOOT_ID.replace("0", "1") if rebooted else BOOT_ID)
    uptime = 20 if rebooted else UPTIME_AT_NOON + seconds
    code = _SITECUSTOMIZE.format(boot_file=str(folder / "boot_id"), epoch=NOON + seconds, uptime=uptime)
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}
