"""Find out whether a caller's function treats each row on its own, by trying it on some of the rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .bases import Expansion, Value
from .columns import Column, Labels, Mask, Numbers, RowIndex

_SAMPLE_ROWS = 1000
_MOST_INPUTS = 4  # whose extremes are tried
_TOLERANCE = 1e-5  # a function in float32 may round differently for another number of rows


def is_rowwise(
    compute: Callable[[Mapping[str, Column], int], Value],
    inputs: Mapping[str, Column],
    whole: Value,
    complete: Mask,
) -> bool:
    """Return whether the `complete` rows keep the values that they have in `whole` among other rows.

    `compute` takes the inputs and their number of rows. A sample in reverse shows means, ranks and lags.
    The extremes, each alone, show what touches only the tails, as clipping at a quantile does.
    """
    rows = np.flatnonzero(complete)
    if not len(rows):
        return True
    numbers = [column.values for column in inputs.values() if isinstance(column, Numbers)][:_MOST_INPUTS]
    extremes = [rows[find(values[rows])] for values in numbers for find in (np.argmin, np.argmax)]
    alone = dict.fromkeys([rows[0], *extremes])
    sample = rows[:: -max(2, len(rows) // _SAMPLE_ROWS)]
    typical = _at(whole, np.r_[sample, list(alone)])
    for chosen in (sample, *(np.array([row]) for row in alone)):
        try:
            part = compute({name: column.take(chosen) for name, column in inputs.items()}, len(chosen))
        except ValueError:
            return False
        if not _agree(_at(whole, chosen), _at(part, np.arange(len(chosen))), typical):
            return False
    if len(alone) == 1:  # rows that are all alike show nothing, so one is given made-up neighbours
        three = {name: _with_neighbours(column, rows[0]) for name, column in inputs.items()}
        with suppress(ValueError):  # they may be outside the function's domain
            return _agree(_at(whole, rows[:1]), _at(compute(three, 3), np.array([1])), typical)
    return True


def _with_neighbours(column: Column, row: int) -> Column:
    copies = column.take(np.full(3, row))
    return (
        replace(copies, values=copies.values + np.array([-1, 0, 2]))
        if isinstance(copies, Numbers)
        else copies
    )


def _at(value: Value, rows: RowIndex) -> NDArray[Any]:
    if isinstance(value, Expansion):
        return np.column_stack([column[rows] for column in value.columns.values()])
    part = value.take(rows)
    return part.by_row(part.levels.astype(object), None) if isinstance(part, Labels) else part.floats()


def _agree(first: NDArray[Any], second: NDArray[Any], typical: NDArray[Any]) -> bool:
    """Return whether two results differ only by rounding, in a column with these `typical` values."""
    if first.shape != second.shape or object in (first.dtype, second.dtype):
        return np.array_equal(first, second)
    if not len(typical := typical[np.isfinite(typical)]):
        return np.array_equal(first, second, equal_nan=True)
    # Far from 0, as with timestamps over their maximum, the whole range can be a tiny share of the size.
    sizes = np.abs(np.where(np.isfinite(first), first, 0))
    margin = _TOLERANCE * np.minimum(sizes + np.median(np.abs(typical)), np.ptp(typical))
    is_float32 = (typical.astype(np.float32) == typical).all()
    return np.allclose(first, second, 1e-6 if is_float32 else 1e-11, margin, equal_nan=True)
