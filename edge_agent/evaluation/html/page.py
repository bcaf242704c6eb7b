"""Builds a report block by block. Every string given is shown as text, never as markup."""

import base64
import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from edge_agent.errors import InputError
from edge_agent.evaluation.html.plots import Axis, Lanes, Plot

_FIGURE = re.compile(r"[-+−<>≤≥]? ?\d|[–-]?$|never$")
_HIGHLIGHTED = '<tr class="highlight">'


def _rows_of(table: dict[str, Any]) -> Iterator[str]:
    """As markup, some at a time. A year's log has 100,000, and the template would be slow over them."""
    labels = (html.escape(str(name)).replace("%", "%%") for name in table["header"])
    classes = (' class="number"' * is_number for is_number in table["numeric"])
    form = "".join(f'<td data-label="{label}"{kind}>%s</td>' for label, kind in zip(labels, classes, strict=True))
    escape = lru_cache(maxsize=1024)(html.escape)
    rows = (
        (_HIGHLIGHTED if number in table["highlight"] else "<tr>") + form % tuple(map(escape, row)) + "</tr>\n"
        for number, row in enumerate(table["rows"])
    )
    while piece := "".join(islice(rows, 200)):
        yield piece


class Report:
    def __init__(self, title: str, subtitle: str = "") -> None:
        self.title, self.subtitle = title, subtitle
        self._blocks: list[dict[str, Any]] = []

    def heading(self, text: str, level: int = 2) -> None:
        """Those of level 2 are listed at the top."""
        self._add("heading", text=text, level=level, anchor=f"part-{len(self._blocks)}")

    def text(self, text: str) -> None:
        self._add("text", text=text)

    def note(self, text: str) -> None:
        """A paragraph that stands out: the answer, or a caution."""
        self._add("note", text=text)

    def bullets(self, items: Iterable[str]) -> None:
        self._add("bullets", entries=list(items))

    def facts(self, facts: Mapping[str, str]) -> None:
        """Headline figures, by their labels."""
        self._add("facts", facts=dict(facts))

    def table(
        self, header: Sequence[str], rows: Iterable[Iterable[object]], caption: str = "", highlight: Sequence[int] = ()
    ) -> None:
        """Cells are shown with str(), and columns of figures are set to the right. `highlight` holds row numbers."""
        cells = [tuple(map(str, row)) for row in rows]
        numeric = [place > 0 and all(_FIGURE.match(row[place]) for row in cells) for place in range(len(header))]
        self._add("table", header=header, rows=cells, numeric=numeric, caption=caption, highlight=highlight)

    def figure(self, parts: Sequence[Plot | Lanes], caption: str, side_by_side: bool = False) -> None:
        """One above the other or, with `side_by_side`, as many in a row as fit."""
        self._add("figure", parts=parts, caption=caption, side_by_side=side_by_side)

    def bars(
        self,
        labels: Sequence[str],
        values: Sequence[float],
        caption: str,
        errors: Sequence[float] | None = None,
        value_format: str = "{:.2f}",
        highlight: Sequence[int] = (),
    ) -> None:
        """Horizontal bars from zero, the first on top."""
        bars = list(zip(labels, values, errors or [0.0] * len(values), map(value_format.format, values), strict=True))
        scale = Axis("", 0, max((value + error for _, value, error, _ in bars), default=0) or 1)
        self._add("bars", bars=bars, scale=scale, caption=caption, highlight=highlight)

    def pictures(self, jpegs: Iterable[tuple[str, bytes]]) -> None:
        """Each with its caption."""
        self._add("pictures", pictures=[(caption, base64.b64encode(jpeg).decode()) for caption, jpeg in jpegs])

    def html(self) -> str:
        return "".join(self.pieces())

    def pieces(self) -> Iterator[str]:
        environment = Environment(
            loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
        )
        return environment.get_template("page.html").generate(
            rows_of=_rows_of,
            title=self.title,
            subtitle=self.subtitle,
            blocks=self._blocks,
            version=version("edge-fire-agent"),
        )

    def write(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.html(), encoding="utf-8", errors="replace")
        except OSError as error:
            raise InputError(f"cannot write the report {path}: {error.strerror}") from None

    def _add(self, kind: str, **fields: Any) -> None:
        self._blocks.append({"kind": kind} | fields)
