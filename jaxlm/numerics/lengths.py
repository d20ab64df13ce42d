"""A user's function of all rows, for groups of any length.

It is first traced with a symbol for the number of rows. If that shows each output to read its own row alone,
the program of one row serves every length, and rows may be padded and cut apart. Otherwise each length has
a program of its own.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from jaxlm.numerics import primitives
from jaxlm.numerics.batches import shared
from jaxlm.numerics.programs import Program, wrapped

_SYMBOL = "rows_of_a_group"
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
# Where one of these works along the rows, it changes their number, which the shapes show.
_SHOWN_BY_SHAPES = {
    *("broadcast_in_dim", "squeeze", "transpose", "slice", "dynamic_slice", "concatenate", "split"),
    *("stack", "unstack", "dot_general", "argmax", "argmin", "stop_gradient", "copy", "div"),
    *("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or"),
    *("regularized_incomplete_beta", "zeta"),
}
_ALONG_AN_AXIS = ("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AnyLength:
    """The batched programs of one function. Its argument's leaves that have rows have them first."""

    programs: tuple[Program, ...]
    lengths: tuple[int, ...] = field(metadata={"static": True})  # of each program, rising
    # Which leaves of the argument have rows. None if rows are coupled, and each length has its own program.
    has_rows: tuple[bool, ...] | None = field(metadata={"static": True})

    @classmethod
    def of(cls, traced: Callable[[Any], Program], lengths: Iterable[int]) -> "AnyLength":
        """Prepare for groups of these `lengths`. `traced` returns the function's program for a length."""
        with suppress(Exception):  # it needs the length itself, as `len` does. Any fault shows again below
            general = traced(_rows())
            if general.shapes.shape == (_rows(),) and _keeps_rows_apart(general.code.jaxpr):
                has_rows = tuple(_rows() in leaf.shape for leaf in general.input_shapes)
                if (one := traced(1)).shapes.shape == (1,):
                    return cls((shared(one),), (1,), has_rows)
        distinct = sorted(set(map(int, lengths)))
        return cls(tuple(shared(traced(length)) for length in distinct), tuple(distinct), None)

    @property
    def couples_rows(self) -> bool:
        return self.has_rows is None

    @property
    def has_a_value_for_each_row(self) -> bool:
        return all(one.shapes.shape == (n,) for one, n in zip(self.programs, self.lengths, strict=True))

    def work(self, length: int) -> int:
        """Return about how many entries a call computes for so many rows."""
        if self.has_rows is not None:
            return self.at(length).work
        return self.programs[-1].work * length // self.lengths[-1]

    def at(self, length: int) -> Program:
        """Return the program for so many rows. For a whole table of coupled groups, the longest stands in."""
        if self.has_rows is None:
            return self.programs[self.lengths.index(length) if length in self.lengths else -1]
        (one,) = self.programs
        shapes = tuple(
            jax.ShapeDtypeStruct((length, *leaf.shape[1:]), leaf.dtype) if has_rows else leaf
            for leaf, has_rows in zip(one.input_shapes, self.has_rows, strict=True)
        )
        return wrapped(one, _RowByRow(self.has_rows), shapes)


@dataclass(frozen=True)
class _RowByRow:
    """Applies the program of one row to each of many."""

    has_rows: tuple[bool, ...]

    def __call__(self, function: Callable[[Any], jax.Array], argument: Any) -> jax.Array:
        leaves, structure = jax.tree.flatten(argument)
        leaves = [leaf[:, None] if own else leaf for leaf, own in zip(leaves, self.has_rows, strict=True)]
        axes = [0 if own else None for own in self.has_rows]
        return jax.vmap(lambda row: function(structure.unflatten(row)), (axes,))(leaves).ravel()


@cache
def _rows() -> Any:
    return jax.export.symbolic_shape(_SYMBOL)[0]


def _keeps_rows_apart(jaxpr: Any) -> bool:
    return all(map(_is_row_by_row, getattr(jaxpr, "jaxpr", jaxpr).eqns))


def _is_row_by_row(equation: JaxprEqn) -> bool:
    """Tell whether each row of an equation's results is known to come from that row of its operands alone."""
    name, settings, rows = equation.primitive.name, equation.params, _rows()
    if name in _CALLS:
        return _keeps_rows_apart(settings.get("jaxpr") or settings["call_jaxpr"])
    operands, results = ([var.aval.shape for var in side] for side in (equation.invars, equation.outvars))
    symbols = [[size for size in shape if not isinstance(size, int)] for shape in operands + results]
    if not any(symbols):
        return _SYMBOL not in str(settings)  # as a value, or as the length of a loop
    if any(own not in ([], [rows]) for own in symbols) or not all(rows in shape for shape in results):
        return False
    axis = operands[0].index(rows) if operands and rows in operands[0] else None
    if name == "reshape":
        before = results[0][: results[0].index(rows)]
        return settings["dimensions"] is None and math.prod(operands[0][:axis]) == math.prod(before)
    if name == "gather":
        numbers = settings["dimension_numbers"]
        is_whole = axis is not None and settings["slice_sizes"][axis] == rows
        return axis is None or axis in numbers.operand_batching_dims or is_whole
    if name in _ALONG_AN_AXIS:
        return settings["axis"] != axis
    return name in _SHOWN_BY_SHAPES or bool(
        primitives.elementwise(name, settings, equation.outvars[0].aval.dtype)
    )
