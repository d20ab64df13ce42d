"""A batch of problems as the host holds it, and the ways to run a function on all of them."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, zip_longest
from typing import Any

import jax
import numpy as np

from jaxlm.execution import chunks
from jaxlm.execution.arrays import as_slice, bucket, first_aligned_row, select, to_host
from jaxlm.execution.dispatch import dispatch
from jaxlm.execution.groups import Segments
from jaxlm.execution.kernels import Effort, Level, in_pieces, kernel
from jaxlm.execution.packing import Chunk, Packed
from jaxlm.execution.parcels import Parcel
from jaxlm.objectives import Regression


@dataclass(frozen=True)
class Batch:
    """Every array in `objective` has a leading axis: one entry for each problem, or one that all share.

    Functions take one problem's objective and arguments, and are written in pure JAX. Arguments are
    batched like the objective; keywords are static. Results come back as NumPy arrays.
    """

    objective: Any
    size: int
    device: Any
    groups: Segments | None = None  # if so, the objective holds one table, and each problem some of its rows
    peers: int = 0  # the size of the batch that this is a part of, whose compiled programs it can reuse
    level: Level | None = None  # to compile at, where its size is no guide to how much it will run
    devices: tuple[Any, ...] = ()  # those of a mesh, which take the chunks or blocks in turn

    @property
    def problems(self) -> int:
        """The size that shapes are chosen for."""
        return max(self.size, self.peers)

    @property
    def length(self) -> int:
        """The number of rows; under `groups`, the table's."""
        return self.objective.rows.count.shape[1] if isinstance(self.objective, Regression) else 1

    @property
    def pads_rows(self) -> bool:
        return isinstance(self.objective, Regression) and not self.objective.is_curve

    @property
    def row_entries(self) -> int:
        return chunks.row_entries(self.objective)

    @cached_property
    def is_small(self) -> bool:
        if not self.pads_rows:
            entries = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(self.objective))
            return self.problems * entries <= chunks.SMALL // 8
        problems = 1 if self.groups else self.problems
        return problems * self.length * self.row_entries <= chunks.SMALL

    @property
    def is_tall(self) -> bool:
        """Whether each problem is read in blocks of rows, rather than several problems at once."""
        if (
            self.length < 2048
            or self.groups
            or not (self.pads_rows and self.size)
            or (self.size > 2 and self.objective.shares_information)
        ):
            return False
        spread = len(self.devices) > self.problems and self.length >= 16 * self.objective.width
        return spread or chunks.is_tall(self.objective, self.length, self.device)

    def select(self, index: np.ndarray) -> "Batch":
        """These problems, in this order and with any repeats, without copying their data."""
        objective = jax.tree.map(lambda leaf: select(leaf, index), self.objective)
        groups = self.groups and self.groups.select(index)
        return Batch(objective, len(index), self.device, groups, self.problems, self.level, self.devices)

    def with_(self, **changes: Any) -> "Batch":
        """The same batch with some of the objective's fields replaced."""
        return self.changed(partial(replace, **changes))

    def changed(self, change: Callable[[Any], Any]) -> "Batch":
        """The same batch with `change` made to its objective. It must treat each row by itself."""
        objective = change(self.objective)
        return Batch(objective, self.size, self.device, self.groups, self.peers, self.level, self.devices)

    def map(self, function: Callable[..., Any], *arguments: Any, out_axes: Any = 0, **static: Any) -> Any:
        """One result for each problem, from all its rows at once."""
        return self._gather(self.run(function, arguments, static, self._chunks(), out_axes)).opened()

    def sum(self, function: Callable[..., Any], *arguments: Any, short: bool = False, **static: Any) -> Any:
        """Like `map`, for a result that is a sum over rows, so that a tall problem can go in blocks.

        A result that is `short` may be added up from smaller pieces still, which takes fewer, longer blocks.
        """
        if not self.is_tall:
            return self.map(function, *arguments, **static)
        blocks, totals = self._blocks(short), dict[int, Any]()
        if short:
            rows = chunks.piece_rows(self.objective, blocks[0].length, self.device)
            function, static = in_pieces, {"each": function, "rows": rows, **static}
        for chunk, part in self.run(function, arguments, static, blocks):
            i = chunk.index[0]
            totals[i] = jax.tree.map(np.add, totals[i], part) if i in totals else part
        return jax.tree.map(lambda *parts: np.concatenate(parts), *totals.values()).opened()

    def rows(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """A value for each row: `(size, n, ...)`. Under `groups`, `(1, n, ...)` in the table's order."""
        out = None
        work = self._blocks() if self.is_tall else self._chunks()
        for chunk, parcel in self.run(function, arguments, static, work):
            part = parcel.opened()
            if out is None:
                shape = (1 if self.groups else self.size, self.length)
                out = jax.tree.map(lambda leaf, shape=shape: np.full(shape + leaf.shape[2:], np.nan), part)
            for whole, leaf in zip(jax.tree.leaves(out), jax.tree.leaves(part), strict=True):
                if self.groups:
                    rows, real = self.groups.rows(chunk.index, chunk.length)
                    whole[0, rows[real]] = leaf[: len(rows)][real]
                else:
                    span = chunk.rows or slice(0, self.length)
                    whole[chunk.index, span] = leaf[: len(chunk.index), : span.stop - span.start]
        return out

    def parts(self, entries: int) -> Iterator[tuple[np.ndarray, Any]]:
        """Problems and their objective in NumPy arrays, in parts whose dense designs have about `entries`."""
        packed = Packed.of(((self.objective,), None), self.groups, widens=False)
        for index, length in self._by_length():
            step = max(1, entries // (length * max(1, self.objective.width)))
            for first in range(0, len(index), step):
                part = index[first : first + step]
                (model,), _ = packed.structure.unflatten(to_host(packed.cut(Chunk(part, len(part), length))))
                yield part, model

    def _level(self) -> Level:
        """Quick where a slower program would be done before a faster one is compiled."""
        if self.level is not None:
            return self.level
        # With one predictor or many columns, libraries do most of the work. Groups compile for each length.
        simple = self.pads_rows and (len(self.objective.designs) == 1 or self.objective.width > 40)
        short = simple and bool(self.groups or self.problems * self.length <= chunks.SMALL)
        return Level.QUICK if short or self.is_small else Level.FULL

    def _by_length(self) -> list[tuple[np.ndarray, int]]:
        if not self.groups or not self.size:
            return [(np.arange(self.size), 16 if self.groups else self.length)]
        lengths = self.groups.lengths
        return [(np.flatnonzero(lengths == length), int(length)) for length in np.unique(lengths)]

    def _chunks(self) -> list[Chunk]:
        found, problems = [], self.problems
        for index, length in self._by_length():
            if self.pads_rows and not self.groups:
                length = chunks.padded_rows(length, problems, self.row_entries)
            lanes = 1
            if problems > 1:
                lanes = chunks.lanes(self.objective, length, problems, self.device, bool(self.groups))
                if self.devices:
                    lanes = min(lanes, max(2, bucket(-(-problems // len(self.devices)), 4)))
            firsts = range(0, max(len(index), 1), lanes)  # even an empty selection has results with shapes
            found.append([Chunk(index[i : i + lanes], lanes, length) for i in firsts])
        # In turns, so that the shapes compile side by side.
        return [chunk for turn in zip_longest(*found) for chunk in turn if chunk]

    def _blocks(self, pieces: bool = False) -> list[Chunk]:
        length = chunks.block_rows(self.objective, self.device)
        if pieces and self.device.platform == "cpu" and self.row_entries <= 64 and self.length >= 48 * length:
            length *= 4
        if self.devices:
            length = min(length, bucket(-(-self.length // len(self.devices)), 4))
        # Blocks that begin at an aligned address are read in place.
        lead = first_aligned_row(
            next(iter(self.objective.designs and self.objective.designs[0].arrays()), None)
        )
        edges = sorted({0, *range(lead, self.length, length), self.length})
        return [
            Chunk(np.array([i]), 1, length, slice(*ends))
            for i in range(self.size)
            for ends in pairwise(edges)
        ]

    def run(
        self, function: Any, arguments: Any, static: dict[str, Any], work: list[Chunk], out_axes: Any = 0
    ) -> Iterable[tuple[Chunk, Parcel]]:
        """Each of these chunks with its padded results."""
        on_cpu = self.device.platform == "cpu"
        packed = Packed.of(((self.objective,), Parcel.of(arguments, 1)), self.groups, widens=on_cpu)
        serial = work[0].lanes > 1 or bool(work[0].rows)
        piece = chunks.piece_lanes(self.objective, work[0].length, bool(self.groups))
        effort = Effort(self._level(), serial, piece) if on_cpu else None
        compiled = kernel(function, tuple(static.items()), packed.structure, effort, out_axes)
        return dispatch(compiled, packed, work, self.device, self.devices)

    def _gather(self, results: Iterable[tuple[Chunk, Parcel]]) -> Parcel:
        out: list[np.ndarray] = []
        for chunk, part in results:
            if len(chunk.index) == self.size:
                return part if chunk.lanes == self.size else jax.tree.map(lambda a: a[: self.size], part)
            leaves, structure = jax.tree.flatten(part)
            if not out:
                sizes = [1 if len(leaf) < chunk.lanes else self.size for leaf in leaves]
                out = [np.empty((m, *a.shape[1:]), a.dtype) for m, a in zip(sizes, leaves, strict=True)]
            problems = as_slice(chunk.index)
            for whole, leaf in zip(out, leaves, strict=True):
                whole[problems if len(whole) > 1 else 0] = leaf[: len(chunk.index)]
        return jax.tree.unflatten(structure, out)
