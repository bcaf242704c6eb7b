import csv
import gzip
import hmac
import itertools
import json
import signal
import ssl
import subprocess
import sys
import time
import tomllib
import urllib.request

import pytest
import trustme
from support.agents import Agent, sensor
from support.brokers import Broker, free_port, wait_until

from edge_agent.evaluation.simulation.frames import rgb_frame, thermal_frame

STATUS = "edge-agent/plant1/status"
SMOKE = sensor("smoke", "smoke", binary=True)


def test_a_fire_is_announced_and_retained_and_a_stop_is_clean(broker, start_agent, connect):
    client = connect(broker)
    agent = start_agent(broker, sensor=[SMOKE, sensor("gas", "gas")])
    wait_until(lambda: client.payloads(STATUS) == [b"online"])
    client.publish("plant/gas", {"value": 0.1})
    client.publish("plant/smoke", "ON")
    fire = client.wait_event(type="zone", state="fire")
    assert (fire["site"], fire["zone"], fire["evidence"][0]["sensor"]) == ("plant1", "bay1", "smoke")
    assert agent.metric("edge_agent_readings_total", outcome="scored") == 2
    assert agent.metric("edge_agent_zone_state", state="fire") == 1

    assert agent.stop() == 0
    late = connect(broker)
    assert late.wait_event("edge-agent/plant1/zone/bay1") == fire
    late.wait_event("edge-agent/plant1/sensor/gas", health="ok")
    assert set(wait_until(lambda: late.payloads(STATUS))) == {b"offline"}
    assert "Traceback" not in agent.log


def test_the_embedded_broker_carries_frames_of_both_kinds(start_agent, connect):
    own = Broker(None, free_port())
    agent = start_agent(own, mqtt={"embedded": True}, sensor=[sensor("cam", "rgb"), sensor("ir", "ir")])
    client = connect(own)
    client.publish("plant/cam", rgb_frame(0, 1))
    client.publish("plant/ir", thermal_frame(None, 1))
    client.publish("plant/ir", b"not a frame")
    agent.wait_readings(1, kind="rgb", outcome="scored")
    agent.wait_readings(1, kind="ir", outcome="invalid")
    for seed in range(5):
        client.publish("plant/ir", thermal_frame(400, seed))
        agent.wait_readings(3 + seed, kind="ir")
    assert client.wait_event(type="zone")["evidence"][0]["sensor"] == "ir"
    assert agent.stop() == 0


def test_a_nist_fire_with_photographs_alerts_and_quiet_sensors_with_photographs_do_not(
    shared_data, mosquitto, start_agent, connect
):
    recording, pictures = shared_data / "recordings/nist-sdc02", shared_data / "rgb"
    nist = tomllib.loads((recording / "site.toml").read_text())["sensor"]
    with gzip.open(recording / "readings.csv.gz", "rt") as file:
        rows = [row for row in csv.DictReader(file) if float(row["time"]) < 240]
    with (pictures / "index.csv").open() as file:
        index = [row for row in csv.DictReader(file) if row["split"] == "test"]
    photographs = {
        zone: itertools.cycle([pictures / row["path"] for row in index if row["label"] == label])
        for zone, label in (("burning", "fire"), ("quiet", "no_fire"))
    }
    sensors = [sensor(f"{zone}-camera", "rgb", zone) for zone in photographs]
    for zone, keys in itertools.product(photographs, nist):
        sensors.append(keys | {"id": f"{zone}-{keys['id']}", "zone": zone, "topic": f"{zone}/{keys['id']}"})
    baselines = {keys["id"]: keys["baseline"] for keys in nist}
    client, agent = connect(mosquitto), start_agent(mosquitto, sensor=sensors)

    for count, (_, moment) in enumerate(itertools.groupby(rows, lambda row: row["time"]), 1):
        for row in moment:
            client.publish(f"burning/{row['sensor']}", row["value"], qos=0)
            client.publish(f"quiet/{row['sensor']}", baselines[row["sensor"]], qos=0)
        for zone, paths in photographs.items():
            client.publish(f"plant/{zone}-camera", next(paths).read_bytes(), qos=0)
        agent.wait_readings(2 * count, kind="rgb")

    fire = client.wait_event(type="zone", zone="burning", state="fire")
    assert len({witness["kind"] for witness in fire["evidence"] if (witness["p_fire"] or 0) > 0.5}) >= 2
    assert agent.metric("edge_agent_zone_state", zone="quiet", state="normal") == 1
    assert not client.events(type="zone", zone="quiet")


def test_agents_that_share_a_site_keep_their_own_status_and_wills(mosquitto, start_agent, connect):
    client = connect(mosquitto)
    north, south = (
        start_agent(mosquitto, mqtt={"agent": name}, sensor=[sensor(name, "smoke", name, binary=True)], wait=None)
        for name in ("north", "south")
    )
    wait_until(lambda: client.payloads(f"{STATUS}/+") == [b"online", b"online"])
    north.kill()
    wait_until(lambda: client.payloads(f"{STATUS}/north") == [b"online", b"offline"])
    client.publish(f"{STATUS}/south", "offline", retain=True)  # as the late will of an earlier connection would
    wait_until(lambda: client.payloads(f"{STATUS}/south") == [b"online", b"offline", b"online"])
    client.publish("plant/north", "ON")
    north.start()
    client.wait_event(zone="north", state="fire")  # the broker kept the edge for it
    assert south.metric("edge_agent_broker_connections_total") == 1


