"""Notices when the caller changes an array that a fit still refers to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
import xxhash

from jaxlm.numerics.batches import Selection
from jaxlm.runtime.threads import meanwhile, scan

COPIED = 2**18  # bytes; entry points copy smaller arrays, which is cheaper than watching them
_ASIDE = 2**29  # bytes; more would keep a thread from Ctrl-C for too long
_SLAB = 2**16  # entries that have one digest, so that a few problems can be checked by themselves


class _Watched(NamedTuple):
    array: np.ndarray  # its first axis is the problems, or if they share it, the slowest in memory
    places: np.ndarray | None  # each problem's on that axis, or None if they all read all of it

    @classmethod
    def of(cls, leaf: np.ndarray | Selection) -> "_Watched":
        array = np.asarray(leaf.array if isinstance(leaf, Selection) else leaf)
        if len(array) == 1:
            return cls(array.transpose(np.argsort(array.strides)[::-1]).squeeze(), None)
        return cls(array, leaf.index if isinstance(leaf, Selection) else np.arange(len(array)))

    @property
    def step(self) -> int:
        return max(1, _SLAB * len(self.array) // self.array.size)

    def digests(self, slabs: Iterable[int]) -> list[int]:
        def of_slab(slab: int) -> int:
            rows = self.array[slab * self.step : (slab + 1) * self.step]
            return xxhash.xxh3_64_intdigest(np.ascontiguousarray(rows.T if rows.flags.fnc else rows).data)

        slabs = list(slabs)
        runs = [slabs[first : first + 16] for first in range(0, len(slabs), 16)]
        digests = scan(lambda run: [*map(of_slab, run)], runs, len(slabs) * _SLAB)
        return [one for run in digests for one in run]

    def all_slabs(self) -> range:
        return range(-(-len(self.array) // self.step))


@dataclass(frozen=True)
class Watch:
    """It may read the arrays beside the fit, so call `digests` before returning to the caller."""

    arrays: tuple[_Watched, ...] = ()
    digests: Callable[[], list[list[int]]] = list

    @classmethod
    def of(cls, tree: Any) -> "Watch":
        """Begin to watch those of these batched arrays that are too large to have been copied."""
        leaves = [(a, a.array if isinstance(a, Selection) else a) for a in jax.tree_util.tree_leaves(tree)]
        large = (leaf for leaf, a in leaves if isinstance(a, np.ndarray) and a.nbytes > COPIED)
        arrays = tuple(map(_Watched.of, large))
        if not arrays:
            return cls()

        def read() -> list[list[int]]:
            return [one.digests(one.all_slabs()) for one in arrays]

        is_brief = sum(one.array.nbytes for one in arrays) <= _ASIDE
        return cls(arrays, cache(meanwhile(read) if is_brief else read))

    def select(self, index: np.ndarray) -> "Watch":
        chosen = (a if a.places is None else a._replace(places=a.places[index]) for a in self.arrays)
        return replace(self, arrays=tuple(chosen))

    def check(self) -> None:
        for one, before in zip(self.arrays, self.digests(), strict=True):
            slabs = one.all_slabs() if one.places is None else np.unique(one.places // one.step).tolist()
            if one.digests(slabs) != [before[slab] for slab in slabs]:
                raise ValueError(
                    "The data has changed since this fit, which needs it for this result. Fit again, and "
                    "pass a copy of any array that you will change."
                )

    def __reduce__(self) -> tuple[Any, ...]:
        self.check()
        return Watch, ()  # an unpickled fit has arrays of its own
