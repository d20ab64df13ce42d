"""A batch of problems as the host holds it, and the ways to run a function on all of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, Self, TypeVar

import jax
import numpy as np

from jaxlm.numerics.arrays import Tree
from jaxlm.numerics.batches import Selection, as_slice, repeated_for, select, take, to_host
from jaxlm.objectives import Objective
from jaxlm.runtime import sizes
from jaxlm.runtime.chunks import Chunk, Part
from jaxlm.runtime.compiler import Call
from jaxlm.runtime.devices import default_device
from jaxlm.runtime.groups import Segments
from jaxlm.runtime.progress import tracked
from jaxlm.runtime.sizes import Tiling, bucket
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

    def select(self, index: np.ndarray) -> "Batch[Model]":
        """Return these problems, in this order and with any repeats, without copying their data."""
        objective = jax.tree.map(lambda leaf: select(leaf, index), self.objective)
        return Batch(objective, len(index), self.groups and self.groups.select(index), self.devices)

    def changed(self, change: Callable[[Any], Any]) -> Self:
        """Return the same batch with `change` made to its objective. It must treat each row by itself."""
        return replace(self, objective=change(self.objective))

    def with_(self, **changes: Any) -> Self:
        """Return the same batch with some of the objective's fields replaced."""
        return self.changed(partial(replace, **changes))

    def sample(self) -> "Batch[Model]":
        """Return the same problems with only a sample of their rows."""
        rows = sizes.sample_rows(self.length, sizes.sample_size(self.length, self.objective.width))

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
        whole = [self._chunks(index, self._tiled(length)) for index, length in self._by_length()]
        chunks = [
            replace(chunk, compiles=(True, True)) if compiled else chunk for some in whole for chunk in some
        ]
        return self._gathered(chunks, function, arguments, options)

    def rows(self, function: Callable[..., Any], *arguments: Any, **static: Hashable) -> Any:
        """Return a float for each row: `(size, n)`. Under `groups`, `(1, n)` in the table's order."""
        call, shape, out = (
            Call(function, tuple(static.items())),
            (1 if self.groups else self.size, self.length),
            None,
        )

        def of_part(turn: tuple[Chunk, Part]) -> tuple[Part, Any]:
            chunk, part = turn
            return part, chunk.on_tiles(
                replace(part, kept={}), call, take(arguments, part.problems), None, False
            )

        for part, values in in_parallel(
            of_part, [(chunk, part) for chunk in self.chunks() for part in chunk.parts]
        ):
            if out is None:
                out = jax.tree.map(lambda _: np.full(shape, np.nan), values)
            for whole, leaf in zip(jax.tree.leaves(out), jax.tree.leaves(values), strict=True):
                if part.real is None:
                    whole[as_slice(part.problems), part.rows] = leaf[:, : self.length - part.rows.start][
                        :, : part.rows.stop - part.rows.start
                    ]
                else:
                    whole[0, part.rows[part.real]] = np.broadcast_to(leaf, part.real.shape)[part.real]
        return jax.tree.map(lambda a: a[: shape[0]], out)

    def each(self, function: Callable[[Chunk], Tree], chunks: list[Chunk]) -> Iterable[Tree]:
        """Return `function` of each chunk, in order. They run side by side, and then free their copies."""

        def run(chunk: Chunk) -> Tree:
            result = function(chunk)
            for part in chunk.parts:
                part.kept.clear()
            return result

        return tracked(in_parallel(run, chunks, len(self.devices)), len(chunks), "chunks")

    def on_host(self, entries: int) -> Iterator[tuple[np.ndarray, Model]]:
        """Yield problems and their whole objective in NumPy, in parts whose dense designs have about `entries`."""
        for index, length in self._by_length():
            step = max(1, entries // (length * max(1, self.objective.width)))
            for some in np.split(index, range(step, len(index), step)):
                (part,) = self._parts(some, length, len(some))
                yield some, to_host(part.cut(self.objective))  # type: ignore[misc]

    def _gathered(
        self, chunks: list[Chunk], function: Callable[..., Any], arguments: tuple, options: dict
    ) -> Any:
        def of_chunk(chunk: Chunk) -> Any:
            return chunk.total(function, *take(arguments, as_slice(chunk.index)), **options)

        out = None
        for chunk, results in zip(chunks, self.each(of_chunk, chunks), strict=True):
            if len(chunks) == 1:
                return jax.tree.map(lambda leaf: repeated_for(leaf, self.size), results)
            if out is None:
                out = jax.tree.map(lambda leaf: np.empty((self.size, *leaf.shape[1:]), leaf.dtype), results)
            for whole, leaf in zip(jax.tree.leaves(out), jax.tree.leaves(results), strict=True):
                whole[as_slice(chunk.index)] = leaf
        return out

    # Cutting it up.

    def chunks(self, index: np.ndarray | None = None) -> list[Chunk]:
        """Return all problems, or those in an increasing `index`, in chunks whose rows may be cut apart."""
        return self._chunks(np.arange(self.size) if index is None else index, self._tiling)

    def _by_length(self) -> list[tuple[np.ndarray, int]]:
        if not self.groups or not self.size:
            return [(np.arange(self.size), 16 if self.groups else self.length)]
        lengths = self.groups.whole_lengths()
        return [(np.flatnonzero(lengths == length), int(length)) for length in np.unique(lengths)]

    def _chunks(self, index: np.ndarray, tiling: Tiling) -> list[Chunk]:
        edges = self._edges(
            self.groups.tile_counts(index, tiling.length) if self.groups else np.ones(len(index), int), tiling
        )
        chunks = [
            Chunk(
                some,
                self.objective,
                tiling,
                self._parts(some, tiling.length, tiling.lanes),
                self._compiles,
                self._sizes.kept,
            )
            for some in (np.split(index, edges) if edges else [index])
        ]
        devices = self.devices or ((default_device(),) if self._on_accelerator else (None,))
        for turn, part in enumerate(part for chunk in chunks for part in chunk.parts):
            part.device = devices[turn % len(devices)]
        return chunks

    def _edges(self, tiles: np.ndarray, tiling: Tiling) -> list[int]:
        """Return where to split problems with so many tiles each, so that all cores or devices get equal shares."""
        ends, total, ways = np.cumsum(tiles), int(tiles.sum()), max(len(self.devices), 1)
        if (
            ways == 1
            and not self._on_accelerator
            and total * tiling.length * self.objective.work > sizes.THREADED * self.length
        ):
            ways = cores()
        count = ways * -(-total // (ways * tiling.lanes))
        most, edges = -(-total // max(count, 1)), [0]
        while edges[-1] < len(tiles):
            done = ends[edges[-1] - 1] if edges[-1] else 0
            # The last problem may overshoot the share, as long as it fits in the lanes.
            last = min(
                np.searchsorted(ends, done + most) + 1, np.searchsorted(ends, done + tiling.lanes, "right")
            )
            edges.append(max(int(last), edges[-1] + 1))
        return edges[1:-1]

    def _parts(self, index: np.ndarray, length: int, lanes: int) -> list[Part]:
        owners = np.arange(len(index))
        if not self.groups:
            return [
                Part(index, owners, slice(first, first + length)) for first in range(0, self.length, length)
            ]
        owners, firsts = self.groups.tiles(index, length)
        spans = [slice(first, first + lanes) for first in range(0, max(len(owners), 1), max(lanes, 1))]
        return [
            Part(index[owners[s]], owners[s], *self.groups.rows(index[owners[s]], length, firsts[s]))
            for s in spans
        ]

    @cached_property
    def _compiles(self) -> tuple[bool, bool]:
        """Whether to compile a function that runs once, and one that is repeated."""
        arrays = [
            a.array if isinstance(a, Selection) else a for a in jax.tree_util.tree_leaves(self.objective)
        ]
        if not all(isinstance(array, np.ndarray) for array in arrays):
            return True, True
        problems = (self.groups.sizes.sum() / self.length if self.groups else self.size) / self.share
        repays = partial(sizes.repays_compiling, self.objective, problems, bool(self.groups))
        if len(self.devices) <= 1 and problems * self.objective.work < min(
            sizes.COMPILED_WORK, sizes.ALWAYS_COMPILED
        ):
            return False, False  # no device need even be found
        if self._device.platform != "cpu":
            return True, True
        return repays(repeated=False), len(self.devices) > 1 or repays(repeated=True)

    @property
    def _device(self) -> jax.Device:
        return self.devices[0] if self.devices else default_device()

    @property
    def _on_accelerator(self) -> bool:
        return self._compiles[True] and self._device.platform != "cpu"

    @property
    def _sizes(self) -> sizes.Sizes:
        return sizes.of_accelerator(self._device) if self._on_accelerator else sizes.CPU

    @cached_property
    def _tiling(self) -> Tiling:
        model, length = self.objective, self.length
        if self.groups:
            length = sizes.group_rows(model, self.groups.sizes.sum() / max(self.size, 1), self._sizes)
        elif model.is_linear:
            block = sizes.block_rows(model, self._sizes)
            if len(self.devices) > self.size and length >= max(
                2048, 16 * model.width
            ):  # a block for each device
                length = min(block, bucket(-(-length // len(self.devices)), 4))
            elif length >= 2 * block or self.share < 1:
                length = block
        return self._tiled(length)

    def _tiled(self, length: int) -> Tiling:
        return sizes.tiling(self.objective, self.size, length, bool(self.groups), self._sizes)
