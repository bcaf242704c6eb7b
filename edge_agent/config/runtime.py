"""The daemon's connections."""

from pydantic import Field

from edge_agent.config.base import Section


class Mqtt(Section):
    url: str = "mqtt://127.0.0.1:1883"
    embedded: bool = False


class Http(Section):
    listen: str = "127.0.0.1:9464"


class RuntimeKeys(Section):
    mqtt: Mqtt = Field(default_factory=Mqtt)
    http: Http = Field(default_factory=Http)
