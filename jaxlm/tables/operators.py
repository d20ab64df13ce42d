"""Arithmetic, logic and comparison inside a term. Arithmetic is always in float64."""

import ast
from typing import Any

import numpy as np

from .columns import Floats, Labels, Numbers, days
from .transforms import as_array, as_floats

NUMERIC: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: np.logical_and,
    ast.And: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Or: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Not: np.logical_not,
}
COMPARISONS: dict[type, Any] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.In: np.isin,
    ast.NotIn: lambda values, among: ~np.isin(values, among),
}


def calculate(operator: ast.AST, *operands: Any) -> Any:
    result = NUMERIC[type(operator)](*map(as_floats, operands))
    whole = all(type(operand) is int for operand in operands) and float(result).is_integer()
    return int(result) if whole else result  # df=k + 1 must stay an integer


def compare(operator: ast.AST, left: Any, right: Any) -> Any:
    function = COMPARISONS[type(operator)]
    if _is_time(left) or _is_time(right):
        return function(_as_days(left, right), _as_days(right, left))
    if not (_is_text(left) and _is_text(right)):
        return function(_as_stored(left, right), _as_stored(right, left))
    if not isinstance(operator, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
        raise ValueError("text can be compared only with ==, != and in")
    return function(np.asarray(as_array(left), object), np.asarray(as_array(right), object))


def _as_days(value: object, other: object) -> Floats:
    """Return one side of a comparison of times, where text is a date, or one of the `other`'s periods."""
    if isinstance(value, Numbers) or not _is_text(value):
        return as_floats(value)
    if isinstance(other, Numbers) and other.period is not None:
        import pandas as pd

        value = pd.PeriodIndex(np.ravel(as_array(value)).tolist(), freq=other.period).to_timestamp()
    return days(np.array(value, "M8"))


def _as_stored(value: object, other: object) -> Floats:
    """Return one side of a comparison, with a constant rounded as the `other` would store it.

    Otherwise no float32 would equal 0.1.
    """
    if isinstance(value, float | list) and isinstance(other, Numbers) and other.values.dtype.char in "ef":
        value = np.asarray(value, other.values.dtype)
    return as_floats(value)


def _is_time(value: Any) -> bool:
    return isinstance(value, Numbers) and value.values.dtype.kind == "M"


def _is_text(value: Any) -> bool:
    if isinstance(value, Numbers):
        return bool(value.missing.all())  # a column without values has no type to object to
    return (value.levels if isinstance(value, Labels) else np.asarray(value)).dtype.kind in "OU"
