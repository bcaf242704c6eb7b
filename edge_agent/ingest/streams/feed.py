"""Follows one camera at a URL, and reconnects for as long as it runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias
from urllib.parse import SplitResult, unquote

from edge_agent.config.sensor import Sensor
from edge_agent.config.source import URL_PERIOD_S, camera_address
from edge_agent.errors import InputError
from edge_agent.readings import Payload

log = logging.getLogger(__name__)

TIMEOUT_S = 10.0
SUSPECT_PERIOD_S = 0.3
RETRY_S = (0.2, 1.0, 2.0, 5.0)
LOCKOUT_RETRY_S = 60.0  # cameras lock an account after a few wrong passwords in quick succession

OnFrame: TypeAlias = Callable[[Payload], None]


class LoginRefusedError(ConnectionError):
    def __init__(self) -> None:
        super().__init__("the camera refused the user name or password")


@dataclass(frozen=True)
class CameraSource:
    address: SplitResult = field(repr=False)  # without the login
    login: tuple[str, str] | None = field(repr=False)
    ca_file: Path | None
    period: float
    is_suspect: Callable[[], bool] = field(default=lambda: False, compare=False, repr=False)

    def interval(self) -> float:
        """Seconds from one frame to the next, which are fewer while the camera suspects a fire."""
        return min(self.period, SUSPECT_PERIOD_S) if self.is_suspect() else self.period

    @classmethod
    def of(cls, sensor: Sensor) -> "CameraSource":
        """Reads the secrets. Raises InputError."""
        assert sensor.url
        try:
            address = camera_address(sensor.url.reveal())
            password = sensor.password.reveal() if sensor.password else unquote(address.password or "")
        except ValueError as error:
            raise InputError(f"sensor {sensor.id!r}: {error}") from None
        if sensor.ca_file and not sensor.ca_file.is_file():
            raise InputError(f"sensor {sensor.id!r}: ca_file {sensor.ca_file} does not exist")
        username = sensor.username or unquote(address.username or "")
        return cls(
            address._replace(netloc=address.netloc.rpartition("@")[2]),
            (username, password) if username else None,
            sensor.ca_file,
            sensor.report_seconds or URL_PERIOD_S,
        )

    def reader(self) -> Callable[["CameraSource", OnFrame], Awaitable[None]]:
        """What reads this source until it fails. Raises ModuleNotFoundError for a stream without the rtsp extra."""
        if self.address.scheme.startswith("rtsp"):
            from edge_agent.ingest.streams.rtsp import read_stream

            return read_stream
        from edge_agent.ingest.streams.http_snapshots import read_snapshots

        return read_snapshots


async def follow(name: str, source: CameraSource, on_frame: OnFrame, on_offline: Callable[[bool], None]) -> None:
    """Runs until cancelled. The camera is offline from the second failure in a row until its next frame."""
    read = source.reader()
    failures = 0
    offline: bool | None = None

    def take(frame: Payload) -> None:
        nonlocal failures, offline
        failures = 0
        if offline is not False:
            offline = False
            on_offline(False)
        on_frame(frame)

    while True:
        try:
            await read(source, take)
            problem: OSError = ConnectionError("the stream ended")
        except OSError as error:
            problem = error
        except Exception as error:  # one camera's oddity must not end the daemon, and the text may hold its password
            problem = ConnectionError(f"it cannot be read ({type(error).__name__})")
        refused = isinstance(problem, LoginRefusedError)
        if (failures or refused) and not offline:
            offline = True
            log.warning("camera %s at %s: %s", name, source.address.hostname, problem)
            on_offline(True)
        await asyncio.sleep(LOCKOUT_RETRY_S if refused and failures else RETRY_S[min(failures, len(RETRY_S) - 1)])
        failures += 1
