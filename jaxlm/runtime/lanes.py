"""How tiles and their arguments go into a program's fixed number of lanes."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxlm.numerics.arrays import Array
from jaxlm.numerics.batches import as_slice
from jaxlm.runtime.devices import Devices, sent

_MOST_REPEATED = 2**18  # entries; up to here a shared argument is repeated, which saves a program
_ALIGNMENT = 64  # bytes; XLA reads a host buffer in place only if it is aligned so


class Layout(NamedTuple):
    """How a program goes through its tiles."""

    lanes: int  # the tiles of each of the `ways`
    piece: int  # how many of them it works on at once
    devices: Devices = ()  # none for the host's CPU
    ways: int = 1  # how many devices share out the tiles. If it is one of several, they share out the rows


class OnHost:
    """Some tiles in the first lanes of a CPU's program, which reads NumPy's arrays in place."""

    def __init__(self, tiles: np.ndarray, layout: Layout) -> None:
        self._lanes, pieces = layout.lanes, -(-len(tiles) // layout.piece)
        self._filled = np.minimum(np.arange(pieces * layout.piece), len(tiles) - 1)
        self.slots: slice | np.ndarray = slice(len(tiles))
        self.pieces: Array = np.array([pieces], np.int32)

    def each(self, leaf: np.ndarray) -> Array:
        """Return an array with an entry for each tile as one with an entry for each lane."""
        whole_pieces = leaf if len(leaf) == len(self._filled) else leaf[self._filled % len(leaf)]
        return padded(whole_pieces, (self._lanes, *leaf.shape[1:]))

    def argument(self, leaf: np.ndarray) -> Array:
        """Do the same for an array that the tiles may share."""
        return leaf if len(leaf) == 1 and leaf.size * self._lanes > _MOST_REPEATED else self.each(leaf)


class OnDevices:
    """The same on devices, each of which gets the arguments of the tiles that it holds."""

    def __init__(self, tiles: np.ndarray, layout: Layout) -> None:
        homes, self._devices = tiles // layout.lanes, layout.devices
        self._axis = 0 if layout.ways > 1 else None
        self.slots, self._tiles = map(as_slice, deal(homes, layout.ways, layout.lanes))
        pieces = -(-np.bincount(homes, minlength=layout.ways) // layout.piece)
        self.pieces = sent(pieces.astype(np.int32), self._devices, self._axis)

    def each(self, leaf: np.ndarray) -> Array:
        return sent(leaf[self._tiles], self._devices, self._axis)

    def argument(self, leaf: np.ndarray) -> Array:
        return sent(leaf, self._devices) if len(leaf) == 1 else self.each(leaf)


def deal(homes: np.ndarray, ways: int, room: int) -> tuple[np.ndarray, np.ndarray]:
    """Lay out items whose devices are `homes` in `room` slots on each of so many devices.

    Return each item's slot, and each slot's item. Slots that are left over repeat an item.
    """
    order, counts = np.argsort(homes, kind="stable"), np.bincount(homes, minlength=ways)
    firsts, slots = np.cumsum(counts) - counts, np.empty_like(order)
    slots[order] = np.arange(len(homes)) + (room * np.arange(ways) - firsts).repeat(counts)
    return slots, order[(firsts[:, None] + np.minimum(np.arange(room), counts[:, None] - 1)).ravel()]


def padded(leaf: np.ndarray, shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
    """Return `leaf` in an array of this `shape` that a device can read in place.

    Added rows, on the second axis, hold zeros. Added problems must never be read.
    """
    dtype = np.dtype(dtype or leaf.dtype)
    fits = leaf.shape == shape and leaf.dtype == dtype and leaf.flags.c_contiguous
    if fits and not leaf.ctypes.data % _ALIGNMENT:
        return leaf
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % _ALIGNMENT
    out = raw[start : start + size].view(dtype).reshape(shape)
    out[tuple(map(slice, leaf.shape))] = leaf
    if leaf.ndim > 1:
        out[: len(leaf), leaf.shape[1] :] = 0
    return out
