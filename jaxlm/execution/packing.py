"""Cuts a chunk out of a batch's arrays, padded to the shapes that were compiled.

This runs for every chunk and every small fit, so it works on flat lists of arrays, not on trees.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlm.execution.arrays import as_slice, never_alone, padded
from jaxlm.execution.groups import Segments
from jaxlm.objectives import Regression

_UNSENT = 2**12  # entries that a CPU takes with each chunk more quickly than it keeps them


class Chunk(NamedTuple):
    index: np.ndarray  # type: ignore[assignment]  # its problems, in increasing order
    lanes: int  # how many it is padded to
    length: int  # how many rows it is padded to
    rows: slice | None = None  # its block of a tall problem


class _Kind(Enum):
    WHOLE = auto()  # never cut or padded along its rows, if it has any
    NUMBERS = auto()
    CODES = auto()
    COUNT = auto()


@lru_cache(512)
def _kinds(structure: Any) -> list[_Kind]:
    (objective,), arguments = structure.unflatten([_Kind.WHOLE] * structure.num_leaves)
    if isinstance(objective, Regression) and not objective.is_curve:
        objective = objective.map_rows(lambda _: _Kind.CODES).map_numbers(lambda _: _Kind.NUMBERS)
        objective = replace(objective, rows=objective.rows._replace(count=_Kind.COUNT))
    return jax.tree.leaves((objective, arguments))


@dataclass(frozen=True)
class Packed:
    """An objective and its arguments, flat."""

    leaves: list[Any]
    structure: Any
    groups: Segments | None
    widens: bool  # whether numbers become float64 on the host, so that one program serves every input type

    @classmethod
    def of(cls, inputs: tuple[Any, ...], groups: Segments | None, widens: bool) -> "Packed":
        return cls(*jax.tree.flatten(inputs), groups, widens)

    def with_shared_on(self, device: Any, length: int) -> "Packed":
        """What all chunks share, padded and sent once."""
        whole, leaves = Chunk(np.arange(1), 1, length), list(self.leaves)
        for i, (leaf, kind) in enumerate(zip(leaves, _kinds(self.structure), strict=True)):
            if leaf.shape[0] == 1:
                leaves[i] = self._pad(leaf, kind, whole)
                if device.platform != "cpu" or leaves[i].size > _UNSENT:
                    with jax.default_device(device):  # an array committed to it would be compiled for anew
                        leaves[i] = jax.device_put(leaves[i])
        return replace(self, leaves=leaves)

    def cut(self, chunk: Chunk) -> list[Any]:
        index = never_alone(chunk.index, chunk.lanes)
        problems = as_slice(index)
        rows, real = self.groups.rows(index, chunk.length) if self.groups else (None, None)
        parts = []
        for leaf, kind in zip(self.leaves, _kinds(self.structure), strict=True):
            if rows is not None and kind is not _Kind.WHOLE:
                # Beside one table for all, there can be a `Selection` of resampled ones.
                shared = leaf.shape[0] == 1
                leaf = leaf[0].take(rows, axis=0) if shared else leaf.array[leaf.index[index, None], rows]
                leaf = leaf * real if kind is _Kind.COUNT else leaf
            else:
                leaf = leaf if leaf.shape[0] == 1 else leaf[problems]
                leaf = leaf if chunk.rows is None or kind is _Kind.WHOLE else leaf[:, chunk.rows]
            parts.append(self._pad(leaf, kind, chunk))
        return parts

    def _pad(self, leaf: Any, kind: _Kind, chunk: Chunk) -> Any:
        lanes = 1 if len(leaf) == 1 else chunk.lanes
        if kind is _Kind.WHOLE:
            return leaf if len(leaf) == lanes else padded(leaf, (lanes, *leaf.shape[1:]), leaf.dtype)
        shape = (lanes, chunk.length, *leaf.shape[2:])
        if not self.widens and leaf.shape != shape and leaf.size > 2**20:  # an accelerator pads faster
            leaf = jax.device_put(leaf)
        return padded(leaf, shape, np.float64 if self.widens and kind is not _Kind.CODES else leaf.dtype)
