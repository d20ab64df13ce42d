"""The two kinds of column, numbers and labels, whichever library they came from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .text import not_numbers

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Codes = NDArray[np.int32]
RowIndex = NDArray[np.intp]


@dataclass(frozen=True)
class Numbers:
    """Numbers, booleans or times in their own type. `values` may be the caller's memory."""

    name: str
    values: NDArray[Any]
    missing: Mask
    spotless: bool = False  # whether it is known that all are finite numbers, and none is missing
    period: object = None  # pandas' frequency, if the times are the starts of periods

    def floats(self) -> Floats:
        """Return a new array, with NaN where a value is missing."""
        floats = days(self.values) if self.values.dtype.kind in "mM" else self.values.astype(np.float64)
        if not self.spotless:
            floats[self.missing] = np.nan
        return floats

    def labels(self) -> Labels:
        return Labels(self.name, *factorize(self.values, self.missing))

    def as_factor(self) -> Labels:
        """Return the labels that people read, in which a period has its own name, such as 2024Q1."""
        labels = self.labels()
        if self.period is None:
            return labels
        import pandas as pd

        names = pd.DatetimeIndex(labels.levels).to_period(self.period).astype(str)
        return replace(labels, levels=np.array(names, object))

    def take(self, rows: RowIndex) -> Numbers:
        return replace(self, values=self.values[rows], missing=self.missing[rows])


@dataclass(frozen=True)
class Labels:
    """Each row's position in `levels`, or -1 where it is missing."""

    name: str
    codes: Codes
    levels: NDArray[Any]
    declared: bool = False  # the order of the levels is the user's, not the sorted one
    typed: tuple[str, ...] = ()  # plain text as it was typed, which may be numbers in disguise
    ordered: bool = False  # the declared order is a ranking, as in an ordered categorical
    contrasts: Any = None  # these two are set by `C()`
    order: tuple[Any, ...] | None = None

    spotless = False

    @cached_property
    def missing(self) -> Mask:
        return self.codes < 0

    def floats(self) -> Floats:
        if self.levels.dtype.kind == "O" and len(self.levels):
            raise not_numbers(self.name, self.typed or self.levels.tolist())
        return self.by_row(Numbers(self.name, self.levels, np.zeros(len(self.levels), bool)).floats(), np.nan)

    def labels(self) -> Labels:
        return self

    def as_factor(self) -> Labels:
        return self

    def take(self, rows: RowIndex) -> Labels:
        return replace(self, codes=self.codes[rows])

    def by_row(self, per_level: NDArray[Any], missing: Any) -> NDArray[Any]:
        """Return each row's entry `(rows,)` of `per_level` `(levels,)`, or `missing`."""
        return np.append(per_level, np.array(missing, per_level.dtype)).take(self.codes)

    def present(self, rows: Mask | None = None) -> Mask:
        """Return which levels occur."""
        occurs = np.zeros(len(self.levels) + 1, bool)
        occurs[self.codes if rows is None or rows.all() else self.codes[rows]] = True
        return occurs[:-1]

    def compact(self) -> Labels:
        """Drop the declared levels that no row has."""
        if not self.declared:
            return self
        present = self.present()
        return Labels(
            self.name, self.by_row(np.cumsum(present, dtype=np.int32) - 1, -1), self.levels[present]
        )

    def positions(self, known: Iterable[object]) -> Codes:
        """Return where each level stands among the `known` plain values, or -1."""
        return find_levels(plain(self.levels), known)

    def value(self, row: int) -> Any:
        """Return one row's level as a plain value."""
        return plain(self.levels[[self.codes[row]]])[0]


Column = Numbers | Labels


def days(times: NDArray[Any]) -> Floats:
    """Return durations in days, and moments in days since 1970."""
    if np.datetime_data(times.dtype)[0] in ("Y", "M", "W", "generic"):
        times = times.astype(f"{times.dtype.kind}8[D]")
    ticks_per_day = np.timedelta64(1, "D") // np.timedelta64(1, np.datetime_data(times.dtype)[0])  # type: ignore[call-overload]
    # Nanosecond counts do not fit a float. Split first, so that every resolution rounds alike.
    whole, rest = np.divmod(times.astype(np.int64), ticks_per_day)
    return whole + rest / ticks_per_day


def plain(levels: NDArray[Any]) -> list[Any]:
    """Return levels as JSON can hold them, equal across libraries and resolutions."""
    if levels.dtype.kind == "M":
        return np.datetime_as_string(levels, unit="auto").tolist()
    if levels.dtype.char in "ef":  # a narrow float stands for the short decimal that was stored in it
        return np.where(levels == np.round(levels), levels, levels.astype(str).astype(np.float64)).tolist()
    return (days(levels) if levels.dtype.kind == "m" else levels).tolist()


def find_levels(levels: Iterable[object], known: Iterable[object]) -> Codes:
    """Return where each of `levels` stands among the `known`, or -1."""
    index = {level: i for i, level in enumerate(known)}
    levels = list(levels)
    if not all(level in index for level in levels):  # either side may have been widened from float32
        index = {_as_typed(level): i for level, i in index.items()} | index
        levels = [level if level in index else _as_typed(level) for level in levels]
    return np.array([index.get(level, -1) for level in levels], np.int32)


def _as_typed(level: object) -> object:
    """Return 0.1 for 0.10000000149..., its float32, and any other level as it is."""
    if not isinstance(level, float | np.floating) or abs(float(level)) >= 2**23:  # from there all are whole
        return level
    narrow = np.float32(level)
    return float(str(narrow)) if float(narrow) == level else level


def factorize(values: NDArray[Any], missing: Mask) -> tuple[Codes, NDArray[Any]]:
    """Return codes `(rows,)`, with -1 where `missing`, and the sorted distinct values."""
    import pandas as pd

    present = ~missing if missing.any() else slice(None)
    unsorted, levels = pd.factorize(values[present])
    order = np.argsort(levels)
    codes = np.full(len(values), -1, np.int32)
    codes[present] = np.argsort(order).astype(np.int32).take(unsorted)
    return codes, levels[order]
