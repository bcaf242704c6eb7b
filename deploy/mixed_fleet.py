"""A simulated fleet of real kinds of device, to try commissioning on.

Each device sends what its real counterpart does, only more often. Press Enter to set fire to the boiler room.
"""

import argparse
import asyncio
import contextlib
import io
import json
import random
import struct
import sys
import time

from PIL import Image

from edge_agent.config.runtime import Mqtt, broker_address
from edge_agent.daemon.mqtt.broker import embedded_broker
from edge_agent.daemon.mqtt.link import listening
from edge_agent.ingest.sparkplug_schema import Payload

FLOAT, INT64 = 9, 4
NODE = "spBv1.0/plant/{}/edge1"
REPORTS_TO_FULL_FIRE = 10

ZIGBEE_DEVICES = [
    {"friendly_name": "Coordinator", "definition": None},
    {
        "friendly_name": "store_smoke",
        "definition": {
            "vendor": "Example",
            "model": "SD-1",
            "exposes": [
                {"type": "binary", "property": name, "value_on": True, "value_off": False, "access": 1}
                for name in ("smoke", "test", "battery_low")
            ],
        },
    },
]
ESPHOME_CO = {
    "name": "CO level",
    "stat_t": "boiler/sensor/co_level/state",
    "avty_t": "boiler/status",
    "dev_cla": "carbon_monoxide",
    "unit_of_meas": "ppm",
    "dev": {"ids": "boiler", "name": "boiler"},
}
RETAINED = {
    "zigbee2mqtt/bridge/state": {"state": "online"},
    "zigbee2mqtt/bridge/devices": ZIGBEE_DEVICES,  # the detector itself stays silent, as they do
    "homeassistant/sensor/boiler/co_level/config": ESPHOME_CO,
    "boiler/status": "online",
    "boiler/binary_sensor/flame/state": "ON",  # an active-low module
    "tele/boiler_panel/LWT": "Online",
    "shellies/shellygas-0A1B2C/online": "true",
    "shellies/shellygas-0A1B2C/sensor/operation": "normal",
}


class Fleet:
    def __init__(self, period):
        self.period, self.link = period, None
        self.burning, self.fire = False, 0.0
        self.random, self.sequence = random.Random(0), 0

    def noisy(self, level, spread):
        return round(self.random.gauss(level, spread), 1)

    def send(self, topic, payload, retain=False):
        text = payload if isinstance(payload, bytes | str) else json.dumps(payload)
        self.link.publish(topic, text if isinstance(text, bytes) else text.encode(), retain=retain)

    def report(self):
        before, self.fire = self.fire, min(1, self.fire + self.burning / REPORTS_TO_FULL_FIRE)
        fahrenheit = {"DS18B20": {"Temperature": self.noisy(75 + 120 * self.fire, 0.2)}, "TempUnit": "F"}
        self.send("tele/boiler_panel/SENSOR", {"Time": time.strftime("%Y-%m-%dT%H:%M:%S")} | fahrenheit)
        self.send("boiler/sensor/co_level/state", str(self.noisy(2 + 150 * self.fire, 0.2)), retain=True)
        self.send("shellies/shellygas-0A1B2C/sensor/gas", "none")
        self.send("senml/gw1", [{"bn": "store:", "n": "temp", "u": "Cel", "v": self.noisy(19, 0.1)}])
        self.send("v3/plant@ttn/devices/yard-1/up", {"uplink_message": {"decoded_payload": {"smoke": False}}})
        self.send("application/1/device/a84041/event/up", {"object": {"temperature": self.noisy(16, 0.1)}})
        self.send("thermal/store/image", struct.pack("<768f", *(self.noisy(21, 0.3) for _ in range(768))))
        self.send("cam/yard/jpeg", self.picture())
        self.sparkplug("DDATA", "/press1", {"alias": 1, "float_value": self.noisy(3, 0.2)})
        if before < 0.5 <= self.fire:
            self.send("boiler/binary_sensor/flame/state", "OFF", retain=True)

    def picture(self):
        wall = Image.blend(Image.linear_gradient("L"), Image.effect_noise((256, 256), 40), 0.3)
        file = io.BytesIO()
        wall.convert("RGB").save(file, "JPEG")
        return file.getvalue()

    def births(self):
        self.sequence = 0
        self.sparkplug("NBIRTH", "", {"name": "bdSeq", "datatype": INT64, "long_value": 0})
        self.sparkplug("DBIRTH", "/press1", {"name": "CO", "alias": 1, "datatype": FLOAT, "float_value": 3.0})

    def sparkplug(self, verb, device, metric):
        self.send(NODE.format(verb) + device, Payload(seq=self.sequence, metrics=[metric]).SerializeToString())
        self.sequence = (self.sequence + 1) % 256

    def ignite(self):
        asyncio.get_running_loop().remove_reader(sys.stdin)
        if sys.stdin.readline():
            self.burning = True
            print("The boiler room is on fire.", flush=True)

    async def run(self, url, own_broker):
        async with contextlib.AsyncExitStack() as stack:
            if own_broker:
                await stack.enter_async_context(embedded_broker(broker_address(url)))
            commands = listening(Mqtt(url=url), [NODE.format("NCMD")], lambda *_: self.births())
            self.link = await stack.enter_async_context(commands)
            for topic, payload in RETAINED.items():
                self.send(topic, payload, retain=True)
            self.births()
            with contextlib.suppress(PermissionError):  # standard input is a file, so nobody can press Enter
                asyncio.get_running_loop().add_reader(sys.stdin, self.ignite)
            print(f"A simulated fleet is on {url}. Enter starts a fire, and Ctrl-C ends it all.", flush=True)
            while True:
                self.report()
                await asyncio.sleep(self.period)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default="mqtt://127.0.0.1:1884", help="default: %(default)s")
    parser.add_argument("--period", type=float, default=2, help="seconds between reports (default: 2)")
    parser.add_argument("--no-broker", action="store_true", help="use a test broker that already runs at the URL")
    options = parser.parse_args()
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(Fleet(options.period).run(options.url, not options.no_broker))
