"""The one place that compiles."""

import itertools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxlm.numerics.arrays import Array, Tree, unfused
from jaxlm.numerics.mapping import over_problems
from jaxlm.numerics.platforms import tracing_for
from jaxlm.numerics.steps import NeedsCompiling
from jaxlm.objectives import Objective
from jaxlm.runtime import sizes
from jaxlm.runtime.devices import AXIS, Devices, are_local, host_device, in_turn, sharding
from jaxlm.runtime.lanes import Layout, OnDevices, OnHost, padded
from jaxlm.runtime.threads import refuse_if_forked
from jaxlm.runtime.whole import Whole

# Each holds up to a few hundred of the 65,530 memory mappings that Linux allows a process.
_MOST_PROGRAMS = 48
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
    loops: bool = False  # whether it is as `Batch.loop` takes it

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments, **dict(self.static))


class Opened(ABC):
    """A pytree that stands for an array, which a program makes of it."""

    @abstractmethod
    def opened(self) -> jax.Array: ...


def run(call: Call, data: Tree, arguments: tuple, tiles: np.ndarray, layout: Layout) -> Any:
    """Return `call(data, *arguments)` for these `tiles` of the data, as NumPy arrays.

    The arguments have an entry for each of `tiles`. The program works on only as many pieces as are given, so
    one program serves any number of them.
    """
    refuse_if_forked()
    lanes = (OnDevices if layout.devices else OnHost)(tiles, layout)
    # On devices all lanes of a loop are in use and in order, which saves a copy of the data.
    places = None if call.loops and layout.devices else lanes.each((tiles % layout.lanes).astype(np.int32))
    arguments = jax.tree.map(lambda leaf: lanes.argument(np.asarray(leaf)), arguments)
    leaves, structure = jax.tree_util.tree_flatten((data, arguments, places, lanes.pieces))
    layout = layout if layout.devices else layout._replace(devices=(host_device(),))
    with _lookup:
        program = _program(call, layout, structure, _kinds(leaves))
    with in_turn(layout.devices):
        return program(leaves, lanes.slots)


def traced(call: Call, *arguments: Any) -> Any:
    """Return `call(*arguments)` through `jax.jit`, which may be inside the caller's own trace."""
    refuse_if_forked()
    leaves, structure = jax.tree_util.tree_flatten(arguments)
    return _program(call, None, structure, _kinds(leaves))(*arguments)


def on_devices(call: Call, devices: Devices, *arguments: Any) -> jax.Array:
    """Return `call(*arguments)` of arrays on these devices, whole on each of them."""
    leaves, structure = jax.tree_util.tree_flatten(arguments)
    with _lookup:
        program = _program(call, devices, structure, _kinds(leaves))
    return jax.block_until_ready(program(*arguments))


def fetched(array: jax.Array, devices: Devices) -> np.ndarray:
    """Return an array of these devices on the host, with the parts that other processes hold."""
    is_here = array.is_fully_replicated or are_local(devices)
    return np.asarray(array if is_here else on_devices(Call(jnp.asarray), devices, array))


def _kinds(leaves: list[Array]) -> tuple:
    return tuple([(a.shape, a.dtype) for a in leaves])


def _opened(tree: Any) -> Any:
    def is_closed(node: object) -> bool:
        return isinstance(node, Opened)

    return jax.tree.map(lambda node: node.opened() if is_closed(node) else node, tree, is_leaf=is_closed)


def for_each_problem(function: Callable[..., Any], *trees: Any, **static: Hashable) -> Any:
    """As `over_problems` on host arrays, for a function that may need compiling."""
    try:
        return over_problems(function, *trees, **static)
    except NeedsCompiling:
        size = max(len(leaf) for leaf in jax.tree.leaves(trees))
        lanes = sizes.bucket(size, 0.25)
        data = jax.tree.map(lambda a: a if len(a) == 1 else padded(a, (lanes, *a.shape[1:])), trees)
        call = Call(_over_problems, (("function", function), *static.items()))
        return run(call, data, (), np.arange(size), Layout(lanes, min(lanes, 256)))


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


@lru_cache(_MOST_PROGRAMS)
def _program(call: Call, where: Layout | Devices | None, structure: Any, kinds: tuple) -> Callable[..., Any]:
    """Return a new program. JAX frees it once it has left this cache."""
    if isinstance(where, Layout):
        return _Program(call, where, structure)
    whole = sharding(where) if where and len(where) > 1 else None
    return jax.jit(lambda *arguments: call(*_opened(arguments)), out_shardings=whole)


