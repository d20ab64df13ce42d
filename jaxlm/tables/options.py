"""Per-row options, such as weights and clusters: each a column's name, an array or a scalar."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .checks import Checker
from .columns import Column, Labels, Numbers
from .readers import library, read_column
from .table import Table, has_rows


def read_option(table: Table, given: Any, what: str) -> Any:
    """A `Column`, or as given if it is a scalar or has batch axes."""
    if isinstance(given, str):
        return table[given]
    if not has_rows(given):
        return given
    shape = (len(given),) if library(given) == "pyarrow" else np.shape(given)
    if shape[-1] != table.n:
        raise ValueError(f"{what} has the shape {shape}, but its last axis must match the {table.n} rows.")
    return read_column(given, what) if len(shape) == 1 else given


def read_options(table: Table, options: Mapping[str, Any] | None) -> dict[str, Any]:
    return {
        what: read_option(table, given, what) for what, given in (options or {}).items() if given is not None
    }


def describe(what: str, column: Column) -> str:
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


def read_numbers(table: Any, column_or_array: Any, what: str) -> Any:
    """One numeric option of a new table: float64 with NaN where missing. A scalar fills every row."""
    table = Table.of(table)
    column = read_option(table, column_or_array, what)
    if not isinstance(column, Column):
        return np.array(column, np.float64) if has_rows(column) else np.full(table.n, column, np.float64)
    return Checker(~column.missing).finite(column.floats(), describe(what, column), np.nan)
