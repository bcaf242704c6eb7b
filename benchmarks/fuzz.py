"""Mutates valid payloads, frames and recordings, and looks for a crash, a hang or a value that is not finite."""

import argparse
import base64
import contextlib
import gzip
import io
import json
import logging
import math
import random
import signal
import struct
import sys
import tempfile
import time
import tomllib
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from edge_agent.config.site import parse_site
from edge_agent.errors import InputError
from edge_agent.ingest.discovery.site_file import find_sensors, site_file
from edge_agent.ingest.discovery.survey import Survey
from edge_agent.ingest.recording import Recording
from edge_agent.ingest.router import Router
from edge_agent.ingest.sparkplug_schema import Payload
from edge_agent.readings import Cached, Invalid, Supply
from edge_agent.vision.frames import ThermalFrame, decode_frame

HANG_CPU_S = 2
SPARKPLUG = "spBv1.0/g/{}/n/d"
SENSORS = {
    "heat": {"kind": "heat", "topic": "bare", "unit": "degC", "supply_min": 2},
    "flame": {"kind": "flame", "topic": "bare", "binary": True, "active_low": True},
    "haze": {"kind": "smoke", "topic": "bare", "unit": "%/m", "device_unit": "%/ft", "scale": 9, "valid": "ok"},
    "plain": {"kind": "heat", "topic": "tele/a/SENSOR", "field": "T.Temperature", "unit": "K", "preset": "none"},
    "probe": {"topic": "tele/a/SENSOR", "field": "T.Temperature"},
    "points": {"topic": "tele/a/SENSOR", "field": "MLX90640.Temperature"},
    "zigbee": {"topic": "zigbee2mqtt/a", "field": "smoke"},
    "shelly": {"topic": "shellies/shellygas-1/sensor/gas"},
    "senml": {"kind": "heat", "topic": "senml", "field": "a:temp", "unit": "degC"},
    "metric": {"kind": "heat", "topic": SPARKPLUG.format("DDATA"), "field": "Temp", "unit": "degC"},
    "rgb": {"kind": "rgb", "topic": "frame"},
    "ir": {"kind": "ir", "topic": "frame"},
    "inner": {"kind": "ir", "topic": "wrapped", "field": "px"},
}
SITE = parse_site({"site": "f", "sensor": [keys | {"id": name, "zone": "z"} for name, keys in SENSORS.items()]})
TOKENS = [
    *b"nan NaN -inf 1e999 -1e308 1e-400 null true 99:99 0001 9999".split(),
    *b'" "" [ ] { } [] {} , ; : . - _ \\ \\ud800 \\u0000'.split(),
    *(
        b"\0",
        b"\n",
        b"\r",
        b"\t",
        b" ",
        b"\xff",
        b"\xef\xbb\xbf",
        "\u0663\u00b2".encode(),
        b"\xff\xff\xff\x7f",
        b"9" * 5000,
    ),
]
ODD_VALUES = [
    None,
    True,
    -1,
    10**400,
    1e308,
    math.nan,
    "",
    "x",
    "\ud800",
    "K",
    "%LEL",
    [],
    json.loads("[" * 300 + "]" * 300),
    {},
    {"n": {}},
    [{"n": 1}],
]


def picture(mode, form):
    file = io.BytesIO()
    Image.linear_gradient("L").resize((24, 16)).convert(mode).save(file, form)
    return file.getvalue()


def sparkplug(**metric):
    properties = {"keys": ["Quality", "engUnit"], "values": [{"int_value": 192}, {"string_value": "K"}]}
    metrics = [metric | {"properties": properties}, {"name": "U", "template_value": {"metrics": [metric]}}]
    return Payload(seq=1, metrics=[*metrics, {"name": "bdSeq", "long_value": 1}]).SerializeToString()


EXPOSES = [{"type": "binary", "property": "smoke", "value_on": True, "access": 1}, {"property": "co", "unit": "ppm"}]
ENTITY = {"~": "bare", "stat_t": "~", "val_tpl": "{{ value_json.value }}", "dev_cla": "smoke", "avty": [{"t": "w"}]}
MESSAGES = [
    *(("bare", payload) for payload in (b"21.5", b"ON", {"value": 3, "supply": 2.5, "ok": True, "unit": "C"})),
    ("tele/a/SENSOR", {"T": {"Temperature": 70}, "MLX90640": {"Temperature": [30, 20, 21]}, "TempUnit": "F"}),
    ("zigbee2mqtt/a", {"smoke": True, "test": False, "voltage": 3000, "last_seen": "2027-01-01"}),
    ("zigbee2mqtt/bridge/state", {"state": "online"}),
    ("zigbee2mqtt/bridge/devices", [{"friendly_name": "a", "definition": {"exposes": EXPOSES}}]),
    ("homeassistant/binary_sensor/a/config", ENTITY | {"dev": {"name": "a", "sa": "b"}, "pl_on": "x", "name": "c"}),
    ("shellies/shellygas-1/sensor/gas", b"mild"),
    ("senml", [{"bn": "a:", "bt": 1.8e9, "bv": 1, "bu": "K", "n": "temp", "v": 300}, {"n": "temp", "t": -5, "v": 2}]),
    (SPARKPLUG.format("DBIRTH"), sparkplug(name="Temp", alias=1, datatype=3, int_value=300)),
    (SPARKPLUG.format("DDATA"), sparkplug(alias=1, float_value=300)),
    *((f"spBv1.0/g/{verb}/n", sparkplug(name="x", alias=2)) for verb in ("NBIRTH", "NDEATH")),
    *(("frame", picture(*how)) for how in (("RGB", "JPEG"), ("RGB", "PNG"), ("I;16", "PNG"), ("F", "TIFF"))),
    ("frame", b"data:image/jpeg;base64," + base64.b64encode(picture("L", "JPEG"))),
    ("frame", struct.pack("<768f", *[21.5] * 768)),
    ("frame", b",".join([b"21.25"] * 64)),
    ("wrapped", {"px": [[21.5] * 8] * 8}),
]
RECORDINGS = [
    b"time,sensor,value\n0,heat,20.5\n0,heat.supply,2.7\n1.5,flame,ON\n2,haze,nan\n3,,\n4,rgb,r.csv\n",
    b'Title\r\nTime;heat;haze;heat.test\r\n1801386000000;20,5;1.021,5;1\r\n1801386001000;"3";;\r\n',
    b"date\ttime\theat\n31/01/2027\t9:00:01 PM +01:00\t20\n01/02/2027\t09:00\t21\n",
    b'time,sensor,value\n2027-01-31T09:00:00Z,rgb.score,"{""p_fire"":0.5}"\n2027-01-31,heat.invalid,"""x"""\n',
    b"time (ms),heat.cached,flame\n9:00:00,1,0\n9:00:01.5,2,1\n",
]


