"""Some problems of a batch, with their rows cut into tiles of one length.

A tile is a whole problem, a block of a tall problem's rows, or some rows of a group. Sums over rows are sums
over tiles, so one function of equal tiles serves them all.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import jax
import numpy as np

from jaxlm.numerics.arrays import Array, Tree
from jaxlm.numerics.batches import Selection, as_slice, repeated_for, take
from jaxlm.numerics.steps import NeedsCompiling
from jaxlm.objectives import Objective
from jaxlm.runtime import compiler
from jaxlm.runtime.compiler import Call, padded
from jaxlm.runtime.devices import default_device
from jaxlm.runtime.progress import tracked
from jaxlm.runtime.sizes import Tiling
from jaxlm.runtime.threads import in_parallel


@dataclass(eq=False)
class Part:
    """Tiles that go to a device together."""

    problems: np.ndarray  # each tile's problem in the batch
    owners: np.ndarray  # and in the chunk
    rows: slice | np.ndarray  # of every tile; for groups, each tile's own in the table
    real: np.ndarray | None = None  # for groups, which of those rows are not padding
    device: Any = None  # to which it is sent once, if it is not read in place
    kept: dict[str, Objective] = field(default_factory=dict)

    def cut(self, objective: Objective) -> Objective:
        """Return the objective whose problems are these tiles."""
        tiles = jax.tree.map(self._of_problems, objective).map_rows(self._of_rows)
        tiles = jax.tree.map(lambda leaf: leaf[:] if isinstance(leaf, Selection) else leaf, tiles)
        return tiles if self.real is None else tiles.keeping(self.real)

    def _of_problems(self, leaf: Array | Selection) -> Array | Selection:
        """Return a view or a selection, so that only the tiles' own rows are ever copied."""
        if leaf.shape[0] == 1:
            return leaf
        if isinstance(leaf, Selection):
            return Selection(leaf.array, leaf.index[self.problems])
        span = as_slice(self.problems)
        return leaf[span] if isinstance(span, slice) and self.real is None else Selection(leaf, self.problems)

    def _of_rows(self, leaf: Array | Selection) -> Array:
        if self.real is None:
            return leaf[:, self.rows]
        if isinstance(leaf, Selection):  # beside one table for all, there can be resampled ones
            return leaf.array[leaf.index[:, None], self.rows]
        return leaf[0].take(self.rows, axis=0)


