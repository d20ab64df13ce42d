"""From a formula and a table to checked arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .bases import Value
from .checks import Checker, as_labels, check_choice, describe, read_input, read_inputs
from .coding import Survey
from .columns import Column, Floats, Mask
from .encoder import Encoder, Side
from .groups import Groups
from .matrix import Matrix
from .model import LEFT, Encoders, bind_sides, named_columns, no_usable_rows, usable_rows
from .readers import library
from .response import Response, any_present, read_labelled
from .table import Table, has_rows

_FINITE = ("weights", "freq_weights", "offset", "trials")  # a family's own columns may be infinite


@dataclass(frozen=True)
class Frame:
    """A table as checked arrays. Each per-row one has an entry for every row, usable or not."""

    responses: Floats | None  # (m, n), NaN where missing; None if the caller holds them as a plain array
    response_names: tuple[str, ...]
    response: Response | None  # reads the responses of another table, if the formula names them
    encoders: dict[str, Encoder]  # "" is the main formula, then come the keys of `formulas`
    matrices: dict[str, Matrix]
    numbers: dict[str, Any]  # float64, NaN where missing; scalars and batched arrays as they were given
    labels: dict[str, Any]  # codes into `label_keys`, -1 where missing
    label_keys: dict[str, NDArray[Any]]
    usable: Mask
    invalid: Mask | None  # with on_invalid="status": usable rows that held a bad value, now harmless
    groups: Groups | None
    kind: str

    @property
    def response_levels(self) -> dict[str, tuple[Any, ...]]:
        """For each response that was a factor, the levels coded 0 and 1."""
        return self.response.levels if self.response else {}


def read_frame(
    formula: str,
    table: object,
    *,
    formulas: Mapping[str, str] | None = None,
    by: str | Sequence[str] | None = None,
    responses: Any = None,
    numbers: Mapping[str, Any] | None = None,
    labels: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
    on_invalid: str = "raise",
    encoders: Encoders | None = None,
) -> Frame:
    """Read a table, learning levels, knots and centres from its usable rows unless given `encoders`.

    With on_invalid="status", a bad response is left infinite, since it concerns only its own problem.
    """
    check_choice("on_invalid", on_invalid, "raise", "status")
    strict = on_invalid == "raise"
    table, keys = Table.of(table), _by_columns(by)
    reserved = [*keys, *named_columns(numbers, labels)]
    sides = encoders.sides if encoders else bind_sides(formula, formulas, table, context, reserved)
    if bool(sides[LEFT].expressions) == (responses is not None):
        raise ValueError(f"Give the responses either left of '~' in {formula!r}, or as responses=.")
    numbers, labels = read_inputs(table, numbers), read_inputs(table, labels)
    groups = Groups.read(table, keys) if keys else None

    usable = usable_rows(table, sides, numbers, labels) & table.complete(keys)
    array, names = None, tuple(sides[LEFT].expressions)
    if responses is not None:
        array, names, present = _given_responses(responses, table)
        usable &= present

    if encoders:
        values = {key: side.evaluate(table) for key, side in sides.items()}
    elif usable.any():
        encoders, values = _learn(sides, table, usable)
    else:
        raise no_usable_rows(
            table, [*(name for side in sides.values() for name in side.variables), *reserved]
        )

    if responses is None:
        array = encoders.response.build(table, values[LEFT], usable, strict=strict)
    elif array is not None:
        _check_labelled(array, names, usable, strict)
    invalid = None if strict else np.zeros(table.n, bool)
    matrices = {
        key: encoder.build(table, values[key], Checker(usable, invalid))
        for key, encoder in encoders.predictors.items()
    }
    coded = {what: as_labels(c, what) for what, c in labels.items() if isinstance(c, Column)}
    return Frame(
        responses=array,
        response_names=names,
        response=encoders.response if responses is None else None,
        encoders=encoders.predictors,
        matrices=matrices,
        numbers={what: _checked(column, what, Checker(usable, invalid)) for what, column in numbers.items()},
        labels=labels | {what: column.codes for what, column in coded.items()},
        label_keys={what: column.levels for what, column in coded.items()},
        usable=usable,
        invalid=invalid,
        groups=groups,
        kind=table.kind,
    )


def _by_columns(by: str | Sequence[str] | None) -> tuple[str, ...]:
    keys = () if by is None else (by,) if isinstance(by, str) else by
    if not isinstance(keys, list | tuple) or not all(isinstance(key, str) for key in keys):
        raise ValueError("by must be the name of a column, or a list of names.")
    return tuple(dict.fromkeys(keys))


def _learn(
    sides: Mapping[str, Side], table: Table, rows: Mask
) -> tuple[Encoders, dict[str, dict[str, Value]]]:
    values = {
        key: {label: e.learn(table, rows) for label, e in side.expressions.items()}
        for key, side in sides.items()
    }
    surveys = {key: {label: Survey(label).add(v, rows) for label, v in values[key].items()} for key in sides}
    return Encoders.learn(sides, surveys), values


def _given_responses(responses: Any, table: Table) -> tuple[Floats | None, tuple[str, ...], Mask]:
    """Return a labelled frame's values and names, and the rows that have a response."""
    if isinstance(responses, Mapping) or (library(responses) and len(getattr(responses, "shape", ())) == 2):
        array, names = read_labelled(responses, table.n)
        return array, names, any_present(array)
    given = read_input(table, responses, "responses")
    if isinstance(responses, str) or not has_rows(responses):
        raise ValueError("responses must be an array of shape (batch, rows), or a table.")
    if isinstance(given, Column):
        return None, (), ~given.missing
    return None, (), any_present(given if hasattr(given, "shape") else np.asarray(given))


def _check_labelled(responses: Floats, names: tuple[str, ...], usable: Mask, strict: bool) -> None:
    infinite = np.isinf(responses)
    for i in np.flatnonzero(infinite.any(axis=1)):
        if strict:
            Checker(usable & infinite[i]).finite(responses[i], f"The response {names[i]!r}")
        responses[i, infinite[i] & ~usable] = np.nan


def _checked(column: Any, what: str, checker: Checker) -> Any:
    if not isinstance(column, Column):
        return column
    if what not in _FINITE:
        return column.floats()
    values = checker.finite(column.floats(), describe(what, column), harmless=1.0)
    values[checker.spoilt] = np.nan
    return values
