"""The CPU time and memory that reading and writing users' tables take, beside pandas doing the same job.

    python benchmarks/tables.py --pandas PYTHON_WITH_PANDAS

The job for a recording is to give each reading as (seconds since the first, sensor, number), in order of time. pandas
is told the file's layout, and checks nothing. All files are simulated. Each run is a fresh process, less the time for
imports. Last come whole commands, with their start-up.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

SENSORS = 20
START = 1801386000
NAMES = [f"s{n}" for n in range(SENSORS)]
INFLUX = """#group,false,false,true,true,false,false,true,true
#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string
#default,_result,,,,,,,
,result,table,_start,_stop,_time,_value,_field,_measurement"""
NOISE = random.Random(1)
SITE = {
    "site": "bench",
    "timezone": "UTC",
    "sensor": [
        {"id": s, "zone": f"z{n // 4}", "kind": "heat", "unit": "degC", "topic": s} for n, s in enumerate(NAMES)
    ],
}
FEATURES, WRITING = "Features, for `advise`", "Writing, as `record` does"
SPAN = "2027-01-31T09:00:00Z,2027-02-28T09:00:00Z"


def clock(step, form="%FT%TZ"):
    return datetime.fromtimestamp(START + step * 10, UTC).strftime(form)


def value(step, n):
    return f"{NOISE.gauss(20 + n / 4 + abs(step % 8640 - 4320) / 1000, 0.1):.2f}"


def state(step, n):
    return "unavailable" if step % 1000 == n else value(step, n)


def by_time(steps):
    return ((step, n) for step in range(steps) for n in range(SENSORS))


def by_sensor(steps):
    return ((step, n) for n in range(SENSORS) for step in range(steps))


def wide(steps, form, unit=""):
    return (",".join([clock(step, form), *(value(step, n) + unit for n in range(SENSORS))]) for step in range(steps))


# name: (header, lines, the columns of time, sensor and value)
FILES = {
    "Long, in seconds": (
        "time,sensor,value",
        lambda steps: (f"{step * 10 + n / 4},s{n},{value(step, n)}" for step, n in by_time(steps)),
        ("time", "sensor", "value"),
    ),
    "As `record` writes it": (
        "time,sensor,value",
        lambda steps: (f"{clock(step + n / 81, '%FT%T.%fZ')},s{n},{value(step, n)}" for step, n in by_time(steps)),
        ("time", "sensor", "value"),
    ),
    "Wide": (",".join(["time", *NAMES]), lambda steps: wide(steps, "%FT%TZ"), ("time",)),
    "Home Assistant": (
        "entity_id,state,last_changed",
        lambda steps: (f"s{n},{state(step, n)},{clock(step, '%FT%T.000Z')}" for step, n in by_sensor(steps)),
        ("last_changed", "entity_id", "state"),
    ),
    "InfluxDB 2": (
        INFLUX,
        lambda steps: (f",,{n},{SPAN},{clock(step)},{value(step, n)},s{n},air" for step, n in by_sensor(steps)),
        ("_time", "_field", "_value"),
    ),
    "Grafana, with units": (",".join(["Time", *NAMES]), lambda steps: wide(steps, "%F %T", " °C"), ("Time",)),
    "Semicolons, decimal commas": (
        ";".join(["time", *NAMES]),
        lambda steps: (line.replace(",", ";").replace(".", ",") for line in wide(steps, "%F %T")),
        ("time",),
    ),
    "Every cell in quotes": (
        "time,sensor,value",
        lambda steps: (f'"{clock(step)}","s{n}","{value(step, n)}"' for step, n in by_time(steps)),
        ("time", "sensor", "value"),
    ),
    FEATURES: (
        ",".join(["label", *(f"{name}.level" for name in NAMES)]),
        lambda steps: (f"class{step % 3}{line}" for step, line in enumerate(wide(steps, ""))),
        (),
    ),
    "Wide, as .xlsx": (",".join(["time", *NAMES]), lambda steps: wide(steps, "%F %T"), ("time",)),
}


def write(name, readings, folder):
    header, lines, _ = FILES[name]
    if not name.endswith(".xlsx"):
        with (folder / "r.csv").open("w") as file:
            file.writelines(f"{line}\n" for lines in ([header], lines(readings // SENSORS)) for line in lines)
        return folder / "r.csv"
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(header.split(","))
    for moment, *cells in (line.split(",") for line in lines(readings // SENSORS)):
        sheet.append([datetime.fromisoformat(moment), *map(float, cells)])
    book.save(folder / "r.xlsx")
    return folder / "r.xlsx"


def readings_to_write(count):
    return [(step * 10 + n / 81, NAMES[n], float(value(step, n))) for step, n in by_time(count // SENSORS)]


def agent(name, path, count):
    from edge_agent.analysis.reader import read_table
    from edge_agent.config.site import parse_site
    from edge_agent.ingest.recording import Recording, RecordingWriter

    def write():
        with RecordingWriter(path, site, START) as writer:
            writer.write(readings)
        return len(readings)

    site = parse_site(SITE)
    if name == WRITING:
        readings = readings_to_write(count)
        return write
    return lambda: read_table(path).values.size if name == FEATURES else sum(map(len, Recording(path, site)))


def pandas(name, path, count):
    import pandas as pd

    def write():
        table = pd.DataFrame(readings, columns=["time", "sensor", "value"])
        table.assign(time=pd.to_datetime(table["time"] + START, unit="s").dt.round("us")).to_csv(path, index=False)
        return len(table)

    if name == WRITING:
        readings = readings_to_write(count)
        return write
    if name == FEATURES:
        return lambda: pd.read_csv(path).drop(columns="label").to_numpy().size

    def read():
        header, _, (moment, *long) = FILES[name]
        if path.suffix == ".xlsx":
            table = pd.read_excel(path, engine="calamine")
        else:
            columns, marks = [moment, *long] if long else None, {"sep": ";", "decimal": ","} if ";" in header else {}
            table = pd.read_csv(path, skiprows=header.count("\n"), usecols=columns, na_values=["unavailable"], **marks)
        if "seconds" not in name:
            times = pd.to_datetime(table[moment], format="ISO8601")
            table[moment] = (times - times.min()).dt.total_seconds()
        sensor, cell = long or ("variable", "value")
        table = table if long else table.melt(moment)
        if "units" in name:
            table[cell] = table[cell].str.removesuffix(" °C").astype(float)
        table = table.sort_values(moment, kind="stable")
        columns = [table[key].to_numpy() for key in (moment, sensor, cell)]
        batches = (
            [column[start : start + 4096].tolist() for column in columns] for start in range(0, len(table), 4096)
        )
        return sum(len(list(zip(*batch, strict=True))) for batch in batches)

    return read


def once(reader, name, path, count):
    job = {"agent": agent, "pandas": pandas}[reader](name, Path(path), int(count))
    started = time.process_time()
    assert job() == int(count)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = time.process_time() - started + children.ru_utime + children.ru_stime
    own = next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    print(json.dumps({"CPU-s": seconds, "MB": (own + children.ru_maxrss) * 1024 / 1e6}))


def measure(folder, options):
    import tomli_w
    from timing import AGENT, RUNS, show_runs, time_command

    readers = {"agent": sys.executable} | ({"pandas": options.pandas} if options.pandas else {})
    for name in (name for name in (*FILES, WRITING) if options.only in name):
        path = folder / "r.csv" if name == WRITING else write(name, options.readings, folder)
        commands = [
            [python, __file__, "--once", reader, name, path, str(options.readings)]
            for reader, python in readers.items()
        ]
        runs = [[json.loads(subprocess.check_output(command)) for command in commands] for _ in range(RUNS)]
        print(name)
        for reader, own in zip(readers, zip(*runs, strict=True), strict=True):
            show_runs(reader, own)
    (site := folder / "site.toml").write_text(tomli_w.dumps(SITE))
    for count in (1000, options.readings) if options.only in "commands" else ():
        print(f"Whole commands, on {count:,} values")
        time_command(
            "replay, of Home Assistant's", *AGENT, "replay", "-c", site, write("Home Assistant", count, folder)
        )
        time_command("advise", *AGENT, "advise", write(FEATURES, count, folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--readings", type=int, default=1_000_000)
    parser.add_argument("--only", default="", help="the files with this in their name, or `commands`")
    parser.add_argument("--pandas", help="a Python that has pandas and python-calamine")
    parser.add_argument("--once", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        once(*options.once)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), options)


if __name__ == "__main__":
    main()