@dataclass(frozen=True, eq=False)
class Chunk:
    index: np.ndarray  # type: ignore[assignment]  # its problems in the batch
    objective: Objective  # of the whole batch
    tiling: Tiling
    parts: Sequence[Part]
    compiles: tuple[bool, bool]  # a function that runs once; one that is repeated
    most_kept: int  # entries, of its parts' copies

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
        **static: Hashable,
    ) -> Any:
        """Return the sum over rows of `function(objective, *arguments, **static)`, for each problem.

        `among` are the problems to compute, in increasing order, and the arguments are theirs alone. A function
        that is `repeated` is compiled sooner. `join` may stand in for addition.
        """
        call = Call(function, tuple(static.items()))

        def of_part(part: Part) -> Any:
            if part.real is None:
                return self.on_tiles(part, call, arguments, among, repeated)
            places = (
                part.owners if among is None else np.searchsorted(among, part.owners).clip(max=len(among) - 1)
            )
            tiles = None if among is None else np.flatnonzero(among[places] == part.owners)
            places = places if tiles is None else places[tiles]
            sums = self.on_tiles(part, call, take(arguments, places), tiles, repeated)
            firsts = np.flatnonzero(np.diff(places, prepend=-1))
            return jax.tree.map(lambda a: join.reduceat(repeated_for(a, len(places)).T, firsts, -1).T, sums)

        return reduce(partial(jax.tree.map, join), self.each_part(of_part))

    def each_part(self, function: Callable[[Part], Tree]) -> Iterable[Tree]:
        return tracked(in_parallel(function, self.parts), len(self.parts), "blocks")

    def on_tiles(
        self, part: Part, call: Call, arguments: tuple, tiles: np.ndarray | None, repeated: bool
    ) -> Any:
        """Return the results for these `tiles` of a part, or all. The arguments are theirs alone."""
        tiling, count = self.tiling, len(part.owners if tiles is None else tiles)
        if not self.compiles[repeated]:
            try:
                return _in_numpy(call, self._on_host(part), arguments, tiles, count, tiling.piece_on_host)
            except NeedsCompiling:
                pass
        tiles, device = np.arange(count) if tiles is None else tiles, part.device or default_device()
        return compiler.run(call, self._on_device(part), arguments, tiles, tiling.lanes, tiling.piece, device)

    def _on_host(self, part: Part) -> Objective:
        if self.compiles[True] and part.real is not None:  # one copy of a group's rows serves both
            return self._kept(part, "padded", self._padded)
        return self._kept(part, "plain", lambda part: self._prepared(part, _widened))

    def _on_device(self, part: Part) -> Objective:
        if part.device is None:
            return self._kept(part, "padded", self._padded)
        return self._kept(part, "sent", lambda part: jax.device_put(self._padded(part), part.device))

    def _kept(self, part: Part, form: str, make: Callable[[Part], Objective]) -> Objective:
        if (tiles := part.kept.get(form)) is None:
            tiles = make(part)
            if len(self.parts) == 1 or len(self.parts) * _entries(tiles) <= self.most_kept:
                part.kept[form] = tiles
        return tiles

    def _prepared(self, part: Part, finish: Callable[[Objective], Objective]) -> Objective:
        tiles = finish(part.cut(self.objective).guarded())
        return tiles.for_batch() if self.tiling.piece > 1 else tiles

    def _padded(self, part: Part) -> Objective:
        lanes, length = self.tiling.lanes, self.tiling.length

        def in_lanes(leaf: Array, own: tuple[int, ...], dtype: Any = None) -> Array:
            shape = (1 if len(leaf) == 1 and part.real is None else lanes, *own)
            return leaf if leaf.shape == shape and dtype is None else padded(leaf, shape, dtype)

        def finish(tiles: Objective) -> Objective:
            if tiles.is_linear:
                tiles = tiles.map_numbers(lambda a: in_lanes(a, (length, *a.shape[2:]), np.float64))
                tiles = tiles.map_rows(lambda a: in_lanes(a, (length, *a.shape[2:])))
            else:
                tiles = _widened(tiles)
            return jax.tree.map(lambda a: a if len(a) in (1, lanes) else in_lanes(a, a.shape[1:]), tiles)

        return self._prepared(part, finish)


def _widened(tiles: Objective) -> Objective:
    return tiles.map_numbers(lambda leaf: leaf.astype(np.float64, copy=False))


def _entries(tree: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree))


def _in_numpy(
    call: Call, data: Objective, arguments: tuple, tiles: np.ndarray | None, count: int, step: int
) -> Any:
    if count == 1 and tiles is None and all(len(a) == 1 for a in jax.tree_util.tree_leaves(data)):
        return call(data, *arguments)
    spans = [slice(first, min(first + step, count)) for first in range(0, max(count, 1), step)]
    results = [
        call(take(data, s if tiles is None else as_slice(tiles[s])), *take(arguments, s)) for s in spans
    ]
    return joined(results, [span.stop - span.start for span in spans])


def joined(results: Sequence[Tree], sizes: Sequence[int]) -> Tree:
    """Return the results of runs of problems as one. What the problems share stays shared."""

    def join(*leaves: np.ndarray) -> np.ndarray:
        common = [leaf for leaf, size in zip(leaves, sizes, strict=True) if len(leaf) < size]
        return common[0] if common else np.concatenate(leaves)

    return results[0] if len(results) == 1 else jax.tree.map(join, *results)
