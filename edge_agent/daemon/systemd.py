"""systemd's notify protocol (sd_notify(3)). Without systemd, all of it does nothing."""

import logging
import os
import socket
import time

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self) -> None:
        path = os.environ.get("NOTIFY_SOCKET", "")
        self._path = "\0" + path[1:] if path.startswith("@") else path
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._ping_every = int(os.environ.get("WATCHDOG_USEC", 0)) / 4e6 if ours else 0
        self._next_ping = 0.0
        self._status = ""

    def ready(self, status: str) -> None:
        self._status = status
        self._send("READY=1", f"STATUS={status}")

    def status(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._send(f"STATUS={status}")

    def reloading(self) -> None:
        self._send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def progress(self) -> None:
        """The pipeline has completed a step."""
        if self._ping_every and time.monotonic() >= self._next_ping:
            self._next_ping = time.monotonic() + self._ping_every
            self._send("WATCHDOG=1")

    def _send(self, *fields: str) -> None:
        if not self._path:
            return
        message = "\n".join(field.replace("\n", " ") for field in fields)
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
                sock.setblocking(False)
                sock.sendto(message.encode(), self._path)
        except OSError as error:
            log.debug("systemd was not notified: %s", error)
