"""Fires on a pair of real agents, while either is killed or cut off, the two are cut apart, or the broker restarts.

    python benchmarks/pair.py [--rounds 200] [--seed 1]
    python benchmarks/pair.py --cost    # instead: what being in a pair costs an agent, beside one that is alone

A round is a fire that warrants a shutdown, an acknowledgement on either agent, and a reset. The fault begins at a
random moment around the fire, and ends before or after the reset. Pairs run side by side, every second one under MQTT
3.1.1, and each keeps its zone and its state folders throughout.

It prints one line of JSON, and exits 1 if any count of failures is above 0.
"""

import argparse
import contextlib
import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import RUNS, agent_cost, fetch, share_of_a_core, show_runs

# isort: split
from plant import Publisher, background, memory_mb, mosquitto, packet, readings, running_agent, scalar_sensors
from support.agents import sensor
from support.pairs import FAILURES, FAULTS, MOMENTS, Pair

RATE, FIRES = 1000, 50


def run_pair(number, rounds, folder, options):
    rng, results = random.Random(f"{options.seed} {number}"), []
    with contextlib.ExitStack() as stack:
        pair = Pair(stack, folder / f"pair{number}", ("5", "3.1.1")[number % 2])
        for count in range(rounds):
            fault, moment = rng.choice(options.faults), rng.choice(MOMENTS)
            found, seconds = pair.round(fault, moment, rng)
            results.append((fault, found, seconds))
            failures = " ".join(name.upper() for name in FAILURES if found[name])
            print(f"pair {number}, round {count}: {fault} {moment}, {seconds:.2f} s {failures}", file=sys.stderr)
            if pair.last_duplicates:
                print(
                    "  twice:",
                    *(" ".join(filter(None, each[:3])) + ";" for each in pair.last_duplicates),
                    file=sys.stderr,
                )
    return results


def costs(folder, count):
    scalars = scalar_sensors(count)
    panels = [sensor(f"panel{n}", "contact", f"hall{n}", binary=True) for n in range(RUNS * FIRES)]
    sites = {
        "alone": {"site": "alone"},
        "first of a pair": {"mqtt": {"agent": "a"}, "pair": {"with": "b", "key": "0123456789abcdef" * 2}},
        "second of a pair": {"mqtt": {"agent": "b"}, "pair": {"with": "a", "key": "0123456789abcdef" * 2}},
    }
    with contextlib.ExitStack() as stack:
        broker, threads = stack.enter_context(mosquitto(folder)), stack.enter_context(ThreadPoolExecutor(len(sites)))
        agents = [stack.enter_context(running_agent(folder, broker, scalars + panels, **k)) for k in sites.values()]

        def show(what, measure):
            """All three are measured at once."""
            runs = [list(threads.map(measure(number), agents)) for number in range(RUNS)]
            print(f"{count:,} sensors, {what}")
            for name, own in zip(sites, zip(*runs, strict=True), strict=True):
                show_runs(name, own)

        def watching(agent):
            return {"% of a core": share_of_a_core(agent.process.pid, 4), "MB": memory_mb(agent.process.pid, "VmRSS")}

        def fires(number):
            alarms = [packet(panel["topic"], b"ON") for panel in panels[number * FIRES : (number + 1) * FIRES]]

            def burn(agent):
                Publisher(broker.port).send(alarms * (agent is agents[0]))
                time.sleep(5)  # longer than the second agent waits for its partner's receipts
                assert len(json.loads(fetch(agent, "/api/incidents?limit=999"))["incidents"]) == (number + 1) * FIRES

            return lambda agent: agent_cost(agent, lambda: burn(agent))

        with background(broker.port, readings(scalars, 12_000), RATE):
            for agent in agents:
                agent.wait_readings(8 * RATE)
            show(f"{RATE:,} readings a second", lambda _: watching)
        show(f"{FIRES} fires at once", fires)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=200, help="rounded up to the same number for each pair")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pairs", type=int, default=4)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the agents and their logs")
    parser.add_argument("--cost", action="store_true")
    options = parser.parse_args()
    if options.cost:
        for count in (600, 6000):
            with tempfile.TemporaryDirectory() as scratch:
                costs(Path(scratch), count)
        return False
    rounds, totals, by_fault = -(-options.rounds // options.pairs), Counter(), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.pairs) as pool:
        (folder := (options.keep or Path(scratch)).resolve()).mkdir(exist_ok=not options.keep)
        for results in pool.map(lambda number: run_pair(number, rounds, folder, options), range(options.pairs)):
            for fault, found, seconds in results:
                totals.update(found)
                by_fault[fault].append((seconds, found["rounds_with_duplicates"] + found["duplicates_without_a_fault"]))
    summary = {
        fault: {
            "rounds": len(results),
            "with_duplicates": sum(twice for _, twice in results),
            "median_alert_s": round(statistics.median(seconds for seconds, _ in results), 2),
            "worst_alert_s": round(max(results)[0], 2),
        }
        for fault, results in sorted(by_fault.items())
    }
    print(json.dumps({"rounds": totals["rounds"]} | {name: totals[name] for name in FAILURES} | summary))
    return any(totals[name] for name in FAILURES)


if __name__ == "__main__":
    sys.exit(int(main()))
