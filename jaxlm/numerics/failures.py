"""Derivatives of a batch in which some problems have failed.

Those of a failed problem are NaN, but only for a caller who uses it. Autodiff alone would multiply them by
the 0 of a mask, and add the NaN to the gradient of whatever the problems share.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxlm.numerics.arrays import Tree


def changes_apart(function: Callable[[Any], Tree], batch: Any, changes: Any, failed: Array) -> Tree:
    """Return the changes in `function(batch)`, whose problems are independent, where some have `failed`.

    The arrays in both are batched, and `failed` is a mask `(problems,)`.
    """
    stand_ins = jnp.where(failed, jnp.argmin(failed), jnp.arange(len(failed)))

    def harmless(leaf: Array) -> Array:
        leaf = leaf if len(leaf) == 1 else jnp.asarray(leaf)[stand_ins]
        return jnp.where(failed.all(), jax.lax.stop_gradient(leaf), leaf) if _is_float(leaf) else leaf

    def marked(change: Array) -> Array:
        if not _is_float(change):
            return change
        mask, own = (jnp.broadcast_to(a, change.shape[::-1]).T for a in (failed, reach.astype(change.dtype)))
        return jnp.where(mask, _spoilt.bind(own, mask, always=True), change)

    # Every input of a failed problem is tied to its results, so that each of them receives the NaN.
    floats = filter(_is_float, jax.tree.leaves(changes))
    reach = sum((leaf.reshape(len(leaf), -1).sum(axis=1) for leaf in floats), jnp.zeros(len(failed)))
    results = jax.jvp(lambda given: function(jax.tree.map(harmless, given)), (batch,), (changes,))[1]
    return jax.tree.map(marked, results)


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _times_nan(change: Array, mask: Array, always: bool) -> Array:
    """Return NaN within the `mask`, and else 0. Unless `always`, a `change` of 0 stays 0."""
    return jnp.where(mask & (always | (change != 0)), jnp.nan, jnp.zeros_like(change))


def _transposed(change: Array, _: Any, mask: Array, always: bool) -> tuple[Array, None]:
    return _spoilt.bind(ad.instantiate_zeros(change), mask, always=False), None


_spoilt = Primitive("spoilt")
_spoilt.def_impl(_times_nan)
_spoilt.def_abstract_eval(lambda change, mask, always: change)
mlir.register_lowering(_spoilt, mlir.lower_fun(_times_nan, multiple_results=False))
ad.defjvp(_spoilt, lambda change, _, mask, always: _spoilt.bind(change, mask, always=always), None)
ad.primitive_transposes[_spoilt] = _transposed


def _mapped(arrays: list[Array], axes: list[int | None], always: bool) -> tuple[Array, int]:
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    leading = [
        jnp.broadcast_to(a, (size, *a.shape)) if axis is None else jnp.moveaxis(a, axis, 0)
        for a, axis in zip(arrays, axes, strict=True)
    ]
    return _spoilt.bind(*leading, always=always), 0


batching.primitive_batchers[_spoilt] = _mapped
