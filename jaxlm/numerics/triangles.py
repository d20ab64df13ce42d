"""Small symmetric matrices as an accelerator wants them: a triangle `(entries, problems)`, diagonal first.

Their algebra is written out entry by entry, so that one thread keeps a problem in its registers.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.numerics.arrays import Array

WIDEST = 12  # columns; the code, and the time to compile it, grow as their cube

Lower = dict[tuple[int, int], Array]


@cache
def places(width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the column of each entry."""
    span, (rows, columns) = np.arange(width), np.tril_indices(width, -1)
    return np.r_[span, rows].astype(np.int32), np.r_[span, columns].astype(np.int32)


@cache
def numbers(width: int) -> np.ndarray:
    """Return the entry at each place of the square."""
    (rows, columns), square = places(width), np.empty((width, width), np.int32)
    square[rows, columns] = square[columns, rows] = np.arange(len(rows))
    return square


def width_of(triangle: Array) -> int:
    return math.isqrt(2 * len(triangle))


def pack(square: Array) -> Array:
    rows, columns = places(len(square))
    return square.reshape(-1, square.shape[-1])[rows * len(square) + columns]


def unpack(triangle: Array) -> Array:
    return triangle[numbers(width_of(triangle))]


def solve(triangle: Array, right: Array) -> tuple[Array, Array]:
    """Return matrix⁻¹ · right, and the pivots."""
    (factor, pivots), solution, span = _factor(triangle), list(right), range(len(right))
    for i in span:
        solution[i] = _less(solution[i], [factor[i, k] * solution[k] for k in span[:i]]) * factor[i, i]
    for i in reversed(span):
        solution[i] = _less(solution[i], [factor[k, i] * solution[k] for k in span[i + 1 :]]) * factor[i, i]
    return _stacked(solution, pivots)


def inverse(triangle: Array) -> tuple[Array, Array]:
    """Return the inverse, as a triangle, and the pivots."""
    (factor, pivots), root, span = _factor(triangle), Lower(), range(width_of(triangle))
    for j in span:
        root[j, j] = factor[j, j]
        for i in span[j + 1 :]:
            root[i, j] = -sum(factor[i, k] * root[k, j] for k in span[j:i]) * factor[i, i]
    pairs = zip(*places(len(span)), strict=True)
    return _stacked([sum(root[k, i] * root[k, j] for k in span[i:]) for i, j in pairs], pivots)


def _factor(triangle: Array) -> tuple[Lower, list[Array]]:
    """Return Cholesky's factor, whose diagonal holds reciprocals, and the pivots."""
    entries, factor, pivots = list(triangle), Lower(), []
    for i, row in enumerate(numbers(width_of(triangle))):
        for j in range(i + 1):
            rest = _less(entries[row[j]], [factor[i, k] * factor[j, k] for k in range(j)])
            factor[i, j] = jax.lax.rsqrt(rest) if i == j else rest * factor[j, j]
        pivots.append(rest)
    return factor, pivots


def _less(value: Array, terms: Sequence[Array]) -> Array:
    return value - sum(terms[1:], terms[0]) if terms else value


def _stacked(*lists: Sequence[Any]) -> Any:
    """Without the barrier, XLA would compile a copy of the elimination for each entry of the stacks."""
    return tuple(jnp.stack(jnp.broadcast_arrays(*one)) for one in jax.lax.optimization_barrier(lists))
