"""All the formulas of one call, bound to a table's columns, and the rows that they can use."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .coding import Survey
from .columns import Column, Mask
from .encoder import Encoder, Side
from .expression import Expression
from .response import Response
from .syntax import Factor, expand, split
from .table import Table

# The key of the main formula's right-hand side, and of its left.
MAIN, LEFT = "", "~"
ZERO_DROPS_A_ROW = ("weights", "freq_weights")


class Encoders(NamedTuple):
    """Everything that the formulas of one call have learnt."""

    response: Response
    predictors: dict[str, Encoder]

    @classmethod
    def learn(cls, sides: Mapping[str, Side], surveys: Mapping[str, Mapping[str, Survey]]) -> Encoders:
        """Make the encoders of all sides, from the surveys of their factors."""
        response = Response.learn(sides[LEFT], surveys[LEFT])
        predictors = {
            key: Encoder.learn(side, {label: survey.coding() for label, survey in surveys[key].items()})
            for key, side in sides.items()
            if key != LEFT
        }
        return cls(response, predictors)

    @property
    def sides(self) -> dict[str, Side]:
        return {LEFT: self.response.side} | {key: encoder.side for key, encoder in self.predictors.items()}


def bind_sides(
    formula: str,
    formulas: Mapping[str, str] | None,
    table: Table,
    context: Mapping[str, Any] | None,
    reserved: Collection[str],
) -> dict[str, Side]:
    """Return each side by its key. `.` stands for the columns that are neither responses nor `reserved`."""
    context = context or {}
    sides = {LEFT: Side(formula, (), (), _expressions(split(formula)[0], table, context))}
    taken = {*sides[LEFT].variables, *reserved}
    for key, text in {MAIN: formula, **(formulas or {})}.items():
        left, tokens = split(text)
        if key != MAIN and [factor.label for factor in left] not in ([], [key]):
            raise ValueError(f"The formula for {key!r} takes no response. Write it as '~ x'.")
        others = tuple(name for name in table.names if name not in taken) if "." in tokens else ()
        terms, offsets, removed = expand(text, others)
        _expressions(removed, table, context)  # a misspelt name would be removed without effect
        expressions = _expressions([*(factor for term in terms for factor in term), *offsets], table, context)
        labels = tuple(tuple(factor.label for factor in term) for term in terms)
        sides[key] = Side(text, labels, tuple(offset.label for offset in offsets), expressions)
    return sides


def _expressions(
    factors: Iterable[Factor], table: Table, context: Mapping[str, Any]
) -> dict[str, Expression]:
    expressions = {}
    for factor in dict.fromkeys(factors):
        if factor.label in expressions:
            raise ValueError(f"{factor.label!r} is both a column and an expression. Rename the column.")
        expressions[factor.label] = Expression.bind(factor, table, context)
    return expressions


def named_columns(*options: Mapping[str, Any] | None) -> list[str]:
    """Return the columns that per-row options name."""
    return [value for given in options for value in (given or {}).values() if isinstance(value, str)]


def usable_rows(table: Table, sides: Mapping[str, Side], *options: Mapping[str, Any]) -> Mask:
    """Return which rows `(rows,)` have all inputs, some response, and no weight of 0."""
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
    """Return the error that says why no row is left."""
    if not table.n:
        return ValueError("The table has no rows.")
    empty = [name for name in names if table[name].missing.all()]
    cause = f"{empty[0]!r} is missing in every row" if empty else "each has a missing value or a weight of 0"
    return ValueError(f"None of the {table.n:,} rows is usable: {cause}.")
