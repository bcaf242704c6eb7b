"""Who is told, who may act, and what is kept."""

from edge_agent.config.base import Section


class DeliveryKeys(Section):
    pass
