"""A pytree of parameters as one named vector, in the order written."""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class _Written(OrderedDict[Any, Any]):
    """A dict that JAX does not sort."""


jax.tree_util.register_pytree_with_keys(
    _Written,
    lambda node: ([(jax.tree_util.DictKey(key), value) for key, value in node.items()], tuple(node)),
    lambda keys, values: dict(zip(keys, values, strict=True)),  # type: ignore[arg-type, return-value]
)


def in_written_order(tree: Any) -> Any:
    """`tree` with dicts that flatten as they were written, and unflatten to plain ones."""

    def convert(node: Any) -> Any:
        if not isinstance(node, Mapping):
            return node
        return _Written((key, in_written_order(value)) for key, value in node.items())

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, Mapping))


@dataclass(frozen=True)
class Layout:
    structure: Any
    paths: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, tree: Any) -> "Layout":
        leaves, structure = jax.tree.flatten_with_path(in_written_order(tree))
        paths = (jax.tree_util.keystr(path, simple=True, separator=".") or "params" for path, _ in leaves)
        return cls(structure, tuple(paths), tuple(np.shape(leaf) for _, leaf in leaves))

    @property
    def names(self) -> list[str]:
        return [
            name for path, shape in zip(self.paths, self.shapes, strict=True) for name in _names(path, shape)
        ]

    def unflatten(self, vector: Any) -> Any:
        """The pytree of the last axis of `vector`, or of a list of numbers. Leading axes come first."""
        leaves, first = [], 0
        for shape in self.shapes:
            last = first + math.prod(shape)
            if isinstance(vector, list):
                leaves.append(jnp.array(vector[first:last]).reshape(shape) if shape else vector[first])
            else:
                leaves.append(vector[..., first:last].reshape(vector.shape[:-1] + shape)[()])
            first = last
        return self.structure.unflatten(leaves)

    def by_entry(self, given: Mapping[str, Any], pairs: bool = False) -> dict[str, Any]:
        """`given`, with the name of a whole array replaced by those of its entries."""
        arrays = {path: shape for path, shape in zip(self.paths, self.shapes, strict=True) if shape}
        found = {name: value for name, value in given.items() if name not in arrays}
        for path in arrays.keys() & given.keys():
            ends = [_entries(end, arrays[path]) for end in (given[path] if pairs else [given[path]])]
            found |= dict(
                zip(_names(path, arrays[path]), zip(*ends, strict=True) if pairs else ends[0], strict=True)
            )
        return found


def _names(path: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{path}[{','.join(map(str, index))}]" if shape else path for index in np.ndindex(shape)]


def _entries(value: Any, shape: tuple[int, ...]) -> Sequence[Any]:
    if isinstance(value, jax.core.Tracer):
        return list(jnp.broadcast_to(value, shape).ravel())
    return np.broadcast_to(np.asarray(value, object), shape).ravel().tolist()
