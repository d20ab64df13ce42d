"""The one place that compiles."""

import itertools
import math
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlm.numerics.arrays import Array, Tree, unfused
from jaxlm.numerics.mapping import over_problems
from jaxlm.numerics.steps import NeedsCompiling
from jaxlm.runtime import sizes
from jaxlm.runtime.devices import default_device
from jaxlm.runtime.threads import refuse_if_forked

# Each holds up to a few hundred of the 65,530 memory mappings that Linux allows a process.
_MOST_PROGRAMS = 48
_MOST_REPEATED = 2**18  # entries; up to here a shared argument is repeated, which saves a program
_ALIGNMENT = 64  # bytes; XLA reads a host buffer in place only if it is aligned so
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 1,  # above it nothing runs faster
    # Chunks run side by side, so XLA's own threads would only get in each other's way.
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
_lookup = threading.Lock()
_slice = partial(jax.lax.dynamic_slice_in_dim, allow_negative_indices=False)
_update = partial(jax.lax.dynamic_update_slice_in_dim, allow_negative_indices=False)


class Call(NamedTuple):
    """A function of batched trees, with its static keywords."""

    function: Callable[..., Any]
    static: tuple[tuple[str, Hashable], ...] = ()

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments, **dict(self.static))


def run(
    call: Call, data: Tree, arguments: tuple, tiles: np.ndarray, lanes: int, piece: int, device: Any
) -> Any:
    """Return `call(data, *arguments)` for these `tiles` of the data, as NumPy arrays.

    The data has `lanes` tiles, and the arguments an entry for each of `tiles`. The program works on a `piece`
    of the tiles at a time, and only on as many as are given, so that one program serves any number of them.
    """
    refuse_if_forked()
    count, pieces, device = len(tiles), -(-len(tiles) // piece), device or default_device()
    filled = np.minimum(np.arange(pieces * piece), count - 1)

    def in_lanes(leaf: np.ndarray) -> Array:
        whole_pieces = leaf if len(leaf) == len(filled) else leaf[filled % len(leaf)]
        return padded(whole_pieces, (lanes, *leaf.shape[1:]))

    def argument(leaf: np.ndarray) -> Array:
        return leaf if len(leaf) == 1 and leaf.size * lanes > _MOST_REPEATED else in_lanes(leaf)

    inputs = data, jax.tree.map(argument, arguments), in_lanes(tiles.astype(np.int32)), np.int32(pieces)
    leaves, structure = jax.tree_util.tree_flatten(inputs)
    with _lookup:
        program = _program(call, piece, device, structure, tuple([(a.shape, a.dtype) for a in leaves]))
    return program(leaves, count)


def traced(call: Call, *arguments: Any) -> Any:
    """Return `call(*arguments)` through `jax.jit`, which may be inside the caller's own trace."""
    refuse_if_forked()
    leaves, structure = jax.tree_util.tree_flatten(arguments)
    return _program(call, None, None, structure, tuple([(a.shape, a.dtype) for a in leaves]))(*arguments)


def for_each_problem(function: Callable[..., Any], *trees: Any, **static: Hashable) -> Any:
    """As `over_problems` on host arrays, for a function that may need compiling."""
    try:
        return over_problems(function, *trees, **static)
    except NeedsCompiling:
        size = max(len(leaf) for leaf in jax.tree.leaves(trees))
        lanes = sizes.bucket(size, 0.25)
        data = jax.tree.map(lambda a: a if len(a) == 1 else padded(a, (lanes, *a.shape[1:])), trees)
        call = Call(_over_problems, (("function", function), *static.items()))
        return run(call, data, (), np.arange(size), lanes, min(lanes, 256), None)


def for_each_row(function: Callable[..., Any], common: Any, *arguments: Any, **static: Hashable) -> Any:
    """As `over_rows` on host arrays of any shapes that broadcast, for a function that may need compiling."""
    given, structure = jax.tree.flatten(arguments)
    shape = np.broadcast_shapes(*map(np.shape, given))
    flat = [np.asarray(a if np.size(a) == 1 else np.broadcast_to(a, shape), float).ravel() for a in given]
    size, step, parts = math.prod(shape), sizes.CPU.piece, []
    for first in range(0, max(size, 1), step):
        part = [a[first : first + step] if len(a) > 1 else np.resize(a, 1) for a in flat]
        computed = for_each_problem(function, common, *jax.tree.unflatten(structure, part), **static)
        parts.append(jax.tree.map(partial(np.broadcast_to, shape=min(step, size - first)), computed))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces).reshape(shape), *parts)


