"""Two bars for each workload: jaxlm's speed over its fastest peer on the first call, and once warm."""

import math
from collections.abc import Iterator
from html import escape
from typing import Any

from ..units import times
from ..verdicts import Row, judge
from .text import hardware

PANELS = {"first": "First call", "warm": "Warm, on new data"}
NAMES, PANEL, LINE = 120, 390, 18  # pixels: the widths of the names and of a panel, and a line's height
AXIS, DECADE = 100, 55  # where a panel has the ratio 1, and the length of a factor of 10

STYLE = (
    "text{font:11px sans-serif;fill:#444}.title{font-weight:bold}.name{text-anchor:end}"
    ".faster{fill:#2a6fb0}.slower{fill:#d1722e}path{stroke:#888}"
)


def svg(runs: dict[str, Any]) -> str:
    shapes, y = [], 0
    for backend, run in runs.items():
        title = f"jaxlm's speed over the fastest peer (log scale). {backend}: {hardware(run['machine'])}"
        shapes.append(_text(8, y + LINE, title, "title"))
        y += 2 * LINE + 6
        records = {name: record for name, record in run["records"].items() if _closest(record, "first")}
        for i, name in enumerate(records, 1):
            shapes.append(_text(NAMES - 8, y + i * LINE, name, "name"))
        for k, (when, heading) in enumerate(PANELS.items()):
            rows = [_closest(record, when) for record in records.values()]
            shapes += _panel(NAMES + k * PANEL + AXIS, y, heading, rows)
        y += (len(records) + 1) * LINE
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{NAMES + 2 * PANEL}" height="{y}">'
    paper = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([head, f"<style>{STYLE}</style>", paper, *shapes, "</svg>\n"])


def _closest(record: dict[str, Any], when: str) -> Row | None:
    return min((row for row in judge(record, when) if row.rival), key=lambda row: row.ratio, default=None)


def _panel(x: int, top: int, heading: str, rows: list[Row | None]) -> Iterator[str]:
    yield _text(x, top, heading, "title")
    for i, row in enumerate(rows, 1):
        if row:
            # A bar stops at the panel's edge, and its label still gives the ratio.
            y, length = top + i * LINE, max(-AXIS, min(AXIS, round(DECADE * math.log10(row.ratio))))
            kind = "faster" if row.ratio >= 1 else "slower"
            left = x + min(0, length)
            yield f'<rect class="{kind}" x="{left}" y="{y - 10}" width="{abs(length)}" height="12"/>'
            yield _text(x + max(0, length) + 4, y, f"{times(row.ratio)} {row.against}")
    yield f'<path d="M{x} {top + 5}v{len(rows) * LINE}"/>'


def _text(x: int, y: int, words: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f'<text{attribute} x="{x}" y="{y}">{escape(words, quote=False)}</text>'
