"""Notices when the caller changes an array that a fit still refers to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import xxhash

from jaxlm.execution.arrays import Selection
from jaxlm.execution.scope import meanwhile, scan

COPIED = 2**18  # bytes; entry points copy smaller arrays, which is cheaper than watching them


@dataclass(frozen=True)
class Watch:
    arrays: tuple[np.ndarray, ...] = ()
    digests: tuple[int, ...] = ()

    @classmethod
    def begin(cls, tree: Any) -> Callable[[], "Watch"]:
        """Reads the arrays beside the caller's own work, and gives the function that waits for it."""
        leaves = [a.array if isinstance(a, Selection) else a for a in jax.tree_util.tree_leaves(tree)]
        arrays = tuple([leaf for leaf in leaves if isinstance(leaf, np.ndarray) and leaf.nbytes > COPIED])
        return meanwhile(lambda: cls(arrays, tuple(map(_digest, arrays)))) if arrays else cls

    def check(self) -> None:
        if tuple(map(_digest, self.arrays)) != self.digests:
            raise ValueError(
                "The data has changed since this fit, which needs it for this result. Fit again, and pass "
                "a copy of any array that you will change."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        self.check()
        return Watch, ()  # an unpickled fit has arrays of its own


def _digest(array: np.ndarray) -> int:
    array = array.transpose(np.argsort(array.strides)[::-1]).squeeze()  # as it lies in memory
    step = max(1, 2**20 * len(array) // array.size)

    def of_slab(first: int) -> int:
        return xxhash.xxh3_64_intdigest(np.ascontiguousarray(array[first : first + step]).data)

    return hash(tuple(scan(of_slab, range(0, len(array), step), array.size)))
