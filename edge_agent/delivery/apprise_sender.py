"""Delivery through an Apprise URL. Apprise blocks, and is slow to import, so each channel has a thread."""

import asyncio
import logging
import weakref
from functools import partial
from typing import Any

from edge_agent.config.delivery import Notify
from edge_agent.delivery import wording
from edge_agent.delivery.notification import SendError, calls_a_person
from edge_agent.delivery.webhook import Picture
from edge_agent.errors import InputError
from edge_agent.events import Event
from edge_agent.tasks import Worker

TIMEOUT_S = 60
PREPARE_AFTER_S = 2


class AppriseSender:
    def __init__(self, url: str, notify: Notify, picture: Picture) -> None:
        self._url, self._picture = url, picture
        self._is_sms = notify.channel == "sms"
        self._wants_frame = not self._is_sms if notify.frame is None else notify.frame
        self._service: Any = None
        self._worker = Worker(f"notify-{notify.channel}")
        weakref.finalize(self, self._worker.close)

    def load(self) -> Any:
        """Blocks. Raises InputError."""
        if self._service is None:
            import apprise

            logging.getLogger("apprise").disabled = True  # its messages quote URLs and answers
            asset = apprise.AppriseAsset(
                app_id="edge-agent", app_desc="edge-agent", image_url_mask="", async_mode=False
            )
            self._service = apprise.Apprise.instantiate(self._url, asset=asset)
        if self._service is None:
            raise InputError("Apprise cannot use this url: check its scheme, credentials and recipients")
        return self._service

    async def prepare(self) -> None:
        """Pay for the import before there is a fire, but after the agent's own start."""
        await asyncio.sleep(PREPARE_AFTER_S)
        await self._worker.call(self.load)

    async def __call__(self, event: Event) -> None:
        jpeg = await self._picture(event) if self._wants_frame else None
        try:
            async with asyncio.timeout(TIMEOUT_S):
                sent = await self._worker.call(self._send, event, jpeg)
        except TimeoutError:
            raise SendError(f"no answer within {TIMEOUT_S} s") from None
        except InputError as error:
            raise SendError(str(error)) from None
        if not sent:
            raise SendError(f"{self._service.service_name} cannot be reached or refuses the message", unclear=True)

    def _send(self, event: Event, jpeg: bytes | None) -> bool:
        service = self.load()
        from apprise import Apprise, NotifyFormat, NotifyType
        from apprise.attachment.memory import AttachMemory

        if self._is_sms or service.body_maxlen <= wording.SMS_LENGTH:
            title, body = "", wording.sms(event)
        else:
            title, body = wording.title(event), wording.full_text(event)
        urgent = calls_a_person(event) or event.type in ("repeat", "returned")
        kind = NotifyType.FAILURE if urgent else NotifyType.WARNING
        # Declared as text, so that Apprise escapes it for a service that takes HTML or Markdown.
        send = partial(Apprise(service).notify, body, title, kind, body_format=NotifyFormat.TEXT)
        if jpeg and service.attachment_support:
            frame = AttachMemory(content=jpeg, name="frame.jpg", mimetype="image/jpeg")
            if send(attach=frame):
                return True
        # A service that takes no picture, or not this one, must still get the words.
        return bool(send())
