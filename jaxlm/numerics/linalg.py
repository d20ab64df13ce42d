"""Algebra for batches of positive-definite matrices. Any other matrix gives NaN, and stops no neighbour.

Matrices are `(p, p, problems)` and vectors `(p, problems)`. Library routines take one matrix at a time, so
small ones are eliminated by arithmetic on the whole batch, which runs along memory.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.numerics.arrays import Array, namespace

_WIDEST_ELIMINATED = 24  # columns; the work grows as their cube
_WIDEST_UNROLLED = 12


def diagonal(matrix: Array) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix.diagonal().T
    return matrix.reshape(-1, matrix.shape[-1])[:: len(matrix) + 1]  # a slice fuses, where `diag` gathers


def identity_like(matrix: Array) -> Array:
    return np.eye(len(matrix), dtype=matrix.dtype)[..., None]


def dot(left: Array, right: Array) -> Array:
    if namespace(left, right) is np:
        return np.einsum("i...,i...->...", left, right)
    return (left * right).sum(axis=0)


def length(vector: Array) -> Array:
    return dot(vector, vector) ** 0.5


def times(symmetric: Array, vector: Array) -> Array:
    if symmetric.shape[-1] == 1:
        return symmetric[..., 0] @ vector
    if namespace(symmetric, vector) is np or len(symmetric) > _WIDEST_ELIMINATED:
        return dot(symmetric, vector[:, None])
    return reduce(jnp.add, map(jnp.multiply, symmetric, vector))  # written out, it is ten times as fast


def restrict(matrix: Array, free: Array | None) -> Array:
    """Return `matrix` with the identity's rows and columns wherever `free` is false."""
    if free is None or (isinstance(free, np.ndarray) and free.all()):
        return matrix
    return namespace(matrix, free).where(free[:, None] & free[None, :], matrix, identity_like(matrix))


def solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    """Return matrix⁻¹ · right, and the pivots. The solution means nothing unless they are all positive."""
    if namespace(matrix, right) is np:
        solution, pivots = _solve_on_host(matrix, right[:, None])
        return solution[:, 0], pivots
    if _is_small(matrix):
        inverted, pivots = _invert_traced(matrix)
        return times(inverted, right), pivots
    return _one_by_one(_solve_one, matrix, right)


def inverse(matrix: Array, free: Array | None = None) -> Array:
    """Return the inverse of the `free` block, with zeros around it."""
    xp, block = namespace(matrix, free), restrict(matrix, free)
    inverted = _inverse(block) if xp is jnp else _checked(*_solve_on_host(block, identity_like(block)))
    return (
        inverted if free is None or block is matrix else xp.where(free[:, None] & free[None, :], inverted, 0)
    )


def inverse_root(matrix: Array) -> tuple[Array, Array]:
    """Return the lower-triangular R with RᵀR = matrix⁻¹, and the pivots. Neither has a derivative."""
    if namespace(matrix) is jnp:
        return _one_by_one(_root_one, jax.lax.stop_gradient(matrix))
    reduced, pivots = _eliminate(matrix, identity_like(matrix))
    return reduced[:, len(matrix) :] * np.sqrt(pivots)[:, None], pivots


def _problems(*arrays: Array) -> int:
    return next((a.shape[-1] for a in arrays if a.shape[-1] != 1), 1)


def _checked(inverted: Array, pivots: Array) -> Array:
    return inverted * namespace(pivots).where((pivots > 0).all(axis=0), 1, np.nan).astype(inverted.dtype)


def _eliminate(matrix: Array, right: Array) -> tuple[np.ndarray, np.ndarray]:
    """Reduce `[matrix, right]` until its first block is upper triangular, with ones for its pivots."""
    width = len(matrix)
    rows = np.empty((width, width + right.shape[1], _problems(matrix, right)))
    rows[:, :width], rows[:, width:] = matrix, right
    for k in range(width):
        row = rows[k, k + 1 :]
        row /= rows[k, k]
        rows[k + 1 :, k + 1 :] -= rows[k + 1 :, k, None] * row
    return rows, rows.diagonal().T.copy()


