"""A bar for each workload: jaxlm's speed over its fastest peer."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..units import times
from ..verdicts import Row, judge
from .text import hardware

FASTER, SLOWER, GREY = "#2a6fb0", "#d1722e", "#555555"


def save(runs: dict[str, Any], path: Path) -> None:
    panels = {f"{name}: {hardware(run['machine'])}": _closest(run) for name, run in runs.items()}
    heights = [len(rows) + 1 for rows in panels.values()]
    # A fixed salt and no date keep the file the same for the same results.
    with matplotlib.rc_context({"font.size": 9, "svg.hashsalt": "jaxlm"}):
        figure = Figure(figsize=(8, 0.26 * sum(heights) + 0.4 * len(panels) + 0.4), layout="constrained")
        column = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        for axes, (title, rows) in zip(column, panels.items(), strict=True):
            _bars(axes, title, rows)
        ratios = [1, *(row.ratio for rows in panels.values() for row in rows.values())]
        low, high = min(ratios) / 1.2, max(ratios) * (max(ratios) / min(ratios)) ** 0.35 * 1.3
        ticks = [tick for k in range(-3, 5) for m in (1, 3) if low <= (tick := m * 10.0**k) <= high]
        column[-1].set_xticks(ticks, map(times, ticks))
        column[-1].set(xlim=(low, high), xlabel="jaxlm's speed over the fastest peer, once warm (log scale)")
        figure.savefig(path, metadata={"Date": None})


def _closest(run: dict[str, Any]) -> dict[str, Row]:
    closest = {
        name: min(rivals, key=lambda row: row.ratio)
        for name, record in run["records"].items()
        if (rivals := [row for row in judge(record) if row.rival])
    }
    return dict(sorted(closest.items(), key=lambda item: item[1].ratio))


def _bars(axes: Axes, title: str, rows: dict[str, Row]) -> None:
    axes.set_xscale("log")
    for y, row in enumerate(rows.values()):
        axes.barh(y, row.ratio - 1, left=1, height=0.66, color=FASTER if row.ratio >= 1 else SLOWER)
        label = f"{times(row.ratio)} {row.against}"
        axes.annotate(
            label, (max(row.ratio, 1), y), (4, 0), textcoords="offset points", va="center", color=GREY
        )
    axes.axvline(1, color=GREY, linewidth=0.8)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(-0.7, len(rows) - 0.3)
    axes.set_title(title, loc="left", fontsize=9, fontweight="bold")
    axes.tick_params(which="both", length=0)
    axes.minorticks_off()
    axes.grid(axis="x", color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
