"""The faults that any sensor can have, one class for each. None looks at another sensor."""

from typing import Any, ClassVar

from edge_agent.engine.health import limits
from edge_agent.engine.health.flags import Flags
from edge_agent.engine.saved import SavedStrikes
from edge_agent.events import Fault


class Check:
    """Its `verdict` says in words what is wrong, or is None."""

    __slots__ = ("detail",)
    fault: ClassVar[Fault]

    def __init__(self) -> None:
        self.detail: str | None = None

    def verdict(self, now: float) -> str | None:
        return self.detail


class _FlagCheck(Check):
    __slots__ = ("flags",)

    def __init__(self, flags: Flags) -> None:
        super().__init__()
        self.flags = flags


class Offline(_FlagCheck):
    __slots__ = ()
    fault = "offline"

    def verdict(self, now: float) -> str | None:
        return "the device or its bridge is offline" if "offline" in self.flags.raised else None


class Trouble(_FlagCheck):
    __slots__ = ()
    fault = "invalid"

    def verdict(self, now: float) -> str | None:
        if now >= self.flags.warming_since + limits.WARMING_LIMIT_S:
            return "the device never finished warming up"
        return "the device reports trouble" if "trouble" in self.flags.raised else None


class Silent(Check):
    __slots__ = ("limit", "listening_since")
    fault = "silent"

    def __init__(self, limit: float, now: float) -> None:
        super().__init__()
        self.limit, self.listening_since = limit, now

    def due(self, heard: float) -> float:
        return max(heard, self.listening_since) + self.limit

    def look(self, now: float, heard: float) -> None:
        if now >= self.due(heard):
            self.detail = f"no reading for {self.limit:g} s"


class StrikeCheck(Check):
    """Three bad readings make the fault. Two good ones end it, and the strikes that are left bring it back sooner.

    A sensor that reports on change may say nothing more, so its one reading decides.
    """

    __slots__ = ("on_change", "strikes")

    def __init__(self, on_change: bool) -> None:
        super().__init__()
        self.on_change, self.strikes = on_change, 0.0

    def bad(self, detail: str, certain: bool = False) -> None:
        self.strikes = limits.STRIKES if certain or self.on_change else min(self.strikes + 1, limits.STRIKES)
        if self.strikes >= limits.STRIKES:
            self.detail = self.detail or detail

    def good(self) -> None:
        self.strikes = 0.0 if self.on_change else max(self.strikes - 0.5, 0.0)
        if self.strikes <= limits.STRIKES - 1:
            self.detail = None

    def save(self) -> dict[str, Any]:
        return {"detail": self.detail, "strikes": self.strikes}

    def load(self, saved: SavedStrikes) -> None:
        self.detail, self.strikes = saved["detail"], saved["strikes"]


class InvalidPayloads(StrikeCheck):
    __slots__ = ()
    fault = "invalid"


class LowSupply(_FlagCheck):
    """It ends after three readings that are clear of the limit, since a dying battery's voltage flickers."""

    __slots__ = ("least", "strikes")
    fault = "low_supply"

    def __init__(self, flags: Flags, least: float | None) -> None:
        super().__init__(flags)
        self.least, self.strikes = least, 0.0

    def look(self, volts: float) -> None:
        if self.least is None:
            return
        if volts < self.least:
            self.strikes, self.detail = limits.STRIKES, self.detail or f"{volts:g} V is under {self.least:g} V"
        elif self.strikes and volts >= self.least * limits.SUPPLY_MARGIN:
            self.strikes -= 1
            self.detail = self.detail if self.strikes else None

    def verdict(self, now: float) -> str | None:
        return self.detail or ("the device reports a low battery" if "low_battery" in self.flags.raised else None)

    def save(self) -> dict[str, Any]:
        return {"detail": self.detail, "strikes": self.strikes}

    def load(self, saved: SavedStrikes) -> None:
        if self.least is not None:
            self.detail, self.strikes = saved["detail"], saved["strikes"]