def _solve_on_host(matrix: Array, right: Array) -> tuple[np.ndarray, np.ndarray]:
    """As `solve`, for several right sides `(p, sides, problems)`."""
    width = len(matrix)
    if width <= _WIDEST_ELIMINATED:
        rows, pivots = _eliminate(matrix, right)
        solution = rows[:, width:]
        for k in range(width - 1, 0, -1):
            solution[:k] -= rows[:k, k, None] * solution[k]
        return solution, pivots
    from scipy.linalg.lapack import dposv

    count = _problems(matrix, right)
    solutions, pivots = np.full((count, *right.shape[1::-1]), np.nan), np.full((count, width), np.nan)
    matrices, sides = (
        np.broadcast_to(np.ascontiguousarray(a.T), (count, *a.shape[1::-1])) for a in (matrix, right)
    )
    for i in range(count):
        factor, solution, failed = dposv(matrices[i].T, sides[i].T, lower=True)
        if not failed:
            solutions[i], pivots[i] = solution.T, factor.diagonal()
    return solutions.T, pivots.T**2


def _is_small(matrix: Array) -> bool:
    return len(matrix) <= (_WIDEST_ELIMINATED if jax.default_backend() == "cpu" else _WIDEST_UNROLLED)


@jax.custom_jvp
def _inverse(matrix: Array) -> Array:
    return _checked(*(_invert_traced(matrix) if _is_small(matrix) else _one_by_one(_invert_one, matrix)))


@_inverse.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverted, product = _inverse(*primals), partial(jnp.einsum, "ijb,jkb->ikb", precision="highest")
    return inverted, -product(product(inverted, tangents[0]), inverted)


def _invert_traced(matrix: Array) -> tuple[Array, Array]:
    """Return the inverse and the pivots, by Gauss-Jordan elimination."""
    return _by_rows(matrix) if jax.default_backend() == "cpu" else _by_entries(matrix)


def _by_rows(matrix: Array) -> tuple[Array, Array]:
    """Eliminate in a loop, since a CPU compiles each step that is written out by itself."""
    place = jnp.arange(len(matrix))[:, None]
    entry = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)

    def sweep(k: jax.Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        swept, row, pivots = state  # with its row at hand, the matrix can change in place
        here = place == k
        edge = jnp.where(here, -1, row)
        rest = jnp.where(here[:, None] | here[None], 0, swept)
        swept = rest - edge[:, None] * (edge * (1 / entry(row, k)))[None]
        return swept, entry(swept, k + 1), jnp.where(here, row, pivots)

    swept, _, pivots = jax.lax.fori_loop(0, len(matrix), sweep, (matrix, matrix[0], matrix[0]))
    return -swept, pivots


def _by_entries(matrix: Array) -> tuple[Array, Array]:
    """Eliminate in scalar code, which a GPU fuses into one kernel and keeps in registers."""
    span, pivots = range(len(matrix)), []
    lower = {(i, j): matrix[i, j] for i in span for j in range(i + 1)}
    for k in span:
        pivots.append(lower[k, k])
        row = [-1 if j == k else lower[max(j, k), min(j, k)] for j in span]
        scaled = [entry * (1 / pivots[k]) for entry in row]
        lower = {(i, j): (0 if k in (i, j) else a) - row[i] * scaled[j] for (i, j), a in lower.items()}
    return -jnp.array([[lower[max(i, j), min(i, j)] for j in span] for i in span]), jnp.stack(pivots)


def _one_by_one(routine: Callable[..., tuple[Array, Array]], *operands: Array) -> Any:
    """Map a library routine over the batch.

    On a CPU jaxlib would wait for its thread pool from inside that pool, which deadlocks when calls run side
    by side. So there the problems take turns.
    """
    count = _problems(*operands)
    routine = jax.custom_batching.sequential_vmap(routine) if jax.default_backend() == "cpu" else routine
    return jax.vmap(routine, -1, -1)(*(jnp.broadcast_to(a, (*a.shape[:-1], count)) for a in operands))


_cholesky = partial(jax.lax.linalg.cholesky, symmetrize_input=False)
_triangular = partial(jax.lax.linalg.triangular_solve, left_side=True, lower=True)


def _solve_one(matrix: Array, right: Array) -> tuple[Array, Array]:
    factor = _cholesky(matrix)
    return _triangular(factor, _triangular(factor, right), transpose_a=True), factor.diagonal() ** 2


def _root_one(matrix: Array) -> tuple[Array, Array]:
    factor = _cholesky(matrix)
    return _triangular(factor, jnp.eye(len(matrix), dtype=matrix.dtype)), factor.diagonal() ** 2


def _invert_one(matrix: Array) -> tuple[Array, Array]:
    root, pivots = _root_one(matrix)
    return root.T @ root, pivots
