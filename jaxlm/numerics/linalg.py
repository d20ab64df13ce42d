"""Algebra for batches of positive-definite matrices. Any other matrix gives NaN, and stops no neighbour.

Matrices are `(p, p, problems)` and vectors `(p, problems)`. Library routines take one matrix at a time, so
small ones are eliminated by arithmetic on the whole batch, which runs along memory. A matrix may also be the
triangle that `compact` makes of it.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.numerics import triangles
from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.platforms import for_accelerator, for_its_device

_WIDEST_ELIMINATED = 24  # columns; the work grows as their cube
_FEWEST_ELIMINATED = 8  # problems, on the host
_LEAST_ROOT = 2**-25  # of a pivot beside a diagonal of 1; below it, one is only rounding


def compact(matrix: Array) -> Array:
    """Return a symmetric matrix in the form that its device is quickest with."""
    is_small = matrix.ndim == 3 and len(matrix) <= triangles.WIDEST
    return triangles.pack(matrix) if is_small and namespace(matrix) is jnp and for_accelerator() else matrix


def diagonal(matrix: Array) -> Array:
    if matrix.ndim == 2:
        return matrix[: triangles.width_of(matrix)]
    if isinstance(matrix, np.ndarray):
        return matrix.diagonal().T
    return matrix.reshape(-1, matrix.shape[-1])[:: len(matrix) + 1]  # a slice fuses, where `diag` gathers


def identity_like(matrix: Array) -> Array:
    if matrix.ndim == 2:
        return np.equal(*triangles.places(triangles.width_of(matrix))).astype(matrix.dtype)[:, None]
    return np.eye(len(matrix), dtype=matrix.dtype)[..., None]


def outer_like(matrix: Array, vector: Array) -> Array:
    """Return vector · vectorᵀ in the form that `matrix` has."""
    if matrix.ndim == 2:
        rows, columns = triangles.places(len(vector))
        return vector[rows] * vector[columns]
    return vector[:, None] * vector[None, :]


def dot(left: Array, right: Array) -> Array:
    if namespace(left, right) is np:
        return np.einsum("i...,i...->...", left, right)
    return (left * right).sum(axis=0)


def length(vector: Array) -> Array:
    return dot(vector, vector) ** 0.5


def times(symmetric: Array, vector: Array) -> Array:
    symmetric = triangles.unpack(symmetric) if symmetric.ndim == 2 else symmetric
    if symmetric.shape[-1] == 1:
        return symmetric[..., 0] @ vector
    if namespace(symmetric, vector) is np or len(symmetric) > _WIDEST_ELIMINATED or for_accelerator():
        return dot(symmetric, vector[:, None])
    return reduce(jnp.add, map(jnp.multiply, symmetric, vector))  # written out, it is ten times as fast


def product(left: jax.Array, right: jax.Array) -> jax.Array:
    """Return `left @ right` of traced matrices. An accelerator takes half a second to compile each `@`."""
    if for_accelerator() and right.shape[-2] <= triangles.WIDEST:
        return (left[..., None] * right[..., None, :, :]).sum(axis=-2)
    return left @ right


def restrict(matrix: Array, free: Array | None) -> Array:
    """Return `matrix` with the identity's rows and columns wherever `free` is false."""
    if free is None:
        return matrix
    # Whether the problems share the result must follow from shapes alone, so that all chunks agree on it.
    if isinstance(free, np.ndarray) and free.shape[-1] <= matrix.shape[-1] and free.all():
        return matrix
    return namespace(matrix, free).where(outer_like(matrix, free), matrix, identity_like(matrix))


def solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    """Return matrix⁻¹ · right, and the pivots. The solution means nothing unless they are all positive."""
    if namespace(matrix, right) is np and matrix.shape[-1] < right.shape[-1]:  # all problems share the matrix
        root, pivots = inverse_root(matrix)
        return root[..., 0].T @ (root[..., 0] @ right), pivots
    if namespace(matrix, right) is np:
        return (_solve_along_batch if _goes_along_batch(matrix) else _solve_by_library)(matrix, right)
    if (matrix := compact(matrix)).ndim == 2:
        return triangles.solve(matrix, right)
    if _is_small(matrix):
        inverted, pivots = _by_rows(matrix)
        return times(inverted, right), pivots
    return _one_by_one(_solve_one, matrix, right)


