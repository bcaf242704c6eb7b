"""What a device says of itself, and for how long that is believed."""

from typing import Any

from edge_agent.engine.health import limits
from edge_agent.engine.saved import LONG_AGO, NEVER, SavedFlags, times
from edge_agent.readings import Flag, FlagName


class Flags:
    __slots__ = ("_warm_up", "raised", "test_until", "warm_until", "warming_since")

    def __init__(self, warm_up: float | None) -> None:
        self._warm_up = warm_up or 0.0
        self.raised: tuple[FlagName, ...] = ()
        self.test_until = self.warm_until = LONG_AGO
        self.warming_since = NEVER

    def take(self, now: float, flag: Flag) -> bool:
        """Returns whether it is news."""
        if (flag.name in self.raised) == flag.raised:
            return False
        self.raised = (*self.raised, flag.name) if flag.raised else tuple(n for n in self.raised if n != flag.name)
        if flag.name == "offline" and not flag.raised:
            self.warm_until = now + self._warm_up
        elif flag.name == "warming":
            self.warming_since = now if flag.raised else NEVER
        elif flag.name == "test":
            # The flag drops before the value that came with it, and the test's alarm must not show in between.
            self.test_until = (
                now + limits.TEST_LIMIT_S if flag.raised else min(self.test_until, now + limits.TEST_END_S)
            )
        return True

    def take_value(self, now: float, cached: bool) -> None:
        if "test" not in self.raised:
            self.test_until = LONG_AGO
        if self.raised and not cached:
            self.take(now, Flag("offline", raised=False))

    def is_warming(self, now: float) -> bool:
        return self.warming_since <= now < self.warming_since + limits.WARMING_LIMIT_S or now < self.warm_until

    def next_change(self, now: float) -> float:
        ends = (self.test_until, self.warm_until, self.warming_since + limits.WARMING_LIMIT_S, NEVER)
        return min(end for end in ends if end > now)

    def save(self, now: float) -> dict[str, Any]:
        ends = times(now, test_until=self.test_until, warm_until=self.warm_until, warming_since=self.warming_since)
        return {"raised": list(self.raised)} | ends

    def load(self, saved: SavedFlags, then: float) -> None:
        self.raised, self.warming_since = tuple(saved["raised"]), then + saved.get("warming_since", NEVER)
        self.test_until = then + saved.get("test_until", LONG_AGO)
        self.warm_until = then + saved.get("warm_until", LONG_AGO)
