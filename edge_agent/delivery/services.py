"""The services that this part adds to the daemon."""

from edge_agent.daemon.actions import Commands
from edge_agent.daemon.http.guard import Guard
from edge_agent.daemon.http.incidents import History
from edge_agent.daemon.service import Host, Service
from edge_agent.delivery.service import Delivery


def services(host: Host) -> list[Service]:
    desk = Delivery.of(host)
    return [desk, desk.recorder, Guard.of(host), Commands(host, desk.store), History(host, desk)]