def inverse(matrix: Array, free: Array | None = None) -> Array:
    """Return the inverse of the `free` block as a square, with zeros around it."""
    xp, block = namespace(matrix, free), restrict(matrix, free)
    inverted = _inverse(block) if xp is jnp else _squared(inverse_root(block)[0])
    if free is None or block is matrix:
        return inverted
    return xp.where(free[:, None] & free[None, :], inverted, 0)


def inverse_root(matrix: Array) -> tuple[Array, Array]:
    """Return the lower-triangular R with RᵀR = matrix⁻¹, and the pivots. Neither has a derivative."""
    if namespace(matrix) is jnp:
        return _one_by_one(_root_one, jax.lax.stop_gradient(matrix))
    return _root_along_batch(matrix) if _goes_along_batch(matrix) else _root_by_library(matrix)


# On the host.


def _goes_along_batch(matrix: Array) -> bool:
    return len(matrix) <= _WIDEST_ELIMINATED and matrix.shape[-1] >= _FEWEST_ELIMINATED


def _factor(matrix: Array, right: Array | None = None) -> np.ndarray:
    """Return Cholesky's upper factor U, and beside it U⁻ᵀ · right. Nothing is set below the diagonal."""
    width = len(matrix)
    rows = np.empty((width, width + (right is not None), matrix.shape[-1]))
    for k in range(width):
        row = rows[k, k:]
        row[: width - k] = matrix[k, k:]
        if right is not None:
            row[-1] = right[k]
        if k:
            row -= np.einsum("ib,ijb->jb", rows[:k, k], rows[:k, k:])
        row *= 1 / np.sqrt(row[0])
    return rows


def _solve_along_batch(matrix: Array, right: Array) -> tuple[np.ndarray, np.ndarray]:
    rows, width = _factor(matrix, right), len(matrix)
    solution, roots = rows[:, width].copy(), diagonal(rows)
    for k in reversed(range(width)):
        solution[k] -= dot(rows[k, k + 1 : width], solution[k + 1 :])
        solution[k] /= roots[k]
    return solution, np.square(roots)


def _root_along_batch(matrix: Array) -> tuple[np.ndarray, np.ndarray]:
    upper, root = _factor(matrix), np.zeros(matrix.shape)
    for k in range(len(matrix)):
        root[k, k] = 1 / upper[k, k]
        root[k, :k] = np.einsum("ib,ijb->jb", upper[:k, k], root[:k, :k]) * -root[k, k]
    return root, np.square(diagonal(upper))


def _squared(root: Array) -> np.ndarray:
    """Return RᵀR of a lower-triangular R, which is all NaN if any of R is."""
    if not _goes_along_batch(root):
        each = np.ascontiguousarray(root.T)
        return (each @ each.mT).T
    product = np.empty(root.shape)
    for k in range(len(root)):
        product[k, : k + 1] = product[: k + 1, k] = np.einsum("ib,ijb->jb", root[k:, k], root[k:, : k + 1])
    return product


def _or_nan(routine: Callable[..., np.ndarray], *operands: np.ndarray) -> np.ndarray:
    """Return a routine's results, shaped like its last operand. NumPy raises if one fails, so halve then."""
    try:
        return routine(*operands)
    except np.linalg.LinAlgError:
        if len(operands[0]) == 1:
            return np.full(operands[-1].shape, np.nan)
        halves = zip(*(np.array_split(operand, 2) for operand in operands), strict=True)
        return np.concatenate([_or_nan(routine, *half) for half in halves])


