"""The ways of fusing that are compared. All share the same health, scores and zone rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from edge_agent.config.fusion import Fusion
from edge_agent.engine import Trace, stages
from edge_agent.fusion.evidence import Floats

_SYMMETRIC = {"r_fire": 0.99, "r_no_fire": 0.99}


@dataclass(frozen=True)
class Method:
    key: str
    title: str
    description: str
    changes: Mapping[str, float] = field(default_factory=dict)  # to the site's [fusion] table
    weighs_faults: bool = True
    quiet_kinds_abstain: bool = True

    def fuse(self, masses: Floats, site: Fusion, own: Fusion) -> Floats:
        """As `stages.fuse`, given the masses that the engine formed with the `site`'s settings."""
        scores = masses / np.array([site.r_fire, site.r_no_fire])[:, None]  # weight · p and weight · (1 − p)
        if not self.weighs_faults:
            scores = scores / np.maximum(scores.sum(axis=1, keepdims=True), 1e-300)
        return self._combine(scores, own)

    def heard(self, trace: Trace) -> Trace:
        """The zone rules also read each sensor's weight and score, so what a method lacks is taken from them too."""
        if self.weighs_faults:
            return trace
        return replace(trace, conditions=[c._replace(weight=1.0) if 0 < c.weight < 1 else c for c in trace.conditions])

    def _combine(self, scores: Floats, own: Fusion) -> Floats:
        return stages.fuse(scores * np.array([own.r_fire, own.r_no_fire])[:, None], own, self.quiet_kinds_abstain)


class _Agent(Method):
    def fuse(self, masses: Floats, site: Fusion, own: Fusion) -> Floats:
        return stages.fuse(masses, own)


class _Average(Method):
    def _combine(self, scores: Floats, own: Fusion) -> Floats:
        fire, no_fire = scores.sum(axis=0) / np.maximum(scores.sum(axis=(0, 1)), 1)
        return np.array([fire, no_fire, 1 - no_fire, np.zeros_like(fire), fire])


class _NoFusion(Method):
    def heard(self, trace: Trace) -> Trace:
        return replace(super().heard(trace), p_fire=np.full_like(trace.p_fire, np.nan), advice={})

    def _combine(self, scores: Floats, own: Fusion) -> Floats:
        return stages.fuse(np.zeros_like(scores[:1]), own)


AGENT = _Agent(
    "agent",
    "This agent",
    "Weighted Dempster-Shafer fusion, in which quiet sensors do not outvote those that see a fire.",
)
RIVALS = (
    Method(
        "symmetric",
        "Symmetric form",
        "The form of Desikan et al. (2025): a quiet sensor is believed as much as a detection, 0.99 each.",
        _SYMMETRIC,
        quiet_kinds_abstain=False,
    ),
    Method(
        "dempster",
        "Plain Dempster",
        "Dempster's rule on those symmetric masses, with no weight for faults, disagreement or entropy.",
        _SYMMETRIC | {"hellinger": 0, "deng": 0},
        weighs_faults=False,
        quiet_kinds_abstain=False,
    ),
    _Average(
        "average",
        "Simple average",
        "The unweighted mean probability of the kinds in the zone. It is raised from 0.25, and means fire above 0.5.",
        {"warning_belief": 0.25, "fire_belief": 0.5},
        weighs_faults=False,
    ),
)
ON_LEVELS = _NoFusion(
    "without_fusion",
    "Models and fusion",
    "Only the fault detection and the rules on alarm levels and on a fast climb in temperature are left.",
    weighs_faults=False,
)
ABLATIONS = (
    Method(
        "without_cwf",
        "CWF",
        "A faulty sensor, or an everyday disturbance, weighs as much as any other.",
        weighs_faults=False,
    ),
    Method("without_hellinger", "Hellinger", "No discount for disagreeing with the others.", {"hellinger": 0}),
    Method("without_deng", "Deng", "No discount for being unsure.", {"deng": 0}),
    ON_LEVELS,
)
