"""The services that this part adds to the daemon."""

from edge_agent.fleet.keeper import Keeper
from edge_agent.fleet.shadow import Tap
from edge_agent.fleet.uplink import Uplink
from edge_agent.runtime.service import Host, Service


def services(host: Host) -> list[Service]:
    tap = Tap(host)
    keeper = Keeper(host, tap)
    return [keeper, Uplink(host, keeper, tap)]
