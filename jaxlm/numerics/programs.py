"""Users' functions as traced programs.

A compile cache keyed on a function's identity goes stale when a global that the function reads
changes. So each call traces afresh: the cache key is the traced program, and the arrays and numbers
that the function read travel as arguments.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var

from jaxlm.numerics.arrays import Tree
from jaxlm.numerics.derivatives import FEW_NUMBERS
from jaxlm.numerics.guards import guarded
from jaxlm.numerics.modes import NUMERICAL, USUAL, Mode, Modes, best_modes, has_modes, in_modes, primitives_in
from jaxlm.numerics.steps import Steps

_DEEPEST_RULE = 3  # derivatives that are ever taken of a user's function: `solve` under `grad` takes three


class Remedy(IntEnum):
    """What is done about derivatives that are not finite where the function is. Later ones cost more."""

    NONE = 0
    GUARDS = 1
    FORWARD_GUARDS = 2  # which also ignore an infinite slope in the branch that a `where` does not take
    DIFFERENCES = 3


class _Code:
    """A jaxpr that compares by content. Its inputs are what was captured, and then the argument's leaves."""

    def __init__(self, jaxpr: Jaxpr, inputs: Any, outputs: Any, varies: tuple[bool, ...]) -> None:
        self.jaxpr, self.inputs, self.outputs = jaxpr, inputs, outputs
        self.varies = varies  # which of the jaxpr's inputs are parameters
        self._key = (_content(jaxpr), inputs, outputs, varies)
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Code) and self._key == other._key)

    @cached_property
    def steps(self) -> Steps:
        return Steps(ClosedJaxpr(self.jaxpr, []))

    @cached_property
    def modes(self) -> Modes:
        return best_modes(self.jaxpr, self.varies) if len(self.jaxpr.outvars) == 1 else USUAL

    @cached_property
    def reverses(self) -> bool:
        loops = any(one.name == "while" for one in primitives_in(self.jaxpr))
        return not loops or has_modes(self.jaxpr, self.varies, Mode.REVERSE, Mode.FORWARD)


