"""Gauss-Jordan elimination for small positive-definite matrices, with a batch on the trailing axes.

Library routines take one matrix at a time, and OpenBLAS takes a lock for each. This is arithmetic on
whole batches, which runs along memory.
"""

import jax
import jax.numpy as jnp
from jax import Array


def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse and the pivots."""
    return _by_rows(matrix) if jax.default_backend() == "cpu" else _by_entries(matrix)


def _by_rows(matrix: Array) -> tuple[Array, Array]:
    """A loop, since a CPU compiles each step that is written out by itself."""
    place = jnp.arange(len(matrix)).reshape(-1, *[1] * (matrix.ndim - 2))

    def entry(array: Array, k: Array) -> Array:
        return jax.lax.dynamic_index_in_dim(array, k, keepdims=False, allow_negative_indices=False)

    def sweep(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        swept, row, pivots = state  # with its row at hand, the matrix can change in place
        here = place == k
        edge = jnp.where(here, -1, row)
        rest = jnp.where(here[:, None] | here[None], 0, swept)
        swept = rest - edge[:, None] * (edge * (1 / entry(row, k)))[None]
        return swept, entry(swept, k + 1), jnp.where(here, row, pivots)

    swept, _, pivots = jax.lax.fori_loop(0, len(matrix), sweep, (matrix, matrix[0], matrix[0]))
    return -swept, pivots


def _by_entries(matrix: Array) -> tuple[Array, Array]:
    """Scalar code, which a GPU fuses into one kernel and keeps in registers."""
    span, pivots = range(len(matrix)), []
    lower = {(i, j): matrix[i, j] for i in span for j in range(i + 1)}
    for k in span:
        pivots.append(lower[k, k])
        row = [-1 if j == k else lower[max(j, k), min(j, k)] for j in span]
        scaled = [entry * (1 / pivots[k]) for entry in row]
        lower = {(i, j): (0 if k in (i, j) else a) - row[i] * scaled[j] for (i, j), a in lower.items()}
    return -jnp.array([[lower[max(i, j), min(i, j)] for j in span] for i in span]), jnp.stack(pivots)
