"""The services that connect the daemon to cameras and to Home Assistant."""

from edge_agent.daemon.camera_feeds import CameraFeeds
from edge_agent.daemon.mqtt.home_assistant import HomeAssistant
from edge_agent.daemon.service import Host, Service


def services(host: Host) -> list[Service]:
    return [CameraFeeds(host), HomeAssistant(host)]
