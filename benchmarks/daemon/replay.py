"""How fast `edge-agent replay` goes through a recording, start-up included."""

import random
import subprocess
import sys

import tomli_w
from plant import children_cpu_seconds, scalar_sensors, show

ROWS = 600_000


def case(folder, what, count):
    sensors, noise = scalar_sensors(count), random.Random(0)
    (folder / "site.toml").write_text(tomli_w.dumps({"site": "plant1", "sensor": sensors}))
    rows = (f"{n // count * 10},{sensors[n % count]['id']},{noise.gauss(1, 0.05):.3f}\n" for n in range(ROWS))
    (folder / "readings.csv").write_text("time,sensor,value\n" + "".join(rows))
    command = [sys.executable, "-m", "edge_agent", "replay", "-c", "site.toml", "readings.csv", "--json"]
    before = children_cpu_seconds()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    show(what, f"{ROWS / (children_cpu_seconds() - before):,.0f}", "target 50,000")


def measure(folder, options):
    print(f"\nReadings per CPU-second in a replay of {ROWS:,} rows")
    case(folder, "one zone", 3)
    case(folder, "200 zones", 600)
