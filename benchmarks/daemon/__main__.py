"""Measures the daemon through Mosquitto, beside its rivals. Linux only: python benchmarks/daemon [PART...]"""

import argparse
import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

PARTS = ("scalars", "latency", "frames", "footprint", "reload", "replay")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (the default), soak or streams")
    cache = Path.home() / ".cache/edge-agent-benchmarks/node-red"
    parser.add_argument("--node-red", type=Path, default=cache, help="where Node-RED is, or is to be installed")
    parser.add_argument("--minutes", type=float, default=9, help="over which the soak spreads its simulated week")
    parser.add_argument(
        "--clips", type=Path, help="for streams: a folder of NAME.mp4, with an index.csv of name, label and onset_s"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - {*PARTS, "soak", "streams"}:
        parser.error(f"no such part: {', '.join(unknown)}")

    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    sys.path.append(str(Path(__file__).parents[2] / "tests"))  # for the brokers and agents that the tests use
    if not importlib.import_module("support.brokers").MOSQUITTO:
        parser.error("install Mosquitto")
    print(f"{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            importlib.import_module(part).measure(Path(folder), options)


if __name__ == "__main__":
    main()
