"""The few operations that NumPy and JAX spell differently, so that other code is written once for both."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = np.ndarray | jax.Array
Tree = TypeVar("Tree")


def namespace(*arrays: object) -> ModuleType:
    """Return `jax.numpy` if any of these is a JAX array, and else NumPy."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def unfused(array: Array) -> Array:
    """Return `array` as a value of its own, which XLA merges neither with its source nor with a twin."""
    return array if isinstance(array, np.ndarray) else jax.lax.optimization_barrier(array)


def finite(array: Array) -> Array:
    """Return `array` with 1 in place of whatever is missing or infinite."""
    xp = namespace(array)
    return xp.where(xp.isfinite(array), array, 1)


def repeat_while(unfinished: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Apply `step` to `state` for as long as it is `unfinished`."""
    if namespace(*jax.tree.leaves(state)) is jnp:
        return jax.lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
    return state


def choose(condition: Array, this: Tree, that: Tree) -> Tree:
    """Take each problem from `this` where `condition` holds, and else from `that`. Problems come last."""
    xp = namespace(condition)
    if xp is np and condition.all():
        return this
    return jax.tree.map(lambda a, b: xp.where(condition, a, b), this, that)


def where_needed(needed: Array, function: Callable[..., Tree], arguments: tuple, otherwise: Tree) -> Tree:
    """Like `choose(needed, function(*arguments), otherwise)`, without the work that is not needed.

    NumPy computes only those problems. A compiled program computes all of them or none.
    """
    if namespace(needed) is jnp:
        return jax.lax.cond(
            needed.any(), lambda: choose(needed, function(*arguments), otherwise), lambda: otherwise
        )
    if not needed.any():
        return otherwise
    if needed.all():
        return function(*arguments)

    def replaced(whole: np.ndarray, part: np.ndarray) -> np.ndarray:
        whole = np.array(whole)
        whole[..., index] = part
        return whole

    index = np.flatnonzero(needed)
    return jax.tree.map(replaced, otherwise, function(*take_last(arguments, index)))


def take_last(tree: Tree, index: np.ndarray) -> Tree:
    """Return some problems of host arrays that have them on the last axis. What they share stays shared."""
    return jax.tree.map(lambda a: a if a.shape[-1] == 1 else a.take(index, axis=-1), tree)


def stacked_map(function: Callable[[Array], Array], items: Array) -> Array:
    """Apply `function` to each entry of the first axis, one at a time, and stack the results."""
    return jax.lax.map(function, items) if namespace(items) is jnp else np.stack([*map(function, items)])


def concatenated(arrays: Sequence[Array], axis: int = -1) -> Array:
    """Concatenate batched arrays, of which some may be shared by the problems."""
    if len(arrays) == 1:
        return arrays[0]
    xp, size = namespace(*arrays), np.broadcast_shapes(*(a.shape[:1] for a in arrays))
    return xp.concatenate(
        [a if a.shape[:1] == size else xp.broadcast_to(a, size + a.shape[1:]) for a in arrays], axis
    )


def blocked(lower: Sequence[Sequence[Array]]) -> Array:
    """Assemble symmetric matrices `(problems, p, p)` from their blocks on and below the diagonal."""
    rows = [[*row, *(below[i].mT for below in lower[i + 1 :])] for i, row in enumerate(lower)]
    return concatenated([concatenated(row) for row in rows], axis=-2)


def totals_by_code(values: Array, codes: Array, size: int) -> Array:
    """Add up `values` `(problems, rows)` by their `codes`, which are below `size`: `(problems, size)`."""
    xp = namespace(values, codes)
    values, codes = xp.broadcast_arrays(values, codes)
    problems = len(values)
    if problems > 1:
        codes = codes + size * xp.arange(problems)[:, None]
    if xp is np:
        return np.bincount(codes.ravel(), values.ravel(), problems * size).reshape(problems, size)
    places = jnp.zeros(problems * size, values.dtype).at[codes.ravel()]
    return places.add(values.ravel(), mode="promise_in_bounds", wrap_negative_indices=False).reshape(-1, size)
