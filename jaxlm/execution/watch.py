"""Notices when the caller changes an array that a fit still refers to."""

from typing import Any

import jax
import numpy as np
import xxhash

from jaxlm.execution.arrays import Selection
from jaxlm.execution.scope import meanwhile, scan

COPIED = 2**18  # bytes; entry points copy smaller arrays, which is cheaper than watching them
_ASIDE = 2**29  # bytes; more would keep a thread from Ctrl-C for too long


class Watch:
    """It may read the arrays beside the fit, so call `digests` before returning to the caller."""

    def __init__(self, tree: Any = ()) -> None:
        leaves = [a.array if isinstance(a, Selection) else a for a in jax.tree_util.tree_leaves(tree)]
        self._arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray) and leaf.nbytes > COPIED]
        brief = 0 < sum([array.nbytes for array in self._arrays]) <= _ASIDE
        self._pending: Any = meanwhile(self._read) if brief else self._read
        self._digests: list[int] = []

    def digests(self) -> list[int]:
        if self._pending is not None:
            self._digests, self._pending = self._pending(), None
        return self._digests

    def check(self) -> None:
        if self._read() != self.digests():
            raise ValueError(
                "The data has changed since this fit, which needs it for this result. Fit again, and pass "
                "a copy of any array that you will change."
            )

    def _read(self) -> list[int]:
        return [_digest(array) for array in self._arrays]

    def __reduce__(self) -> tuple[Any, ...]:
        self.check()
        return Watch, ()  # an unpickled fit has arrays of its own


def _digest(array: np.ndarray) -> int:
    array = array.transpose(np.argsort(array.strides)[::-1]).squeeze()  # as it lies in memory
    step = max(1, 2**20 * len(array) // array.size)

    def of_slab(first: int) -> int:
        return xxhash.xxh3_64_intdigest(np.ascontiguousarray(array[first : first + step]).data)

    return hash(tuple(scan(of_slab, range(0, len(array), step), array.size)))
