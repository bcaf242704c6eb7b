"""The [fusion] table."""

from typing import Annotated

from pydantic import Field

from edge_agent.config.base import Section, Share

# No source is ever certain, so that none can veto the rest.
Reliability = Annotated[float, Field(gt=0, lt=1)]
Gain = Annotated[float, Field(ge=0)]


class FactorWeights(Section):
    """How much each factor counts in a faulty sensor's weight. With environment = 0, no zone learns its life."""

    history: Gain = 1
    calibration: Gain = 1
    noise: Gain = 1
    performance: Gain = 1
    environment: Gain = 1


class Fusion(Section):
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The share of a sensor's smoothed score that is kept over one report period."""
    r_fire: Reliability = 0.9
    """How far a detection is believed."""
    r_no_fire: Reliability = 0.45
    """How far a sign of no fire is believed."""
    hellinger: Gain = 0.5
    """Discounts a source for disagreeing with the others."""
    deng: Gain = 0.25
    """Discounts a source for being unsure."""
    fire_belief: Reliability = 0.8
    """The belief at which the verdict is fire, or no fire."""
    warning_belief: Reliability = 0.4
    faulty_cap: Share = 0.5
    """The most that a faulty sensor weighs."""
    cwf: FactorWeights = Field(default_factory=FactorWeights)
