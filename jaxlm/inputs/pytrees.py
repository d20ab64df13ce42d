"""Pytrees with `vmap`-style axes, as `mle` takes them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import jax
import numpy as np

from jaxlm.inputs.arrays import Shape, as_numbers, flatten
from jaxlm.numerics.arrays import namespace
from jaxlm.numerics.layout import in_written_order
from jaxlm.numerics.lazy import computed
from jaxlm.runtime.remote import Remote
from jaxlm.tables import column_labels


@dataclass(frozen=True)
class Batched:
    """A pytree taken apart into constants and arrays `(problems or 1, ...)`."""

    structure: Any
    constants: dict[int, Any]  # leaves that are no arrays, by position
    arrays: list[Any]  # the others, each with a leading axis
    shapes: dict[str, Shape]  # the batch axis of those that have one
    is_batched: list[bool]  # which of the arrays those are

    @classmethod
    def parameters(cls, tree: Any, axes: Any) -> "Batched":
        """Read `start`, all of whose leaves must be finite numbers."""
        start = cls._of(with_arrays(tree), axes, "start", lambda leaf: False)
        if not start.arrays or not all(np.isfinite(np.asarray(leaf)).all() for leaf in start.arrays):
            raise ValueError("start must hold a finite number for each parameter.")
        return start

    @classmethod
    def data(cls, tree: Any, axes: Any) -> "Batched":
        """Read `data`."""
        return cls._of(with_arrays(tree), axes, "data", is_setting)

    @classmethod
    def _of(cls, tree: Any, axes: Any, what: str, is_constant: Callable[[object], bool]) -> "Batched":
        if isinstance(axes, list | tuple) and type(tree) in (list, tuple):  # `vmap` takes either for either
            axes = type(tree)(axes)
        try:
            marks = jax.tree.broadcast(axes, tree, is_leaf=lambda axis: axis is None)
        except ValueError as error:
            raise ValueError(f"The axes {axes!r} do not match the structure of {what}: {error}") from None
        axis_at = dict(jax.tree.leaves_with_path(marks))
        leaves, structure = jax.tree.flatten_with_path(in_written_order(tree))
        constants, arrays, shapes, is_batched = {}, [], dict[str, Shape](), []
        for position, (path, leaf) in enumerate(leaves):
            name, axis = what + jax.tree_util.keystr(path), axis_at.get(path)
            if is_constant(leaf) and axis is None:
                constants[position] = leaf
                continue
            array = as_numbers(leaf, name)
            if axis is not None and not -array.ndim <= axis < array.ndim:
                raise ValueError(f"{name} has the shape {array.shape}, and so no axis {axis}.")
            arrays.append(_standard(array, axis))
            is_batched.append(axis is not None)
            if axis is not None:
                shapes[name] = (len(arrays[-1]),)
        return cls(structure, constants, arrays, shapes, is_batched)

    def rebuild(self, arrays: Sequence[Any]) -> Any:
        """Return the tree, with these in place of its arrays."""
        rest = iter(arrays)
        count = len(arrays) + len(self.constants)
        return self.structure.unflatten(
            [self.constants[i] if i in self.constants else next(rest) for i in range(count)]
        )

    def flattened(self, shape: Shape) -> list[Any]:
        """Return the arrays, each with one leading axis for the batch `shape`."""
        return [flatten(leaf, shape, leaf.ndim - 1) for leaf in self.arrays]

    def vector(self, shape: Shape) -> np.ndarray:
        """Return all entries side by side: `(problems or 1, p)`."""
        leaves = [np.asarray(leaf[:], np.float64) for leaf in self.flattened(shape)]
        count = max(map(len, leaves))
        columns = [leaf.reshape(len(leaf), math.prod(leaf.shape[1:])) for leaf in leaves]
        return np.concatenate([np.broadcast_to(part, (count, part.shape[1])) for part in columns], axis=1)


def is_setting(leaf: object) -> bool:
    """Tell whether a leaf of the data stays a constant, as an integer does so that it can serve as a size."""
    return isinstance(leaf, int | str) or callable(leaf)


def _standard(array: Any, axis: int | None) -> Any:
    """Return an array with the problems first, in a wide type: narrow integers wrap, or give float32."""
    dtype = {"f": np.float64, "b": np.bool_}.get(array.dtype.kind, np.int64)
    if axis is None and isinstance(array, Remote) and len(array.devices) > 1:
        array = array.fetch()  # only whole problems are known to be independent
    if axis:
        array = computed(_moved, array, axis=axis)
    array = array.astype(dtype, copy=False)
    return array if axis is not None else array.reshape(1, *array.shape)


def _moved(array: Any, axis: int) -> Any:
    return namespace(array).moveaxis(array, axis, 0)


def with_arrays(tree: Any) -> Any:
    """Return `tree` with each list of numbers as an array, and each table as a dict of its columns."""

    def is_array(node: object) -> bool:
        return isinstance(node, list) and all(isinstance(entry, Number) or is_array(entry) for entry in node)

    def convert(node: Any) -> Any:
        if hasattr(node, "columns"):
            return {name: node[name] for name in column_labels(node)}
        return np.array(node) if is_array(node) else node

    return jax.tree.map(convert, in_written_order(tree), is_leaf=is_array)