def _unit_factors(matrix: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the matrices `(problems, p, p)` with ones on their diagonals, their factors, and the scales.

    NumPy has no triangular solver, and the pivoting of its general one would depend on the columns' units.
    """
    scale = 1 / np.sqrt(matrix.diagonal())
    unit = np.asarray(matrix).T * scale[:, None] * scale[..., None]
    return unit, _or_nan(np.linalg.cholesky, unit), scale


def _definite(factors: np.ndarray) -> np.ndarray:
    return np.asarray((factors.diagonal(0, 1, 2) > _LEAST_ROOT).all(axis=1))


def _on_definite(
    routine: Callable[..., np.ndarray], definite: np.ndarray, *operands: np.ndarray
) -> np.ndarray:
    """Return the same, with NaN also where a matrix is not `definite`."""
    if definite.all():
        return _or_nan(routine, *operands)
    results = np.full(operands[-1].shape, np.nan)
    results[definite] = _or_nan(routine, *(a[definite] for a in operands))
    return results


def _solve_by_library(matrix: Array, right: Array) -> tuple[np.ndarray, np.ndarray]:
    unit, factors, scale = _unit_factors(matrix)
    solution = _on_definite(np.linalg.solve, _definite(factors), unit, np.asarray(right.T * scale)[..., None])
    return (solution[..., 0] * scale).T, np.square(factors.diagonal(0, 1, 2) / scale).T


def _root_by_library(matrix: Array) -> tuple[np.ndarray, np.ndarray]:
    _, factors, scale = _unit_factors(matrix)
    inverted = _on_definite(np.linalg.inv, _definite(factors), factors.mT)
    return (inverted * scale[..., None]).T, np.square(factors.diagonal(0, 1, 2) / scale).T


# Traced.


def _is_small(matrix: Array) -> bool:
    return len(matrix) <= _WIDEST_ELIMINATED and not for_accelerator()


@jax.custom_jvp
def _inverse(matrix: Array) -> Array:
    return for_its_device(_checked_inverse, matrix)


@_inverse.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverted, product = _inverse(*primals), partial(jnp.einsum, "ijb,jkb->ikb", precision="highest")
    return inverted, -product(product(inverted, tangents[0]), inverted)


def _checked_inverse(matrix: Array) -> Array:
    if (matrix := compact(matrix)).ndim == 2:
        inverted, pivots = triangles.inverse(matrix)
        inverted = triangles.unpack(inverted)
    else:
        inverted, pivots = _by_rows(matrix) if _is_small(matrix) else _one_by_one(_invert_one, matrix)
    return jnp.where((pivots > 0).all(axis=0), inverted, np.nan)


def _by_rows(matrix: Array) -> tuple[Array, Array]:
    """Return the inverse and the pivots, by a loop: a CPU would compile each written-out step by itself."""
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


def _one_by_one(routine: Callable[..., tuple[Array, Array]], *operands: Array) -> Any:
    """Map a library routine over the batch.

    On a CPU jaxlib would wait for its thread pool from inside that pool, which deadlocks when calls run side
    by side. So there the problems take turns.
    """
    count = max(a.shape[-1] for a in operands)
    routine = routine if for_accelerator() else jax.custom_batching.sequential_vmap(routine)
    return jax.vmap(routine, -1, -1)(*(jnp.broadcast_to(a, (*a.shape[:-1], count)) for a in operands))


_cholesky = partial(jax.lax.linalg.cholesky, symmetrize_input=False)
_triangular = partial(jax.lax.linalg.triangular_solve, left_side=True, lower=True)


def _solve_one(matrix: jax.Array, right: Array) -> tuple[Array, Array]:
    factor = _cholesky(matrix)
    return _triangular(factor, _triangular(factor, right), transpose_a=True), factor.diagonal() ** 2


def _root_one(matrix: jax.Array) -> tuple[Array, Array]:
    factor = _cholesky(matrix)
    return _triangular(factor, jnp.eye(len(matrix), dtype=matrix.dtype)), factor.diagonal() ** 2


def _invert_one(matrix: jax.Array) -> tuple[Array, Array]:
    root, pivots = _root_one(matrix)
    return root.T @ root, pivots
