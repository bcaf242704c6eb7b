"""What the parts of a running agent look at."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from edge_agent.config.site import Site
from edge_agent.engine.core import Engine
from edge_agent.readings import Payload

if TYPE_CHECKING:
    from edge_agent.vision.camera import Camera


class LiveSite:
    """The site as it is now. A reload replaces the engine and the cameras, so keep no reference to them."""

    def __init__(self, engine: Engine, now: Callable[[], float]) -> None:
        self.engine = engine
        self.now = now  # the engine's clock, which never steps
        self.started = now()
        self.cameras: dict[str, Camera] = {}
        self.frames: dict[str, Payload] = {}  # each camera's last scored frame

    @property
    def site(self) -> Site:
        return self.engine.site
