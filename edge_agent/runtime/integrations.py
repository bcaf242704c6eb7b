"""The services that connect the daemon to cameras and to Home Assistant."""

from edge_agent.feeds.service import CameraFeeds
from edge_agent.runtime.home_assistant import HomeAssistant
from edge_agent.runtime.service import Host, Service


def services(host: Host) -> list[Service]:
    return [CameraFeeds(host), HomeAssistant(host)]