def test_a_command_with_the_retain_flag_is_refused_even_when_it_arrives_live(mosquitto, start_agent, connect):
    client, agent = connect(mosquitto), start_agent(mosquitto, sensor=[SMOKE])
    command = json.dumps({"site": "plant1", "id": "1", "time": time.time(), "action": "drill", "zone": "bay1"})
    token = (agent.state_dir / "token").read_bytes().strip()
    signed = {"command": command, "signature": hmac.new(token, command.encode(), "sha256").hexdigest()}
    for retain in (True, False):
        client.publish("edge-agent/plant1/command", signed, retain=retain)
    client.wait_event("edge-agent/plant1/command/result", ok=True)
    answers = client.events("edge-agent/plant1/command/result")
    assert [answer["ok"] for answer in answers] == [False, True]
    assert "retained" in answers[0]["error"]


def test_a_password_comes_from_a_file_and_stays_out_of_the_log(start_mosquitto, start_agent, tmp_path):
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "passwords", "agent", "right-horse"], check=True)
    broker = start_mosquitto(f"password_file {tmp_path / 'passwords'}")
    (tmp_path / "secret").write_text("wrong-horse\n")
    login = {"username": "agent", "password": {"file": str(tmp_path / "secret")}}
    agent = start_agent(broker, mqtt=login, sensor=[SMOKE], wait=None)
    agent.wait(lambda: "refused: Not authorized" in agent.log)
    (tmp_path / "secret").write_text("right-horse\n")
    agent.wait(lambda: agent.get("/readyz")[0] == 200)
    assert "horse" not in agent.log


def test_a_port_in_use_is_a_fault_and_https_is_served_once_it_is_free(
    any_broker, start_agent, connect, cleanup, tmp_path
):
    authority, squatter = trustme.CA(), Broker.embedded()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    cleanup.enter_context(squatter)
    client = connect(any_broker)
    http = {"listen": f"127.0.0.1:{squatter.port}", "cert_file": str(tmp_path / "both.pem")}
    start_agent(any_broker, http=http, sensor=[SMOKE], wait=None)
    client.wait_event(type="system", component="http", health="faulty")
    wait_until(lambda: client.payloads(STATUS))
    client.publish("plant/smoke", "ON")
    client.wait_event(state="fire")

    squatter.stop()
    client.wait_event(type="system", component="http", health="ok")
    context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    with opener.open(f"https://{http['listen']}/healthz") as reply:
        assert reply.read() == b"ok\n"


def test_a_reload_loses_no_reading_and_no_latch_and_a_bad_file_changes_nothing(mosquitto, start_agent, connect):
    client = connect(mosquitto)
    agent = start_agent(mosquitto, sensor=[SMOKE, sensor("gas", "gas", "bay2"), sensor("old", "heat", "bay3")])
    client.publish("plant/smoke", "ON")
    fire = client.wait_event(state="fire")
    client.publish("plant/smoke", "OFF")

    agent.keys["sensor"][2] = sensor("new", "smoke", "bay4", binary=True)
    agent.write_site()
    agent.process.send_signal(signal.SIGHUP)
    sent = 0
    while " reloaded " not in agent.log:
        client.publish("plant/gas", sent % 7 / 100)
        sent += 1
    agent.wait_readings(sent, kind="gas")
    assert agent.metric("edge_agent_readings_total", kind="gas", outcome="scored") == sent
    assert agent.metric("edge_agent_zone_state", zone="bay1", state="fire") == 1
    wait_until(lambda: client.payloads("edge-agent/plant1/sensor/old")[-1] == b"")

    for key, value, cause in [("sensr", 1, "did you mean 'sensor'"), ("site", "other", "needs a restart")]:
        good, agent.keys = agent.keys, agent.keys | {key: value}
        agent.reload()
        wait_until(lambda cause=cause: any(cause in event["reason"] for event in client.events(component="config")))
        agent.keys = good
    client.publish("plant/new", "ON", retain=True)
    client.wait_event(zone="bay4", state="fire")
    agent.reload()
    client.wait_event(component="config", health="ok")
    assert {event["incident"] for event in client.events(type="zone", zone="bay1")} == {fire["incident"]}
    assert json.loads(client.payloads("edge-agent/plant1/zone/bay1")[-1])["state"] == "fire"
    assert agent.metric("edge_agent_broker_connections_total") == 1


def test_a_reload_moves_to_another_broker(start_mosquitto, start_agent, connect):
    old, new = start_mosquitto(), start_mosquitto()
    agent = start_agent(old, sensor=[SMOKE])
    left, client = connect(old), connect(new)
    agent.keys["mqtt"]["url"] = new.url
    agent.reload()
    wait_until(lambda: client.payloads(STATUS) == [b"online"])
    client.publish("plant/smoke", "ON")
    client.wait_event(state="fire")
    wait_until(lambda: left.payloads(STATUS)[-1] == b"offline")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mqtt": {"url": "mqtt://me:hunter2@127.0.0.1"}}, "keep credentials out of the address"),
        ({"mqtt": {"url": "mqtts://127.0.0.1:1", "ca_file": "none.pem"}}, "none.pem: No such file"),
    ],
)
def test_a_bad_site_file_exits_2_with_the_cause(tmp_path, keys, message):
    path = Agent(tmp_path, "", keys | {"sensor": [SMOKE]}).site_path
    done = subprocess.run([sys.executable, "-m", "edge_agent", "run", "-c", path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "hunter2" not in done.stderr
