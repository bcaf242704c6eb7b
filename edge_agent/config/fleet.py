"""The site's link to a hub."""

from edge_agent.config.base import Section


class FleetKeys(Section):
    pass
