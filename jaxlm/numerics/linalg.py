"""Cholesky algebra for one small symmetric matrix, written to be mapped over a batch."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import linalg


def _unrolled(size: int) -> bool:
    """Scalar code fuses across a batch, but it grows as size³; the crossovers are measured."""
    return size <= (3 if jax.default_backend() == "cpu" else 10)


def cholesky(matrix: Array) -> Array:
    """The lower factor. Its diagonal holds a NaN or a zero if `matrix` is not positive definite."""
    size = len(matrix)
    if not _unrolled(size):
        return linalg.cholesky(matrix, symmetrize_input=False)
    factor = [[jnp.zeros((), matrix.dtype)] * size for _ in range(size)]
    for j in range(size):
        rest = [matrix[i, j] - sum(factor[i][k] * factor[j][k] for k in range(j)) for i in range(j, size)]
        scale = jax.lax.rsqrt(rest[0])
        for i, entry in enumerate(rest, j):
            factor[i][j] = entry * scale
    return jnp.array(factor)


def diagonal(matrix: Array) -> Array:
    return matrix.reshape(-1)[:: len(matrix) + 1]  # a slice fuses, where `jnp.diag` gathers


def forward(factor: Array, right: Array) -> Array:
    """L⁻¹ · right."""
    if not _unrolled(len(factor)):
        return linalg.triangular_solve(factor, right, left_side=True, lower=True)
    solved: list[Array] = []
    for i in range(len(factor)):
        solved.append((right[i] - sum(factor[i, k] * solved[k] for k in range(i))) * (1 / factor[i, i]))
    return jnp.stack(solved)


def backward(factor: Array, right: Array) -> Array:
    """L⁻ᵀ · right."""
    if not _unrolled(len(factor)):
        return linalg.triangular_solve(factor, right, left_side=True, lower=True, transpose_a=True)
    return forward(factor.T[::-1, ::-1], right[::-1])[::-1]


def solve(factor: Array, right: Array) -> Array:
    """(L · Lᵀ)⁻¹ · right."""
    return backward(factor, forward(factor, right))


def inverse(factor: Array) -> Array:
    """(L · Lᵀ)⁻¹."""
    root = forward(factor, jnp.eye(len(factor), dtype=factor.dtype))
    if _unrolled(len(factor)):
        return sum((row[:, None] * row[None, :] for row in root), jnp.zeros_like(root))
    return root.T @ root


def restrict(matrix: Array, free: Array) -> Array:
    """`matrix` with the identity's rows and columns wherever `free` is false."""
    return jnp.where(free[:, None] & free[None, :], matrix, jnp.eye(len(matrix), dtype=matrix.dtype))


def restricted_inverse(matrix: Array, free: Array) -> Array:
    """The inverse of the `free` block, with zeros around it."""
    return jnp.where(free[:, None] & free[None, :], inverse(cholesky(restrict(matrix, free))), 0)


def congruence(transform: Array, matrix: Array) -> Array:
    """transform · matrix · transformᵀ."""
    return transform @ matrix @ transform.T
