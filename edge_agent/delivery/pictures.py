"""The camera frame that goes with an alarm."""

from edge_agent.config.sensor import Sensor
from edge_agent.engine.live import LiveSite
from edge_agent.errors import InputError
from edge_agent.events import CameraEvidence, Event, ZoneReport
from edge_agent.readings import Box, Payload
from edge_agent.tasks import in_thread

KEPT = 8


class Pictures:
    """Holds the frames of the latest alarms, so that a message that leaves late still shows what raised it."""

    def __init__(self, live: LiveSite) -> None:
        self._live = live
        self._frames: dict[str, tuple[Payload, Sensor, Box | None]] = {}

    def remember(self, event: Event) -> None:
        if not isinstance(event, ZoneReport) or event.state not in ("fire", "warning"):
            return
        for item in event.evidence:  # the strongest camera comes first
            if (camera := self._live.cameras.get(item.sensor)) and (frame := self._live.frames.get(item.sensor)):
                self._frames[event.id] = frame, camera.sensor, item.box if isinstance(item, CameraEvidence) else None
                if len(self._frames) > KEPT:
                    del self._frames[next(iter(self._frames))]
                return

    async def jpeg(self, event: Event) -> bytes | None:
        if event.id not in self._frames:
            return None
        from edge_agent.vision.frames import preview  # a site without cameras never loads Pillow

        try:
            return await in_thread(preview, *self._frames[event.id])
        except InputError:
            return None
