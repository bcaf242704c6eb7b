"""`backup` and `restore`, between real agents."""

import asyncio
import itertools
import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from support.agents import Agent, sensor
from support.brokers import wait_until
from support.forks import PROGRAM, Process
from support.receivers import api

from edge_agent.config.site import parse_site
from edge_agent.events import iso_time, parse_event
from edge_agent.store import merge
from edge_agent.store.backup import read_stopped
from edge_agent.store.incidents import IncidentLog
from edge_agent.store.merge import Merge
from edge_agent.store.records import Store

RELEASED = Path(__file__).parents[1] / "formats/v1"
SENSORS = [
    sensor("smoke", "smoke", binary=True),
    sensor("gas", "gas", binary=True),
    sensor("store-smoke", "smoke", "store", binary=True),
    sensor("co", "gas", "yard", alarm_at=1000, period=10),
]


def run(agent, *words, status=0):
    command = [*PROGRAM, *map(str, words), "-c", agent.site_path]
    process = Process(command, env=agent.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    output, errors = process.communicate()
    assert process.returncode == status, errors
    return output + errors


def zone(agent, name):
    return next(each for each in api(agent).get("/api/status")["zones"] if each["zone"] == name)


def incidents(agent):
    return api(agent).get("/api/incidents")["incidents"]


def reset(agent, name):
    agent.wait(lambda: zone(agent, name)["cleared"])
    agent.act("reset", zone=name, outcome="real")


@pytest.fixture
def client(mosquitto, connect):
    return connect(mosquitto)


@pytest.fixture
def gateway(tmp_path, mosquitto, receiver, cleanup):
    """gateway(name) -> an Agent that has not started"""

    def gateway(name, **keys):
        notify = [receiver.notify("sms", severity=["urgent", "fire"]), receiver.notify("shutdown", expires=3600)]
        agent = Agent(tmp_path / name, mosquitto.url, {"sensor": SENSORS, "notify": notify, **keys})
        cleanup.callback(agent.kill)
        return agent

    return gateway


@pytest.mark.parametrize("running", [True, False], ids=["into a running agent", "into a stopped one"])
def test_a_new_gateway_gets_latches_incidents_models_and_the_log_and_tells_no_old_news(
    tmp_path, gateway, client, receiver, running
):
    old, new, file = gateway("old"), gateway("new"), tmp_path / "plant.zip"
    shutil.copytree(RELEASED / "model-store", old.state_dir / "models")
    old.start()
    client.publish("plant/store-smoke", "ON")
    ended = receiver.wait(zone="store")["incident"]
    client.publish("plant/store-smoke", "OFF")
    reset(old, "store")
    old.wait(lambda: list(old.state_dir.glob("incidents/*/truth.json")))
    receiver.wait(type="reset")
    receiver.answer = lambda channel, event: 503
    for value in ("OFF", "ON"):
        client.publish("plant/smoke", value)
        client.publish("plant/gas", value)
    client.wait_event(type="shutdown_warranted")
    fire = client.wait_event(zone="bay1", state="fire")
    old.act("shelve", sensor="co", seconds=3600)
    assert "2 incident(s)" in run(old, "backup", file)
    assert file.stat().st_mode & 0o777 == 0o600
    models = api(old).get("/api/models")["active"]
    old.kill()
    receiver.answer = lambda channel, event: 200
    receiver.calls.clear()

    if running:
        new.start()
    said = run(new, "restore", file)
    assert "bay1: the backup's alarm is latched again" in said
    assert "a shutdown was not confirmed, and is not sent again" in said
    if not running:
        new.start()

    assert zone(new, "bay1")["incident"] == fire["incident"]
    assert [(each["id"], each["outcome"]) for each in incidents(new)] == [(fire["incident"], None), (ended, "real")]
    assert [action["type"] for action in api(new).get("/api/actions")["actions"]] == ["shelve", "reset"]
    assert api(new).get("/api/models")["active"] == models == 3
    assert zone(new, "yard")["shelves"]
    (truth,) = old.state_dir.glob("incidents/*/truth.json")
    assert (new.state_dir / truth.relative_to(old.state_dir)).read_bytes() == truth.read_bytes()
    new.wait(lambda: incidents(new)[1]["recording"], "the restored recording to be offered")

    new.wait(lambda: any(ended in path.read_text() for path in new.state_dir.glob("log/*")), "the restored log")
    assert "0 zone(s), 0 incident(s)" in run(new, "restore", file)
    new.kill()
    new.start()
    assert zone(new, "bay1")["incident"] == fire["incident"]
    new.act("drill")
    receiver.wait(type="drill")
    assert [event["type"] for channel in ("sms", "shutdown") for event in receiver.events(channel)] == ["drill"]
    assert len(client.events(type="shutdown_warranted")) == 1


def test_a_restore_undoes_neither_a_reset_nor_a_later_fire_and_sends_nothing_again(tmp_path, gateway, client, receiver):
    agent, file = gateway("only").start(), tmp_path / "plant.zip"
    receiver.answer = lambda channel, event: 503
    client.publish("plant/smoke", "ON")
    client.wait_event(zone="bay1", state="fire")
    agent.act("shelve", sensor="co", seconds=3600)
    run(agent, "backup", file)
    receiver.answer = lambda channel, event: 200
    agent.act("unshelve", sensor="co")
    client.publish("plant/smoke", "OFF")
    reset(agent, "bay1")
    client.publish("plant/store-smoke", "ON")
    live = receiver.wait(zone="store")["incident"]

    assert "bay1: the backup's alarm has ended since" in run(agent, "restore", file)
    agent.act("drill")
    receiver.wait(type="drill")
    assert (zone(agent, "bay1")["incident"], zone(agent, "store")["incident"]) == (None, live)
    assert not zone(agent, "yard")["shelves"]
    assert len(receiver.events(zone="bay1", type="zone", state="fire")) == 1

    (kept,) = agent.state_dir.glob("before-restore-*.zip")
    agent.kill()
    run(spare := gateway("spare"), "restore", kept)
    assert zone(spare.start(), "store")["incident"] == live


def test_an_old_latch_does_not_displace_a_live_fire_whose_shutdown_still_goes(tmp_path, gateway, client, receiver):
    old, new, file = gateway("old").start(), gateway("new"), tmp_path / "plant.zip"
    client.publish("plant/smoke", "ON")
    first = receiver.wait(state="fire")["incident"]
    old.kill()
    run(old, "backup", file)  # of what a crash left

    new.start()
    for name, value in [("gas", "OFF"), ("smoke", "OFF"), ("smoke", "ON")]:
        client.publish(f"plant/{name}", value)
    live = wait_until(lambda: zone(new, "bay1")["incident"])
    assert "its latch was not restored" in run(new, "restore", file)
    assert [(each["id"], bool(each["closed"])) for each in incidents(new)] == [(live, False), (first, True)]
    client.publish("plant/gas", "ON")
    assert receiver.wait("shutdown")["incident"] == live


def test_a_restored_latch_reminds_nobody_lends_no_witness_and_hides_no_new_fire(tmp_path, gateway, client, receiver):
    old, new, file = gateway("old").start(), gateway("new", alarms={"repeat": 1}), tmp_path / "plant.zip"
    client.publish("plant/smoke", "OFF")
    client.publish("plant/smoke", "ON")
    first = receiver.wait(state="fire")["incident"]
    run(old, "backup", file)
    old.kill()
    run(new.start(), "restore", file)
    client.publish("plant/store-smoke", "ON")
    receiver.wait(zone="store", type="repeat")  # the older alarm would have been repeated before it
    assert len(receiver.events(zone="bay1")) == 1

    client.publish("plant/gas", "OFF")
    client.publish("plant/gas", "ON")
    live = receiver.wait(zone="bay1", state="warning", urgent=True)["incident"]
    assert zone(new, "bay1")["incident"] == live != first
    assert not client.events(type="shutdown_warranted")
    client.publish("plant/smoke", "OFF")
    client.publish("plant/smoke", "ON")
    assert receiver.wait("shutdown")["incident"] == live


def test_what_a_sensor_learned_comes_back_though_the_new_agent_has_heard_it(tmp_path, gateway, client):
    old, new, file = gateway("old").start(), gateway("new"), tmp_path / "plant.zip"
    for count in range(60):
        client.publish("plant/co", 200 + count % 2)
    old.wait_readings(60)
    run(old, "backup", file)
    old.kill()
    new.start()
    client.publish("plant/co", 260)
    new.wait_readings(1)
    run(new, "restore", file)
    assert api(new).get("/api/zone?id=yard")["sensors"][0]["baseline"] == pytest.approx(200, abs=2)


def test_a_damaged_backup_changes_nothing_and_a_failed_backup_keeps_the_last_one(tmp_path, gateway):
    agent, file = gateway("only"), tmp_path / "plant.zip"
    assert "has not run" in run(agent, "backup", file, status=2)
    assert "no agent answers" in run(agent, "health", status=1)
    agent.start()
    assert run(agent, "health", "--ready") == "ok\n"
    run(agent, "backup", file)
    whole, names = file.read_bytes(), sorted(agent.state_dir.iterdir())
    (cut := tmp_path / "cut.zip").write_bytes(whole[:-30])
    assert "cut short" in run(agent, "restore", cut, status=2)
    assert sorted(agent.state_dir.iterdir()) == names
    assert "would be lost with it" in run(agent, "backup", agent.state_dir / "plant.zip", status=2)
    assert [agent.get(path, body=b"{}")[0] for path in ("/api/backup", "/api/restore/restoring-a")] == [401, 401]

    agent.env["EDGE_AGENT_TOKEN"] = "not-the-token-0123456789"
    assert "not known" in run(agent, "backup", file, status=1)
    assert (file.read_bytes(), list(tmp_path.glob(".backup-*"))) == (whole, [])


def test_the_state_of_the_first_release_goes_through_a_backup(tmp_path, mosquitto, cleanup):
    old, new = (Agent(tmp_path / name, mosquitto.url, released_keys()) for name in ("old", "new"))
    cleanup.callback(new.kill)
    old.state_dir.mkdir()
    shutil.copy(RELEASED / "state/agent.db", old.state_dir)
    run(old, "backup", tmp_path / "plant.zip")
    assert (old.state_dir / "agent.db").read_bytes() == (RELEASED / "state/agent.db").read_bytes()
    done = json.loads(run(new.start(), "restore", tmp_path / "plant.zip", "--json"))
    latched = {each["zone"]: each["id"] for each in incidents(new) if not each["closed"]}
    assert latched and {name: zone(new, name)["incident"] for name in latched} == latched
    assert not [note for note in done["notes"] if "unusable" in note]


def released_keys():
    keys = tomllib.loads((RELEASED / "state/site.toml").read_text())
    return {"site": keys["site"], "sensor": keys["sensor"]}


async def test_a_restore_that_is_cut_short_at_any_step_is_finished_by_the_next(tmp_path, monkeypatch):
    shutil.copy(RELEASED / "state/agent.db", tmp_path)
    monkeypatch.setattr(merge, "RECORDS_PER_STEP", 1)
    records, site = read_stopped(tmp_path)[0], parse_site(released_keys())

    async def restored(turns):
        """Also whether the first try ended within so many turns of the loop."""
        await (store := Store(tmp_path / str(turns), lambda *_: None)).open()
        store.put("agent", "logged", True)  # as in a state that has run
        first = asyncio.create_task(Merge(store, records, 1.0, lambda: site).run())
        for _ in range(turns):
            await asyncio.sleep(0)
        is_cut = first.cancel()
        latches = {zone: record["state"]["alarm"]["incident"] for zone, record in store.all("zones")}
        assert {*filter(None, latches.values())} <= store.keys("incidents")
        await Merge(store, records, 1.0, lambda: site).run()
        await store.close()
        latches = {zone: record["state"]["alarm"]["incident"] for zone, record in store.all("zones")}
        incidents = {key: (record["serial"], bool(record["closed"])) for key, record in store.all("incidents")}
        return (latches, incidents, store.records("actions"), store.get("agent", "logged")), is_cut

    whole, _ = await restored(0)
    assert any(whole[0].values()) and len(whole[1]) == len(records["incidents"])
    for turns in itertools.count(1):
        state, is_cut = await restored(turns)
        assert state == whole
        if not is_cut:
            break
    assert turns > len(records["zones"])


async def test_an_incident_that_opens_at_any_step_of_a_restore_is_the_newest_in_the_log(tmp_path, monkeypatch):
    shutil.copy(RELEASED / "state/agent.db", tmp_path)
    monkeypatch.setattr(merge, "RECORDS_PER_STEP", 1)
    records, site = read_stopped(tmp_path)[0], parse_site(released_keys())
    old = {key: json.loads(record) for key, record in records["incidents"].items()}
    closed = {"closed": {"by": "ann", "time": iso_time(1.0), "note": ""}}
    records["incidents"] = {key: json.dumps(record | closed).encode() for key, record in old.items()}
    fire = next(iter(old.values()))["events"][0] | {"id": "new", "incident": "new", "time": iso_time(4e9)}
    for turns in itertools.count():
        await (store := Store(tmp_path / str(turns), lambda *_: None)).open()
        restore = asyncio.create_task(Merge(store, records, 1.0, lambda: site).run())
        for _ in range(turns):
            await asyncio.sleep(0)
        was_done = restore.done()
        (log := IncidentLog(store)).load()
        log.note(parse_event(fire))
        await restore
        await store.close()
        serials = {key: record["serial"] for key, record in store.all("incidents")}
        assert serials.pop("new") > max(serials.values())
        if was_done:
            break


def test_one_agent_of_a_pair_gets_no_old_latch_that_its_partner_would_take_for_news(tmp_path):
    shutil.copy(RELEASED / "state/agent.db", tmp_path)
    paired = {"mqtt": {"agent": "a"}, "pair": {"with": "b", "key": "0123456789abcdef" * 2}}

    async def latches(name, keys):
        store = Store(tmp_path / name, lambda *_: None)
        await store.open()
        await Merge(store, read_stopped(tmp_path)[0], 1.0, lambda: parse_site(released_keys() | keys)).run()
        await store.close()
        return [zone for zone, record in store.all("zones") if record["state"]["alarm"]["incident"]]

    assert asyncio.run(latches("alone", {}))
    assert not asyncio.run(latches("paired", paired))