class _Program:
    """A function's results for a piece of the tiles at a time, side by side in one array."""

    def __init__(self, call: Call, layout: Layout, structure: Any) -> None:
        self._call, self._layout, self._structure = call, layout, structure
        self._lock = threading.Lock()
        self._compiled: Callable[..., Any] | None = None
        self._results: Any = None  # their shapes for a piece, which tracing shows

    def __call__(self, leaves: list[Array], slots: slice | np.ndarray) -> Any:
        devices = self._layout.devices
        with self._lock:
            if self._compiled is None:
                self._compiled = _compile(self.traced(leaves).lower(), devices[0])
        packed, kept = self._compiled(*leaves)
        packed = fetched(packed, devices)[:, slots]
        shapes, structure = jax.tree_util.tree_flatten(self._results)
        ends = itertools.pairwise(itertools.accumulate([math.prod(a.shape[1:]) for a in shapes], initial=0))
        results = []
        for like, (first, last) in zip(shapes, ends, strict=True):
            flat = packed[first:last, : None if len(like) == self._layout.piece else 1]
            results.append(flat.reshape(*like.shape[:0:-1], -1).T.astype(like.dtype, copy=False))
        results = jax.tree.unflatten(structure, results)
        return (results, kept, slots) if self._call.loops else results

    def traced(self, leaves: list[Any]) -> jax.stages.Traced:
        """Return the program for these inputs.

        Devices that share out the tiles each run it by themselves. Where they share out the rows, JAX adds up
        their parts of every sum.
        """
        function, whole = self._loop, sharding(self._layout.devices)
        if is_split := self._layout.ways > 1:
            given, returned = tuple(leaf.sharding.spec for leaf in leaves), (P(None, AXIS), P(AXIS))
            function = jax.shard_map(
                function, mesh=whole.mesh, in_specs=given, out_specs=returned, check_vma=False
            )
        with tracing_for(self._layout.devices[0].platform), jax.default_matmul_precision("highest"):
            return jax.jit(function, out_shardings=None if is_split else whole).trace(*leaves)

    def _loop(self, *leaves: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        data, arguments, tiles, pieces = _opened(self._structure.unflatten(leaves))
        lanes, piece = self._layout.lanes, self._layout.piece

        def gathered(places: jax.Array, leaf: jax.Array) -> jax.Array:
            if len(leaf) == 1:
                return leaf
            return leaf.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

        if piece == lanes:
            own = data if tiles is None else jax.tree.map(partial(gathered, tiles), data)
            return self._packed(own, arguments)

        @jax.jit  # traced once, for its shape and for the loop
        def of_piece(first: jax.Array) -> tuple[jax.Array, jax.Array | None]:
            def sliced(leaf: jax.Array) -> jax.Array:
                return leaf if len(leaf) == 1 else _slice(leaf, first, piece)

            own = jax.tree.map(sliced if tiles is None else partial(gathered, sliced(tiles)), data)
            return self._packed(own, jax.tree.map(sliced, arguments))

        def filled(i: jax.Array, out: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
            packed, kept = of_piece(i * piece)
            kept = None if kept is None else _update(out[1], kept, i * piece, axis=0)
            return _update(out[0], packed, i * piece, axis=1), kept

        packed, kept = of_piece.eval_shape(pieces[0])
        empty = jnp.zeros((len(packed), lanes)), None if kept is None else jnp.zeros((lanes, *kept.shape[1:]))
        return jax.lax.fori_loop(np.int32(0), pieces[0], filled, empty)

    def _packed(self, data: Any, arguments: tuple) -> tuple[jax.Array, jax.Array | None]:
        """Return the results with the tiles last, which is the layout that Newton's step wants."""
        piece, kept = self._layout.piece, None
        if not isinstance(data, Objective):
            results = self._call(data, *arguments)
        elif self._call.loops:
            results, kept = self._call(Whole.of(data, piece, np.dtype(float)), *arguments)
        else:
            results = Whole.of(data, piece, np.dtype(float)).total(self._call.__call__, *arguments)
        self._results = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), results)
        flat = [unfused(a).T.reshape(-1, len(a)).astype(float) for a in jax.tree.leaves(results)]
        return jnp.concatenate([jnp.broadcast_to(a, (len(a), piece)) for a in flat]), kept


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
