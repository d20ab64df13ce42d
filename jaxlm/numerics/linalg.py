"""Algebra for one positive-definite matrix, written to be mapped over a batch. Any other gives NaN."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import linalg

from jaxlm.numerics import elimination

_SMALL = 12  # up to this size a batch is eliminated by hand; the work grows as size³
_INLINE_WORK = 190_000  # flops; jaxlib gives a larger batch of LAPACK calls to its thread pool


def _routine(library: Callable[..., Any], small: Callable[..., Any] | None, *operands: Array) -> Any:
    """`library(*operands)`, the first of which is the matrix, with a rule of its own for `vmap`."""
    mappable = jax.custom_batching.custom_vmap(library)

    @mappable.def_vmap
    def _(size: int, mapped: list[bool], *given: Array) -> tuple[Any, Any]:
        axes, width = [0 if flag else None for flag in mapped], given[0].shape[-1]
        if small is not None and width <= _SMALL:
            found = jax.vmap(small, axes)(*given)
        elif not mapped[0] or jax.default_backend() != "cpu":
            found = jax.vmap(library, axes)(*given)
        else:
            found = _in_groups(library, size, axes, given)
        return found, jax.tree.map(lambda _: True, found)

    return mappable(*operands)


def _in_groups(
    library: Callable[..., Any], size: int, axes: list[int | None], given: tuple[Array, ...]
) -> Any:
    """Map in groups that jaxlib keeps on the calling thread.

    It would wait for its thread pool from inside that pool, which deadlocks when calls run side by side.
    """
    count = -(-size // max(1, _INLINE_WORK // given[0].shape[-1] ** 3))
    index = jnp.arange(count * -(-size // count)).clip(max=size - 1).reshape(count, -1)

    def on_group(members: Array) -> Any:
        parts = [a if axis is None else a[members] for a, axis in zip(given, axes, strict=True)]
        return jax.vmap(library, axes)(*parts)

    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:size], jax.lax.map(on_group, index))


def diagonal(matrix: Array) -> Array:
    return matrix.reshape(-1)[:: len(matrix) + 1]  # a slice fuses, where `jnp.diag` gathers


_cholesky = partial(linalg.cholesky, symmetrize_input=False)
_triangular = partial(linalg.triangular_solve, left_side=True, lower=True)


def _solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    factor = _cholesky(matrix)
    return _triangular(factor, _triangular(factor, right), transpose_a=True), diagonal(factor) ** 2


def _inverse_root(matrix: Array) -> Array:
    return _triangular(_cholesky(matrix), jnp.eye(len(matrix), dtype=matrix.dtype))


def _invert(matrix: Array) -> tuple[Array, Array]:
    root = _inverse_root(matrix)
    return root.T @ root, diagonal(root) ** -2


def solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    """matrix⁻¹ · right, and the pivots. The solution means nothing unless they are all positive."""
    return _routine(_solve, elimination.solve, matrix, right)


def inverse_root(matrix: Array) -> Array:
    """The lower-triangular R with RᵀR = matrix⁻¹."""
    return _routine(_inverse_root, None, matrix)


@jax.custom_jvp
def inverse(matrix: Array) -> Array:
    found, pivots = _routine(_invert, elimination.invert, matrix)
    return jnp.where(jnp.all(pivots > 0), found, jnp.nan)


@jax.custom_jvp
def log_determinant(matrix: Array) -> Array:
    return jnp.log(_routine(_invert, elimination.invert, matrix)[1]).sum()


@inverse.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    found = inverse(*primals)
    return found, -found @ tangents[0] @ found


@log_determinant.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log_determinant(*primals), jnp.vdot(inverse(*primals), tangents[0])


def restrict(matrix: Array, free: Array) -> Array:
    """`matrix` with the identity's rows and columns wherever `free` is false."""
    return jnp.where(free[:, None] & free[None, :], matrix, jnp.eye(len(matrix), dtype=matrix.dtype))


def restricted_inverse(matrix: Array, free: Array) -> Array:
    """The inverse of the `free` block, with zeros around it."""
    return jnp.where(free[:, None] & free[None, :], inverse(restrict(matrix, free)), 0)
