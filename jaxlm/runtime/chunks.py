"""Some problems of a batch, with their rows cut into tiles of one length.

A tile is a whole problem, a block of a tall problem's rows, or some rows of a group. Sums over rows are sums
over tiles, so one function of equal tiles serves them all.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlm.numerics.arrays import Array, Tree
from jaxlm.numerics.batches import Selection, as_slice, repeated_for, take
from jaxlm.numerics.steps import NeedsCompiling
from jaxlm.objectives import Objective
from jaxlm.runtime import compiler
from jaxlm.runtime.compiler import Call, padded
from jaxlm.runtime.groups import GroupRows
from jaxlm.runtime.progress import tracked
from jaxlm.runtime.sizes import Tiling
from jaxlm.runtime.threads import in_parallel


@dataclass(eq=False)
class Tiles:
    """Tiles that go to a device together."""

    problems: np.ndarray  # each tile's problem in the batch
    owners: np.ndarray  # and in the chunk
    rows: slice | GroupRows  # those of every tile, or each tile's own in a table of groups
    device: jax.Device | None = None  # to which they are sent once; the default CPU reads them in place
    copies: dict[Callable[..., Objective], Objective] = field(default_factory=dict)

    def cut(self, objective: Objective) -> Objective:
        """Return the objective whose problems are these tiles."""
        tiles = jax.tree.map(self._of_problems, objective).map_rows(self._of_rows)
        tiles = jax.tree.map(lambda leaf: leaf[:] if isinstance(leaf, Selection) else leaf, tiles)
        return tiles if isinstance(self.rows, slice) else tiles.keeping(self.rows.real)

    def paste(self, values: np.ndarray, whole: np.ndarray) -> None:
        """Put a value for each row of these tiles into the array of all rows."""
        if isinstance(self.rows, slice):
            whole[as_slice(self.problems), self.rows] = values[:, : self.rows.stop - self.rows.start]
        else:
            places, real = self.rows
            whole[0, places[real]] = np.broadcast_to(values, real.shape)[real]

    def at_least_two(self) -> "Tiles":
        """Return a lone tile twice, or its arrays would pass for shared ones and need another program."""
        if len(self.problems) != 1:
            return self
        rows = self.rows if isinstance(self.rows, slice) else GroupRows(*(a.repeat(2, 0) for a in self.rows))
        return replace(self, problems=self.problems.repeat(2), rows=rows)

    def _of_problems(self, leaf: Array | Selection) -> Array | Selection:
        """Return a view or a selection, so that only the tiles' own rows are ever copied."""
        if leaf.shape[0] == 1:
            return leaf
        if isinstance(leaf, Selection):
            return Selection(leaf.array, leaf.index[self.problems])
        span = as_slice(self.problems) if isinstance(self.rows, slice) else self.problems
        return leaf[span] if isinstance(span, slice) else Selection(leaf, span)

    def _of_rows(self, leaf: Array | Selection) -> Array:
        if isinstance(self.rows, slice):
            return leaf[:, self.rows]
        if isinstance(leaf, Selection):  # beside one table for all, there can be resampled ones
            return leaf.array[leaf.index[:, None], self.rows.places]
        return leaf[0].take(self.rows.places, axis=0)


class Compiles(NamedTuple):
    """Which functions are compiled. The others run in NumPy if they can."""

    once: bool
    repeated: bool


@dataclass(frozen=True, eq=False)
class Chunk:
    index: np.ndarray  # its problems in the batch
    objective: Objective  # of the whole batch
    parts: Sequence[Tiles]  # several for a tall problem, or for a very large group
    tiling: Tiling
    compiles: Compiles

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
            if isinstance(part.rows, slice):
                return self.run(call, part, arguments, among, repeated)
            chosen, places = None, part.owners
            if among is not None:
                chosen = np.flatnonzero(np.isin(places, among, kind="table"))
                places = np.searchsorted(among, places[chosen])
            sums = self.run(call, part, take(arguments, places), chosen, repeated)
            firsts = np.flatnonzero(np.diff(places, prepend=-1))
            return jax.tree.map(lambda a: join.reduceat(repeated_for(a, len(places)).T, firsts, -1).T, sums)

        sums = tracked(in_parallel(of_part, self.parts), len(self.parts), "blocks")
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
        tiling, chosen = self.tiling, np.arange(len(part.owners)) if chosen is None else chosen
        if not (self.compiles.repeated if repeated else self.compiles.once):
            # Gathering a group's rows is dear, so the compiled program's copy serves NumPy too.
            form = _padded if self.compiles.repeated and not isinstance(part.rows, slice) else _plain
            try:
                return _in_numpy(call, self._copy(part, form), arguments, chosen, tiling.piece_on_host)
            except NeedsCompiling:
                pass
        data = self._copy(part, _padded if part.device is None else _sent)
        return compiler.run(call, data, arguments, chosen, tiling.lanes, tiling.piece, part.device)

    def forget(self) -> None:
        """Free the copies of the rows."""
        for part in self.parts:
            part.copies.clear()

    def _copy(self, part: Tiles, form: Callable[[Objective, Tiles, Tiling], Objective]) -> Objective:
        if (data := part.copies.get(form)) is None:
            data = form(self.objective, part, self.tiling)
            if len(self.parts) == 1 or len(self.parts) * _entries(data) <= self.tiling.kept:
                part.copies[form] = data
        return data


def _plain(objective: Objective, part: Tiles, tiling: Tiling) -> Objective:
    """Return the tiles as NumPy works on them."""
    data = part.cut(objective).guarded().map_numbers(lambda leaf: leaf.astype(np.float64, copy=False))
    return data.for_batch() if tiling.piece > 1 else data


def _padded(objective: Objective, part: Tiles, tiling: Tiling) -> Objective:
    """Return the tiles in the shapes for which programs are compiled."""

    def widened(leaf: Array, dtype: type | None = None) -> Array:
        own = (tiling.length if objective.is_linear else leaf.shape[1], *leaf.shape[2:])
        return padded(leaf, (1 if len(leaf) == 1 else tiling.lanes, *own), dtype)

    def in_lanes(leaf: Array) -> Array:
        return leaf if len(leaf) in (1, tiling.lanes) else padded(leaf, (tiling.lanes, *leaf.shape[1:]))

    data = (part.at_least_two() if tiling.lanes > 1 else part).cut(objective).guarded()
    data = data.map_numbers(lambda leaf: leaf if leaf.dtype == float else widened(leaf, np.float64))
    data = jax.tree.map(in_lanes, data.map_rows(widened))
    return data.for_batch() if tiling.piece > 1 else data


def _sent(objective: Objective, part: Tiles, tiling: Tiling) -> Objective:
    return jax.device_put(_padded(objective, part, tiling), part.device)


def _entries(data: Objective) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(data))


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
