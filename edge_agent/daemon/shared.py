"""Services that other services call."""

from typing import Self

from edge_agent.daemon.service import Host, Service


class SharedService(Service):
    @classmethod
    def of(cls, host: Host) -> Self:
        """The daemon's one instance, whichever part asks first."""
        instances: dict[type, Self] = vars(host).setdefault("shared_services", {})
        if cls not in instances:
            instances[cls] = cls(host)
        return instances[cls]
