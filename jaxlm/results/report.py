"""A report's layout, as text and as HTML, and its numbers' digits."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

_WIDTH = 100


class Report(NamedTuple):
    """The parts of a summary, before they are laid out as text or HTML."""

    heading: Sequence[str]
    table: Sequence[Sequence[str]]  # a header, and then rows that each begin with their label
    statistics: Sequence[str] = ()
    notes: Sequence[str] = ()

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        rows = [
            "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for label, *cells in self.table
        ]
        notes = [
            textwrap.fill(
                note, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
            for note in self.notes
        ]
        return "\n\n".join("\n".join(part) for part in (self.heading, rows, self.statistics, notes) if part)

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            label = f'<th style="text-align:left;font-weight:normal">{escape(cells[0])}</th>'
            style = "text-align:right;padding:2px 0 2px 16px;white-space:pre;font-family:monospace"
            return (
                f"<tr>{label}"
                + "".join(f'<{tag} style="{style}">{escape(c)}</{tag}>' for c in cells[1:])
                + "</tr>"
            )

        def paragraph(lines: Sequence[str], style: str = "") -> str:
            return f'<p style="{style}">{"<br>".join(map(escape, lines))}</p>' if lines else ""

        header, *rows = self.table
        return "".join(
            [
                # These classes keep a notebook from reading dollar signs in names as mathematics.
                '<div class="jaxlm tex2jax_ignore mathjax_ignore" style="max-width:60em">',
                paragraph(self.heading, "font-weight:bold"),
                '<table style="border-collapse:collapse;font-size:inherit">',
                f'<thead style="border-bottom:1px solid">{row(header, "th")}</thead>',
                f"<tbody>{''.join(row(cells, 'td') for cells in rows)}</tbody></table>",
                paragraph(self.statistics),
                *(paragraph([note], "border-left:3px solid #d08700;padding-left:8px") for note in self.notes),
                "</div>",
            ]
        )


class Summary(str):
    """Text that a notebook shows as HTML."""

    _html: str

    @classmethod
    def of(cls, report: Report) -> "Summary":
        summary = cls(report.text())
        summary._html = report.html()
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def number(value: float, digits: int = 5) -> str:
    """Format a statistic for running text, keeping every digit before the point."""
    if np.isnan(value):
        return "NaN"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value + 0.0:,.{digits}g}"


def statistic(name: str, value: float) -> str:
    """Format a statistic. Likelihoods are compared by their differences, so they keep two decimals."""
    return f"{value:,.2f}" if name in ("loglik", "aic", "bic") and abs(value) < 1e12 else number(value)


def aligned(values: np.ndarray, digits: int = 4) -> list[str]:
    """Format numbers with the decimals that the smallest needs. One far from the rest gets an exponent."""
    sizes = np.abs(values)
    plain = (sizes >= 1e-4) & (sizes < 1e9)
    places = np.floor(np.log10(sizes[plain]))
    decimals = int(np.clip(digits - 2 - places.min(initial=digits), 0, None))
    decimals = max(decimals, int(np.clip(digits - 1 - places.max(initial=-1), 0, None)))
    return [
        "NaN"
        if np.isnan(value)
        else f"{value + 0.0:.{decimals}f}"
        if fits or not value
        else f"{value:.{digits - 1}e}"
        for value, fits in zip(values, plain, strict=True)
    ]


def probability(value: float) -> str:
    """Format a p-value, with an exponent if it is small."""
    if np.isnan(value):
        return "NaN"
    return "<1e-300" if value < 1e-300 else f"{value:.2e}" if value < 1e-3 else f"{value:.4f}"


def listed(names: Iterable[object], most: int = 8) -> str:
    """Join the first `most` names, and count the rest."""
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def counted(count: float, noun: str) -> str:
    """Return a count with its noun, as in "3 rows"."""
    return f"{number(count)} {noun}{'s' * bool(count != 1)}"
