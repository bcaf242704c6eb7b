"""The life of an incident, after ISA-18.2, as one table.

- A fire latches: only a person's reset ends it.
- An urgent warning also closes by itself, once it is acknowledged and has cleared.
- Either can be reset only once its evidence has cleared.
- Evidence that comes back belongs to the same incident, and an acknowledgement stands.
- News needs a fresh acknowledgement: another sensor past its level, or an urgent warning that becomes a fire.
"""

from enum import Enum

from edge_agent.errors import RefusedError


class Phase(Enum):
    IDLE = "idle"
    UNACKNOWLEDGED = "unacknowledged"
    ACKNOWLEDGED = "acknowledged"
    CLEARED_UNACKNOWLEDGED = "cleared_unacknowledged"
    CLEARED_ACKNOWLEDGED = "cleared_acknowledged"


class Trigger(Enum):
    NEWS = "news"
    EVIDENCE = "evidence"
    CLEAR = "clear"
    ACK = "ack"
    RESET = "reset"


_NO_FIRE = "there is no fire alarm or urgent warning"
_STILL_THERE = "the evidence has not cleared: wait, or shelve a sensor that is stuck in alarm"

# A phase is where the trigger leads; a text is why it is refused.
TRANSITIONS: dict[Phase, dict[Trigger, Phase | str]] = {
    Phase.IDLE: {
        Trigger.NEWS: Phase.UNACKNOWLEDGED,
        Trigger.EVIDENCE: Phase.UNACKNOWLEDGED,
        Trigger.CLEAR: Phase.IDLE,
        Trigger.ACK: _NO_FIRE,
        Trigger.RESET: _NO_FIRE,
    },
    Phase.UNACKNOWLEDGED: {
        Trigger.NEWS: Phase.UNACKNOWLEDGED,
        Trigger.EVIDENCE: Phase.UNACKNOWLEDGED,
        Trigger.CLEAR: Phase.CLEARED_UNACKNOWLEDGED,
        Trigger.ACK: Phase.ACKNOWLEDGED,
        Trigger.RESET: _STILL_THERE,
    },
    Phase.ACKNOWLEDGED: {
        Trigger.NEWS: Phase.UNACKNOWLEDGED,
        Trigger.EVIDENCE: Phase.ACKNOWLEDGED,
        Trigger.CLEAR: Phase.CLEARED_ACKNOWLEDGED,
        Trigger.ACK: Phase.ACKNOWLEDGED,
        Trigger.RESET: _STILL_THERE,
    },
    Phase.CLEARED_UNACKNOWLEDGED: {
        Trigger.NEWS: Phase.UNACKNOWLEDGED,
        Trigger.EVIDENCE: Phase.UNACKNOWLEDGED,
        Trigger.CLEAR: Phase.CLEARED_UNACKNOWLEDGED,
        Trigger.ACK: Phase.CLEARED_ACKNOWLEDGED,
        Trigger.RESET: Phase.IDLE,
    },
    Phase.CLEARED_ACKNOWLEDGED: {
        Trigger.NEWS: Phase.UNACKNOWLEDGED,
        Trigger.EVIDENCE: Phase.ACKNOWLEDGED,
        Trigger.CLEAR: Phase.CLEARED_ACKNOWLEDGED,
        Trigger.ACK: Phase.CLEARED_ACKNOWLEDGED,
        Trigger.RESET: Phase.IDLE,
    },
}
ACKNOWLEDGED = frozenset({Phase.ACKNOWLEDGED, Phase.CLEARED_ACKNOWLEDGED})
CLEARED = frozenset({Phase.CLEARED_UNACKNOWLEDGED, Phase.CLEARED_ACKNOWLEDGED})


def advance(phase: Phase, trigger: Trigger, zone: str) -> Phase:
    outcome = TRANSITIONS[phase][trigger]
    if isinstance(outcome, str):
        raise RefusedError(f"cannot {trigger.value} zone {zone!r}: {outcome}")
    return outcome
