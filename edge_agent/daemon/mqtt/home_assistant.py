"""Announces each zone's state and belief, and each sensor's health, through Home Assistant's MQTT discovery."""

import asyncio
import contextlib
import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import orjson

from edge_agent.config.site import Site
from edge_agent.daemon.mqtt.retained import status_topic
from edge_agent.daemon.service import Host, Service
from edge_agent.events import Health, Payload, State
from edge_agent.readings import Reading

log = logging.getLogger(__name__)

ORIGIN = "edge-fire-agent"
BELIEF_SECONDS = 5.0
PER_TURN = 50  # entities between two turns of the loop, so that a large site holds up no reading
LEDGER = "home-assistant.json"


def _slug(name: str) -> str:
    """Discovery topics allow only these characters. The hash keeps names apart that differ in the others."""
    plain = re.sub(r"[^A-Za-z0-9-]+", "-", name)
    return plain if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _base(site: Site, component: str, name: str, what: str) -> str:
    return f"{site.home_assistant.prefix}/{component}/edge-agent_{_slug(site.site)}/{_slug(name)}_{what}"


def belief_topic(site: Site, zone: str) -> str:
    return f"{_base(site, 'sensor', zone, 'belief')}/state"


def announcements(site: Site) -> Iterator[tuple[str, dict[str, Any]]]:
    """(topic, config) for each entity. A zone is a device, in the area of its name."""
    own = f"edge-agent/{site.site}"

    def entity(component: str, zone: str, name: str, what: str, /, **keys: Any) -> tuple[str, dict[str, Any]]:
        device = {"identifiers": [f"{own}/{zone}"], "name": f"{site.site} {zone}", "suggested_area": zone}
        return f"{_base(site, component, name, what)}/config", {
            "unique_id": f"{own}/{name}/{what}",
            "availability_topic": status_topic(site),
            "device": device | {"model": "Fire zone"},
            "origin": {"name": ORIGIN},
        } | keys

    for zone, sensors in site.zones.items():
        events = f"{own}/zone/{zone}"
        yield entity("sensor", zone, zone, "state", **_choice("State", events, "state", get_args(State)))
        fire = {"state_topic": events, "value_template": "{{ 'ON' if value_json.state == 'fire' else 'OFF' }}"}
        yield entity("binary_sensor", zone, zone, "fire", **{"name": "Fire", "device_class": "safety"} | fire)
        belief = {"name": "Belief", "unit_of_measurement": "%", "state_class": "measurement"}
        yield entity("sensor", zone, zone, "belief", state_topic=belief_topic(site, zone), **belief)
        for sensor in sensors:
            health = _choice(f"{sensor.id} health", f"{own}/sensor/{sensor.id}", "health", get_args(Health))
            yield entity("sensor", zone, sensor.id, "health", entity_category="diagnostic", **health)


def _choice(name: str, topic: str, field: str, options: Sequence[str]) -> dict[str, Any]:
    return {
        "name": name,
        "device_class": "enum",
        "options": options,
        "state_topic": topic,
        "value_template": f"{{{{ value_json.{field} }}}}",
        "json_attributes_topic": topic,
        "json_attributes_template": "{{ {'reason': value_json.reason} | tojson }}",
    }


class HomeAssistant(Service):
    """Announcements are retained, so a Home Assistant that starts later finds them."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._due = asyncio.Event()
        self._beliefs: dict[str, int] = {}
        self._has_news = True

    def on_connection(self, connected: bool) -> None:
        if connected:
            self._due.set()

    def on_reload(self) -> None:
        self._due.set()

    def on_readings(self, readings: Sequence[Reading]) -> None:
        self._has_news = True

    def on_events(self, payloads: Sequence[Payload]) -> None:
        for event in payloads:
            if event["type"] == "zone":
                self._publish_belief(event["zone"], event["belief"])
        self._has_news = True

    async def run(self) -> None:
        try:
            await self._keep_up_to_date()
        except Exception as error:  # a dashboard is not worth a restart of the protection
            log.exception("announcing to Home Assistant failed")
            self.host.report("home_assistant", f"announcing failed: {type(error).__name__}")

    async def _keep_up_to_date(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), BELIEF_SECONDS)
            if not self.host.link.connected:
                self._due.clear()
                continue
            if self._due.is_set():
                self._due.clear()
                await self._announce()
            if self._has_news and self.host.site.home_assistant.enabled:
                self._has_news = False
                await self._publish_beliefs()

    async def _publish_beliefs(self) -> None:
        site = self.host.site
        for number, zone in enumerate(site.zones, 1):
            if self.host.site is not site:
                return  # a reload may have removed the zone
            self._publish_belief(zone, self.host.engine.zone_status(zone).belief)
            if number % PER_TURN == 0:
                await asyncio.sleep(0)

    def _publish_belief(self, zone: str, belief: float) -> None:
        site, percent = self.host.site, round(100 * belief)
        if site.home_assistant.enabled and self._beliefs.get(zone) != percent:
            self._beliefs[zone] = percent
            self.host.link.publish(belief_topic(site, zone), str(percent).encode(), retain=True)

    async def _announce(self) -> None:
        site, link = self.host.site, self.host.link
        topics = []
        if site.home_assistant.enabled:
            for topic, config in announcements(site):
                link.publish(topic, orjson.dumps(config), retain=True)
                topics.append(topic)
                if len(topics) % PER_TURN == 0:
                    await asyncio.sleep(0)
            topics += [belief_topic(site, zone) for zone in site.zones]
        self._beliefs.clear()
        self._has_news = True
        if link.connected:
            for topic in await asyncio.to_thread(self._replace_ledger, site, topics):
                link.publish(topic, b"", retain=True)

    @staticmethod
    def _replace_ledger(site: Site, topics: list[str]) -> set[str]:
        """Note what is announced, and return what no longer is: an entity stays until its topic is cleared."""
        path = site.state_folder / LEDGER
        try:
            before = [topic for topic in orjson.loads(path.read_bytes())["topics"] if isinstance(topic, str)]
        except (OSError, ValueError, KeyError, TypeError):
            before = []
        try:
            if before != topics:
                path.write_bytes(orjson.dumps({"format": 1, "topics": topics}))
        except OSError as error:
            log.info("cannot write %s: %s", path, error.strerror)
        return set(before) - set(topics)
