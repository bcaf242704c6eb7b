"""The combined weight factor (CWF): how much a faulty sensor still counts."""

from typing import Any

from edge_agent.config.fusion import Fusion
from edge_agent.config.sensor import Factors
from edge_agent.engine.saved import LONG_AGO, SavedReliability, times

FAILURE_HALF_LIFE_S = 7 * 86400.0
DISTURBANCE_HALF_LIFE_S = 86400.0


class Reliability:
    """Each of the five factors is a goodness from 0 to 1. The site file's value goes before the measured one."""

    __slots__ = ("configured", "disturbances", "disturbed", "failed", "failures", "fusion", "performance")

    def __init__(self, configured: Factors, fusion: Fusion) -> None:
        self.configured, self.fusion = configured, fusion
        self.performance = 1.0  # of the sensor's model, from its manifest
        self.failures = self.disturbances = 0.0
        self.failed = self.disturbed = LONG_AGO

    def note_failure(self, now: float) -> None:
        self.failures, self.failed = self._failures(now) + 1, now

    def note_disturbance(self, now: float) -> None:
        """A rise that came and went with no other sensor sharing it: steam, dust, exhaust or sun."""
        self.disturbances, self.disturbed = self._disturbances(now) + 1, now

    def factors(self, now: float, creep: float, jitter: float) -> dict[str, float]:
        measured = {
            "history": 1 / (1 + self._failures(now) / 4),
            "calibration": max(0.0, 1 - 2 * abs(creep)),
            "noise": 1 / (1 + (jitter / 0.25) ** 2),
            "performance": self.performance,
            "environment": 1 / (1 + self._disturbances(now) / 10),
        }
        given = vars(self.configured)
        return {name: value if given[name] is None else given[name] for name, value in measured.items()}

    def weight(self, factors: dict[str, float]) -> float:
        """The weighted mean, scaled to the cap. Cutting it off at the cap would leave the factors with no effect."""
        shares = vars(self.fusion.cwf)
        mean: float = sum(shares[name] * value for name, value in factors.items()) / (sum(shares.values()) or 1)
        return round(self.fusion.faulty_cap * mean, 2)

    def save(self, now: float) -> dict[str, Any]:
        return {"failures": self.failures, "disturbances": self.disturbances} | times(
            now, failed=self.failed, disturbed=self.disturbed
        )

    def load(self, saved: SavedReliability, then: float) -> None:
        self.failures, self.disturbances = saved["failures"], saved["disturbances"]
        self.failed = then + saved.get("failed", LONG_AGO)
        self.disturbed = then + saved.get("disturbed", LONG_AGO)

    def _failures(self, now: float) -> float:
        return float(self.failures * 0.5 ** ((now - self.failed) / FAILURE_HALF_LIFE_S))

    def _disturbances(self, now: float) -> float:
        return float(self.disturbances * 0.5 ** ((now - self.disturbed) / DISTURBANCE_HALF_LIFE_S))
