import io
import json
import struct
import subprocess
import sys
import tomllib
import zlib
from itertools import groupby
from pathlib import Path

import jinja2
import jsonschema
import pytest
import tomli_w
from click.testing import CliRunner
from PIL import Image
from support.agents import sensor
from support.brokers import TIMEOUT, free_port, wait_until

from edge_agent.cli.main import cli
from edge_agent.cli.schema import site_schema
from edge_agent.ingest.sparkplug_schema import Payload

DEPLOY = Path(__file__).parents[2] / "deploy"


def run(*arguments, **options):
    return CliRunner().invoke(cli, list(map(str, arguments)), **options)


def start(cleanup, *arguments, **options):
    process = cleanup.enter_context(subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options))
    cleanup.callback(process.kill)
    return process


@pytest.fixture
def decode(tmp_path):
    sensors = [
        sensor("heat", "heat", topic="t", field="f", unit="degC", device_unit="degF"),
        sensor("flame", "flame", topic="t", field="flame", binary=True, active_low=True, availability="will"),
        sensor("gas", "gas", topic="t", field="gas"),
        sensor("cam", "rgb"),
        sensor("co", "gas", topic="spBv1.0/g/NDATA/n", field="CO"),
    ]
    (tmp_path / "site.toml").write_text(tomli_w.dumps({"site": "a", "sensor": sensors}))
    return lambda topic, payload, *more: run("decode", "-c", tmp_path / "site.toml", topic, "-", *more, input=payload)


def outcomes(result):
    assert result.exit_code == 0, result.output
    return [(line["sensor"], line["outcome"], line["value"]) for line in map(json.loads, result.stdout.splitlines())]


def test_decode_gives_a_line_per_sensor_on_the_topic(decode):
    assert outcomes(decode("t", '{"f": 212, "flame": "x"}', "--json")) == [
        ("heat", "reading", 100),
        ("flame", "invalid", None),
        ("gas", "no_update", None),
    ]
    assert "flame: ALARM; cached" in decode("t", '{"flame": 0}', "--retained").stdout
    assert decode("will", "offline").stdout.endswith("; offline\n")


def test_decode_names_the_nearest_topic(decode):
    result = decode("plant/camm", "1")
    assert (result.exit_code, "did you mean 'plant/cam'" in result.stderr) == (2, True)


def test_decode_gives_a_frames_height_and_width_and_refuses_a_pixel_bomb(decode):
    file = io.BytesIO()
    Image.new("RGB", (40, 30)).save(file, "PNG")
    png = file.getvalue()
    assert outcomes(decode("plant/cam", png, "--json")) == [("cam", "reading", [30, 40])]
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + png[24:29]
    assert (
        "megapixels" in decode("plant/cam", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]).stdout
    )
    assert "larger than the limit" in decode("plant/cam", png + bytes(17 << 20)).stdout


def test_decode_reads_an_alias_after_its_birth(decode, tmp_path):
    data = Payload(metrics=[{"alias": 1, "float_value": 95}]).SerializeToString()
    (tmp_path / "birth").write_bytes(Payload(metrics=[{"name": "CO", "alias": 1}]).SerializeToString())
    assert "--after" in decode("spBv1.0/g/NDATA/n", data).stdout
    after = ("--after", "spBv1.0/g/NBIRTH/n", tmp_path / "birth")
    assert outcomes(decode("spBv1.0/g/NDATA/n", data, "--json", *after)) == [("co", "reading", 95)]


def test_the_published_schema_is_up_to_date():
    published = json.loads((DEPLOY / "site.schema.json").read_text(encoding="utf-8"))
    assert published == json.loads(run("schema").stdout), "run: edge-agent schema > deploy/site.schema.json"


def test_the_schema_takes_the_short_forms_and_finds_mistakes():
    validator = jsonschema.Draft202012Validator(site_schema())
    good = {"id": "a", "zone": "z", "topic": "t", "preset": "senml", "test": "x", "availability": ["a", {"topic": "b"}]}
    validator.validate({"site": "a", "sensor": [good | {"period": "on_change", "range": [0, 1]}]})
    for mistake in ({"topik": "t"}, {"preset": "tasmotta"}, {"kind": "fog"}, {"url": "rtsp://127.0.0.1"}):
        assert not validator.is_valid({"site": "a", "sensor": [good | mistake]})


