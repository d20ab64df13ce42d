"""Evaluates a jaxpr so that its derivatives are finite wherever it is finite and smooth.

Autodiff multiplies 0 by ∞ in `(0 / ec50) ** slope`, although no change in the parameters moves that value. So
each array here comes with a mask of the entries that do move. The others are pinned, by a 0 or an infinity in
the data or by overflow, and a `where` on each side of the operation cuts them out of its derivatives. That is
exact, in both modes and to any order. An entry that moves keeps its slope, even if that is infinite.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from jax.lax import stop_gradient

from jaxlm.numerics import logarithm
from jaxlm.numerics.steps import Steps, is_elementwise

_CALLS = ("jit", "closed_call", "remat2", "checkpoint")
_CHOICES = ("max", "min", "clamp")
_BETA = "regularized_incomplete_beta"
# Each entry of the result is a sum of entries of the operands.
_LINEAR = {"select_n", "broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "copy", "tile", "pad"}
_LINEAR |= {"slice", "dynamic_slice", "dynamic_update_slice", "gather", "scatter", "scatter-add"}
_LINEAR |= {"concatenate", "split", "stack", "unstack", "reduce_sum", "cumsum"}
# For each operand, the finite values at which it settles the result whatever the others are.
_ABSORBING: dict[str, list[tuple[int, ...]]] = {name: [(0,), (0,)] for name in ("mul", "div", "atan2")}
_ABSORBING |= {"pow": [(0, 1), (0,)], "igamma": [(), (0,)], "igammac": [(), (0,)], _BETA: [(), (), (0, 1)]}
# These are 0 or infinite at operands that are neither only by underflow or overflow.
_SCALING = {"mul", "div", "pow", "integer_pow", "square", "exp", "exp2", "expm1", "sinh", "cosh"}
_SCALING |= {"erfc", "logistic", "igamma", "igammac"}
# These can be finite where a derivative is not.
_BRANCHED = {"sqrt", "cbrt", "pow", "asin", "acos", "acosh", "atan2", "igamma", "igammac", _BETA}


class _Value(NamedTuple):
    array: Any
    moves: Any = None  # a mask that broadcasts to it, or None if no parameter reaches it

    @property
    def moving(self) -> Array:
        return jnp.broadcast_to(False if self.moves is None else self.moves, np.shape(self.array))

    @property
    def is_stuck(self) -> Array:
        """Which entries are infinite or NaN at all parameters nearby."""
        return ~self.moving & ~jnp.isfinite(self.array)


def guarded(jaxpr: Jaxpr, varies: Sequence[bool], *inputs: Any) -> list[Array]:
    """Return the outputs of a jaxpr without constants. `varies` marks the inputs that are parameters."""
    values = [_Value(a, True if flag else None) for a, flag in zip(inputs, varies, strict=True)]
    return [value.array for value in _run(ClosedJaxpr(jaxpr, []), values)]


def _run(body: Any, inputs: Sequence[_Value]) -> list[_Value]:
    jaxpr = getattr(body, "jaxpr", body)
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    values.update(zip(jaxpr.constvars, map(_Value, getattr(body, "consts", ())), strict=True))

    def read(atom: Any) -> _Value:
        is_literal = isinstance(atom, Literal)
        return _Value(np.asarray(atom.val, atom.aval.dtype)) if is_literal else values[atom]

    for equation in jaxpr.eqns:
        results = _apply(equation, [*map(read, equation.invars)], partial(_bind, jaxpr))
        values.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _bind(jaxpr: Jaxpr, equation: JaxprEqn, *operands: Any) -> list[Array]:
    """Run one equation of `jaxpr` as it stands, with any custom derivatives."""
    inputs, outputs = ([Var(atom.aval) for atom in side] for side in (equation.invars, equation.outvars))
    alone = equation.replace(invars=[*inputs], outvars=outputs)
    own = jaxpr.replace(constvars=[], invars=inputs, outvars=outputs, eqns=[alone])
    return jax.core.eval_jaxpr(own, (), *operands)


def _apply(equation: JaxprEqn, operands: list[_Value], bind: Callable[..., list[Array]]) -> list[_Value]:
    name, settings, arrays = equation.primitive.name, equation.params, [one.array for one in operands]
    if all(one.moves is None for one in operands) or not any(_is_float(v.aval) for v in equation.outvars):
        return [*map(_Value, bind(equation, *arrays))]
    if name in _CALLS:
        return _run(settings.get("jaxpr") or settings["call_jaxpr"], operands)
    if name in _LINEAR:
        marks = [_marks(one) if _is_float(one.array) else one.array for one in operands]
        pairs = zip(bind(equation, *arrays), bind(equation, *marks), strict=True)
        return [_Value(array, mark > 0) for array, mark in pairs]
    if name == "dot_general":
        return [_product(partial(bind, equation), *operands)]
    if is_elementwise(equation) or name == _BETA:
        return [_elementwise(equation, operands)]
    if name.startswith("custom_") and _is_entrywise(settings.get("call_jaxpr")):
        return [_custom(partial(bind, equation), settings["call_jaxpr"], operands)]
    results = bind(_with_guarded_bodies(equation, operands), *arrays)
    return [_Value(a, True if _is_float(a) else None) for a in results]


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _is_entrywise(body: ClosedJaxpr | None) -> bool:
    return body is not None and len(body.jaxpr.outvars) == 1 and Steps(body).is_entrywise


def _any(masks: Iterable[Any]) -> Any:
    return reduce(or_, masks, np.False_)


def _marks(value: _Value) -> Array:
    """Return numbers whose sum is positive where the sum of these entries moves."""
    return jnp.where(value.is_stuck, jnp.nan, value.moving).astype(value.array.dtype)


def _elementwise(equation: JaxprEqn, operands: list[_Value]) -> _Value:
    name, still = equation.primitive.name, [stop_gradient(one.array) for one in operands]
    operation = partial(equation.primitive.bind, **equation.params)
    result = operation(*still)
    finite = ~_any(~jnp.isfinite(a) for a in still)
    pinned = jnp.isnan(result)
    if name in _CHOICES:
        moves = _any(one.moving & (a == result) for one, a in zip(operands, still, strict=True))
    else:
        moves = _any(one.moving for one in operands) & ~_any(one.is_stuck for one in operands)
    for one, values in zip(operands, _ABSORBING.get(name, ()), strict=False):
        moves &= one.moving | ~_any(one.array == value for value in values)
    if name in _SCALING:
        pinned |= finite & _is_out_of_range(still, result)
    moves &= ~pinned
    # Elsewhere a slope is 0 anyway, and cutting it out would lose those in the data.
    cut = ~moves if name in _BRANCHED else pinned | (~moves & ~(finite & jnp.isfinite(result)))
    arrays = [jnp.where(cut, np.ones((), one.array.dtype), one.array) for one in operands]
    return _Value(jnp.where(cut, result, _WELL_SCALED.get(name, operation)(*arrays)), moves)


def _is_out_of_range(operands: list[Array], result: Array) -> Array:
    """Tell where a result has overflowed or underflowed, or is the reciprocal of what all but has."""
    huge = float(jnp.finfo(result.dtype).max) ** 0.96  # the slopes of more than this may overflow
    vanishes = _any(abs(a) > huge for a in operands) & (abs(result) < huge**-0.5)
    return (jnp.isinf(result) | (result == 0) | vanishes) & ~_any(a == 0 for a in operands)


def _custom(call: Callable[..., list[Array]], body: ClosedJaxpr, operands: list[_Value]) -> _Value:
    """Guard a function with derivatives of its own, which works entry by entry."""
    ((result, moves),) = _run(body, [one._replace(array=stop_gradient(one.array)) for one in operands])
    moves = _Value(result, moves).moving
    cut = ~moves & _any(~jnp.isfinite(a) | (a == 0) for a in [result, *(one.array for one in operands)])
    arrays = [jnp.where(cut, np.ones((), a.dtype), a) if np.shape(a) == cut.shape else a for a, _ in operands]
    return _Value(jnp.where(cut, result, call(*arrays)[0]), ~cut & _any(one.moving for one in operands))


def _product(multiply: Callable[..., list[Array]], left: _Value, right: _Value) -> _Value:
    def meet(first: Array, second: Array) -> Array:
        return multiply(first.astype(left.array.dtype), second.astype(right.array.dtype))[0] > 0

    stuck = meet(left.is_stuck, jnp.ones_like(right.array)) | meet(jnp.ones_like(left.array), right.is_stuck)
    moves = meet(left.moving, right.moving | (right.array != 0)) | meet(left.array != 0, right.moving)
    (result,) = multiply(stop_gradient(left.array), stop_gradient(right.array))
    (clean,) = multiply(*(jnp.where(one.is_stuck, 0, one.array) for one in (left, right)))
    return _Value(jnp.where(stuck, result, clean), moves & ~stuck)


def _with_guarded_bodies(equation: JaxprEqn, operands: list[_Value]) -> JaxprEqn:
    """Return a loop or a branch that is guarded inside, and any other equation as it is."""
    settings, varies = equation.params, [one.moves is not None for one in operands]
    match equation.primitive.name:
        case "cond":
            bodies: dict[str, Any] = {"branches": tuple(_body(b, varies[1:]) for b in settings["branches"])}
        case "while":
            shared = varies[settings["cond_nconsts"] :][: settings["body_nconsts"]]
            bodies = {"body_jaxpr": _body(settings["body_jaxpr"], shared + [True] * len(equation.outvars))}
        case "scan":
            body = settings["jaxpr"]
            carried = len(equation.outvars) - _sliced(equation.outvars, body.out_avals)
            end = len(varies) - _sliced(equation.invars, body.in_avals)
            bodies = {"jaxpr": _body(body, varies[: end - carried] + [True] * carried + varies[end:])}
        case _:
            return equation
    return equation.replace(params={**settings, **bodies})


def _sliced(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    """Count the arrays of a scan that its body sees a slice of."""
    return sum(atom.aval.ndim != aval.ndim for atom, aval in zip(outside, inside, strict=True))


def _body(body: ClosedJaxpr, varies: list[bool]) -> ClosedJaxpr:
    def run(*inputs: Array) -> list[Array]:
        flags = [flag and _is_float(a) for a, flag in zip(inputs, varies, strict=True)]
        values = [_Value(a, jnp.isfinite(a) if flag else None) for a, flag in zip(inputs, flags, strict=True)]
        return [value.array for value in _run(body, values)]

    return jax.make_jaxpr(run)(*body.in_avals)


@jax.custom_jvp
def _quotient(x: Array, y: Array) -> Array:
    return x / y


@_quotient.defjvp
def _(primals: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    value = _quotient(*primals)
    return value, (changes[0] - value * changes[1]) * logarithm.reciprocal(primals[1])


# JAX's own rules square the operand, which leaves the range of floats long before the operand does.
_WELL_SCALED: dict[str, Callable[..., Array]] = {
    "div": _quotient,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
}
