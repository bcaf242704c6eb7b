"""What the agent's records cost to read: a year's report, an incident, and a backup with its restore.

    python benchmarks/records.py [report] [incident] [backup] [--pandas PYTHON_WITH_PANDAS]

All the data is simulated. A command's figures include its start-up. Those of a request are the running agent's, with
the processes that it starts; "held" is the longest that an alarm would have waited meanwhile.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from timing import AGENT, RUNS, agent_cost, command_cost, fetch, show_runs, time_command

# isort: split
from plant import Publisher, cameras, full_hd_frames, mosquitto, packet, readings, running_agent, scalar_sensors
from support.agents import sensor

from edge_agent.config.site import load_site
from edge_agent.delivery.logbook import MOST_FAULTS_A_DAY
from edge_agent.events import iso_time
from edge_agent.ingest.recording import RecordingWriter
from edge_agent.readings import FrameScore
from edge_agent.store.incident_files import HISTORY, READINGS, SCORES, size_of
from edge_agent.store.incidents import MAX_INCIDENTS
from edge_agent.store.log_files import LogFiles
from edge_agent.store.records import Store

ZONES = [f"zone-{n}" for n in range(60)]
DAYS, DAY_S = 365, 86_400
PANEL = sensor("panel", "contact", "hall", binary=True)
# It checks no checksum, joins no deliveries and counts no time protected.
PANDAS_REPORT = """
import pathlib, sys, json, pandas as pd
lines = (line for path in sorted(pathlib.Path(sys.argv[1]).iterdir()) for line in path.read_bytes().splitlines())
log = pd.DataFrame(json.loads(line)["entry"] for line in lines).drop_duplicates("id").sort_values("time")
log = log[log.kind != "watch"].assign(local=lambda log: pd.to_datetime(log.time).dt.tz_convert("Europe/Berlin"))
columns = ["local", "what", "zone", "by", "detail"]
if sys.argv[2].endswith("csv"):
    log.drop(columns=["zones", "lacks", "left_out"]).to_csv(sys.argv[2])
else:
    pathlib.Path(sys.argv[2]).write_text("".join(part[columns].to_html(index=False) for _, part in log.groupby("kind")))
