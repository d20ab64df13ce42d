"""Responses, from the left of a formula or from the caller's own array or frame."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .bases import Expansion, Value
from .checks import Checker
from .coding import Survey
from .columns import Floats, Mask, find_levels
from .encoder import Side
from .readers import library
from .table import Table
from .text import NUMBER, not_numbers
from .transforms import Treatment


@dataclass(frozen=True)
class Response:
    """The left of a formula with what it has learnt. It holds no rows."""

    side: Side
    levels: dict[str, tuple[Any, ...]]  # of each response that is a factor: the level coded 0, then 1

    @classmethod
    def learn(cls, side: Side, surveys: Mapping[str, Survey]) -> Response:
        factors = {label: survey for label, survey in surveys.items() if survey.numeric is None}
        return cls(side, {label: _two_levels(survey) for label, survey in factors.items()})

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.side.expressions)

    def encode(self, table: object) -> Floats:
        """Return the responses of another table, `(responses, rows)`, with NaN where one is missing."""
        table = Table.of(table)
        return self.build(table, self.side.evaluate(table), np.ones(table.n, bool), strict=True)

    def build(self, table: Table, values: Mapping[str, Value], rows: Mask, *, strict: bool) -> Floats:
        """Return `(responses, rows)`. Unless `strict`, a bad value becomes infinite, unlike a missing one."""
        responses = np.empty((len(values), table.n))
        for response, (label, value) in zip(responses, values.items(), strict=True):
            if isinstance(value, Expansion):
                raise ValueError(
                    f"The response {label!r} has several columns. List them, as in 'y1 + y2 ~ x'."
                )
            columns, what = self.side.expressions[label].columns, f"The response {label!r}"
            present = table.complete(columns)
            checker = Checker(rows & present, None if strict else np.zeros(table.n, bool))
            checker.columns(table, columns)
            checker.text(table, self.side.expressions[label].computed_from)
            if label in self.levels:
                response[:] = checker.codes(value.as_factor(), self.levels[label], what)
            else:
                response[:] = checker.floats(value, what)
            response[~present | checker.spoilt] = np.nan
            if checker.invalid is not None:
                response[checker.invalid] = np.inf
        return responses

    def to_json(self) -> dict[str, Any]:
        return {**self.side.to_json(), "levels": {label: list(pair) for label, pair in self.levels.items()}}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], functions: Mapping[str, Any] | None = None) -> Response:
        return cls(Side.from_json(state, functions), {k: tuple(pair) for k, pair in state["levels"].items()})


def _two_levels(survey: Survey) -> tuple[Any, ...]:
    """Return the level that is coded 0, and the one that is coded 1."""
    declared, levels = survey.order or tuple(survey.declared), tuple(survey.levels())
    if len(declared) == 2:  # then one of the two may have no row
        levels = declared
    elif not declared and all(isinstance(level, str) for level in levels):
        levels = tuple(sorted(levels, key=str.casefold))  # or "Yes" would come before "no"
    if len(levels) == 2 and not any(NUMBER.fullmatch(value.strip()) for value in survey.typed):
        reference = survey.contrasts.reference if isinstance(survey.contrasts, Treatment) else None
        return levels[::-1] if find_levels([reference], levels)[0] == 1 else levels
    reason = not_numbers(survey.label, survey.typed or [*map(str, levels), ""])
    raise ValueError(f"The response {reason} Only a factor of exactly two levels is coded as 0 and 1.")


def read_labelled(frame: Any, n: int) -> tuple[Floats, tuple[str, ...]]:
    """Return responses `(m, n)` and names: a frame's columns if it has n rows, or else pandas' rows."""
    table = Table(frame)
    if table.n != n and not (library(frame) == "pandas" and len(table.names) == n):
        raise ValueError(
            f"responses has {table.n} rows and {len(table.names)} columns, but the table has {n} rows."
        )
    if library(frame) == "pandas" and all(dtype.kind in "iufb" for dtype in set(frame.dtypes)):
        by_column = frame.to_numpy(np.float64, na_value=np.nan).T  # thousands of columns at once
    else:
        by_column = np.array([table[name].floats() for name in table.names])
    if table.n == n:
        return np.array(by_column, order="C"), table.names
    return np.array(by_column.T, order="C"), tuple(map(str, frame.index))


def any_present(responses: Any) -> Mask:
    """Return the rows with at least one response, reading no more of a large array than it takes."""
    absent, start = np.ones(responses.shape[-1], bool), 0
    while start < len(responses) and absent.any():
        stop = start + min(start + 1, 2**20 // len(absent) + 1)
        chunk = np.asarray(responses[start:stop], np.float64)
        absent &= np.isnan(chunk).reshape(-1, len(absent)).all(axis=0)
        start = stop
    return ~absent
