"""The services that this part adds to the daemon."""

from edge_agent.console.api import StatusApi
from edge_agent.console.pages import Pages
from edge_agent.runtime.service import Host, Service


def services(host: Host) -> list[Service]:
    return [StatusApi(host), Pages(host)]
