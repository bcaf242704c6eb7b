"""The services that this part adds to the daemon."""

from edge_agent.daemon.http.console import Pages
from edge_agent.daemon.http.status import StatusApi
from edge_agent.daemon.service import Host, Service


def services(host: Host) -> list[Service]:
    return [StatusApi(host), Pages(host)]