def _over_problems(trees: tuple, function: Callable[..., Any], **static: Hashable) -> Any:
    return over_problems(function, *trees, **static)


def padded(leaf: Array, shape: tuple[int, ...], dtype: Any = None) -> Array:
    """Return `leaf` in an array of this `shape` that a device can read in place.

    Added rows, on the second axis, hold zeros. Added problems must never be read.
    """
    dtype = np.dtype(dtype or leaf.dtype)
    if isinstance(leaf, jax.Array):  # it stays narrow, and the program widens it
        added = [(0, a - b) for a, b in zip(shape, leaf.shape, strict=True)]
        return leaf if leaf.shape == shape else jnp.pad(leaf, added)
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


@lru_cache(_MOST_PROGRAMS)
def _program(call: Call, piece: int | None, device: Any, structure: Any, kinds: tuple) -> Callable[..., Any]:
    """Return a new program. JAX frees it once it has left this cache."""
    if piece is None:
        return jax.jit(lambda *arguments: call(*arguments))
    return _Program(call, piece, device, structure)


class _Program:
    """A function's results for a piece of the tiles at a time, side by side in one array."""

    def __init__(self, call: Call, piece: int, device: Any, structure: Any) -> None:
        self._call, self._piece, self._device, self._structure = call, piece, device, structure
        self._lock = threading.Lock()
        self._compiled: Callable[..., Any] | None = None
        self._results: Any = None  # their shapes for a piece, which tracing shows

    def __call__(self, leaves: list[Array], count: int) -> Any:
        with self._lock, jax.default_device(self._device):
            if self._compiled is None:
                self._compiled = _compile(jax.jit(self._loop).lower(*leaves), self._device)
        packed = np.asarray(self._compiled(*leaves))[:, :count]
        shapes, structure = jax.tree_util.tree_flatten(self._results)
        ends = itertools.pairwise(itertools.accumulate([math.prod(a.shape[1:]) for a in shapes], initial=0))
        results = []
        for like, (first, last) in zip(shapes, ends, strict=True):
            flat = packed[first:last, : count if len(like) == self._piece else 1]
            results.append(flat.reshape(*like.shape[:0:-1], -1).T.astype(like.dtype, copy=False))
        return jax.tree.unflatten(structure, results)

    def _loop(self, *leaves: jax.Array) -> jax.Array:
        data, arguments, tiles, pieces = self._structure.unflatten(leaves)
        if len(tiles) == 1:
            return self._packed(data, arguments)

        @jax.jit  # traced once, for its shape and for the loop
        def of_piece(first: jax.Array) -> jax.Array:
            def sliced(leaf: jax.Array) -> jax.Array:
                return leaf if len(leaf) == 1 else _slice(leaf, first, self._piece)

            def gathered(leaf: jax.Array) -> jax.Array:
                if len(leaf) == 1:
                    return leaf
                return leaf.at[sliced(tiles)].get(mode="promise_in_bounds", wrap_negative_indices=False)

            return self._packed(jax.tree.map(gathered, data), jax.tree.map(sliced, arguments))

        def filled(i: jax.Array, out: jax.Array) -> jax.Array:
            first = i * self._piece
            return _update(out, of_piece(first), first, axis=1)

        empty = jnp.zeros((len(of_piece.eval_shape(pieces)), len(tiles)))
        return jax.lax.fori_loop(np.int32(0), pieces, filled, empty)

    def _packed(self, data: Any, arguments: tuple) -> jax.Array:
        """Return the results with the tiles last, which is the layout that Newton's step wants."""
        if hasattr(data, "map_numbers"):  # numbers on an accelerator may be narrow
            data = data.map_numbers(lambda leaf: leaf.astype(float))
        results = self._call(data, *arguments)
        self._results = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), results)
        flat = [unfused(a).T.reshape(-1, len(a)).astype(float) for a in jax.tree.leaves(results)]
        return jnp.concatenate([jnp.broadcast_to(a, (len(a), self._piece)) for a in flat])


def _compile(lowered: jax.stages.Lowered, device: Any) -> jax.stages.Compiled:
    options = dict(_CPU_OPTIONS) if device.platform == "cpu" else {}
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        # XLA's options come and go between releases, and only a compilation tells which it has.
        if not (unknown := [name for name in options if name in str(error)]):
            raise
        _CPU_OPTIONS.pop(unknown[0], None)
        return _compile(lowered, device)
