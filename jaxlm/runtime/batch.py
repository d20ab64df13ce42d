"""A batch of problems as the host holds it, and the ways to run a function on all of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, starmap
from typing import Any, Generic, Self, TypeVar

import jax
import numpy as np

from jaxlm.numerics.arrays import Tree
from jaxlm.numerics.batches import Selection, as_slice, select, take, to_host
from jaxlm.numerics.lazy import Pieces
from jaxlm.objectives import Objective
from jaxlm.runtime import sizes
from jaxlm.runtime.chunks import Chunk, Tiles
from jaxlm.runtime.compiler import Call
from jaxlm.runtime.devices import Devices, are_local
from jaxlm.runtime.groups import Segments
from jaxlm.runtime.lanes import deal
from jaxlm.runtime.placement import Placement
from jaxlm.runtime.progress import tracked
from jaxlm.runtime.remote import Remote, Stripes, remotes
from jaxlm.runtime.sizes import Tiling
from jaxlm.runtime.threads import cores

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
    devices: Devices = ()  # of a mesh, among which data on the host is shared out
    share: float = 1.0  # of the whole job, if this is a block of a stream

    is_dear = False  # whether a pass over the rows costs much more than what is computed in it

    @property
    def length(self) -> int:
        """The number of rows; under `groups`, the table's."""
        return self.objective.length

    @property
    def is_tall(self) -> bool:
        """Whether each problem is read in blocks of rows."""
        is_shared_out = self._placement.by_rows and sizes.splits_rows(self.objective)
        return is_shared_out or (not self.groups and self._tiling.length < self.length)

    @property
    def is_scattered(self) -> bool:
        """Whether no one process holds all the rows of a problem."""
        return self._placement.by_rows and not are_local(self._placement.devices)

    @property
    def is_local(self) -> bool:
        """Whether this process can read it without any other."""
        return all(are_local(leaf.devices) for leaf in remotes(self.objective))

    @property
    def compiles_loops(self) -> bool:
        """Whether it repays compiling a whole loop, which then needs the host only at its end."""
        placement = self._placement
        if self.groups or self.is_tall or not placement.compiles or placement.by_rows:
            return False
        if placement.is_accelerated or placement.ways > 1:
            return self.size > sizes.FEW or placement.ways > 1
        return self.size * min(cores(), 8) >= sizes.LOOPED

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
        if not self.is_scattered:
            return self.picked(sizes.sample_of(self.objective))
        return self.picked(
            sizes.sample_rows(self.length, sizes.stream_sample_size(self.objective, self.length, False))
        )

    def picked(self, rows: np.ndarray) -> "Batch[Model]":
        """Return the same problems with only these rows."""

        def of_leaf(leaf: Any) -> Any:
            if isinstance(leaf, Selection):
                return replace(leaf, array=leaf.array[:, rows])
            return leaf.sampled(rows) if isinstance(leaf, Remote) else leaf[:, rows]

        return Batch(self.objective.map_rows(of_leaf), self.size, devices=self.devices)

    # Running functions.

    def sum(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Return for each problem a result that is a sum over rows. The `options` are `Chunk.total`'s."""
        return self._gathered(self.chunks(), function, arguments, options)

    def map(
        self, function: Callable[..., Any], *arguments: Any, compiled: bool = False, **options: Any
    ) -> Any:
        """Return for each problem a result that needs all its rows at once. If `compiled`, it needs JAX."""
        placement = self._placement.compiling() if compiled else self._placement
        chunks = self._whole_chunks(np.arange(self.size), placement)
        return self._gathered(chunks, function, arguments, options)

    def loop(self, function: Callable[..., Any], *arguments: Any, **static: Hashable) -> tuple[Any, Any]:
        """Compile a function of a `Whole` that returns results, and an array that is fetched only if read."""
        call, chunks, placement = Call(function, tuple(static.items()), True), self.chunks(), self._placement
        stays, kept = placement.is_accelerated and are_local(placement.devices), {}

        def of_chunk(chunk: Chunk) -> Any:
            results, array, slots = chunk.run(call, chunk.parts[0], take(arguments, as_slice(chunk.index)))
            own = Remote.of(array).select(np.arange(len(array))[slots])
            kept[chunk] = own if stays else own.fetch()
            return results

        results = self._joined(chunks, self.each(of_chunk, chunks))
        pieces = Pieces(self.size, [(chunk.index, kept[chunk]) for chunk in chunks])
        return results, pieces if stays else pieces.fetch()

    def rows(self, function: Callable[..., Any], *arguments: Any, **static: Hashable) -> Any:
        """Return a float for each row: `(size, n)`. Under `groups`, `(1, n)` in the table's order."""
        call, out = Call(function, tuple(static.items())), None
        turns = [(chunk, part) for chunk in self.chunks() for part in chunk.parts]

        def of_turn(turn: tuple[Chunk, Tiles]) -> Any:
            chunk, part = turn
            return chunk.run(call, replace(part, copies={}), take(arguments, part.problems))

        shape = (1 if self.groups else self.size, self.length)
        for (_, part), values in zip(turns, self._placement.map(of_turn, turns), strict=True):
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

        return tracked(self._placement.map(run, chunks), len(chunks), "chunks")

    def on_host(self, entries: int) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield runs of problems with their objective in NumPy. A run's designs have about `entries`."""
        for index, length in self._by_length(np.arange(self.size)):
            step = max(1, entries // (length * max(1, self.objective.width)))
            for some in np.split(index, range(step, len(index), step)):
                (part,) = self._parts(some, length, len(some))
                yield some, to_host(part.cut(self.objective))

    def _gathered(
        self, chunks: list[Chunk], function: Callable[..., Any], arguments: tuple, options: dict
    ) -> Any:
        def of_chunk(chunk: Chunk) -> Any:
            return chunk.total(function, *take(arguments, as_slice(chunk.index)), **options)

        return self._joined(chunks, self.each(of_chunk, chunks))

    def _joined(self, chunks: list[Chunk], parts: Iterable[Tree]) -> Any:
        out = None
        for chunk, results in zip(chunks, parts, strict=True):
            if out is None:
                out = jax.tree.map(lambda leaf: np.empty((self.size, *leaf.shape[1:]), leaf.dtype), results)
            for whole, leaf in zip(jax.tree.leaves(out), jax.tree.leaves(results), strict=True):
                whole[as_slice(chunk.index)] = leaf
        return out

    # Cutting it up.

    def chunks(self, index: np.ndarray | None = None) -> list[Chunk]:
        """Return all problems, or those in an increasing `index`, in chunks whose rows may be cut apart.

        Groups whose rows are coupled stay whole, and their chunks go by length, not in the problems' order.
        """
        index = np.arange(self.size) if index is None else index
        if self.groups and self.objective.couples_rows:
            return self._whole_chunks(index, self._placement)
        return self._chunks(index, self._tiling, self._placement)

    def _by_length(self, index: np.ndarray) -> list[tuple[np.ndarray, int]]:
        if not self.groups or not self.size:
            return [(index, 16 if self.groups else self.length)]
        return self.groups.by_length(index, exact=self.objective.couples_rows)

    def _whole_chunks(self, index: np.ndarray, placement: Placement) -> list[Chunk]:
        return [
            chunk
            for some, length in self._by_length(index)
            for chunk in self._chunks(some, self._tiled(length, len(some)), placement)
        ]

    def _chunks(self, index: np.ndarray, tiling: Tiling, placement: Placement) -> list[Chunk]:
        lanes = tiling.lanes * placement.ways
        return [
            Chunk(some, self._at_hand, self._parts(some, tiling.length, lanes), tiling, placement)
            for some in self._shares(index, tiling)
        ]

    def _shares(self, index: np.ndarray, tiling: Tiling) -> list[np.ndarray]:
        """Return the problems of each chunk."""
        placement = self._placement
        if placement.lead is not None and placement.ways > 1:  # each device takes the next of its own
            room = len(index) + tiling.lanes
            turns = deal(placement.homes(index), placement.ways, room)[0] % room // tiling.lanes
            order = np.argsort(turns, kind="stable")
            return np.split(index[order], np.flatnonzero(np.diff(turns[order])) + 1)
        tiles = self.groups.tile_counts(index, tiling.length) if self.groups else np.ones(len(index), int)
        is_long = tiles.sum() * tiling.length * self.objective.work > sizes.THREADED * self.length
        threads = cores() if is_long and not placement.devices else 1
        return [index[span] for span in sizes.shares(tiles, tiling.lanes * placement.ways, threads)]

    def _parts(self, index: np.ndarray, length: int, lanes: int) -> list[Tiles]:
        if not self.groups:
            blocks: Iterable[slice | Stripes] = starmap(
                slice, pairwise([*range(0, self.length, length), self.length])
            )
            if self._placement.lead is not None and length < self.length:
                blocks = Stripes.covering(self.length, length, self._placement.row_ways)
            return [Tiles(index, np.arange(len(index)), rows) for rows in blocks]
        owners, firsts = self.groups.tiles(index, length)
        spans = (slice(first, first + lanes) for first in range(0, max(len(owners), 1), max(lanes, 1)))
        return [
            Tiles(index[owners[s]], owners[s], self.groups.rows(index[owners[s]], length, firsts[s]))
            for s in spans
        ]

    @cached_property
    def _at_hand(self) -> Objective:
        """The objective, with those shared arrays fetched that its programs cannot read in place.

        That is done once and on this thread, since other processes may have to take part.
        """
        devices = self._placement.devices

        def at_hand(leaf: Any) -> Any:
            is_out_of_reach = isinstance(leaf, Remote) and len(leaf) == 1 and not leaf.is_usable_on(devices)
            return leaf.fetch() if is_out_of_reach else leaf

        return jax.tree.map(at_hand, self.objective) if remotes(self.objective) else self.objective

    @cached_property
    def _tiling(self) -> Tiling:
        model, table = self.objective, self._placement.table
        if self.groups:
            return self._tiled(sizes.group_rows(model, self.groups.sizes.sum() / max(self.size, 1), table))
        if self.share < 1:  # so that all blocks of a stream share a program
            return self._tiled(sizes.stream_rows(model, table))
        return self._tiled(sizes.tile_rows(model, self._placement.row_ways, table))

    def _tiled(self, length: int, whole_groups: int = 0) -> Tiling:
        """Return the tiling for tiles of about `length` rows, which may be so many `whole_groups`."""
        model, placement, grouped = self.objective, self._placement, bool(self.groups)
        if not placement.devices:
            return sizes.tiling(model, self.size, length, grouped, placement.table)
        lead, ways, tiles = placement.lead, placement.row_ways, whole_groups or self.size
        if self.groups and not whole_groups:
            tiles = int(self.groups.tile_counts(np.arange(self.size), length).sum())
        length = -(-length // ways)
        if lead is None and not grouped and self.size <= sizes.FEW and model.is_linear:
            length = sizes.bucket(length, 8)
        most = int(np.bincount(placement.homes(np.arange(tiles))).max(initial=1))
        # A program is compiled for the shape of a device's array anyway, and reads all of it without a copy.
        exact = lead is not None and lead.index is None and len(lead) > 1
        return sizes.device_tiling(model, most, ways * length, grouped, exact, placement.table)

    @cached_property
    def _placement(self) -> Placement:
        problems = (self.groups.sizes.sum() / self.length if self.groups else self.size) / self.share
        if self.groups and self.objective.couples_rows:  # each length must repay a program of its own
            problems /= max(len(np.unique(self.groups.sizes)), 1)
        return Placement.of(self.objective, self.size, problems, bool(self.groups), self.devices)
