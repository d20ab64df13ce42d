"""Algebra for positive-definite matrices. Any other gives NaN.

A matrix is `(p, p)` and a vector `(p,)`. A batch of them has further axes after those, or comes by `vmap`.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import linalg

from jaxlm.numerics import elimination

Routine = Callable[..., Any]
_INLINE_WORK = 190_000  # flops; jaxlib gives a larger batch of LAPACK calls to its thread pool
_INLINE_ENTRIES = 1024  # for a larger right side OpenBLAS wakes threads, which then spin on the batch's cores


def diagonal(matrix: Array) -> Array:
    return matrix.reshape(-1, *matrix.shape[2:])[:: len(matrix) + 1]  # a slice fuses, where `diag` gathers


def identity_like(matrix: Array) -> Array:
    return jnp.eye(len(matrix), dtype=matrix.dtype).reshape(matrix.shape[:2] + (1,) * (matrix.ndim - 2))


def dot(left: Array, right: Array) -> Array:
    return jnp.sum(left * right, axis=0)


def times(symmetric: Array, vector: Array) -> Array:
    if symmetric.ndim == 2 or not is_small(symmetric):
        return dot(symmetric, vector[:, None])
    return reduce(jnp.add, map(jnp.multiply, symmetric, vector))  # written out, it is ten times as fast


def is_small(matrix: Array) -> bool:
    """Whether a batch of these is best worked on by hand. The work grows as size³."""
    return len(matrix) <= (20 if jax.default_backend() == "cpu" else 12)


def _routine(alone: Routine, among_many: Routine, small: Routine | None) -> Routine:
    """A function of a matrix and any vectors, from two for one matrix and one for a batch of small ones."""

    @jax.custom_batching.custom_vmap
    def routine(*operands: Array) -> Any:
        matrix = operands[0]
        if matrix.ndim == 2:
            return alone(*operands)
        if small is not None and is_small(matrix):
            return small(*operands)
        return _in_groups(among_many, operands)

    @routine.def_vmap
    def _(size: int, mapped: list[bool], *given: Array) -> tuple[Any, Any]:
        last = [
            jnp.moveaxis(a, 0, -1) if flag else jnp.broadcast_to(a[..., None], (*a.shape, size))
            for a, flag in zip(given, mapped, strict=True)
        ]
        found = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), routine(*last))
        return found, jax.tree.map(lambda _: True, found)

    return routine


def _in_groups(library: Routine, operands: tuple[Array, ...]) -> Any:
    """Map over the batch, on a CPU in groups that jaxlib keeps on the calling thread.

    It would wait for its thread pool from inside that pool, which deadlocks when calls run side by side.
    """
    width, _, *batch = operands[0].shape
    size = math.prod(batch)
    flat = [jnp.moveaxis(a.reshape(*a.shape[: -len(batch)], size), -1, 0) for a in operands]
    count = -(-size // max(1, _INLINE_WORK // width**3)) if jax.default_backend() == "cpu" else 1
    if count == 1:
        found = jax.vmap(library)(*flat)
    else:
        index = jnp.arange(count * -(-size // count)).clip(max=size - 1).reshape(count, -1)
        found = jax.lax.map(lambda members: jax.vmap(library)(*(a[members] for a in flat)), index)
        found = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:size], found)
    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1).reshape(*a.shape[1:], *batch), found)


_cholesky = partial(linalg.cholesky, symmetrize_input=False)
_triangular = partial(linalg.triangular_solve, left_side=True, lower=True)


def _solve_one(matrix: Array, right: Array) -> tuple[Array, Array]:
    factor = _cholesky(matrix)
    return _triangular(factor, _triangular(factor, right), transpose_a=True), diagonal(factor) ** 2


def _solve_small(matrix: Array, right: Array) -> tuple[Array, Array]:
    found, pivots = elimination.invert(matrix)
    return times(found, right), pivots


def _inverse_root_one(matrix: Array, narrow: bool = False) -> Array:
    """If `narrow`, in strips of columns that OpenBLAS keeps on the calling thread."""
    factor, size = _cholesky(matrix), len(matrix)
    step = (_INLINE_ENTRIES - 1) // size
    if not (narrow and 4 <= step < size and jax.default_backend() == "cpu"):
        return _triangular(factor, identity_like(matrix))
    strips = jnp.eye(size, -(-size // step) * step, dtype=matrix.dtype).reshape(size, -1, step)
    found = jax.lax.map(partial(_triangular, factor), strips.swapaxes(0, 1))
    return found.swapaxes(0, 1).reshape(size, -1)[:, :size]


def _invert_one(matrix: Array, narrow: bool = False) -> tuple[Array, Array]:
    root = _inverse_root_one(matrix, narrow)
    return root.T @ root, diagonal(root) ** -2


# matrix⁻¹ · right, and the pivots. The solution means nothing unless they are all positive.
solve = _routine(_solve_one, _solve_one, _solve_small)
# The lower-triangular R with RᵀR = matrix⁻¹.
inverse_root = _routine(_inverse_root_one, partial(_inverse_root_one, narrow=True), None)
_invert = _routine(_invert_one, partial(_invert_one, narrow=True), elimination.invert)


@jax.custom_jvp
def inverse(matrix: Array) -> Array:
    found, pivots = _invert(matrix)
    return jnp.where(jnp.all(pivots > 0, axis=0), found, jnp.nan)


@jax.custom_jvp
def log_determinant(matrix: Array) -> Array:
    return jnp.log(_invert(matrix)[1]).sum(axis=0)


@inverse.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    found, product = inverse(*primals), partial(jnp.einsum, "ij...,jk...->ik...")
    return found, -product(product(found, tangents[0]), found)


@log_determinant.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log_determinant(*primals), jnp.sum(inverse(*primals) * tangents[0], axis=(0, 1))


def restrict(matrix: Array, free: Array) -> Array:
    """`matrix` with the identity's rows and columns wherever `free` is false."""
    return jnp.where(free[:, None] & free[None, :], matrix, identity_like(matrix))


def restricted_inverse(matrix: Array, free: Array) -> Array:
    """The inverse of the `free` block, with zeros around it."""
    return jnp.where(free[:, None] & free[None, :], inverse(restrict(matrix, free)), 0)
