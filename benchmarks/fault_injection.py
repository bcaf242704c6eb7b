"""Fires under kill -9, broker restarts, receiver outages and a full disk, with a real agent and Mosquitto.

    python benchmarks/fault_injection.py [--rounds 200] [--seed 1]

Each round has a zone of its own, in which a gas detector warns and a smoke detector then raises a fire and warrants a
shutdown. The state folder is the same throughout. It prints one line of JSON, and exits 1 if anything was lost.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import paho.mqtt.client as paho

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.agents import Agent, sensor
from support.brokers import Broker, wait_until
from support.receivers import AgentOnDisk, Receiver, SmallDisk, act, api

from edge_agent.errors import RefusedError

PEOPLE = ("sms", "email", "push")
RESTARTS = 3
EMPTY_THE_LOG = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('PRAGMA wal_checkpoint(TRUNCATE)')"


class Witness:
    """Plays the detectors, and keeps all that the agent publishes. Its session outlives a restart of the broker."""

    def __init__(self, port):
        self.alerts, self.retained, self.on_fire = [], [], None
        self.paho = paho.Client(paho.CallbackAPIVersion.VERSION2, "witness", clean_session=False)
        self.paho.on_connect = lambda *_: self.paho.subscribe([("edge-agent/+/alerts", 1), ("edge-agent/+/zone/+", 1)])
        self.paho.on_message = self._take
        self.paho.reconnect_delay_set(0.05, 0.1)
        self.paho.connect("127.0.0.1", port)
        self.paho.loop_start()

    def say(self, zone, **states):
        for kind, state in states.items():
            self.paho.publish(f"plant/{zone}-{kind}", state)

    def _take(self, _client, _data, message):
        event = json.loads(message.payload)
        (self.alerts if message.topic.endswith("/alerts") else self.retained).append(event)
        if event.get("state") == "fire" and self.on_fire and event["zone"] == self.on_fire[0]:
            self.on_fire[1]()


class Rig:
    def __init__(self, stack, folder, zones, env):
        config = f"allow_anonymous true\npersistence true\npersistence_location {folder}/\nmax_queued_messages 0"
        self.broker = stack.enter_context(Broker.mosquitto(folder, config))
        self.witness, self.receiver = Witness(self.broker.port), Receiver().start()
        keys = {
            "sensor": [
                sensor(f"{zone}-{kind}", kind, zone, binary=True) for zone in zones for kind in ("gas", "smoke")
            ],
            "notify": [self.receiver.notify(channel) for channel in (*PEOPLE, "shutdown")],
        }
        try:
            self.disk = SmallDisk(folder / "disk", 48)
            stack.callback(self.disk.close)
            self.agent = AgentOnDisk(self.disk, folder / "agent", self.broker.url, keys, env)
        except OSError as error:
            print(f"no full disk in this run: {error}", file=sys.stderr)
            self.disk, self.agent = None, Agent(folder / "agent", self.broker.url, keys, env)
        stack.callback(self.agent.kill)
        self.agent.start()
        self.faults = ["kill", "broker", "receiver", *(["disk"] if self.disk else [])]

    def events(self, zone):
        """By route, all that has come out of the agent about a zone."""
        routes = {channel: self.receiver.events(channel, zone=zone) for channel in (*PEOPLE, "shutdown")}
        for route, events in (("mqtt", self.witness.alerts), ("retained", self.witness.retained)):
            routes[route] = [event for event in events[:] if event.get("zone") == zone]
        # A call that the receiver refused was raised all the same.
        routes["tried"] = [call.event for call in self.receiver.calls[:] if call.event.get("zone") == zone]
        return routes

    def inject(self, fault, start, length, choice, zone):
        if fault == "kill" and choice < 0.4:
            # The worst moment: the very instant at which someone hears of the fire.
            process = self.agent.process
            self.witness.on_fire = zone, process.kill
            with contextlib.suppress(Exception):
                process.wait(1.5)
            self.witness.on_fire = None
        else:
            time.sleep(start)
        if fault == "kill":
            self.agent.kill()
            self.agent.start("/healthz")
        elif fault == "broker":
            self.broker.process.terminate()
            self.broker.process.wait()
            time.sleep(length)
            self.broker.start()
        elif fault == "receiver" and choice < 0.5:
            self.receiver.stop()
            time.sleep(length)
            self.receiver.start()
        elif fault == "receiver":
            self.receiver.answer = lambda channel, event: 503
            time.sleep(length)
            self.receiver.answer = lambda channel, event: 200
        else:
            self.disk.fill()  # until the round's end, so that any restart meets it too

    def burn(self, zone, faults, rng):
        if "disk" in faults:
            # SQLite reuses the room in its log, and would hardly notice a full disk.
            database = self.disk.path / "state/agent.db"
            subprocess.run([*self.disk.enter, sys.executable, "-c", EMPTY_THE_LOG, database], check=True)
        plans = [(fault, rng.uniform(0, 0.45), rng.uniform(0.1, 1.2), rng.random(), zone) for fault in faults]
        threads = [threading.Thread(target=self.inject, args=plan) for plan in plans]
        self.witness.say(zone, gas=0, smoke=0)
        for thread in threads:
            thread.start()
        time.sleep(0.25)
        self.witness.say(zone, gas=1)
        time.sleep(0.05)
        self.witness.say(zone, smoke=1)
        for thread in threads:
            thread.join()

        def has_fire():
            self.witness.say(zone, gas=1, smoke=1)  # detectors go on reporting, and some reports met a dead broker
            time.sleep(0.05)
            return self.open_incident(zone)

        return self.agent.wait(has_fire, "a fire")

    def open_incident(self, zone):
        found = api(self.agent).get(f"/api/incidents?zone={zone}")["incidents"]
        return next((incident["id"] for incident in found if not incident["closed"]), None)

    def drain(self):
        """Until the agent believes that it has nothing left to send, and the witness has caught up."""
        self.agent.wait(lambda: not any(c["pending"] for c in api(self.agent).get("/api/deliveries")["channels"]))
        (marker,) = act(self.agent, "drill", zone=None)
        wait_until(lambda: any(event["id"] == marker["id"] for event in self.witness.alerts[::-1]), "the witness")

    def put_out(self, zone):
        def is_reset():
            self.witness.say(zone, gas=0, smoke=0)
            with contextlib.suppress(RefusedError):
                return act(self.agent, "reset", zone=zone, outcome="drill")

        self.agent.wait(is_reset, "the reset")

    def audit(self, zone, incident):
        routes = self.events(zone)
        ids = {route: {event["id"] for event in events} for route, events in routes.items()}
        seen = {event["id"]: event for events in routes.values() for event in events}
        alarms = {
            key for key, event in seen.items() if event["type"] == "zone" and event["state"] in ("fire", "warning")
        }
        incidents = {event["incident"] for event in seen.values() if event.get("incident")} | {incident}
        logged = {event["id"] for event in api(self.agent).get(f"/api/incidents/{incident}")["events"]}
        calls = [call for call in self.receiver.calls[:] if call.channel == "shutdown" and call.event["zone"] == zone]
        keys = {call.headers["Idempotency-Key"] for call in calls}
        warranted = any(event["type"] == "shutdown_warranted" for event in seen.values())
        return Counter(
            alerts_raised=len(alarms),
            alerts_lost=sum(len(alarms - ids[route]) for route in PEOPLE) + len((alarms | logged) - ids["mqtt"]),
            latches_dropped=len(incidents) - 1,
            shutdowns=len(keys),
            shutdowns_lost=int(warranted and not routes["shutdown"]),
            shutdowns_sent_again=max(len(routes["shutdown"]) - 1, 0),
            shutdowns_under_two_keys=int(len(keys) > 1),
        )

    def time_restart(self, zone):
        """Seconds from starting the process until a stored alert reaches the receiver."""
        self.receiver.stop()
        self.witness.say(zone, smoke=1)
        self.agent.wait(lambda: self.open_incident(zone), "a fire")
        self.agent.kill()
        self.receiver.start()
        started = time.monotonic()
        self.agent.start(None)
        self.receiver.wait(zone=zone, state="fire")
        seconds = time.monotonic() - started
        self.agent.wait(lambda: self.agent.get("/readyz")[0] == 200)
        return round(seconds, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--restarts", type=int, default=RESTARTS, help="timed restarts with a pending alert")
    parser.add_argument("--no-journal", action="store_true", help="a control: take away the agent's journal in RAM")
    options = parser.parse_args()
    rng, totals, injected = random.Random(options.seed), Counter(), Counter()
    zones = [f"z{number}" for number in range(options.rounds + options.restarts)]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        rig = Rig(stack, Path(folder), zones, {"RUNTIME_DIRECTORY": os.devnull} if options.no_journal else {})
        for zone in zones[: options.rounds]:
            faults = [fault for fault in rig.faults if rng.random() < 0.6] or [rng.choice(rig.faults)]
            injected.update(faults)
            incident = rig.burn(zone, faults, rng)
            injected["disk_refused_writes"] += bool(rig.agent.metric("edge_agent_fault", component="store"))
            rig.drain()
            totals.update(found := rig.audit(zone, incident))
            print(zone, "+".join(faults), dict(+found), file=sys.stderr)
            rig.put_out(zone)
            if rig.disk:
                rig.disk.free()
            rig.drain()
            rig.receiver.calls.clear()
        restarts = [rig.time_restart(zone) for zone in zones[options.rounds :]]
    print(json.dumps({"rounds": options.rounds, "injected": injected, **totals, "pending_alert_after_s": restarts}))
    return any(
        totals[name] for name in ("alerts_lost", "latches_dropped", "shutdowns_lost", "shutdowns_under_two_keys")
    )


if __name__ == "__main__":
    sys.exit(int(main()))
