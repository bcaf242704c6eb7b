"""The services that this part adds to the daemon."""

from edge_agent.daemon.service import Host, Service
from edge_agent.fleet.model_updater import Keeper
from edge_agent.fleet.shadow import Tap
from edge_agent.fleet.uplink import Uplink


def services(host: Host) -> list[Service]:
    tap = Tap(host)
    keeper = Keeper(host, tap)
    return [keeper, Uplink(host, keeper, tap)]