class Hang(BaseException):
    """Not an Exception, so that no handler in the product swallows it."""


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 3, 8))):
        start = rng.randrange(len(data) + 1)
        span = slice(start, start + rng.choice((0, 1, 1, 2, 4, 30)))
        repeats = rng.choice((2, 3, 2000)) if len(data) < 50_000 else 1
        length = len(data[span])
        data[span] = rng.choice(
            (b"", rng.choice(TOKENS), rng.choice(TOKENS), rng.randbytes(length), data[span] * repeats)
        )
    return bytes(data)


def mutate_json(rng, value):
    if not isinstance(value, dict | list) or rng.random() < 0.15:
        return rng.choice(ODD_VALUES)
    key, copy = rng.choice(list(value) if isinstance(value, dict) else range(len(value))), value.copy()
    copy[key] = mutate_json(rng, value[key])
    return copy


def mutated_message(rng):
    topic, payload = rng.choice(MESSAGES)
    if not isinstance(payload, bytes):
        if rng.random() < 0.5:
            return topic, json.dumps(mutate_json(rng, payload)).encode(), rng.random() < 0.1
        payload = json.dumps(payload).encode()
    return topic, mutate_bytes(rng, payload) if rng.random() < 0.9 else payload, rng.random() < 0.1


def check(value):
    assert not (isinstance(value, Invalid) and "could not be handled" in value.reason), value
    number = value.value if isinstance(value, Cached) else value.volts if isinstance(value, Supply) else value
    assert not isinstance(number, int | float) or (type(number) is float and math.isfinite(number)), value


class Targets:
    def __init__(self, folder):
        self.folder, self.sensors = folder, {sensor.id: sensor for sensor in SITE.sensor}
        self.frames = []
        self.router = Router(SITE, lambda name, frame, _: self.frames.append((name, frame)), lambda *_: None)

    def payloads(self, rng):
        message = self.input = mutated_message(rng)
        readings = []
        self.router.route(*message, time.monotonic(), readings)
        for _, _, value in readings:
            check(value)
        while self.frames:
            name, payload = self.frames.pop()
            try:
                frame = decode_frame(payload, self.sensors[name])
            except InputError:
                continue
            assert not isinstance(frame, ThermalFrame) or np.isfinite(frame.values).all()

    def recordings(self, rng):
        packed = rng.random() < 0.1
        data = mutate_bytes(rng, rng.choice(RECORDINGS))
        self.input = data = mutate_bytes(rng, gzip.compress(data, mtime=0)) if packed else data
        path = self.folder / ("r.csv.gz" if packed else "r.csv")
        path.write_bytes(data)
        try:
            rows = [row for batch in Recording(path, SITE) for row in batch]
        except InputError:
            return
        assert [t for t, _, _ in rows] == sorted(t for t, _, _ in rows if 0 <= t < math.inf)
        for _, _, value in rows:
            check(value)

    def discovery(self, rng):
        survey, self.input = Survey(lambda *_: None), [mutated_message(rng) for _ in range(4)]
        for now, message in enumerate(self.input):
            survey.hear([message], now)
        parse_site(tomllib.loads(site_file("f", {}, find_sensors(survey), 1).encode().decode()))


def on_alarm(*_):
    raise Hang


def fuzz(seconds, seed):
    """Gives each target the same CPU time. Returns the counts of cases, one input per failure, and the time."""
    rng, cases, failures = random.Random(seed), Counter(), {}
    spent = dict.fromkeys(("payloads", "recordings", "discovery"), 0.0)
    signal.signal(signal.SIGVTALRM, on_alarm)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(KeyboardInterrupt):
        targets = Targets(Path(folder))
        while sum(spent.values()) < seconds:
            name, started = min(spent, key=spent.get), time.process_time()
            signal.setitimer(signal.ITIMER_VIRTUAL, HANG_CPU_S)
            try:
                getattr(targets, name)(rng)
            except (Exception, Hang) as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                text = f"{traceback.format_exc(-3)[-900:]}input: {targets.input!r:.700}"
                failures.setdefault((name, type(error), place.filename, place.lineno, str(error)[-20:]), text)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            cases[name] += 1
            spent[name] += time.process_time() - started
    return cases, list(failures.values()), sum(spent.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    cases, failures, seconds = fuzz(options.seconds, options.seed)
    print(*failures, ", ".join(f"{count:,} {name}" for name, count in cases.items()), sep="\n\n")
    print(f"{len(failures)} kinds of failure in {seconds:.0f} CPU seconds, seed {options.seed}")
    sys.exit(bool(failures))
