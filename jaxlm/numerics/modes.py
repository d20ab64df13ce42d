"""Derivatives of a function that lacks some of JAX's, by the best mode that it has for each order.

`in_modes` gives it a rule that multiplies by its Jacobian, so that callers differentiate it as any other.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr, Primitive
from jax.flatten_util import ravel_pytree
from jax.interpreters import ad

from jaxlm.numerics import differences

Leaves = list[Any]
Places = tuple[int, ...]  # among the leaves
Widths = dict[Places, Array]  # of the differences in those leaves


class Mode(Enum):
    FORWARD = "forward"
    REVERSE = "reverse"
    DIFFERENCES = "differences"


Modes = tuple[Mode, Mode]  # of the first derivatives and of the second. Higher ones are differences
USUAL: Modes = (Mode.FORWARD, Mode.FORWARD)
NUMERICAL: Modes = (Mode.DIFFERENCES, Mode.DIFFERENCES)

_FEW_OUTPUTS = 256  # each takes a reverse pass of its own
# JAX has rules for these that may refuse, or that lead to a primitive without one.
_DOUBTFUL = {"custom_vjp_call", "igamma", "igammac", "regularized_incomplete_beta", "zeta", "eig"}
_DOUBTFUL |= {"pure_callback", "io_callback", "ffi_call"}


def primitives_in(jaxpr: Jaxpr) -> Iterator[Primitive]:
    """Yield the primitives that take floats in a jaxpr, and in those inside it."""
    for equation in jaxpr.eqns:
        if any(jnp.issubdtype(getattr(atom.aval, "dtype", int), jnp.inexact) for atom in equation.invars):
            yield equation.primitive
        for setting in equation.params.values():
            for part in setting if isinstance(setting, tuple) else [setting]:
                if isinstance(inner := getattr(part, "jaxpr", part), Jaxpr):
                    yield from primitives_in(inner)


def is_doubtful(jaxpr: Jaxpr) -> bool:
    """Tell whether it may lack a second derivative in forward mode."""
    return any(
        one.name in _DOUBTFUL or (one not in ad.primitive_jvps and one.name != "custom_jvp_call")
        for one in primitives_in(jaxpr)
    )


def has_modes(jaxpr: Jaxpr, varies: Sequence[bool], *modes: Mode) -> bool:
    """Tell whether JAX can differentiate it in the inputs that vary, in each of these modes in turn."""

    def derivative(*leaves: Array) -> Array:
        places = tuple(np.flatnonzero(varies).tolist())
        function, at = _of_vector(lambda given: jax.core.eval_jaxpr(jaxpr, (), *given)[0], [*leaves], places)
        for mode in modes:
            function = (jax.jacfwd if mode is Mode.FORWARD else jax.jacrev)(function)
        return function(at)

    try:
        traced = jax.make_jaxpr(derivative)(*(var.aval for var in jaxpr.invars))
    except Exception:  # each primitive and library refuses in its own way
        return False
    # Forward mode through a `custom_vjp` leaves this, which fails only when it is run.
    return all(one.name != "custom_lin" for one in primitives_in(traced.jaxpr))


def best_modes(jaxpr: Jaxpr, varies: Sequence[bool]) -> Modes:
    """Return the modes in which to differentiate a jaxpr of one output, exact ones if it has any."""
    if not any(varies) or not is_doubtful(jaxpr):
        return USUAL
    exact = Mode.FORWARD, Mode.REVERSE
    for first in filter(partial(has_modes, jaxpr, varies), exact):
        seconds = filter(partial(has_modes, jaxpr, varies, first), dict.fromkeys((first, *exact)))
        return first, next(seconds, Mode.DIFFERENCES)
    return NUMERICAL


def in_modes(function: Callable[[Leaves], Array], modes: Modes, leaves: Leaves, stretch: Any) -> Array:
    """Return `function(leaves)`, with derivatives in `modes`. `stretch` scales the widths of differences."""

    def with_rule(derivative: Callable[..., Array], modes: Sequence[Mode]) -> Callable[..., Array]:
        mode, *later = modes or [Mode.DIFFERENCES]
        ruled = jax.custom_jvp(lambda leaves, widths, stretch: derivative(leaves, widths))

        def rule(primals: Any, tangents: Any) -> tuple[Array, Array]:
            (leaves, widths, stretch), value = primals, ruled(*primals)
            places = tuple(i for i, change in enumerate(tangents[0]) if not isinstance(change, SymbolicZero))
            if not places:
                return value, jnp.zeros_like(value)
            if mode is Mode.DIFFERENCES and places not in widths:  # higher orders keep them
                chosen = differences.widths(*_of_vector(function, jax.lax.stop_gradient(leaves), places))
                widths = {**widths, places: stretch * chosen}

            def jacobian(leaves: Leaves, widths: Widths) -> Array:
                of_vector, at = _of_vector(lambda given: derivative(given, widths), leaves, places)
                if mode is Mode.DIFFERENCES:
                    return differences.jacobian(of_vector, at, widths[places])
                if mode is Mode.FORWARD:
                    return jax.jacfwd(of_vector)(at)
                return _in_reverse(of_vector, at, later == [Mode.REVERSE])

            change = ravel_pytree([tangents[0][i] for i in places])[0]
            return value, (with_rule(jacobian, later)(leaves, widths, stretch) * change).sum(axis=-1)

        ruled.defjvp(rule, symbolic_zeros=True)
        return ruled

    return with_rule(lambda leaves, _: function(leaves), modes)(leaves, {}, stretch)


def _of_vector(
    function: Callable[[Leaves], Array], leaves: Leaves, places: Places
) -> tuple[Callable[[Array], Array], Array]:
    """Return the function of one vector that holds the leaves in `places`, and that vector."""
    vector, unravel = ravel_pytree([leaves[i] for i in places])

    def of_vector(at: Array) -> Array:
        given = dict(zip(places, unravel(at), strict=True))
        return function([given.get(i, leaf) for i, leaf in enumerate(leaves)])

    return of_vector, vector


def _in_reverse(function: Callable[[Array], Array], at: Array, twice: bool) -> Array:
    """Return the Jacobian `(..., p)` by reverse mode alone, which may be applicable `twice`."""
    value, pull = jax.vjp(function, at)

    def row(index: Array) -> Array:
        return pull((jnp.arange(value.size) == index).astype(value.dtype).reshape(value.shape))[0]

    if value.size <= max(_FEW_OUTPUTS, len(at)):
        rows = jax.vmap(row)(jnp.arange(value.size))
    elif twice:  # the pullback is linear, so its own Jacobian is the transpose: a pass for each input
        return jnp.moveaxis(jax.jacrev(lambda weights: pull(weights)[0])(jnp.ones_like(value)), 0, -1)
    else:
        rows = jax.lax.map(row, jnp.arange(value.size), batch_size=_FEW_OUTPUTS)
    return rows.reshape(*value.shape, len(at))
