"""A router with a few sensors, to send messages to by hand."""

import json

from edge_agent.config.site import parse_site
from edge_agent.ingest.router import Router
from edge_agent.readings import Flag


def site_of(*sensors, **keys):
    """Sensors are named s, s2, s3... unless they have an id."""
    named = [{"id": f"s{n}" if n > 1 else "s", "zone": "z"} | sensor for n, sensor in enumerate(sensors, 1)]
    return parse_site({"site": "test", "sensor": named} | keys)


class Listener:
    def __init__(self, *sensors):
        self.site, self.frames, self.sent, self.raised = site_of(*sensors), [], [], {}
        self.router = Router(self.site, lambda *frame: self.frames.append(frame), lambda *sent: self.sent.append(sent))

    def hear(self, topic, payload, retained=False, now=0.0):
        """Every (sensor, value) that the message gives."""
        if not isinstance(payload, bytes):
            payload = (payload if isinstance(payload, str) else json.dumps(payload)).encode()
        readings = []
        self.router.route(topic, payload, retained, now, readings)
        for _, sensor, value in readings:
            if isinstance(value, Flag):
                flags = self.raised.setdefault(sensor, set())
                (flags.add if value.raised else flags.discard)(value.name)
        return [(sensor, value) for _, sensor, value in readings]

    def value(self, topic, payload, sensor="s", **options):
        """What the message gives one sensor last, flags aside. None for nothing."""
        said = [value for name, value in self.hear(topic, payload, **options) if name == sensor]
        return next((value for value in reversed(said) if not isinstance(value, Flag)), None)

    def flags(self, sensor="s"):
        return self.raised.get(sensor, set())
