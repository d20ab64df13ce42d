"""The part of Python that a term may use, and its operators, whose arithmetic is always in float64.

Anything else is refused before a value is computed.
"""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .columns import Floats, Labels, Numbers, days
from .syntax import to_python, to_text, unquote
from .transforms import FACTOR_MAKERS, STATISTICS, as_array, as_floats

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
ALLOWED = (
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Call, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, *NUMERIC, *COMPARISONS),
)


class Parsed(NamedTuple):
    """A factor's syntax tree, with the names in it."""

    tree: ast.expr
    values: tuple[str, ...]  # the names that it reads
    functions: tuple[str, ...]  # the names that it calls
    undeclared: frozenset[str]  # the names that it reads outside C(), factor() and relevel()


class _Names(ast.NodeTransformer):
    """Make one flat name of `a b`, Q("a b") and np.log, so that evaluation never looks up an attribute."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(unquote(node.id), ast.Load())

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        links = chain_of(node)
        links[0].left = self.visit(links[0].left)
        for link in links:
            link.right = self.visit(link.right)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner = self.visit(node.value)
        return ast.Name(f"{owner.id}.{node.attr}", ast.Load()) if isinstance(owner, ast.Name) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                return ast.Name(name, ast.Load())
            case ast.Call(ast.Attribute(owner, method), []) if method in STATISTICS:
                node.func, node.args = ast.Name(method, ast.Load()), [owner]
        return self.generic_visit(node)


def chain_of(node: ast.expr) -> list[ast.BinOp]:
    """Return the operations of `a + b - c ...` from the first to the last.

    Python nests each in the next, so a long sum must be followed by a loop, and not by recursion.
    """
    links = []
    while isinstance(node, ast.BinOp):
        links.append(node)
        node = node.left
    return links[::-1]


@lru_cache(maxsize=4096)
def parse(source: str) -> Parsed:
    """Parse a factor's source, and refuse anything that a term may not use."""
    tree = _Names().visit(to_python(source))
    nodes = list(ast.walk(tree))
    for node in nodes:
        if not _allowed(node):
            part = to_text(node, source) or type(node).__name__
            raise ValueError(
                f"{part!r} is not allowed in {source!r}. A term may use columns, constants, "
                "arithmetic, comparisons and calls of named functions."
            )
    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    called = [node for node in nodes if isinstance(node, ast.Name) and node in calls]
    read = [node for node in nodes if isinstance(node, ast.Name) and node not in calls]
    declared = {node for name in called if name.id in FACTOR_MAKERS for node in ast.walk(calls[name])}
    return Parsed(
        tree,
        values=tuple(dict.fromkeys(name.id for name in read)),
        functions=tuple(dict.fromkeys(name.id for name in called)),
        undeclared=frozenset(name.id for name in read if name not in declared),
    )


def _allowed(node: ast.AST) -> bool:
    match node:
        case ast.Call(function):
            return isinstance(function, ast.Name)
        case ast.keyword(name):
            return name is not None and not name.startswith("_")
        case ast.Dict(keys):
            return None not in keys
    return isinstance(node, ALLOWED)


def calculate(operator: ast.AST, *operands: object) -> Any:
    """Apply an arithmetic or logical operator to columns or constants."""
    result = NUMERIC[type(operator)](*map(as_floats, operands))
    whole = all(type(operand) is int for operand in operands) and float(result).is_integer()
    return int(result) if whole else result  # df=k + 1 must stay an integer


def compare(operator: ast.AST, left: object, right: object) -> Any:
    """Compare two columns or constants, as numbers, times or text."""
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


def _is_time(value: object) -> bool:
    return isinstance(value, Numbers) and value.values.dtype.kind == "M"


def _is_text(value: object) -> bool:
    if isinstance(value, Numbers):
        return bool(value.missing.all())  # a column without values has no type to object to
    return (value.levels if isinstance(value, Labels) else np.asarray(value)).dtype.kind in "OU"
