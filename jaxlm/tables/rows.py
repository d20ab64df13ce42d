"""The one mask of usable rows, decided from the inputs before any term is evaluated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .columns import Column, Mask
from .encoder import Side
from .model import LEFT
from .table import Table

ZERO_DROPS_A_ROW = ("weights", "freq_weights")


def named_columns(*options: Mapping[str, Any] | None) -> list[str]:
    """The columns that per-row options name."""
    return [value for given in options for value in (given or {}).values() if isinstance(value, str)]


def usable_rows(table: Table, sides: Mapping[str, Side], *options: Mapping[str, Any]) -> Mask:
    usable = table.complete(name for key, side in sides.items() if key != LEFT for name in side.variables)
    if responses := sides[LEFT].expressions.values():
        usable &= np.any([table.complete(response.columns) for response in responses], axis=0)
    for given in options:
        for what, column in given.items():
            if isinstance(column, Column):
                usable &= ~column.missing
                if what in ZERO_DROPS_A_ROW:
                    usable &= column.floats() != 0
    return usable


def no_usable_rows(table: Table, names: list[str]) -> ValueError:
    if not table.n:
        return ValueError("The table has no rows.")
    empty = [name for name in names if table[name].missing.all()]
    cause = f"{empty[0]!r} is missing in every row" if empty else "each has a missing value or a weight of 0"
    return ValueError(f"None of the {table.n:,} rows is usable: {cause}.")