@lru_cache(512)
def _first_alike(code: _Code) -> _Code:
    """Return equal code as one object, which later comparisons recognize at once."""
    return code


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Program:
    """A traced function of one pytree."""

    captured: tuple[Any, ...]
    code: _Code = field(metadata={"static": True})
    remedy: Remedy = field(default=Remedy.NONE, metadata={"static": True})
    stretch: Any = None  # scales the widths of any differences, so that their error can be measured

    def __call__(self, argument: Any) -> Any:
        leaves = self._leaves(argument)
        if self.modes == USUAL:
            return self.code.outputs.unflatten(self._outputs(leaves))
        return self._in_modes(lambda given: self._outputs(given)[0], leaves)

    def total(self, argument: Any, weights: Any = None) -> jax.Array:
        """Return the sum of its values, of which those with `weights` of 0 are left out, whatever they are.

        In reverse mode that takes one pass, where the values would each take their own.
        """

        def of_leaves(given: list[Any]) -> jax.Array:
            values, weights = self._outputs(given[:-1])[0], given[-1]
            return (values if weights is None else jnp.where(weights != 0, weights * values, 0)).sum()

        leaves = [*self._leaves(argument), weights]
        return of_leaves(leaves) if self.modes == USUAL else self._in_modes(of_leaves, leaves)

    def _in_modes(self, function: Callable[[list[Any]], jax.Array], leaves: list[Any]) -> jax.Array:
        return in_modes(function, self.modes, leaves, 1.0 if self.stretch is None else self.stretch)

    def _outputs(self, leaves: list[Any]) -> list[jax.Array]:
        if self.remedy in (Remedy.GUARDS, Remedy.FORWARD_GUARDS):
            return guarded(self.code.jaxpr, self.code.varies, *leaves)
        return jax.core.eval_jaxpr(self.code.jaxpr, (), *leaves)

    def _leaves(self, argument: Any) -> list[Any]:
        leaves = self.code.inputs.flatten_up_to(argument)
        wanted = self.code.jaxpr.invars[len(self.captured) :]
        leaves = [
            np.asarray(a, v.aval.dtype) if type(a) is float else a
            for a, v in zip(leaves, wanted, strict=True)
        ]
        return [*self.captured, *leaves]

    @property
    def modes(self) -> Modes:
        """How its first and second derivatives are taken."""
        is_numerical = self.remedy is Remedy.DIFFERENCES and len(self.code.jaxpr.outvars) == 1
        return NUMERICAL if is_numerical else self.code.modes

    @property
    def reverses(self) -> bool:
        """Whether reverse mode suits it."""
        return self.modes != USUAL or (self.remedy is not Remedy.FORWARD_GUARDS and self.code.reverses)

    @property
    def arguments(self) -> list[str]:
        """The keys of the input, where that is a dict."""
        return self.code.inputs.node_data()[1]

    @property
    def input_shapes(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        """The shapes of the argument's leaves."""
        inputs = self.code.jaxpr.invars[len(self.captured) :]
        return tuple(jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in inputs)

    @property
    def shapes(self) -> Any:
        return self.code.outputs.unflatten([out.aval for out in self.code.jaxpr.outvars])

    @property
    def work(self) -> int:
        """The number of entries that a call computes."""
        return self.code.steps.work

    def goes_by_pairs(self, parameters: int) -> bool:
        """Tell whether to differentiate it in each pair of so many `parameters` by itself.

        That would repeat any loop in it for each pair.
        """
        return parameters <= FEW_NUMBERS and self.code.steps.runs_in_numpy and self.modes == USUAL

    def without_constant_terms(self) -> "Program":
        """Return the program less its additive terms that no parameter reaches."""
        code = self.code
        jaxpr, _ = _drop_constants(code.jaxpr, list(code.varies))
        return replace(self, code=_first_alike(_Code(jaxpr, code.inputs, code.outputs, code.varies)))


def with_guards(tree: Tree) -> Tree:
    """Return `tree` with guards in each of its programs."""

    def is_program(node: object) -> bool:
        return isinstance(node, Program)

    return jax.tree.map(
        lambda leaf: replace(leaf, remedy=Remedy.GUARDS) if is_program(leaf) else leaf,
        tree,
        is_leaf=is_program,
    )


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function inside a `jax.jit`, whose own cache would hide a changed global."""
    return inspect.unwrap(function, stop=lambda f: not isinstance(f, jax.stages.Wrapped))


def trace(
    function: Callable[[Any], Any], example: Any, what: str, numbers_vary: bool = True, parameters: Any = True
) -> Program:
    """Trace `function` at the shapes of `example`. `what` names it in errors.

    If `numbers_vary`, those that it reads are captured, so that it is the same program with other values.
    `parameters` is a prefix of the tree `example`, which is false for the parts that are data.
    """
    try:
        closed, outputs = jax.make_jaxpr(lambda argument: function(argument), return_shape=True)(example)
    except jax.errors.TracerBoolConversionError as error:
        raise ValueError(
            f"{what} uses a Python `if`, `and`, `or`, `min` or `max` on its arguments, which JAX cannot "
            "trace. Write jnp.where(condition, a, b), `&`, `|`, jnp.minimum or jnp.maximum instead."
        ) from error
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise ValueError(
            f"{what} passes its arguments to NumPy, SciPy or `math`, which JAX cannot trace. Use "
            "jax.numpy (jnp.exp, jnp.log) and jax.scipy instead."
        ) from error
    jaxpr, numbers = _opened(closed.jaxpr, numbers_vary)
    own = jax.tree.leaves(jax.tree.broadcast(parameters, example))
    varies = (False,) * (len(jaxpr.invars) - len(own)) + tuple(own)
    code = _Code(jaxpr, jax.tree.structure(example), jax.tree.structure(outputs), varies)
    return Program((*map(_kept, closed.consts), *numbers), _first_alike(code))


def _kept(array: Any) -> Any:
    """Return a copy on the host, so that results computed later still see the values of this call."""
    is_key = not isinstance(array.dtype, np.dtype)
    return array if is_key or isinstance(array, jax.core.Tracer) else np.array(array)


def _opened(jaxpr: Jaxpr, numbers_vary: bool) -> tuple[Jaxpr, list[np.ndarray]]:
    """Return the jaxpr with its constants as inputs, and any floats that vary too, with their values."""
    variables, numbers = list[Var](), list[np.ndarray]()

    def replaced(atom: Any, primitive: str) -> Any:
        if not (numbers_vary and isinstance(atom, Literal)) or atom.aval.shape or atom.aval.dtype.kind != "f":
            return atom
        value = np.array(atom.val, atom.aval.dtype)
        if abs(value) in (0, 1, np.inf) or (primitive == "pow" and value in (0.5, 2)):  # these simplify
            return atom
        variables.append(Var(atom.aval))
        numbers.append(value)
        return variables[-1]

    equations = [
        e.replace(invars=[replaced(atom, e.primitive.name) for atom in e.invars]) for e in jaxpr.eqns
    ]
    inputs = [*jaxpr.constvars, *variables, *jaxpr.invars]
    return jaxpr.replace(constvars=[], invars=inputs, eqns=equations), numbers


def _content(value: Any, rules: int = _DEEPEST_RULE) -> Hashable:
    """Return everything in a jaxpr, or in one of its parameters, that bears on what it computes.

    That includes custom derivatives, and those that they call in turn, to a depth of so many `rules`.
    """
    if isinstance(value, ClosedJaxpr) and value.jaxpr is not value:
        return _content(value.jaxpr, rules), _content(value.consts)
    if isinstance(value, Jaxpr):
        numbers: dict[Var, int] = {}

        def names(atoms: Any) -> Hashable:
            return tuple(
                (a.aval, _bytes(a.val) if isinstance(a, Literal) else numbers.setdefault(a, len(numbers)))
                for a in atoms
            )

        inputs = names([*value.constvars, *value.invars])
        body = tuple(
            (e.primitive, names(e.invars), names(e.outvars), _settings(e, rules)) for e in value.eqns
        )
        return inputs, body, names(value.outvars), _content(getattr(value, "consts", ()))
    if isinstance(value, tuple | list):
        return tuple(_content(part, rules) for part in value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        return _bytes(value)
    return value if isinstance(value, Hashable) else id(value)


def _settings(equation: Any, rules: int) -> Hashable:
    settings = equation.params
    if not equation.primitive.name.startswith("custom_"):
        return tuple((name, _content(value, rules)) for name, value in settings.items())
    # Its rules are new objects in every trace. One that cannot be read makes the program a new one.
    with suppress(Exception):
        moving = [False] * (len(equation.invars) - settings["num_consts"])
        rule = settings["jvp_jaxpr_fun"].call_wrapped(*moving) if rules else ()
        return _content(settings["call_jaxpr"], rules), _content(rule, rules - 1)
    return id(equation)


def _bytes(array: Any) -> bytes:
    return np.asarray(array).tobytes()


def _drop_constants(jaxpr: Jaxpr, varies: list[bool]) -> tuple[Jaxpr, list[bool]]:
    """Zero the constant terms of the output. Also tells which inputs reach it only linearly."""
    moving = {var for var, flag in zip(jaxpr.invars, varies, strict=True) if flag}
    uses = Counter(atom for atom in jaxpr.outvars if isinstance(atom, Var))
    for equation in jaxpr.eqns:
        operands = [atom for atom in equation.invars if isinstance(atom, Var)]
        uses.update(operands)
        if moving.intersection(operands):
            moving.update(equation.outvars)

    linear = {var for var in jaxpr.outvars if isinstance(var, Var) and uses[var] == 1}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if len(equation.outvars) == 1 and equation.outvars[0] in linear:
            flags = [isinstance(atom, Var) and atom in moving for atom in equation.invars]
            equation, through = _pass_through(equation, flags)
            linear.update(a for a, ok in zip(equation.invars, through, strict=True) if ok and uses[a] == 1)
        equations.append(equation)
    return jaxpr.replace(eqns=equations[::-1]), [var in linear for var in jaxpr.invars]


def _pass_through(equation: Any, moving: list[bool]) -> tuple[Any, list[bool]]:
    """Return the equation without constant terms, and the operands in which it is linear."""
    name = equation.primitive.name
    if name in ("add", "sub") and any(moving) and equation.outvars[0].aval.shape == ():
        operands = [
            atom if moves else Literal(np.zeros((), atom.aval.dtype), atom.aval)
            for atom, moves in zip(equation.invars, moving, strict=True)
        ]
        return equation.replace(invars=operands), moving
    if name == "jit":
        closed = equation.params["jaxpr"]
        inner, through = _drop_constants(closed.jaxpr, moving)
        settings = {**equation.params, "jaxpr": ClosedJaxpr(inner, closed.consts)}
        return equation.replace(params=settings), [a and b for a, b in zip(through, moving, strict=True)]
    passes = (
        name == "neg"
        or (name == "mul" and sum(moving) == 1)
        or (name == "div" and not moving[1])
        or (name == "select_n" and not moving[0])
    )
    return equation, [passes and moves for moves in moving]


def wrapped(program: Program, wrapper: Callable[..., Any], shapes: tuple[Any, ...], *more: Any) -> Program:
    """Return the program of `wrapper(function, argument, *more)`, where `function` is that of `program`.

    The argument's leaves have `shapes`. The programs and `more` are batched. Equal wrappers are traced once.
    """
    kinds = tuple(jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype) for leaf in (*program.captured, *more))
    count = len(program.captured)
    constants, code = _wrapped(program.code, wrapper, kinds[:count], kinds[count:], shapes)
    return replace(program, captured=(*(a[None] for a in constants), *program.captured, *more), code=code)


@lru_cache(512)
def _wrapped(code: _Code, wrapper: Callable[..., Any], *kinds: tuple) -> tuple[tuple[Any, ...], _Code]:
    def whole(inputs: tuple[Any, Any, Any]) -> Any:
        captured, more, leaves = inputs

        def function(argument: Any) -> Any:
            own = code.inputs.flatten_up_to(argument)
            return code.outputs.unflatten(jax.core.eval_jaxpr(code.jaxpr, (), *captured, *own))

        return wrapper(function, code.inputs.unflatten(leaves), *more)

    outer = trace(whole, kinds, "The function", numbers_vary=False)
    own = code.varies[len(kinds[0]) :]
    varies = (False,) * (len(outer.code.varies) - len(own)) + own
    return outer.captured, _first_alike(_Code(outer.code.jaxpr, code.inputs, outer.code.outputs, varies))
