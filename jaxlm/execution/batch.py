"""A batch of problems as the host holds it, and the ways to run a function on all of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlm.execution import chunks
from jaxlm.execution.arrays import padded, select, take, to_host
from jaxlm.execution.groups import Segments
from jaxlm.execution.kernels import kernel
from jaxlm.execution.scope import in_parallel
from jaxlm.objectives import Objective, Regression


class Chunk(NamedTuple):
    index: np.ndarray  # its problems
    lanes: int  # how many it is padded to
    length: int  # how many rows it is padded to
    first_row: int = 0  # where its block of a tall problem begins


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

    @cached_property
    def length(self) -> int:
        """The number of rows; under `groups`, the table's."""
        return self.objective.rows.count.shape[1] if isinstance(self.objective, Regression) else 1

    @cached_property
    def pads_rows(self) -> bool:
        return isinstance(self.objective, Regression) and not self.objective.is_curve

    @cached_property
    def is_small(self) -> bool:
        if not self.pads_rows:
            entries = sum(np.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(self.objective))
            return max(self.size, self.peers) * entries <= chunks.SMALL // 8
        problems = 1 if self.groups else max(self.size, self.peers)
        return problems * self.length * chunks.row_entries(self.objective) <= chunks.SMALL

    @cached_property
    def is_tall(self) -> bool:
        """Whether each problem is read in blocks of rows, rather than several problems at once."""
        if self.groups or not self.pads_rows or (self.size > 2 and self.objective.shares_information):
            return False
        return chunks.is_tall(self.objective, self.length, self.device)

    def select(self, index: np.ndarray) -> "Batch":
        """These problems, in this order and with any repeats, without copying their data."""
        objective = jax.tree.map(lambda leaf: select(leaf, index), self.objective)
        groups = self.groups and self.groups.select(index)
        return Batch(objective, len(index), self.device, groups, max(self.size, self.peers))

    def with_(self, **changes: Any) -> "Batch":
        """The same batch with some of the objective's fields replaced."""
        return replace(self, objective=replace(self.objective, **changes))

    def map(self, function: Callable[..., Any], *arguments: Any, out_axes: Any = 0, **static: Any) -> Any:
        """One result for each problem, from all its rows at once."""
        return self._gather(self._run(function, arguments, static, self._chunks(), out_axes))

    def sum(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """Like `map`, for a result that is a sum over rows, so that a tall problem can go in blocks."""
        if not self.is_tall:
            return self.map(function, *arguments, **static)
        totals: dict[int, Any] = {}
        for chunk, part in self._run(function, arguments, static, self._blocks()):
            i = chunk.index[0]
            totals[i] = jax.tree.map(np.add, totals[i], part) if i in totals else part
        return jax.tree.map(lambda *parts: np.concatenate(parts), *totals.values())

    def rows(self, function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """A value for each row: `(size, n, ...)`. Under `groups`, `(1, n, ...)` in the table's order."""
        out = None
        for chunk, part in self._run(
            function, arguments, static, self._blocks() if self.is_tall else self._chunks()
        ):
            if out is None:
                shape = (1 if self.groups else self.size, self.length)
                out = jax.tree.map(lambda leaf, shape=shape: np.full(shape + leaf.shape[2:], np.nan), part)
            for whole, leaf in zip(jax.tree.leaves(out), jax.tree.leaves(part), strict=True):
                if self.groups:
                    rows, real = self.groups.rows(chunk.index, chunk.length)
                    whole[0, rows[real]] = leaf[: len(rows)][real]
                else:
                    span = slice(chunk.first_row, chunk.first_row + chunk.length)
                    whole[chunk.index, span] = leaf[: len(chunk.index), : self.length - chunk.first_row]
        return out

    def parts(self, entries: int) -> Iterator[tuple[np.ndarray, Any]]:
        """Problems and their objective in NumPy arrays, in parts whose dense designs have about `entries`."""
        for index, length in self._by_length():
            step = max(1, entries // (length * max(1, self.objective.width)))
            for first in range(0, len(index), step):
                part = index[first : first + step]
                yield part, to_host(self._extract(self.objective, Chunk(part, len(part), length)))

    def _by_length(self) -> list[tuple[np.ndarray, int]]:
        if not self.groups:
            return [(np.arange(self.size), self.length)]
        lengths = self.groups.lengths
        return [(np.flatnonzero(lengths == length), int(length)) for length in np.unique(lengths)]

    def _chunks(self) -> list[Chunk]:
        found, problems = [], max(self.size, self.peers)
        for index, length in self._by_length():
            if self.pads_rows and not self.groups:
                length = chunks.padded_rows(length, problems, chunks.row_entries(self.objective))
            lanes = 1
            if problems > 1:
                lanes = chunks.lanes(self.objective, length, problems, self.device, bool(self.groups))
            found += [Chunk(index[i : i + lanes], lanes, length) for i in range(0, len(index), lanes)]
        return found

    def _blocks(self) -> list[Chunk]:
        length = chunks.block_rows(self.objective, self.device)
        return [
            Chunk(np.array([i]), 1, length, first)
            for i in range(self.size)
            for first in range(0, self.length, length)
        ]

    def _run(
        self, function: Any, arguments: Any, static: dict[str, Any], work: list[Chunk], out_axes: Any = 0
    ) -> Iterator[tuple[Chunk, Any]]:
        effort = "default" if self.device.platform != "cpu" else "quick" if self.is_small else "full"
        compiled = kernel(function, tuple(static.items()), effort, out_axes)
        objective = self.objective
        if len(work) > 1 and not self.groups and work[0].length >= self.length:
            objective = self._with_shared_on_device(work[0].length)

        def run(chunk: Chunk) -> tuple[Chunk, Any]:
            # A lone problem goes in twice: with one entry its arrays would pass for shared ones.
            own = (
                chunk._replace(index=chunk.index.repeat(2)) if len(chunk.index) == 1 < chunk.lanes else chunk
            )
            inputs = self._extract(objective, own), take(arguments, _as_slice(own.index))
            return chunk, to_host(compiled(*self._pad(*inputs, chunk)))

        return in_parallel(run, work, self.device)

    def _with_shared_on_device(self, length: int) -> Objective:
        def staged(leaf: Any) -> Any:
            if leaf.shape[0] > 1:
                return leaf
            return jax.device_put(padded(leaf, (1, length, *leaf.shape[2:]), leaf.dtype), self.device)

        return self.objective.map_rows(staged) if self.pads_rows else self.objective

    def _extract(self, objective: Any, chunk: Chunk) -> Any:
        if self.groups:
            rows, real = self.groups.rows(chunk.index, chunk.length)

            def of_groups(leaf: Any) -> Any:
                if leaf.shape[0] == 1:
                    return leaf[0].take(rows, axis=0)
                return leaf.array[leaf.index[chunk.index, None], rows]  # a `Selection` of resampled tables

            own, rest = objective.map_rows(of_groups), replace(objective, designs=(), rows=None)
            counted = own.rows._replace(count=own.rows.count * real)
            return replace(take(rest, chunk.index), designs=own.designs, rows=counted)
        objective = take(objective, _as_slice(chunk.index))
        if chunk.length < self.length:
            return objective.map_rows(lambda leaf: leaf[:, chunk.first_row : chunk.first_row + chunk.length])
        return objective

    def _pad(self, objective: Any, arguments: Any, chunk: Chunk) -> tuple[Any, ...]:
        def lanes(leaf: Any) -> int:
            return chunk.lanes if leaf.shape[0] > 1 else 1

        def with_lanes(leaf: Any) -> Any:
            return padded(leaf, (lanes(leaf), *leaf.shape[1:]), leaf.dtype) if leaf.shape[0] > 1 else leaf

        def with_rows(leaf: Any, dtype: Any = None) -> Any:
            return padded(leaf, (lanes(leaf), chunk.length, *leaf.shape[2:]), dtype or leaf.dtype)

        if not self.pads_rows:
            return jax.tree.map(with_lanes, (objective, *arguments))
        if self.device.platform == "cpu":  # one program then serves every input type
            objective = objective.map_numbers(lambda leaf: with_rows(leaf, np.float64))
        return jax.tree.map(with_lanes, (objective.map_rows(with_rows), *arguments))

    def _gather(self, results: Iterator[tuple[Chunk, Any]]) -> Any:
        out: list[np.ndarray] = []
        for chunk, part in results:
            leaves, structure = jax.tree.flatten(part)
            if len(chunk.index) == self.size:
                return structure.unflatten([leaf[: self.size] for leaf in leaves])
            if not out:
                sizes = [1 if len(leaf) < chunk.lanes else self.size for leaf in leaves]
                out = [np.empty((m, *a.shape[1:]), a.dtype) for m, a in zip(sizes, leaves, strict=True)]
            for whole, leaf in zip(out, leaves, strict=True):
                whole[_as_slice(chunk.index) if len(whole) > 1 else 0] = leaf[: len(chunk.index)]
        return structure.unflatten(out)


def _as_slice(index: np.ndarray) -> Any:
    """A view is cheaper than a gather. The index must be increasing."""
    first, last = int(index[0]), int(index[-1])
    return slice(first, last + 1) if last - first + 1 == len(index) else index
