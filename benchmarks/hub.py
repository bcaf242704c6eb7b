"""Simulated gateways against two hub replicas on PostgreSQL. One replica is killed half way through each run.

    python benchmarks/hub.py [--gateways 1000] [--seconds 10] [--database URL]

As a real gateway does, each sends one update at a time, on a new connection, and again until it is acknowledged. It
takes the other replica when one does not answer, which a load balancer would do for it. Times include the retries.
Then it times what people and Prometheus read, and the look for silent gateways that a hub takes each second.
Exits 1 if an acknowledged update is not in the database.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np
import orjson
import psutil
import sqlalchemy as sa

from edge_agent.config.delivery import Alarms
from edge_agent.hub import intake, presence, registry
from edge_agent.hub.database import Database, updates
from edge_agent.hub.silence import SilenceWatch

# isort: split
from timing import RUNS, show_runs

# isort: split
from support.fleet import HubProcess, call, postgres_server, update

EVIDENCE = [{"sensor": f"bay1-{n}", "value": 4.9, "p_fire": 0.97, "weight": 1.0, "health": "ok"} for n in range(4)]
WINDOW = {"kind": "gas", "times": list(range(30)), "rows": np.random.default_rng(0).random((30, 6)).round(4).tolist()}
STATUS = {"version": 0, "poll_every": 300, "sensors": 40, "models": {"smoke": "1"}, "faults": {"bay1-gas": "stuck"}}
MIX = [  # (share, keys)
    (50, {"type": "zone", "zone": "bay1", "state": "warning", "reason": "smoke alone", "evidence": EVIDENCE}),
    (45, {"type": "status"} | STATUS),
    (5, {"type": "windows", "expect": "quiet", "source": "sample", "windows": [WINDOW] * 4}),
]


class Phase:
    """`every` is the time between one gateway's updates. With 0, each sends as fast as it is answered."""

    def __init__(self, name, replicas, every, seconds):
        self.name, self.replicas, self.every, self.seconds = name, replicas, every, seconds
        self.acknowledged, self.latencies, self.retries = set(), [], 0

    async def run(self, tokens):
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(60)) as session:
            self.started, cpu = time.monotonic(), self.cpu_seconds()
            gateways = asyncio.gather(*(self.gateway(session, n, *keys) for n, keys in enumerate(tokens.items())))
            await asyncio.sleep(self.seconds / 2)
            self.per_cpu_second = len(self.latencies) / (self.cpu_seconds() - cpu)
            self.replicas[0].kill()
            await gateways
            self.elapsed = time.monotonic() - self.started

    def cpu_seconds(self):
        return sum(sum(psutil.Process(replica.process.pid).cpu_times()[:2]) for replica in self.replicas)

    async def gateway(self, session, replica, site, token):
        rng, headers = random.Random(site), {"Authorization": f"Bearer {token}"}
        due = self.started + rng.random() * self.every
        for number in itertools.count():
            if due > self.started + self.seconds:
                return
            await asyncio.sleep(due - time.monotonic())
            (keys,) = rng.choices([keys for _, keys in MIX], [share for share, _ in MIX])
            sent = {"id": f"{self.name}-{number}", "time": "2027-01-02T10:15:00.120Z", "site": site} | keys
            while True:
                url = f"{self.replicas[replica % 2].url}/models/update"
                with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                    async with session.post(url, data=orjson.dumps(sent), headers=headers) as reply:
                        await reply.read()
                        if reply.status == 200:
                            break
                        assert reply.status in (429, 503), await reply.text()
                        await asyncio.sleep(float(reply.headers.get("Retry-After", 0.25)))
                replica, self.retries = replica + 1, self.retries + 1
            self.acknowledged.add((site, sent["id"]))
            self.latencies.append(time.monotonic() - due)  # from when it was due, so that a backlog counts
            due = due + self.every if self.every else time.monotonic()


def time_reading(database, replica, sites, times=10):
    intake.store(database, [intake.parse(orjson.dumps(update(site, "status", **STATUS))) for site in sites])
    viewer, process = registry.issue(database, "viewer", "viewer"), psutil.Process(replica.process.pid)

    def read(path):
        cpu = sum(process.cpu_times()[:2])
        for _ in range(times):
            status, body, *_ = call(replica.url + path, token=viewer)
            assert status == 200
        return {"CPU-ms": 1000 * (sum(process.cpu_times()[:2]) - cpu) / times, "kB": len(body) / 1000}

    def look():
        started = time.process_time()
        for _ in range(times):
            attendance.note(), watch.look()
        return {"CPU-ms": 1000 * (time.process_time() - started) / times}

    for path in ("/", "/api/fleet", "/metrics"):
        show_runs(f"GET {path}", [read(path) for _ in range(RUNS)])
    attendance, watch = presence.Attendance(database), SilenceWatch(database, {}, Alarms(), print)
    show_runs("a look for silent gateways", [look() for _ in range(RUNS)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gateways", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=10, help="of each run")
    parser.add_argument("--every", type=float, default=5, help="seconds between a gateway's updates when paced")
    parser.add_argument("--database", help="an empty PostgreSQL database; by default a server is started")
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    acknowledged = lost = 0
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = options.database or stack.enter_context(postgres_server())()
        database = Database(url, folder)
        tokens = {f"site{n}": registry.issue(database, f"site{n}", "site") for n in range(options.gateways)}
        replicas = [stack.enter_context(HubProcess(folder / name, database=url)) for name in ("one", "two")]
        print(f"{options.gateways} gateways, 2 replicas, {os.cpu_count()} cores for all, load {os.getloadavg()[0]:.1f}")
        for name, every in (("paced", options.every), ("flat out", 0)):
            runs = []
            for number in range(RUNS):
                if replicas[0].process.poll() is not None:
                    replicas[0].start()
                phase = Phase(f"{name} {number}", [replica.wait() for replica in replicas], every, options.seconds)
                asyncio.run(phase.run(tokens))
                with database.transaction() as connection:
                    stored = {tuple(row) for row in connection.execute(sa.select(updates.c.site, updates.c.id))}
                acknowledged, lost = acknowledged + len(phase.acknowledged), lost + len(phase.acknowledged - stored)
                p50, p99 = np.percentile(phase.latencies, [50, 99]) * 1000
                rates = {"updates a second": len(phase.acknowledged) / phase.elapsed, "per CPU-s": phase.per_cpu_second}
                runs.append(rates | {"ms at p50": p50, "ms at p99": p99, "retries": phase.retries})
            show_runs(name, runs)
        print(f"  {lost:,} of {acknowledged:,} acknowledged updates are not in the database")
        time_reading(database, replicas[1], tokens)
    sys.exit(bool(lost))


if __name__ == "__main__":
    main()
