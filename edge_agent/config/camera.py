"""The keys of a sensor that only cameras use."""

from edge_agent.config.base import Section


class CameraKeys(Section):
    pass
