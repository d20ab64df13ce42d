"""Forward derivatives of a function of a few numbers, one number at a time.

JAX then knows which terms a number does not reach, and leaves them out. Forward mode also keeps each row's
NaNs to itself, so a mask on the outputs is enough.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

Numbers = Sequence[Any]
Curvatures = dict[tuple[int, int], Any]  # minus the second derivatives, for (k, j) with j ≤ k

FEW_NUMBERS = 4  # each pair of them is traced by itself


def along(function: Callable[[Numbers], Any], k: int, at: Numbers) -> tuple[Any, Any]:
    """Return a function's value, and its slope in the kth number."""
    return jax.jvp(lambda one: function([*at[:k], one, *at[k + 1 :]]), (at[k],), (jnp.ones_like(at[k]),))


def derivatives(function: Callable[[Numbers], Any], at: Numbers) -> tuple[Any, list[Any], Curvatures]:
    """Return a function's value, slopes and curvatures."""
    slopes, curvatures = [], {}
    for k in range(len(at)):
        for j in range(k + 1):
            (value, slope), (_, second) = along(partial(along, function, k), j, at)
            curvatures[k, j] = -second
        slopes.append(slope)
    return value, slopes, curvatures


def as_matrix(curvatures: Curvatures) -> jax.Array:
    span = range(max(curvatures)[0] + 1)
    return jnp.array([[curvatures[max(k, j), min(k, j)] for j in span] for k in span])
