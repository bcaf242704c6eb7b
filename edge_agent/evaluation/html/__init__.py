"""Self-contained HTML reports: one file, no scripts, nothing fetched."""

from edge_agent.evaluation.html.figures import COLOURS, drawing
from edge_agent.evaluation.html.page import Report

__all__ = ["COLOURS", "Report", "drawing"]