def test_from_a_mixed_fleet_to_an_alert_and_a_recording_that_replays_it(
    any_broker, connect, start_agent, cleanup, tmp_path
):
    """The walk-through of docs/commissioning.md."""
    client, found, recording = connect(any_broker), tmp_path / "found.toml", tmp_path / "fire.csv.gz"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    fleet = start(cleanup, DEPLOY / "mixed_fleet.py", any_broker.url, "--no-broker", "--period", 0.4, **pipes)
    assert "simulated fleet" in fleet.stdout.readline()

    def discovered_all():  # a loaded machine may need a second hearing
        found.unlink(missing_ok=True)
        run("discover", any_broker.url, "--seconds", 2.5, "-o", found)
        return found.exists() and found.read_text().count("\n[[sensor]]") == 11

    wait_until(discovered_all, "all eleven devices")
    assert run("check", "-c", found).exit_code == 0
    keys = tomllib.loads(found.read_text())
    jsonschema.validate(keys, site_schema())
    assert {table["kind"] for table in keys["sensor"]} == {"rgb", "ir", "gas", "smoke", "flame", "heat"}
    sensors = [table | {"zone": "boiler" if "boiler" in table["id"] else "rest"} for table in keys["sensor"]]

    agent = start_agent(any_broker, sensor=sensors)
    recorder = start(cleanup, "-m", "edge_agent", "record", "-c", agent.site_path, recording, stderr=subprocess.PIPE)
    assert "Recording to" in recorder.stderr.readline()
    wait_until(lambda: len(list(tmp_path.glob("*.frames/*"))) >= 6, "some quiet reports")
    assert not client.events(type="zone")
    print(file=fleet.stdin, flush=True)
    assert client.wait_event(type="zone", state="fire")["zone"] == "boiler"
    client.wait_event(type="shutdown_warranted")
    frames = len(list(tmp_path.glob("*.frames/*")))
    wait_until(lambda: len(list(tmp_path.glob("*.frames/*"))) >= frames + 4, "the recorder to catch up")
    recorder.terminate()
    assert recorder.wait(TIMEOUT) == 0

    def story(events):
        """How often a warning is told before the fire hangs on milliseconds, and `record` has its own clock."""
        steps = ((e["zone"], e.get("state")) for e in events if e["type"] in ("zone", "shutdown_warranted"))
        return [step for step, _ in groupby(steps)]

    replayed = map(json.loads, run("replay", "-c", agent.site_path, recording, "--json").stdout.splitlines())
    assert story(replayed) == story(client.events())


def test_discover_and_record_never_overwrite_a_file(tmp_path, decode):
    site = tmp_path / "site.toml"
    before = site.read_text()
    assert (
        run("discover", f"mqtt://127.0.0.1:{free_port()}", "-o", site).exit_code
        == run("record", "-c", site, site).exit_code
        == 2
    )
    assert site.read_text() == before


def test_home_assistant_can_follow_each_entity_and_forgets_a_removed_one(any_broker, connect, start_agent):
    client = connect(any_broker, ["#"])
    sensors = [sensor(name, kind, zone="bay 1", binary=True) for name, kind in (("a", "smoke"), ("b", "gas"))]
    agent = start_agent(any_broker, sensor=sensors)

    def shown():
        """What Home Assistant would show: each entity's template, applied to its topic's latest message."""
        latest = {message.topic: message.payload.decode() for message in client.messages[:]}
        configs = [json.loads(text) for topic, text in latest.items() if topic.endswith("/config") and text]
        return {
            config["name"]: jinja2.Template(config.get("value_template", "{{ value }}")).render(
                value=state, value_json=json.loads(state)
            )
            for config in configs
            if (state := latest.get(config["state_topic"])) and latest.get(config["availability_topic"]) == "online"
        }

    zone = {"State": "normal", "Fire": "OFF", "Urgent warning": "OFF", "Belief": "0"}
    agent.wait(lambda: shown() == zone | {"a health": "ok", "b health": "ok"})
    client.publish("plant/b", "ON")
    agent.wait(lambda: {"State": "warning", "Fire": "OFF", "Urgent warning": "ON"}.items() <= shown().items())
    client.publish("plant/b", "garbage")
    client.publish("plant/a", "ON")
    agent.wait(lambda: {"State": "fire", "Fire": "ON", "b health": "faulty"}.items() <= shown().items())
    assert shown()["Urgent warning"] == "OFF"
    agent.wait(lambda: int(shown()["Belief"]) > 50)
    assert not any(" " in message.topic for message in client.messages if message.topic.startswith("homeassistant/"))

    del agent.keys["sensor"][1]
    agent.reload()
    agent.wait(lambda: any(not payload for payload in client.payloads("homeassistant/sensor/+/b_health/config")))
    late = connect(any_broker, ["homeassistant/+/+/+/config"])
    wait_until(lambda: len(late.messages) == 5, "the retained announcements")
