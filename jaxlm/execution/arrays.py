"""Host-side handling of batched arrays, whose leading axis has one entry if the problems share them."""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")
_TINY = 2**14  # entries; up to here copying twice is cheaper than aligning
_ALIGNMENT = 64  # bytes; XLA reads a host buffer in place only if it is aligned so


@dataclass(frozen=True)
class Selection:
    """`array[index]`, not yet built: problems can be chosen or repeated without copying their data."""

    array: Any
    index: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.index), *self.array.shape[1:])

    @property
    def dtype(self) -> Any:
        return self.array.dtype

    def __getitem__(self, index: Any) -> Any:
        return self.array[self.index[index]]


def select(leaf: Any, index: np.ndarray) -> Any:
    """Like `take` on one array, but without a copy."""
    if leaf.shape[0] == 1:
        return leaf
    if len(index) == 1:
        return leaf[int(index[0]) : int(index[0]) + 1]
    return Selection(leaf.array, leaf.index[index]) if isinstance(leaf, Selection) else Selection(leaf, index)


def take(tree: Tree, index: Any) -> Tree:
    """Some of the problems. What they share stays shared."""
    return jax.tree.map(lambda leaf: leaf if leaf.shape[0] == 1 else leaf[index], tree)


def put(tree: Tree, index: Any, part: Tree, size: int) -> Tree:
    """A copy of `tree` with `part` in place of some of its `size` problems."""

    def replaced(leaf: np.ndarray, new: np.ndarray) -> np.ndarray:
        whole = np.array(np.broadcast_to(leaf, (size, *leaf.shape[1:])), order="C")
        whole[index] = new
        return whole

    return jax.tree.map(replaced, tree, part)


def never_alone(index: np.ndarray, among: int) -> np.ndarray:
    """`index`, with a lone problem of `among` twice: alone, its arrays would pass for shared ones, and
    need a compilation of their own."""
    return index.repeat(2) if len(index) == 1 < among else index


def as_slice(index: np.ndarray) -> Any:
    """An increasing index as a slice if it is one, since a view is cheaper than a gather."""
    consecutive = len(index) and index[-1] - index[0] + 1 == len(index)
    return slice(int(index[0]), int(index[-1]) + 1) if consecutive else index


def to_host(tree: Tree) -> Tree:
    return jax.tree.map(np.asarray, tree)


def bucket(size: int, per_doubling: float) -> int:
    """The next of a few standard sizes, so that a new size seldom needs a new compilation."""
    doublings = math.ceil(math.log2(max(size, 1)))
    if per_doubling < 1:
        step = round(1 / per_doubling)
        return 2 ** (-(-doublings // step) * step)
    unit = max(1, 2**doublings // (2 * int(per_doubling)))
    return -(-size // unit) * unit


def padded(leaf: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """`leaf` with zeros after it on every axis but the first, on which its last problem repeats."""
    if isinstance(leaf, jax.Array):
        if leaf.shape == shape:
            return leaf
        extra = [(0, new - old) for new, old in zip(shape, leaf.shape, strict=True)]
        wide = jax.numpy.pad(leaf, [(0, 0), *extra[1:]])
        return jax.numpy.pad(wide, [extra[0], *[(0, 0)] * (leaf.ndim - 1)], mode="edge")
    if leaf.shape == shape and leaf.dtype == dtype and leaf.flags.c_contiguous:
        return leaf
    if math.prod(shape) <= _TINY and len(leaf) in (0, shape[0]):
        out = np.zeros(shape, dtype)
        out[tuple(map(slice, leaf.shape))] = leaf
        return out
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % _ALIGNMENT
    out = raw[start : start + size].view(dtype).reshape(shape)
    out[tuple(map(slice, leaf.shape))] = leaf
    for axis in range(1, leaf.ndim):
        if leaf.shape[axis] < shape[axis]:
            out[(*[slice(None)] * axis, slice(leaf.shape[axis], None))] = 0
    if len(leaf) < shape[0]:
        out[len(leaf) :] = out[len(leaf) - 1] if len(leaf) else 0
    return out


def first_aligned_row(leaf: Any) -> int:
    """The first row of a host array that XLA can read in place, or 0 if there is none."""
    if not isinstance(leaf, np.ndarray):
        return 0
    address, step = leaf.__array_interface__["data"][0], leaf.strides[1]
    return next((row for row in range(_ALIGNMENT) if (address + row * step) % _ALIGNMENT == 0), 0)


def apply(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Each problem's matrix times its vector."""
    return vector @ matrix[0].T if len(matrix) == 1 else (matrix @ vector[..., None])[..., 0]


def diagonals(matrix: np.ndarray) -> np.ndarray:
    return matrix.diagonal(0, -2, -1)
