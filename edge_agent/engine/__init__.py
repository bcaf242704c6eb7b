"""Readings in, events out. The engine does no I/O and reads no clock."""

from edge_agent.engine.alarms.actions import Action
from edge_agent.engine.core import Engine
from edge_agent.engine.stages import Trace

__all__ = ["Action", "Engine", "Trace"]
