"""The part of Python that a term may use. Anything else is refused before a value is computed."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import NamedTuple

from .operators import COMPARISONS, NUMERIC
from .syntax import to_python, to_text, unquote
from .transforms import FACTOR_MAKERS, STATISTICS

ALLOWED = (
    *(ast.Name, ast.Load, ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Call, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, *NUMERIC, *COMPARISONS),
)


class Program(NamedTuple):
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
def read_program(source: str) -> Program:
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
    return Program(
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
