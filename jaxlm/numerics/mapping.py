"""Maps a JAX function of one row, or of one problem, over arrays of many.

The function is traced once, whatever the sizes. NumPy arrays then run through its steps in NumPy, and JAX
arrays in JAX, so the code around it can be written for either.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxlm.numerics.arrays import Array, namespace
from jaxlm.numerics.steps import Steps

_SHORT = 32  # rows


class _Traced(NamedTuple):
    closed: ClosedJaxpr
    steps: Steps
    outputs: Any  # their tree's structure


def over_rows(function: Callable[..., Any], common: Any, *arguments: Any, **static: Hashable) -> Any:
    """Return `function(common, *arguments, **static)` for each row, as arrays `(problems, rows)`.

    `common` is a tree that all problems share. The arguments are trees of arrays that broadcast to that
    shape, and of Python numbers, which are traced in. A result has only the axes along which it varies.
    """
    first, structure = jax.tree_util.tree_flatten(common)
    rest, others = jax.tree_util.tree_flatten(arguments)
    leaves = [leaf[None] for leaf in first]
    leaves += [a if type(a) is float or a.ndim == 2 else a.reshape(1, -1) for a in rest]
    return _mapped(function, (structure, others), leaves, 2, static)


def over_problems(function: Callable[..., Any], first: Any, *arguments: Any, **static: Hashable) -> Any:
    """Return `function(first, *arguments, **static)` for each problem of these batched trees."""
    (leaves, structure), (rest, others) = map(jax.tree_util.tree_flatten, (first, arguments))
    return _mapped(function, (structure, others), leaves + rest, 1, static)


def _mapped(function: Any, structures: tuple[Any, Any], leaves: list[Any], axes: int, static: dict) -> Any:
    kinds = tuple([leaf if type(leaf) is float else (leaf.shape[axes:], leaf.dtype) for leaf in leaves])
    context = jax.enable_x64.value, jax.sharding.get_abstract_mesh()  # which leave their mark on a trace
    traced = _trace(function, structures, kinds, tuple(static.items()), context)
    arrays = [leaf for leaf in leaves if type(leaf) is not float]
    run = _in_numpy if namespace(*arrays) is np else _in_jax
    return traced.outputs.unflatten(run(traced, arrays, axes))


@lru_cache(512)
def _trace(function: Any, structures: tuple[Any, Any], kinds: tuple, static: tuple, _: Hashable) -> _Traced:
    def of_arrays(*arrays: jax.Array) -> Any:
        rest, count = iter(arrays), structures[0].num_leaves
        leaves = [kind if type(kind) is float else next(rest) for kind in kinds]
        first, arguments = structures[0].unflatten(leaves[:count]), structures[1].unflatten(leaves[count:])
        return function(first, *arguments, **dict(static))

    examples = [jax.ShapeDtypeStruct(*kind) for kind in kinds if type(kind) is not float]
    closed, outputs = jax.make_jaxpr(of_arrays, return_shape=True)(*examples)
    return _Traced(closed, Steps(closed), jax.tree.structure(outputs))


def _in_numpy(traced: _Traced, arrays: list[Any], axes: int) -> list[np.ndarray]:
    if axes == 1:
        return [a[:, 0] for a in _in_numpy(traced, [a[:, None] for a in arrays], 2)]
    if any(a.shape[1] < _SHORT <= len(a) for a in arrays):  # NumPy's inner loops then run along the problems
        arrays = [np.asfortranarray(a) if a.ndim == 2 else a for a in arrays]
    batch_last = [a if a.ndim == 2 else a.transpose(*range(2, a.ndim), 0, 1) for a in arrays]
    return [
        a if a.ndim == 2 else a.transpose(-2, -1, *range(a.ndim - 2))
        for a in traced.steps.in_numpy(batch_last)
    ]


@partial(jax.custom_jvp, nondiff_argnums=(0, 2))
def _in_jax(traced: _Traced, arrays: list[Array], axes: int) -> list[jax.Array]:
    if not traced.steps.is_scalar:
        return vmapped(traced.steps.in_jax, axes, arrays)
    return [a if a.ndim else jnp.reshape(a, (1,) * axes) for a in traced.steps.in_jax(arrays)]  # type: ignore[arg-type]


@_in_jax.defjvp
def _(traced: _Traced, axes: int, primals: Any, tangents: Any) -> tuple[list[jax.Array], list[jax.Array]]:
    """Differentiate the function as it was traced, since its steps have lost any custom derivatives."""
    whole = partial(vmapped, lambda inputs: jaxpr_as_fun(traced.closed)(*inputs), axes)
    with jax.default_matmul_precision("highest"):
        values, changes = _in_jax(traced, *primals, axes), jax.jvp(whole, primals, tangents)[1]
    return values, [
        change[tuple(map(slice, value.shape))] for value, change in zip(values, changes, strict=True)
    ]


def vmapped(function: Callable[[Any], Any], axes: int, arrays: Sequence[Array]) -> list[jax.Array]:
    """Map a function of a list of arrays over their leading `axes`, on which a length of 1 is shared."""
    if not axes:
        return function(arrays)
    mapped = [None if len(a) == 1 else 0 for a in arrays]
    arrays = [a[0] if axis is None else a for a, axis in zip(arrays, mapped, strict=True)]
    inner = partial(vmapped, function, axes - 1)
    return jax.vmap(inner, (mapped,))(arrays) if 0 in mapped else [a[None] for a in inner(arrays)]
