"""One look for every plot, drawn without pyplot and so without a display."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
WIDTH_INCHES = 9.0
MAX_LABEL = 48

_STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#999999",
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "text.parse_math": False,  # a $ in a sensor's name is not a formula
}


@contextmanager
def drawing(height: float = 3.0, width: float = WIDTH_INCHES) -> Iterator[Figure]:
    """A figure, in inches. Draw on it and add it to the report inside the block, where the style holds."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield Figure((width, height), layout="constrained")


def shorten(label: str, most: int = MAX_LABEL) -> str:
    return label if len(label) <= most else label[: most - 1] + "…"


def draw_bars(
    figure: Figure,
    labels: Sequence[str],
    values: Sequence[float],
    errors: Sequence[float] | None,
    axis: str,
    value_format: str,
    highlight: Sequence[int],
) -> None:
    axes = figure.subplots()
    places = range(len(labels))
    colours = [COLOURS[place in highlight] for place in places]
    bars = axes.barh(places, values, xerr=errors, color=colours, height=0.65, error_kw={"linewidth": 1})
    axes.bar_label(bars, [value_format.format(value) for value in values], padding=4)
    axes.set_yticks(places, [shorten(label) for label in labels])
    axes.set(xlabel=axis, ylim=(len(labels) - 0.4, -0.6))
    axes.margins(x=0.12)
    axes.grid(axis="x")


def as_svg(figure: Figure) -> str:
    """An <svg> element. Matplotlib escapes the text in it."""
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = buffer.getvalue()
    return document[document.index("<svg") :]
