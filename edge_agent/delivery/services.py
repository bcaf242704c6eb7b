"""The services that this part adds to the daemon."""

from edge_agent.delivery.desk import Delivery
from edge_agent.runtime.service import Host, Service


def services(host: Host) -> list[Service]:
    return [Delivery.of(host)]
