"""What an operator can ask for, by any route."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from edge_agent.config.base import Section
from edge_agent.events import Outcome
from edge_agent.readings import Kind

MAX_SUPPRESSION_S = 7 * 86400


class Action(Section):
    action: Literal["ack", "reset", "shelve", "unshelve", "permit", "end_permit", "drill"]
    zone: str | None = None
    sensor: str | None = None  # shelve and unshelve take a sensor or a zone
    incident: str | None = None  # if given, ack and reset apply to that incident only
    outcome: Outcome | None = None
    kinds: list[Kind] = Field(default=["rgb", "ir", "flame", "smoke"], min_length=1)  # what a permit inhibits
    seconds: Annotated[float, Field(gt=0, le=MAX_SUPPRESSION_S)] = 3600
    note: Annotated[str, Field(max_length=500)] = ""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.action in ("shelve", "unshelve"):
            if (self.zone is None) == (self.sensor is None):
                raise ValueError(f"{self.action} takes either a zone or a sensor")
        elif self.zone is None or self.sensor is not None:
            raise ValueError(f"{self.action} takes a zone, and no sensor")
        if self.action == "permit" and "contact" in self.kinds:
            raise ValueError("no permit inhibits a contact: shelve it instead")
        if self.action == "reset" and self.outcome is None:
            raise ValueError("reset needs an outcome: real, false_alarm or drill")
        return self
