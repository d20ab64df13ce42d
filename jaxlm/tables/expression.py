"""One factor of a formula, such as `log(x)`: its names resolved, and its value on a table."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from .bases import Expansion, Value
from .columns import Column, Floats, Mask, Numbers
from .grammar import calculate, chain_of, compare, parse
from .readers import read_column
from .rowwise import is_rowwise
from .sample import Learnt, Sample, Stateful
from .syntax import Factor
from .table import Table, has_rows, unknown_column
from .transforms import BUILT_IN, CONSTANTS, CONTRASTS, as_floats, on_arrays

# Given a call's key, its first argument and the way to learn from a sample, returns its state.
Learner = Callable[[str, Floats, Callable[[Sample], Learnt]], Learnt]
VERSION = 2
ABSENT: Any = object()
NO_METHODS = "In a formula a column has no attributes or methods: compute this in the table first."


class Pending(Exception):
    """Raised by a learner that has more rows to see before it can give a state."""


@dataclass
class Expression:
    """One factor's source, with the columns and functions that it reads and what it has learnt."""

    label: str
    source: str
    columns: tuple[str, ...]
    context: dict[str, Any]  # the caller's functions and constants that it uses
    states: dict[str, Learnt] = field(default_factory=dict)  # of its transforms, filled while learning
    rowwise: bool | None = None  # whether it treats each row on its own; None until that has been tried
    version: int = VERSION  # of the rules by which it reads its columns

    @classmethod
    def bind(cls, factor: Factor, table: Table, context: Mapping[str, Any]) -> Expression:
        """Resolve a factor's names. A value is a column if there is one, and a function built in."""
        parsed = parse(factor.source)
        columns, used = [], {}
        for name in parsed.values:
            value = ABSENT if name in table else _look_up(name, context)
            if has_rows(value) and not isinstance(value, list | tuple | dict) and len(value) == table.n:
                table.adopt(name, value)
            if name in table:
                columns.append(name)
            elif name in CONSTANTS or name in CONTRASTS:
                continue
            elif value is ABSENT and "." in name and name.partition(".")[0] in table:
                raise ValueError(f"The table has no column {name!r}. {NO_METHODS}")
            elif value is ABSENT:
                raise unknown_column(name, table.names)
            else:
                used[name] = value if callable(value) else copy.deepcopy(value)
        if used and not columns and not factor.source.startswith("offset("):
            raise unknown_column(next(iter(used)), table.names)
        for name in parsed.functions:
            if name not in BUILT_IN:
                used[name] = _look_up(name, context)
                if not callable(used[name]):
                    hint = f" {NO_METHODS}" if "." in name else ""
                    raise ValueError(f"Unknown function {name!r} in {factor.label!r}.{hint}")
        return cls(factor.label, factor.source, tuple(columns), used)

    @property
    def computed_from(self) -> list[str]:
        """The columns that it computes with, and that are not declared as factors."""
        parsed = parse(self.source)
        if isinstance(parsed.tree, ast.Name) or self.version == 1:
            return []
        return [name for name in self.columns if name in parsed.undeclared]

    def learn(self, table: Table, rows: Mask) -> Value:
        """Return its value on the table that is fitted, having learnt from the usable `rows`."""
        value = self.evaluate(table, lambda key, values, learn: learn(Sample.of(values[rows])))
        self.rowwise = self.is_rowwise(table, value)
        return value

    def repeat(self, table: Table) -> Value:
        """Return its value on other rows than those it has learnt from."""
        if self.rowwise is not False:
            value = self.evaluate(table)
            if self.rowwise or self.is_rowwise(table, value):
                return value
        raise ValueError(
            f"The term {self.label!r} gives a row a value that depends on the other rows, so on new rows "
            "it would not mean what it did in the fit. Use center(), scale() or a statistic such as "
            "mean(x), which are remembered, or store its values as a column."
        )

    def is_rowwise(self, table: Table, value: Value) -> bool:
        """Return whether the `value` that it has on `table` comes from each row alone."""
        if not (self.columns and any(map(callable, self.context.values()))):
            return True
        return is_rowwise(self._compute, self._inputs(table), value, table.complete(self.columns))

    def evaluate(self, table: Table, learner: Learner | None = None) -> Value:
        """Return its value on `table`. `learner` supplies any state that a transform still lacks."""
        return self._compute(self._inputs(table), table.n, learner)

    def _inputs(self, table: Table) -> dict[str, Column]:
        inputs = {name: table[name] for name in self.columns}
        return {name: _as_in_version_1(c) for name, c in inputs.items()} if self.version == 1 else inputs

    def _compute(self, inputs: Mapping[str, Column], n: int, learner: Learner | None = None) -> Value:
        tree = parse(self.source).tree
        if isinstance(tree, ast.Name) and inputs:
            return inputs[tree.id]
        try:
            with np.errstate(all="ignore"):  # bad values are reported later, with their row
                return self._shape(self._walk(tree, inputs, learner), n)
        except Pending:
            raise
        except Exception as error:
            reason = re.sub(r"^[_<]\S*\(\)", "the function", str(error))  # a private name means nothing
            raise ValueError(f"Cannot evaluate {self.label!r}: {reason}") from error

    def _walk(self, tree: ast.expr, inputs: Mapping[str, Column], learner: Learner | None) -> Any:
        def walk(node: Any) -> Any:
            match node:
                case ast.Constant(value):
                    return value
                case ast.Name(name):
                    return next(s[name] for s in (inputs, self.context, CONSTANTS, BUILT_IN) if name in s)
                case ast.List(items) | ast.Tuple(items):
                    return [walk(item) for item in items]
                case ast.Dict(keys, items):
                    return {walk(key): walk(item) for key, item in zip(keys, items, strict=True)}
                case ast.UnaryOp(operator, operand):
                    return calculate(operator, walk(operand))
                case ast.BinOp():
                    links = chain_of(node)
                    total = walk(links[0].left)
                    for link in links:
                        total = calculate(link.op, total, walk(link.right))
                    return total
                case ast.BoolOp(operator, items):
                    return reduce(lambda a, b: calculate(operator, a, b), map(walk, items))
                case ast.Compare(first, operators, rest):
                    sides = [walk(side) for side in (first, *rest)]
                    return reduce(np.logical_and, map(compare, operators, sides, sides[1:]))
            args, options = [walk(arg) for arg in node.args], {k.arg: walk(k.value) for k in node.keywords}
            function = BUILT_IN.get(node.func.id) or on_arrays(self.context[node.func.id])
            if not isinstance(function, Stateful):
                return function(*args, **options)
            if not args or any(isinstance(arg, Column) for arg in (*args[1:], *options.values())):
                raise ValueError(f"{node.func.id} takes one column, as its first argument and without a name")
            key = f"{node.func.id}@{node.col_offset}"
            return self._transform(function, key, learner, as_floats(args[0]), args[1:], options)

        return walk(tree)

    def _transform(
        self, transform: Stateful, key: str, learner: Learner | None, x: Floats, args: Any, options: Any
    ) -> Any:
        def learn(sample: Sample) -> Learnt:
            if not sample.count:
                raise ValueError("its argument has no finite value in any usable row")
            return transform.learn(sample, *args, **options)

        if key not in self.states and learner is not None:
            self.states[key] = learner(key, x, learn)
        return transform.apply(x, self.states[key], *args, **options)

    def _shape(self, value: Any, n: int) -> Value:
        if isinstance(value, Column | Expansion):
            return value
        if not has_rows(value):
            value = np.full(n, value)
        if len(value) != n:
            raise ValueError(f"it gives {len(value)} values for {n} rows")
        if np.ndim(value) == 2:
            return Expansion(dict(enumerate(np.array(value, np.float64).T)))
        return read_column(value, self.label)

    def to_json(self) -> dict[str, Any]:
        constants = {name: _plain(value) for name, value in self.context.items()}
        return {
            "label": self.label,
            "source": self.source,
            "columns": list(self.columns),
            "constants": {name: value for name, value in constants.items() if value is not ABSENT},
            "states": {key: _plain(state) for key, state in self.states.items()},
            "rowwise": self.rowwise,
            "version": self.version,
        }

    @classmethod
    def from_json(cls, state: Mapping[str, Any], functions: Mapping[str, Any]) -> Expression:
        """Rebuild an expression, whose names are columns, constants, built in, or among `functions`."""
        parsed = parse(state["source"])
        constants = dict(state["constants"])
        known = {*state["columns"], *constants, *CONSTANTS, *CONTRASTS}
        needed = [name for name in parsed.values if name not in known]
        needed += [name for name in parsed.functions if name not in BUILT_IN]
        for name in needed:
            if name not in functions:
                raise ValueError(
                    f"The stored term {state['source']!r} uses {name!r}, which is not built in. "
                    f"If you trust it, pass functions={{{name!r}: ...}}."
                )
        context = constants | {name: functions[name] for name in needed}
        learnt = dict(state["states"]), state.get("rowwise"), state.get("version", 1)
        return cls(state["label"], state["source"], tuple(state["columns"]), context, *learnt)


def _as_in_version_1(column: Column) -> Column:
    """Return a column as the fits in the first saved files read it: periods as text, floats as float64."""
    if isinstance(column, Numbers) and column.period is not None:
        return column.as_factor()
    if isinstance(column, Numbers) and column.values.dtype.kind in "fO":
        return replace(column, values=column.floats())
    return column


def _look_up(name: str, context: Mapping[str, Any]) -> Any:
    if name in context:
        return context[name]
    root, *path = name.split(".")
    value = context.get(root, np if root == "np" and path else ABSENT)
    return reduce(
        lambda owner, part: ABSENT if owner is ABSENT else getattr(owner, part, ABSENT), path, value
    )


def _plain(value: Any) -> Any:
    """Return a value as JSON holds it, or ABSENT if it cannot."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        items = _plain(list(value.values()))
        return ABSENT if items is ABSENT else dict(zip(value, items, strict=True))
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return ABSENT if any(item is ABSENT for item in items) else items
    return value if value is None or isinstance(value, str | int | float) else ABSENT
