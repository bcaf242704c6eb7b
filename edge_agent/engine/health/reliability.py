"""The combined weight factor (CWF): how much a faulty sensor still counts."""

from typing import Any

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Factors
from edge_agent.engine.health import limits
from edge_agent.engine.saved import LONG_AGO, SavedReliability, times


class Reliability:
    """Each of the five factors is a goodness from 0 to 1. The site file's value goes before the measured one."""

    __slots__ = ("configured", "failed", "failures", "fusion", "performance")

    def __init__(self, configured: Factors, fusion: Fusion) -> None:
        self.configured, self.fusion = configured, fusion
        self.performance = 1.0  # of the sensor's model, from its manifest
        self.failures, self.failed = 0.0, LONG_AGO

    def note_failure(self, now: float) -> None:
        self.failures, self.failed = self._failures(now) + 1, now

    def factors(
        self, now: float, creep: float = 0.0, jitter: float = 0.0, environment: float = 1.0
    ) -> dict[str, float]:
        measured = {
            "history": 1 / (1 + self._failures(now) / 4),
            "calibration": max(0.0, 1 - abs(creep) / limits.MAX_CREEP),
            "noise": 1 / (1 + (jitter / limits.QUIET_AGAIN) ** 2),
            "performance": self.performance,
            "environment": environment,
        }
        given = vars(self.configured)
        return {name: value if given[name] is None else given[name] for name, value in measured.items()}

    def weight(self, factors: dict[str, float]) -> float:
        """The weighted mean, scaled to the cap. Cutting it off at the cap would leave the factors with no effect."""
        shares = vars(self.fusion.cwf)
        mean: float = sum(shares[name] * value for name, value in factors.items()) / (sum(shares.values()) or 1)
        return round(self.fusion.faulty_cap * mean, 2)

    def save(self, now: float) -> dict[str, Any]:
        return {"failures": self.failures} | times(now, failed=self.failed)

    def load(self, saved: SavedReliability, then: float) -> None:
        self.failures, self.failed = saved["failures"], then + saved.get("failed", LONG_AGO)

    def _failures(self, now: float) -> float:
        return float(self.failures * 0.5 ** ((now - self.failed) / limits.FAILURE_HALF_LIFE_S))