"""


def one_day(day, start, flapping):
    def entry(kind, n, **fields):
        return {"id": f"{day}-{kind}-{n}", "time": iso_time(start + 60 * n), "kind": kind, "type": kind} | fields

    yield entry("watch", 0, seconds=DAY_S, zones=ZONES, lacks={"partly": dict.fromkeys(ZONES[:20], 60)}, left_out={})
    for n in range(40):
        detail = f"smoke-{n} shows early signs; smoke-{n} 2.1 %/m (level 4)"
        yield entry("warning", n, what="Normal again" if n % 2 else "WARNING", zone=ZONES[n // 2], detail=detail)
    for n in range(40 + flapping * MOST_FAULTS_A_DAY):
        detail, what = f"gas-{n % 20} offline (the device or its bridge is offline)", "Recovered" if n % 2 else "Fault"
        yield entry("fault", n, what=what, zone=ZONES[n % 20], sensor=f"gas-{n % 20}", detail=detail)
    if day % 7 == 0:
        drill = entry("drill", 0, what="DRILL, no fire", zone=ZONES[0], by="night shift")
        whats = enumerate(("FIRE", "Acknowledged", "Reset"))
        incident = [entry("incident", n, what=what, zone=ZONES[0], incident=str(day)) for n, what in whats]
        yield from (drill, *incident)
        for n, event in enumerate([drill, incident[0]] * 3):
            result = {"state": "delivered", "attempts": 1, "delay_s": 0.1, "error": None}
            yield entry("delivery", n, event=event["id"], channel=f"channel-{n // 2}", **result)


def write_log(state, flapping):
    """60 zones. Each day has 20 warnings and 20 faults, and each week a drill and a fire. Some sensors flap."""
    state.mkdir(exist_ok=True)
    files, today = LogFiles(state), time.time() // DAY_S * DAY_S
    for day in range(DAYS):
        files.append(one_day(day, today - (DAYS - day) * DAY_S, flapping))
    return files.folder


def report(folder, broker, options):
    sensors = [sensor(zone, "smoke", zone, binary=True) for zone in ZONES]
    for flapping in (0, 5):
        with running_agent(folder, broker, sensors, timezone="Europe/Berlin") as agent:
            log = write_log(agent.state_dir, flapping)
            print(f"A year's report, with {flapping} sensors that flap: {size_of(log) / 1e6:.0f} MB of log")
            page = partial(fetch, agent, f"/api/report?since={DAYS}d")
            show_runs("GET /api/report", [agent_cost(agent, page) for _ in range(RUNS)])
            agent.stop()
        for name in ("log.html", "log.csv", "log.json"):
            arguments = ["-c", agent.site_path, "--since", f"{DAYS}d", "-o", folder / name]
            time_command(f"report -o {name}", *AGENT, "report", *arguments, env=agent.env)
            if options.pandas and name != "log.json":
                time_command("  pandas", options.pandas, "-c", PANDAS_REPORT, log, folder / name)


def record_incident(agent, broker, seconds):
    """A real incident, whose recording is then replaced by one of that length. Returns its id and its folder."""
    Publisher(broker.port).send([packet(PANEL["topic"], b"ON")])
    (found,) = agent.wait(lambda: [each for each in incidents(agent) if each["recording"]])
    agent.stop()
    folder, noise = Path(found["recording"]), random.Random(1)
    site, epoch = load_site(folder / "site.toml"), time.time() - seconds / 2
    analogue = [each.id for each in site.sensor if not each.is_camera and not each.binary]
    views = [each.id for each in site.sensor if each.is_camera]
    frames = itertools.cycle(full_hd_frames(True, 2) if views else ())
    frame_every = -(-seconds * len(views) // 900)  # so that they fill most of the default quota
    (folder / HISTORY).write_text(json.dumps(json.loads((folder / HISTORY).read_text()) | {"start": epoch}))
    with contextlib.ExitStack() as stack:
        rows = stack.enter_context(RecordingWriter(folder / READINGS, site, epoch))
        scores = views and stack.enter_context(RecordingWriter(folder / SCORES, site, epoch))
        for t in range(seconds):
            rows.write([(t + n / len(analogue), s, round(noise.gauss(1, 0.05), 3)) for n, s in enumerate(analogue)])
            for view in views:
                scores.write([(t + 0.999, view, FrameScore(noise.random() / 10))])
                if t % frame_every == 0:
                    rows.write_frame(t + 0.999, view, next(frames))
    return found["id"], folder


def incidents(agent):
    return json.loads(fetch(agent, "/api/incidents"))["incidents"]


def open_page(agent, path):
    while not json.loads(fetch(agent, path))["span"]:
        pass


def incident(folder, broker, options):
    for count, views, seconds in ((3, 0, 600), (12, 8, 7200), (700, 0, 7200)):
        sensors = [keys | {"zone": "hall"} for keys in scalar_sensors(count) + cameras(views, "rgb")]
        with running_agent(folder, broker, [*sensors, PANEL]) as agent:
            name, recording = record_incident(agent, broker, seconds)
            size = f"{count * seconds:,} readings, {size_of(recording) / 1e6:.1f} MB"
            print(f"An incident of {seconds // 60} minutes, with {count} sensors and {views} cameras: {size}")
            path, runs = f"/api/incidents/{name}", []
            jobs = {
                "its page, the first time": partial(open_page, agent, path),
                "its page again": partial(open_page, agent, path),
                "its download": partial(fetch, agent, f"{path}/download"),
            }
            for _ in range(RUNS):
                agent.start().wait(lambda: incidents(agent)[0]["recording"])
                runs.append({what: agent_cost(agent, job) for what, job in jobs.items()})
                agent.stop()
        for what in jobs:
            show_runs(what, [run[what] for run in runs])
        time_command("  zip -1", "zip", "-1qr", "-n", ".jpg", "-", recording)
        if count * seconds < 1e6:  # beyond that, benchmarks/tables.py times it
            time_command("replay", *AGENT, "replay", "-c", recording / "site.toml", recording / READINGS)
        shutil.rmtree(agent.folder)


async def fill_incident_log(state):
    """With copies of the one incident that it has."""
    store = Store(state, print)
    await store.open()
    ((name, text),) = store.records("incidents").items()
    for n in range(2, MAX_INCIDENTS):
        closed = {"serial": -n, "closed": {"by": "ann", "time": iso_time(time.time()), "note": ""}, "outcome": "real"}
        store.put("incidents", f"{name}-{n}", json.loads(text.decode().replace(name, f"{name}-{n}")) | closed)
    await store.close()


def backup(folder, broker, options):
    for count in (600, 6000):
        sensors, file = scalar_sensors(count), folder / "backup.zip"
        sensors[:60] = [keys | {"zone": "hall"} for keys in sensors[:60]]
        with running_agent(folder, broker, [*sensors, PANEL]) as agent:

            def run(verb, costs, agent=agent, file=file):
                command = [*AGENT, verb, file, "-c", agent.site_path]
                own = []
                costs.append((agent_cost(agent, lambda: own.append(command_cost(*command, env=agent.env))), *own))

            Publisher(broker.port).send(readings(sensors, 20 * count))
            agent.wait_readings(20 * count)
            record_incident(agent, broker, 7200)
            asyncio.run(fill_incident_log(agent.state_dir))
            write_log(agent.state_dir, 0)
            size = f"{size_of(agent.state_dir) / 1e6:.0f} MB"
            print(f"A backup of {count:,} sensors, {MAX_INCIDENTS:,} incidents, a year's log and a recording: {size}")
            costs = {"backup": [], "restore": []}
            agent.start()
            for _ in range(RUNS):
                run("backup", costs["backup"])
            time_command("  tar czf", "tar", "czf", folder / "backup.tgz", "-C", agent.state_dir, ".")
            for _ in range(RUNS):  # onto a new gateway
                agent.stop()
                shutil.rmtree(agent.state_dir)
                agent.start()
                run("restore", costs["restore"])
            for verb, runs in costs.items():
                show_runs(verb, [own for _, own in runs])
                show_runs("  the running agent", [of_agent for of_agent, _ in runs])


def main():
    parts = {part.__name__: part for part in (report, incident, backup)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=[*parts, []], help="default: all")
    parser.add_argument("--pandas", help="a Python that has pandas")
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder, mosquitto(Path(folder)) as broker:
            parts[name](Path(folder), broker, options)


if __name__ == "__main__":
    main()
