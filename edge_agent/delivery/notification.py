"""What waits in the outbox, and how urgent it is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, TypeAlias

from edge_agent.events import Payload
from edge_agent.store.stamp import Stamp

Result: TypeAlias = Literal["delivered", "evicted", "expired", "cancelled", "grouped"]

# Returns once the receiver has the event, and raises SendError otherwise.
Send: TypeAlias = Callable[[Payload], Awaitable[None]]


class SendError(Exception):
    """Its text is shown to people, so it holds no URL or secret.

    `rejected`: the receiver objects to this message. `unclear`: it may be down, or may fail on this message alone.
    """

    def __init__(self, reason: str, *, retry_after: float = 0.0, rejected: bool = False, unclear: bool = False) -> None:
        super().__init__(reason)
        self.retry_after = retry_after
        self.rejected = rejected
        self.unclear = unclear


class Lane(IntEnum):
    """Each lane keeps its order, and waits for the lanes above it."""

    ALARM = 0
    FAULT = 1
    REJECTED = 2  # tried again seldom, so that one message that a receiver dislikes holds up no other
    GATHERING = 3  # sensor faults that wait to become one message


@dataclass(slots=True)
class Letter:
    """One event on its way to one channel."""

    serial: int
    event: Payload
    lane: Lane
    posted: Stamp
    attempts: int = 0
    error: str | None = None


def is_fault(event: Payload) -> bool:
    """The quieter class: trouble with a sensor or the agent, and its end."""
    return event["type"] in ("sensor", "system", "faults") or (event["type"] == "zone" and event["state"] == "blind")


def is_fire(event: Payload) -> bool:
    """True for the messages that are never evicted."""
    return event["type"] in ("escalation", "shutdown") or (event["type"] == "zone" and event["state"] == "fire")
