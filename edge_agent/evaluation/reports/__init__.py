"""Self-contained HTML reports: one file, no scripts, nothing fetched."""

from edge_agent.evaluation.reports.page import Report
from edge_agent.evaluation.reports.plots import COLOURS, drawing

__all__ = ["COLOURS", "Report", "drawing"]
