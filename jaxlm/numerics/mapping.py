"""Maps a function of one problem over a batch.

In a batch every array has a leading axis: of length 1 if the problems share it, else one entry each.
"""

from collections.abc import Callable
from typing import Any

import jax

_AXIS = "jaxlm.problems"  # a caller's own `vmap` must not have this name


def shared(tree: Any) -> Any:
    """`tree` as a part that all problems share."""
    return jax.tree.map(lambda leaf: leaf[None], tree)


def side_by_side(tree: Any) -> Any:
    """Inside `per_problem`: all problems' `tree`, with the batch as the last axis of each array.

    Arithmetic on short vectors then runs along the batch, and can act on the batch as a whole. `vmap`
    would move that axis to the front in every loop. With a lone problem this changes nothing.
    """
    if not _is_mapped():
        return tree
    return jax.tree.map(lambda leaf: jax.lax.all_gather(leaf, _AXIS, axis=jax.numpy.ndim(leaf)), tree)


def own_part(tree: Any) -> Any:
    """Undoes `side_by_side`."""
    return _picked(tree, jax.lax.axis_index(_AXIS)) if _is_mapped() else tree


def _is_mapped() -> bool:
    try:
        jax.lax.axis_size(_AXIS)
    except NameError:
        return False
    return True


@jax.custom_batching.custom_vmap
def _picked(tree: Any, index: jax.Array) -> Any:
    return jax.tree.map(lambda leaf: leaf[..., index], tree)


@_picked.def_vmap
def _(size: int, mapped: Any, tree: Any, index: jax.Array) -> tuple[Any, Any]:
    """Each problem takes its own, so a transpose does for the gather, and cancels against others."""
    return jax.tree.map(lambda leaf: jax.numpy.moveaxis(leaf, -1, 0), tree), jax.tree.map(
        lambda _: True, tree
    )


def per_problem(function: Callable[..., Any], *arguments: Any, out_axes: Any = 0) -> Any:
    """Call `function` on each problem. Outputs with an axis of `None` come back shared."""
    leaves, structure = jax.tree.flatten(arguments)
    axes = [None if leaf.shape[0] == 1 else 0 for leaf in leaves]
    leaves = [leaf[0] if axis is None else leaf for leaf, axis in zip(leaves, axes, strict=True)]

    def on_leaves(leaves: list[Any]) -> Any:
        return function(*jax.tree.unflatten(structure, leaves))

    if 0 not in axes:  # one problem traces and compiles faster without `vmap`
        return shared(on_leaves(leaves))
    result = jax.vmap(on_leaves, (axes,), out_axes, axis_name=_AXIS)(leaves)
    return jax.tree.map(
        lambda axis, part: shared(part) if axis is None else part,
        out_axes,
        result,
        is_leaf=lambda axis: axis is None,
    )


def in_chunks(function: Callable[..., Any], arguments: tuple[Any, ...], size: int, lanes: int) -> Any:
    """`function` of a batch of `size` problems, `lanes` at a time, in one compiled loop."""
    count = -(-size // lanes)
    if count == 1 or lanes == 1:
        return function(*arguments) if count == 1 else in_chunks(function, arguments, size, 2)

    def run(first: jax.Array) -> Any:
        def part(leaf: jax.Array) -> jax.Array:
            return leaf if len(leaf) == 1 else jax.lax.dynamic_slice_in_dim(leaf, first, lanes)

        return function(*jax.tree.map(part, arguments))

    def joined(parts: jax.Array) -> jax.Array:
        if parts.shape[1] == 1:  # all problems share it
            return parts[0]
        # The last chunk was moved back to end with the batch, so it overlaps the one before.
        whole = parts[:-1].reshape(-1, *parts.shape[2:])
        return jax.numpy.concatenate([whole, parts[-1, count * lanes - size :]])

    return jax.tree.map(joined, jax.lax.map(run, lanes * jax.numpy.arange(count)))
