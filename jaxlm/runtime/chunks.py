"""Some problems of a batch, with their rows cut into tiles of one length.

A tile is a whole problem, a block of a tall problem's rows, or some rows of a group. Sums over rows are sums
over tiles, so one function of equal tiles serves them all.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import jax
import numpy as np

from jaxlm.numerics.arrays import Tree
from jaxlm.numerics.batches import Selection, as_slice, repeated_for, take, to_host
from jaxlm.numerics.lazy import Lazy
from jaxlm.numerics.steps import NeedsCompiling
from jaxlm.objectives import Objective
from jaxlm.runtime import compiler
from jaxlm.runtime.compiler import Call
from jaxlm.runtime.devices import sent
from jaxlm.runtime.groups import GroupRows
from jaxlm.runtime.lanes import Layout, deal, padded
from jaxlm.runtime.placement import Placement
from jaxlm.runtime.progress import tracked
from jaxlm.runtime.remote import Remote, Stripes, Window
from jaxlm.runtime.sizes import Tiling


@dataclass(eq=False)
class Tiles:
    """Tiles that go to a device together."""

    problems: np.ndarray  # each tile's problem in the batch
    owners: np.ndarray  # and in the chunk
    rows: slice | Stripes | GroupRows  # those of every tile, or each tile's own in a table of groups
    copies: dict[Callable[..., Objective], Objective] = field(default_factory=dict)

    @property
    def is_grouped(self) -> bool:
        return isinstance(self.rows, GroupRows)

    def cut(self, objective: Objective) -> Objective:
        """Return the objective whose problems are these tiles. What is on a device stays there."""
        tiles = jax.tree.map(self._of_problems, objective).map_rows(self._of_rows)
        tiles = jax.tree.map(lambda leaf: leaf[:] if isinstance(leaf, Selection) else leaf, tiles)
        is_full = isinstance(self.rows, slice) or (isinstance(self.rows, Stripes) and not self.rows.repeated)
        return tiles if is_full else tiles.keeping(self.rows.real)  # type: ignore[union-attr]

    def paste(self, values: np.ndarray, whole: np.ndarray) -> None:
        """Put a value for each row of these tiles into the array of all rows."""
        rows, problems = self.rows, as_slice(self.problems)
        if isinstance(rows, slice):
            whole[problems, rows] = values[:, : rows.stop - rows.start]
        elif isinstance(rows, Stripes):
            values = np.broadcast_to(values, (len(values), rows.ways * rows.length))
            new = values.reshape(len(values), rows.ways, -1)[:, :, rows.repeated :]
            rows.view(whole)[problems, :, rows.repeated :] = new
        else:
            whole[0, rows.places[rows.real]] = np.broadcast_to(values, rows.real.shape)[rows.real]

    def arranged(self, order: np.ndarray) -> "Tiles":
        """Return the tiles in this `order`, with any repeats."""
        rows = GroupRows(*(a[order] for a in self.rows)) if isinstance(self.rows, GroupRows) else self.rows
        return replace(self, problems=self.problems[order], rows=rows)

    def _of_problems(self, leaf: Any) -> Any:
        """Return a view or a selection, so that only the tiles' own rows are ever copied."""
        if leaf.shape[0] == 1:
            return leaf
        if isinstance(leaf, Selection):
            return Selection(leaf.array, leaf.index[self.problems])
        if isinstance(leaf, Lazy):
            return leaf.select(self.problems)
        span = self.problems if self.is_grouped else as_slice(self.problems)
        return leaf[span] if isinstance(span, slice) else Selection(leaf, span)

    def _of_rows(self, leaf: Any) -> Any:
        rows = self.rows
        if isinstance(rows, Stripes):
            return replace(leaf, stripes=rows) if isinstance(leaf, Remote) else rows.of(leaf[:])
        if isinstance(rows, slice):
            return leaf if isinstance(leaf, Lazy) and rows == slice(0, leaf.shape[1]) else leaf[:, rows]
        if isinstance(leaf, Selection):  # beside one table for all, there can be resampled ones
            return leaf.array[leaf.index[:, None], rows.places]
        return leaf[0].take(rows.places, axis=0)


