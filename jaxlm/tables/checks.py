"""Find bad values, and name the first."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .columns import Codes, Column, Floats, Labels, Mask, Numbers
from .table import Table
from .text import ambiguous_na


def check_choice(option: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be {' or '.join(map(repr, choices))}, not {value!r}.")


@dataclass
class Checker:
    """Judges the values in `rows`. Those elsewhere only spoil their row."""

    rows: Mask
    invalid: Mask | None = None  # if given, bad rows are marked here instead of raising
    allow_unseen: bool = False

    def __post_init__(self) -> None:
        self.spoilt = np.zeros(len(self.rows), bool)

    def finite(self, values: Floats, what: str, harmless: float = 0.0) -> Floats:
        """The values, with `harmless` for each that is not finite."""
        finite = np.isfinite(values)
        if finite.all():
            return values
        self.spoilt |= ~finite & ~self.rows
        bad = ~finite & self.rows
        if self.invalid is not None:
            self.invalid |= bad
        elif bad.any():
            row = bad.argmax()
            raise ValueError(f"{what} is {values[row]} in row {row}{_others(bad)}, where it must be finite.")
        return np.where(finite, values, harmless)

    def floats(self, column: Column, what: str) -> Floats:
        """Like `finite`, for a column. The result may be the caller's own memory."""
        if isinstance(column, Numbers) and column.spotless:
            return np.asarray(column.values, np.float64)
        return self.finite(column.floats(), what)

    def columns(self, table: Table, names: Iterable[str]) -> None:
        """Inputs are checked too, since a comparison or exp(-x) would hide an infinity."""
        for name in names:
            column = table[name]
            if isinstance(column, Numbers) and column.values.dtype.kind == "f" and not column.spotless:
                self.finite(column.values, f"Column {name!r}")

    def text(self, table: Table, names: Iterable[str]) -> None:
        """Refuse the text NA in these columns, which a comparison or a function would take for a label."""
        for name in names:
            column = table[name]
            if isinstance(column, Labels) and column.typed and "NA" in column.levels:
                doubtful = column.spread(column.levels == "NA", False)
                self.spoilt |= doubtful
                if (doubtful & self.rows).any() and not self.allow_unseen:
                    raise ambiguous_na(name)

    def codes(self, labels: Labels, levels: tuple[object, ...], what: str) -> Codes:
        """Each row's position in `levels`, or -1."""
        positions = labels.positions(levels)
        same = np.array_equal(positions, np.arange(len(positions)))
        codes = labels.codes if same else labels.spread(positions, -1)
        lost = codes < 0
        if not lost.any():
            return codes
        self.finite(np.where(labels.missing, np.nan, 0.0), what)
        unseen = lost & ~labels.missing
        self.spoilt |= unseen
        unseen &= self.rows
        if unseen.any() and not self.allow_unseen:
            row = int(unseen.argmax())
            known = ", ".join(map(repr, levels[:8])) + (", ..." if len(levels) > 8 else "")
            raise ValueError(
                f"{what} has the level {labels.value(row)!r} in row {row}{_others(unseen)}, which the fit "
                f"did not see. It knows {known}. To predict NaN for such rows, pass unseen='nan'."
            )
        return codes


def _others(bad: Mask) -> str:
    return f" (the first of {bad.sum():,})" if bad.sum() > 1 else ""
