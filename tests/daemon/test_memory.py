"""What keeps the running agent small. `benchmarks/daemon footprint` and `soak` give the figures."""

import json
import signal
import ssl

import trustme
from support.agents import sensor
from support.receivers import Receiver

# On SIGUSR1, the agent writes down what it holds.
CENSUS = """
import json, linecache, pathlib, signal, sys
def write(*_):
    census = {"modules": [*sys.modules], "sources": [name for name in linecache.cache if "edge_agent" in name]}
    (draft := pathlib.Path(__file__).with_name("draft")).write_text(json.dumps(census))
    draft.rename(draft.with_name("census.json"))
signal.signal(signal.SIGUSR1, write)
"""
TELL_OF_FREED_CONNECTIONS = """
import sys, weakref
from edge_agent.daemon import allocator
from edge_agent.daemon.mqtt.link import MqttLink
allocator.TIDY_EVERY_S, allocator.RELOADS_PER_FULL_COLLECTION = 0.05, 2
def new_client(*arguments, real=MqttLink._new_client):
    weakref.finalize(client := real(*arguments), print, "a connection was freed", file=sys.stderr, flush=True)
    return client
MqttLink._new_client = new_client
"""
HEAVY = {
    "PIL", "amqtt", "apprise", "av", "cryptography", "google.protobuf", "jinja2", "numpy.ma", "numpy.random",
    "pymodbus", "python_calamine", "rich", "edge_agent.evaluation", "edge_agent.vision.frames",
}  # fmt: skip


def census_of(agent, folder):
    (path := folder / "census.json").unlink(missing_ok=True)
    agent.process.send_signal(signal.SIGUSR1)
    agent.wait(path.exists)
    return json.loads(path.read_text())


def test_a_scalar_site_tells_of_a_fire_without_heavy_modules(mosquitto, start_agent, connect, cleanup, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(system_certificates := tmp_path / "system.pem")
    receiver = Receiver(tls).start()
    cleanup.callback(receiver.stop)
    (tmp_path / "sitecustomize.py").write_text(CENSUS)
    agent = start_agent(
        mosquitto,
        env={"SSL_CERT_FILE": str(system_certificates), "PYTHONPATH": str(tmp_path)},
        sensor=[sensor("panel", "contact"), sensor("smoke", "smoke")],
        notify=[receiver.notify("sms"), receiver.notify("push")],
    )
    at_start = census_of(agent, tmp_path)
    connect(mosquitto).publish("plant/panel", "ON")
    receiver.wait(state="fire")
    assert census_of(agent, tmp_path)["modules"] == at_start["modules"]  # an upgrade may have replaced the files
    assert [agent.get(path)[0] for path in ("/metrics", "/api/status", "/api/zone?id=bay1")] == [200] * 3
    census = census_of(agent, tmp_path)
    assert HEAVY & set(census["modules"]) == set()
    assert census["sources"] == []


def test_a_lost_connection_is_freed_also_if_it_had_lived_through_a_reload(
    mosquitto, start_proxy, start_agent, tmp_path
):
    def cut(count):
        proxy.cut()
        agent.wait(lambda: agent.log.count(" connected to ") == count + 1, "the next connection")

    (tmp_path / "sitecustomize.py").write_text(TELL_OF_FREED_CONNECTIONS)
    proxy = start_proxy(mosquitto)
    agent = start_agent(proxy, env={"PYTHONPATH": str(tmp_path)}, sensor=[sensor("smoke", "smoke")])
    cut(1)
    agent.wait(lambda: agent.log.count("was freed") == 1, "the first to be freed")
    agent.reload()
    cut(2)
    agent.reload()
    agent.wait(lambda: agent.log.count("was freed") == 2, "the second to be freed")
