"""Gauss-Jordan elimination for a small positive-definite matrix, in arithmetic that fuses across a batch.

Library routines take one matrix at a time, and OpenBLAS takes a lock for each: on two threads they ran
seven times slower than this. Each function also gives the pivots.
"""

import jax
import jax.numpy as jnp
from jax import Array


def _by_entries(matrix: Array) -> bool:
    """Scalar code is fastest, and a GPU keeps it in registers, but a CPU is slow to compile much of it."""
    return len(matrix) <= 4 or jax.default_backend() != "cpu"


def solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    if _by_entries(matrix):
        found, last = _invert_by_entries(matrix)
        return sum((found[k] * right[k] for k in range(len(right))), jnp.zeros_like(right)), last
    columns, place, pivots = jnp.concatenate([matrix, right[None]]), jnp.arange(len(matrix)), []
    for k in range(len(matrix)):
        pivots.append(columns[0, k])
        scaled = columns[1:, k, None] / pivots[k]
        rest = jnp.where(place == k, scaled, columns[1:] - scaled * columns[0])
        columns = jax.lax.optimization_barrier(rest)  # or each step would recompute those before it
    return columns[0], jnp.stack(pivots)


def invert(matrix: Array) -> tuple[Array, Array]:
    if _by_entries(matrix):
        return _invert_by_entries(matrix)

    def sweep(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        swept, pivots = state
        here = jnp.arange(len(swept)) == k
        row = jnp.where(here, -1, swept[k])
        rest = jnp.where(here[:, None] | here[None, :], 0, swept)
        return rest - row[:, None] * (row / swept[k, k])[None, :], jnp.where(here, swept[k], pivots)

    swept, pivots = jax.lax.fori_loop(0, len(matrix), sweep, (matrix, matrix[0]))
    return -swept, pivots


def _invert_by_entries(matrix: Array) -> tuple[Array, Array]:
    span, pivots = range(len(matrix)), []
    lower = {(i, j): matrix[i, j] for i in span for j in range(i + 1)}
    for k in span:
        pivots.append(lower[k, k])
        row = [-1 if j == k else lower[max(j, k), min(j, k)] for j in span]
        scaled = [entry * (1 / pivots[k]) for entry in row]
        lower = {(i, j): (0 if k in (i, j) else a) - row[i] * scaled[j] for (i, j), a in lower.items()}
    return -jnp.array([[lower[max(i, j), min(i, j)] for j in span] for i in span]), jnp.stack(pivots)
