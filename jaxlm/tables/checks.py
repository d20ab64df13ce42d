"""Find bad values and name the first, in the columns of terms and in per-row options such as weights."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .columns import Codes, Column, Floats, Labels, Mask, Numbers
from .readers import library, read_column
from .table import Table, has_rows
from .text import ambiguous_na


def check_choice(option: str, value: str, *choices: str) -> None:
    """Refuse a `value` of `option` that is none of the `choices`."""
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
        """Return the values, with `harmless` for each that is not finite."""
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
        """Return `finite` of a column. The result may be the caller's own memory."""
        if isinstance(column, Numbers) and column.spotless:
            return np.asarray(column.values, np.float64)
        return self.finite(column.floats(), what)

    def columns(self, table: Table, names: Iterable[str]) -> None:
        """Check these inputs too, since a comparison or exp(-x) would hide an infinity."""
        for name in names:
            column = table[name]
            if isinstance(column, Numbers) and column.values.dtype.kind == "f" and not column.spotless:
                self.finite(column.values, f"Column {name!r}")

    def text(self, table: Table, names: Iterable[str]) -> None:
        """Refuse the text NA in these columns, which a comparison or a function would take for a label."""
        for name in names:
            column = table[name]
            if isinstance(column, Labels) and column.typed and "NA" in column.levels:
                doubtful = column.by_row(column.levels == "NA", False)
                self.spoilt |= doubtful
                if (doubtful & self.rows).any() and not self.allow_unseen:
                    raise ambiguous_na(name)

    def codes(self, labels: Labels, levels: tuple[object, ...], what: str) -> Codes:
        """Return each row's position in `levels`, or -1."""
        positions = labels.positions(levels)
        same = np.array_equal(positions, np.arange(len(positions)))
        codes = labels.codes if same else labels.by_row(positions, -1)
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


def read_input(table: Table, given: Any, what: str) -> Any:
    """Return an option as a `Column`, or as it was given if it is a scalar or has batch axes."""
    if isinstance(given, str):
        return table[given]
    if not has_rows(given):
        return given
    shape = (len(given),) if library(given) == "pyarrow" else np.shape(given)
    if shape[-1] != table.n:
        raise ValueError(f"{what} has the shape {shape}, but its last axis must match the {table.n} rows.")
    return read_column(given, what) if len(shape) == 1 else given


def read_inputs(table: Table, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `read_input` of each option that was given."""
    return {
        what: read_input(table, given, what) for what, given in (options or {}).items() if given is not None
    }


def describe(what: str, column: Column) -> str:
    """Return an option's name for an error, with that of its column."""
    return what if column.name == what else f"{what} (column {column.name!r})"


def as_labels(column: Column, what: str) -> Labels:
    """Return the labels that occur in a `cluster` or `time` option. Times are numbered in their order."""
    labels = column.labels()
    if what == "time" and isinstance(column, Labels) and not column.ordered and len(column.levels):
        if column.levels.dtype.kind == "O":
            raise ValueError(
                f"{describe(what, column)} is text, such as {column.levels[0]!r}, whose order in time is "
                "unknown. Convert it to dates or numbers, or to an ordered categorical."
            )
        # The categories of an unordered categorical may be listed in any order.
        labels = Numbers(column.name, column.levels[column.codes], column.missing).labels()
    return labels.compact()


def read_numbers(table: Any, column_or_array: Any, what: str, finite: bool = True) -> Any:
    """Return one numeric option of a new table: float64 with NaN where missing. A scalar fills every row."""
    table = Table.of(table)
    column = read_input(table, column_or_array, what)
    if not isinstance(column, Column):
        return np.array(column, np.float64) if has_rows(column) else np.full(table.n, column, np.float64)
    values = column.floats()
    return Checker(~column.missing).finite(values, describe(what, column), np.nan) if finite else values