@dataclass(frozen=True, eq=False)
class Chunk:
    index: np.ndarray  # its problems in the batch
    objective: Objective  # of the whole batch
    parts: Sequence[Tiles]  # several for a tall problem, or for a very large group
    tiling: Tiling
    placement: Placement

    @property
    def size(self) -> int:
        return len(self.index)

    def total(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        among: np.ndarray | None = None,
        repeated: bool = False,
        join: np.ufunc = np.add,
        **static: Any,
    ) -> Any:
        """Return the sum over rows of `function(objective, *arguments, **static)`, for each problem.

        `among` are the problems to compute, in increasing order, and the arguments are theirs alone. A
        function that is `repeated` is compiled sooner. `join` may stand in for addition.
        """
        call = Call(function, tuple(static.items()))

        def of_part(part: Tiles) -> Any:
            if not part.is_grouped:
                return self.run(call, part, arguments, among, repeated)
            chosen, places = None, part.owners
            if among is not None:
                chosen = np.flatnonzero(np.isin(places, among, kind="table"))
                places = np.searchsorted(among, places[chosen])
            sums = self.run(call, part, take(arguments, places), chosen, repeated)
            firsts = np.flatnonzero(np.diff(places, prepend=-1))
            return jax.tree.map(lambda a: join.reduceat(repeated_for(a, len(places)).T, firsts, -1).T, sums)

        sums = tracked(self.placement.map(of_part, self.parts), len(self.parts), "blocks")
        return reduce(partial(jax.tree.map, join), sums)

    def run(
        self,
        call: Call,
        part: Tiles,
        arguments: tuple,
        chosen: np.ndarray | None = None,
        repeated: bool = False,
    ) -> Any:
        """Return the results for the `chosen` tiles of a part, or for all. The arguments are theirs alone."""
        tiling, placement = self.tiling, self.placement
        chosen = np.arange(len(part.owners)) if chosen is None else chosen
        if not (call.loops or (placement.compiles if repeated else placement.compiles_once)):
            # Gathering a group's rows is dear, so the compiled program's copy serves NumPy too.
            form = _padded if placement.compiles and part.is_grouped else _plain
            try:
                return _in_numpy(call, self._copy(part, form), arguments, chosen, tiling.piece_on_host)
            except NeedsCompiling:
                pass
        layout = Layout(tiling.lanes, tiling.piece, placement.devices, placement.ways)
        if not placement.devices:
            return compiler.run(call, self._copy(part, _padded), arguments, chosen, layout)
        return compiler.run(call, self._copy(part, _sent), arguments, self.dealt(part)[0][chosen], layout)

    def dealt(self, part: Tiles) -> tuple[np.ndarray, np.ndarray]:
        """Return each tile's lane among those of all devices, and each lane's tile."""
        return deal(self.placement.homes(part.problems), self.placement.ways, self.tiling.lanes)

    def forget(self) -> None:
        """Free the copies of the rows."""
        for part in self.parts:
            part.copies.clear()

    def _copy(self, part: Tiles, form: Callable[["Chunk", Tiles], Objective]) -> Objective:
        if (data := part.copies.get(form)) is None:
            data = form(self, part)
            if len(self.parts) == 1 or len(self.parts) * _entries(data) <= self.tiling.kept:
                part.copies[form] = data
        return data


def _plain(chunk: Chunk, part: Tiles) -> Objective:
    """Return the tiles as NumPy works on them."""
    data = to_host(part.cut(chunk.objective)).guarded()
    data = data.map_numbers(lambda leaf: leaf.astype(np.float64, copy=False))
    return data.for_batch() if chunk.tiling.piece > 1 else data


def _padded(chunk: Chunk, part: Tiles) -> Objective:
    """Return the tiles as a CPU's program reads them in place."""
    tiling = chunk.tiling

    def widened(leaf: np.ndarray, dtype: type | None = None) -> np.ndarray:
        own = (tiling.length if chunk.objective.is_linear else leaf.shape[1], *leaf.shape[2:])
        return padded(leaf, (1 if len(leaf) == 1 else tiling.lanes, *own), dtype)

    def in_lanes(leaf: np.ndarray) -> np.ndarray:
        return leaf if len(leaf) in (1, tiling.lanes) else padded(leaf, (tiling.lanes, *leaf.shape[1:]))

    if (
        len(part.problems) == 1 < tiling.lanes
    ):  # its arrays would pass for shared ones, and need another program
        part = part.arranged(np.zeros(2, int))
    data = to_host(part.cut(chunk.objective)).guarded()
    data = data.map_numbers(lambda leaf: leaf if leaf.dtype == float else widened(leaf, np.float64))
    data = jax.tree.map(in_lanes, data.map_rows(widened))
    return data.for_batch() if tiling.piece > 1 else data


def _sent(chunk: Chunk, part: Tiles) -> Objective:
    """Return the tiles on the chunk's devices, as narrow as they were given. The program does the rest."""
    devices, by_rows, length = chunk.placement.devices, chunk.placement.by_rows, chunk.tiling.length

    def in_place(leaf: Any) -> Any:
        return leaf if isinstance(leaf, Remote) and leaf.is_usable_on(devices) else to_host(leaf)

    def rows(leaf: Any) -> Any:
        if isinstance(leaf, Remote):
            return leaf
        if chunk.objective.is_linear and leaf.shape[1] < length:
            leaf = padded(leaf, (len(leaf), length, *leaf.shape[2:]))
        return sent(leaf, devices, 1) if by_rows else leaf

    def others(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return sent(leaf, devices, None if by_rows or len(leaf) == 1 else 0)
        return leaf.window() if isinstance(leaf, Remote) else leaf

    data = part.arranged(chunk.dealt(part)[1]).cut(chunk.objective)
    return jax.tree.map(others, jax.tree.map(in_place, data).map_rows(rows))


def _entries(data: Objective) -> int:
    """Return how many numbers were copied."""
    leaves = jax.tree.leaves(data, is_leaf=lambda node: isinstance(node, Window))
    return sum(math.prod(leaf.shape) for leaf in leaves if not isinstance(leaf, Window))


def _in_numpy(call: Call, data: Objective, arguments: tuple, chosen: np.ndarray, step: int) -> Any:
    if len(chosen) <= step and all(len(leaf) == 1 for leaf in jax.tree_util.tree_leaves(data)):
        return call(data, *arguments)
    spans = [slice(first, first + step) for first in range(0, max(len(chosen), 1), step)]
    results = [call(take(data, as_slice(chosen[span])), *take(arguments, span)) for span in spans]
    return joined(results, [len(chosen[span]) for span in spans])


def joined(results: Sequence[Tree], sizes: Sequence[int]) -> Tree:
    """Return the results of runs of problems as one. What the problems share stays shared."""

    def join(*leaves: np.ndarray) -> np.ndarray:
        several = [leaf for leaf, size in zip(leaves, sizes, strict=True) if size > 1]
        if several and all(len(leaf) == 1 for leaf in several):
            return several[0]
        return np.concatenate([*map(repeated_for, leaves, sizes)])

    return results[0] if len(results) == 1 else jax.tree.map(join, *results)
