"""The keys that say where a sensor's value comes from and how it is read."""

from edge_agent.config.base import Section


class SourceKeys(Section):
    topic: str
    field: str | None = None
    active_low: bool = False


class IntegrationKeys(Section):
    """Top-level keys for talking to other systems."""
