"""The speed of payload decoding, beside the standard library doing the bare minimum."""

import json
import time

from edge_agent.config.site import parse_site
from edge_agent.ingest.router import Router
from edge_agent.ingest.sparkplug_schema import Payload

SENSORS = 600
HEAT = {"kind": "heat", "unit": "degC"}
ZIGBEE = {"smoke": False, "battery_low": False, "tamper": False, "trouble": False, "test": False, "linkquality": 88}
TASMOTA = {"Time": "2027-01-31T09:00:00", "DS18B20": {"Id": "0316", "Temperature": 21.5}, "TempUnit": "C"}
METRIC = Payload(metrics=[{"alias": 1, "float_value": 21.5}]).SerializeToString()
BIRTH = Payload(metrics=[{"alias": 1, "name": "T", "datatype": 9, "float_value": 21}]).SerializeToString()
# name: (topic, keys, payload)
CASES = {
    "bare number": ("plant/{}", HEAT, 21.5),
    "small JSON": ("plant/{}", HEAT, {"value": 21.5}),
    "bare ON": ("plant/{}", {"kind": "flame", "binary": True}, b"ON"),
    "Tasmota": ("tele/{}/SENSOR", {"field": "DS18B20.Temperature"}, TASMOTA),
    "Zigbee2MQTT": ("zigbee2mqtt/{}", {"field": "smoke"}, ZIGBEE),
    "Sparkplug B": ("spBv1.0/g/NDATA/{}", HEAT | {"field": "T"}, METRIC),
}


def site_with(topic, keys):
    sensors = [keys | {"id": f"s{n}", "zone": f"z{n // 4}", "topic": topic.format(n)} for n in range(SENSORS)]
    return parse_site({"site": "bench", "sensor": sensors})


def microseconds_each(route, messages):
    best = float("inf")
    for _ in range(30):
        out, started = [], time.process_time()
        route(messages, 0.0, out)
        best = min(best, time.process_time() - started)
        assert len(out) >= len(messages)
    return best / len(messages) * 1e6


def by_hand(site):
    """Parse, look the field up and append, with no check of any kind."""
    sensors = {sensor.topic: (sensor.id, (sensor.field or "value").split(".")) for sensor in site.sensor}

    def route(messages, now, out):
        for topic, payload, _ in messages:
            (name, path), value = sensors[topic], json.loads(payload)
            for key in path if isinstance(value, dict) else ():
                value = value[key]
            out.append((now, name, float(value)))

    return route


def payloads():
    print(f"{'payload':14}{'µs':>8}{'json.loads and a look-up':>28}")
    for name, (topic, keys, payload) in CASES.items():
        site, is_json = site_with(topic, keys), not isinstance(payload, bytes)
        router = Router(site, lambda *_: None, lambda *_: None)
        messages = [(s.topic, json.dumps(payload).encode() if is_json else payload, False) for s in site.sensor] * 10
        for sensor in site.sensor if payload is METRIC else ():
            router.route(sensor.topic.replace("NDATA", "NBIRTH"), BIRTH, False, 0.0, [])
        other = f"{microseconds_each(by_hand(site), messages):.2f}" if is_json else "-"
        print(f"{name:14}{microseconds_each(router.route_all, messages):8.2f}{other:>28}")


if __name__ == "__main__":
    payloads()
