"""Trees of batched arrays. Each has a leading axis: an entry for each problem, or one that all share."""

from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlm.numerics.arrays import Array, Tree, namespace
from jaxlm.numerics.lazy import Lazy, Pieces

Batched = TypeVar("Batched", bound=Array)
Index = Array | slice | list[int]


@dataclass(frozen=True)
class Selection:
    """`array[index]`, not yet built: problems can be chosen or repeated without copying their data."""

    array: Array
    index: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.index), *self.array.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, key: Any) -> Array:
        problems, *rest = key if isinstance(key, tuple) else (key,)
        return self.array[(self.index[problems], *rest)]


def select(leaf: Any, index: np.ndarray) -> Any:
    """Return some problems of one array, as `take` does, but without a copy."""
    if leaf.shape[0] == 1:
        return leaf
    if isinstance(leaf, Lazy):
        return leaf.select(index)
    if len(index) == 1:
        return leaf[int(index[0]) : int(index[0]) + 1]
    return Selection(leaf.array, leaf.index[index]) if isinstance(leaf, Selection) else Selection(leaf, index)


def take(tree: Tree, index: Index) -> Tree:
    """Return some of the problems. What they share stays shared."""
    return jax.tree.map(lambda leaf: leaf if leaf.shape[0] == 1 else leaf[index], tree)


def put(tree: Tree, index: Index, part: Tree, size: int) -> Tree:
    """Return a copy of `tree` with `part` in place of some of its `size` problems."""

    def replaced(leaf: np.ndarray | Pieces, new: np.ndarray) -> np.ndarray | Pieces:
        if isinstance(leaf, Pieces):
            return leaf.replaced(np.arange(size)[index], new)
        whole = np.array(np.broadcast_to(leaf, (size, *leaf.shape[1:])), order="C")
        whole[index] = new
        return whole

    return jax.tree.map(replaced, tree, part)


def shared(tree: Tree) -> Tree:
    """Return one problem's `tree` as a part that all problems share."""
    return jax.tree.map(lambda leaf: leaf[None], tree)


def repeated_for(leaf: Batched, size: int) -> Batched:
    """Return a batched array with an entry for each of `size` problems, even if they share it."""
    return leaf if len(leaf) == size else namespace(leaf).broadcast_to(leaf, (size, *leaf.shape[1:]))


def as_slice(index: np.ndarray) -> np.ndarray | slice:
    """Return an index as a slice if it is one, since a view is cheaper than a gather."""
    consecutive = len(index) and index[-1] - index[0] + 1 == len(index)
    consecutive = consecutive and (len(index) < 3 or (index[1:] > index[:-1]).all())
    return slice(int(index[0]), int(index[-1]) + 1) if consecutive else index


def to_host(tree: Tree) -> Tree:
    """Return a tree with its lazy arrays fetched."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, Lazy) else leaf, tree)


def apply(matrix: Any, vector: Any) -> Any:
    """Multiply each problem's vector `(problems, k)` by its matrix `(problems, m, k)`."""
    if len(matrix) == 1:
        return namespace(matrix, vector).inner(vector, matrix[0])
    return (matrix @ vector[..., None])[..., 0]


def diagonals(matrix: Any) -> Any:
    if isinstance(matrix, Lazy):
        return np.asarray(matrix.by_problems(diagonals))
    return matrix.diagonal(0, -2, -1)
