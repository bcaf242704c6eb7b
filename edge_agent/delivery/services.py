"""The services that this part adds to the daemon."""

from edge_agent.access.guard import Guard
from edge_agent.delivery.commands import Commands
from edge_agent.delivery.desk import Delivery
from edge_agent.delivery.history import History
from edge_agent.runtime.service import Host, Service


def services(host: Host) -> list[Service]:
    desk = Delivery.of(host)
    return [desk, desk.recorder, Guard.of(host), Commands(host, desk.store), History(host, desk)]
