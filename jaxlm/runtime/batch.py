"""A batch of problems as the host holds it, and the ways to run a function on all of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, pairwise, starmap
from typing import Any, Generic, Self, TypeVar

import jax
import numpy as np

from jaxlm.numerics.arrays import Tree
from jaxlm.numerics.batches import Selection, as_slice, select, take, to_host
from jaxlm.objectives import Objective
from jaxlm.runtime import sizes
from jaxlm.runtime.chunks import Chunk, Compiles, Tiles
from jaxlm.runtime.compiler import Call
from jaxlm.runtime.devices import default_device
from jaxlm.runtime.groups import Segments
from jaxlm.runtime.progress import tracked
from jaxlm.runtime.sizes import Tiling
from jaxlm.runtime.threads import cores, in_parallel

Model = TypeVar("Model", bound=Objective, covariant=True)


@dataclass(frozen=True)
class Batch(Generic[Model]):
    """Every array in `objective` has a leading axis: one entry for each problem, or one that all share.

    A function takes the objective of some problems and their arguments, and works on NumPy's arrays and on
    JAX's. Arguments are batched like the objective, and keywords are static. Results are NumPy arrays.
    """

    objective: Model
    size: int
    groups: Segments | None = None  # if so, the objective holds one table, and each problem some of its rows
    devices: tuple[jax.Device, ...] = ()  # which take the chunks or blocks in turn; none for the default
    share: float = 1.0  # of the whole job, if this is a block of a stream

    is_dear = False  # whether a pass over the rows costs much more than what is computed in it

    @property
    def length(self) -> int:
        """The number of rows; under `groups`, the table's."""
        return self.objective.length

    @property
    def is_tall(self) -> bool:
        """Whether each problem is read in blocks of rows."""
        return not self.groups and self._tiling.length < self.length

    @property
    def compiles_loops(self) -> bool:
        """Whether it repays compiling a whole loop, which then needs the host only at its end."""
        if self.groups or self.is_tall or not self._compiles.repeated:
            return False
        return not self._on_cpu or self.size * min(cores(), 8) >= sizes.LOOPED

    def select(self, index: np.ndarray) -> "Batch[Model]":
        """Return these problems, in this order and with any repeats, without copying their data."""
        objective = jax.tree.map(lambda leaf: select(leaf, index), self.objective)
        if self.objective.penalty is not None:  # it is small, and computes with its arrays as they are
            objective = replace(objective, penalty=take(self.objective.penalty, index))  # type: ignore[type-var]
        return Batch(objective, len(index), self.groups and self.groups.select(index), self.devices)

    def changed(self, change: Callable[[Any], Any]) -> Self:
        """Return the same batch with `change` made to its objective. It must treat each row by itself."""
        return replace(self, objective=change(self.objective))

    def with_(self, **changes: Any) -> Self:
        """Return the same batch with some of the objective's fields replaced."""
        return self.changed(partial(replace, **changes))

    def sample(self) -> "Batch[Model]":
        """Return the same problems with only a sample of their rows."""
        rows = sizes.sample_of(self.objective)

        def sampled(leaf: Any) -> Any:
            return replace(leaf, array=leaf.array[:, rows]) if isinstance(leaf, Selection) else leaf[:, rows]

        return self.changed(lambda model: model.map_rows(sampled))

    # Running functions.

    def sum(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Return for each problem a result that is a sum over rows. The `options` are `Chunk.total`'s."""
        return self._gathered(self.chunks(), function, arguments, options)

    def map(
        self, function: Callable[..., Any], *arguments: Any, compiled: bool = False, **options: Any
    ) -> Any:
        """Return for each problem a result that needs all its rows at once. If `compiled`, it needs JAX."""
        compiles = Compiles(True, True) if compiled else self._compiles
        chunks = [
            chunk
            for index, length in self._by_length()
            for chunk in self._chunks(index, self._tiled(length), compiles)
        ]
        return self._gathered(chunks, function, arguments, options)

    def rows(self, function: Callable[..., Any], *arguments: Any, **static: Hashable) -> Any:
        """Return a float for each row: `(size, n)`. Under `groups`, `(1, n)` in the table's order."""
        call, out = Call(function, tuple(static.items())), None
        turns = [(chunk, part) for chunk in self.chunks() for part in chunk.parts]

        def of_turn(turn: tuple[Chunk, Tiles]) -> Any:
            chunk, part = turn
            return chunk.run(call, replace(part, copies={}), take(arguments, part.problems))

        shape = (1 if self.groups else self.size, self.length)
        for (_, part), values in zip(turns, in_parallel(of_turn, turns), strict=True):
            if out is None:
                out = jax.tree.map(lambda _: np.full(shape, np.nan), values)
            jax.tree.map(part.paste, values, out)
        return out

    def each(self, function: Callable[[Chunk], Tree], chunks: list[Chunk]) -> Iterable[Tree]:
        """Return `function` of each chunk, in order. They run side by side."""

        def run(chunk: Chunk) -> Tree:
            result = function(chunk)
            chunk.forget()
            return result

        return tracked(in_parallel(run, chunks, len(self.devices)), len(chunks), "chunks")

    def on_host(self, entries: int) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield runs of problems with their objective in NumPy. A run's designs have about `entries`."""
        for index, length in self._by_length():
            step = max(1, entries // (length * max(1, self.objective.width)))
            for some in np.split(index, range(step, len(index), step)):
                (part,) = self._parts(some, length, len(some))
                yield some, to_host(part.cut(self.objective))

    def _gathered(
        self, chunks: list[Chunk], function: Callable[..., Any], arguments: tuple, options: dict
    ) -> Any:
        def of_chunk(chunk: Chunk) -> Any:
            return chunk.total(function, *take(arguments, as_slice(chunk.index)), **options)

        out = None
        for chunk, results in zip(chunks, self.each(of_chunk, chunks), strict=True):
            if out is None:
                out = jax.tree.map(lambda leaf: np.empty((self.size, *leaf.shape[1:]), leaf.dtype), results)
            for whole, leaf in zip(jax.tree.leaves(out), jax.tree.leaves(results), strict=True):
                whole[as_slice(chunk.index)] = leaf
        return out

    # Cutting it up.

    def chunks(self, index: np.ndarray | None = None) -> list[Chunk]:
        """Return all problems, or those in an increasing `index`, in chunks whose rows may be cut apart."""
        return self._chunks(np.arange(self.size) if index is None else index, self._tiling, self._compiles)

    def _by_length(self) -> list[tuple[np.ndarray, int]]:
        if not self.groups or not self.size:
            return [(np.arange(self.size), 16 if self.groups else self.length)]
        lengths = self.groups.whole_lengths()
        return [(np.flatnonzero(lengths == length), int(length)) for length in np.unique(lengths)]

    def _chunks(self, index: np.ndarray, tiling: Tiling, compiles: Compiles) -> list[Chunk]:
        tiles = self.groups.tile_counts(index, tiling.length) if self.groups else np.ones(len(index), int)
        is_long = tiles.sum() * tiling.length * self.objective.work > sizes.THREADED * self.length
        ways = len(self.devices) if len(self.devices) > 1 else cores() if is_long and self._on_cpu else 1
        chunks = [
            Chunk(some, self.objective, self._parts(some, tiling.length, tiling.lanes), tiling, compiles)
            for some in (index[span] for span in sizes.shares(tiles, tiling.lanes, ways))
        ]
        devices = cycle(self.devices or [None if self._on_cpu else self._device])
        for part in (part for chunk in chunks for part in chunk.parts):
            part.device = next(devices)
        return chunks

    def _parts(self, index: np.ndarray, length: int, lanes: int) -> list[Tiles]:
        if not self.groups:
            blocks = starmap(slice, pairwise([*range(0, self.length, length), self.length]))
            return [Tiles(index, np.arange(len(index)), rows) for rows in blocks]
        owners, firsts = self.groups.tiles(index, length)
        spans = (slice(first, first + lanes) for first in range(0, max(len(owners), 1), max(lanes, 1)))
        return [
            Tiles(index[owners[s]], owners[s], self.groups.rows(index[owners[s]], length, firsts[s]))
            for s in spans
        ]

    @cached_property
    def _tiling(self) -> Tiling:
        model, table = self.objective, self._sizes
        if self.groups:
            return self._tiled(sizes.group_rows(model, self.groups.sizes.sum() / max(self.size, 1), table))
        if self.share < 1:  # so that all blocks of a stream share a program
            return self._tiled(sizes.stream_rows(model, table))
        return self._tiled(sizes.tile_rows(model, len(self.devices) // max(self.size, 1), table))

    def _tiled(self, length: int) -> Tiling:
        return sizes.tiling(self.objective, self.size, length, bool(self.groups), self._sizes)

    # Where it runs.

    @cached_property
    def _compiles(self) -> Compiles:
        leaves = jax.tree_util.tree_leaves(self.objective)
        if not all(isinstance(a.array if isinstance(a, Selection) else a, np.ndarray) for a in leaves):
            return Compiles(True, True)
        problems = (self.groups.sizes.sum() / self.length if self.groups else self.size) / self.share
        is_spread = len(self.devices) > 1
        if problems * self.objective.work < sizes.COMPILED_WORK and not is_spread:
            return Compiles(False, False)  # no device need even be started
        if self._device.platform != "cpu":
            return Compiles(True, True)
        repays = partial(sizes.repays_compiling, self.objective, problems, bool(self.groups))
        return Compiles(repays(repeated=False), is_spread or repays(repeated=True))

    @property
    def _device(self) -> jax.Device:
        return self.devices[0] if self.devices else default_device()

    @property
    def _on_cpu(self) -> bool:
        return not self._compiles.repeated or self._device.platform == "cpu"

    @property
    def _sizes(self) -> sizes.Sizes:
        return sizes.CPU if self._on_cpu else sizes.of_accelerator(self._device)
